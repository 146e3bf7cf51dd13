"""A window that was read from a file refuses a call only while it is sure to hold."""

import pickle
import weakref

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.frame import Frame
from fastuq._reading.tables.writing import write_table
from tests.pairing.builders import START, bounded, ensemble, hours, run, same, series

pytestmark = pytest.mark.filterwarnings("ignore:Variable time has")


@pytest.fixture
def opened(tmp_path):
    def through_a_file(data, name):
        data.to_netcdf(tmp_path / name)
        return fq.open_forecast(tmp_path / name).tp

    return through_a_file


@pytest.fixture
def totals(opened):
    """1 mm an hour, from starts six hours apart."""
    return opened(run([6, 12, 18], [(0, 6), (0, 12), (0, 18)], starts=[0, 6]), "totals.nc")


@pytest.fixture
def obs(opened):
    return opened(bounded([6] * 4, [(h, h + 6) for h in range(0, 24, 6)]), "obs.nc")


@pytest.mark.parametrize(
    "keep",
    [
        lambda rain: rain,
        lambda rain: rain.isel(step=[1], time=0).compute(),
        lambda rain: rain.sortby("time", ascending=False).transpose().chunk(step=1),
        lambda rain: rain.rename("rain").assign_attrs(long_name="rain"),
    ],
)
def test_selection_leaves_a_window_firm(totals, obs, keep):
    with pytest.raises(ValueError, match=r"12h.*6h"):
        fq.score(fq.Samples(keep(totals)), obs)


def test_totals_that_were_differenced_by_hand_are_scored(totals, obs, opened):
    six_hourly = totals.diff("step").assign_attrs(totals.attrs)
    for forecast in (six_hourly, opened(six_hourly, "differenced.nc")):
        with pytest.warns(RuntimeWarning, match=r"12h.*6h.*drop_vars\('tp_window'\)"):
            same(fq.score(fq.Samples(forecast), obs), 0)
    same(fq.score(fq.Samples(six_hourly.drop_vars("tp_window")), obs), 0)


def test_differences_that_were_joined_to_the_first_total_are_scored(totals, obs):
    joined = xr.concat([totals.isel(step=[0]), totals.diff("step")], "step")
    totals -= totals.shift(step=1, fill_value=0)
    for forecast in (joined, totals):
        with pytest.warns(RuntimeWarning, match=r"12h.*6h"):
            same(fq.score(fq.Samples(forecast), obs), 0)


FROM_START = [(0, 6), (0, 12), (0, 18)]
SIX_HOURLY = [(0, 6), (6, 12), (12, 18)]


def test_totals_that_were_differenced_in_memory_are_scored(opened):
    whole = run([5, 6, 9], FROM_START)
    obs = opened(bounded([5, 1, 3], SIX_HOURLY), "obs.nc")
    rain = opened(whole, "totals.nc").load()
    with pytest.raises(ValueError, match=r"12h.*6h"):
        fq.score(fq.Samples(rain), obs)
    copied = rain.copy(data=np.diff(rain.values, prepend=0))
    rain.values[:, 1:] -= rain.values[:, :-1].copy()
    whole["tp"] = whole.tp.copy(data=copied.values)
    for forecast in (copied, rain, rain.transpose()):
        with pytest.warns(RuntimeWarning, match=r"12h.*6h.*drop_vars\('tp_window'\)"):
            same(fq.score(fq.Samples(forecast), obs), 0)
    with pytest.warns(RuntimeWarning, match=r"12h.*6h"):
        same(fq.score(fq.Samples(whole), obs.to_dataset()).tp, 0)
    with pytest.warns(RuntimeWarning, match="may have been changed"):
        fq.accumulated(copied, "6h")


@pytest.mark.parametrize(
    ("values", "ranges", "name"),
    [
        ([5, 4.9, 9], FROM_START, "tp"),  # Packing.
        ([500, 498, 900], FROM_START, "tp"),
        ([5, -9999, np.nan], FROM_START, "tp"),
        ([5, 1, 3], FROM_START, "evaporation"),  # Dew takes from it.
        ([5, 9, 1], [(0, 6), (0, 12), (12, 18)], "tp"),  # A bucket is emptied.
        ([9, 6, 5], FROM_START[::-1], "tp"),
    ],
)
def test_totals_that_may_fall_are_still_refused(opened, tmp_path, values, ranges, name):
    run(values, ranges).rename(tp=name).to_netcdf(tmp_path / "totals.nc")
    forecast = fq.open_forecast(tmp_path / "totals.nc")[name].load()
    with pytest.raises(ValueError, match="windows differ"):
        fq.score(fq.Samples(forecast), opened(bounded([5, 1, 3], SIX_HOURLY), "obs.nc"))


def test_a_frame_neither_keeps_nor_pickles_the_values(totals):
    rain = totals.expand_dims(point=10_000).compute().copy()
    frame, values = Frame.of(rain), weakref.ref(rain.values)
    assert len(pickle.dumps(frame)) < rain.nbytes / 10
    del rain
    assert values() is None


def test_totals_that_were_differenced_by_hand_are_lagged_and_pooled(totals):
    with pytest.raises(ValueError, match="successive starts"):
        fq.lagged(totals, 2)
    six_hourly = totals.diff("step")
    with pytest.warns(RuntimeWarning, match="successive starts"):
        same(fq.lagged(six_hourly, 2).isel(step=0), 6)
    runs = [six_hourly.isel(time=0, step=1), six_hourly.isel(time=1, step=0)]
    members = xr.concat(runs, "member", coords="different", compat="equals")
    with pytest.warns(RuntimeWarning, match="window varies"):
        same(fq.entropy(fq.Samples(members)), 0)


def test_stamps_that_were_moved_by_hand_are_not_moved_again(opened):
    ranges = [(0, 6), (6, 12), (12, 18)]
    forecast = ensemble(opened(bounded([1, 2, 3], ranges), "forecast.nc"))
    obs = opened(bounded([1, 2, 3], ranges, stamp=0), "obs.nc")
    same(fq.score(fq.Samples(forecast), obs), 0)
    with pytest.warns(RuntimeWarning, match=r"ending \+6h"):
        same(fq.score(fq.Samples(forecast), obs.assign_coords(time=obs.time + hours(6))), 0)


def test_windows_that_agree_need_no_warning_after_arithmetic(obs):
    same(fq.score(fq.Samples(ensemble(obs * 2)), obs), 6)
    same(obs.coarsen(time=2).sum(), 12)


def test_arithmetic_leaves_values_paired_by_their_ends(opened):
    ranges = [(0, 6), (6, 12), (12, 18)]
    forecast = ensemble(opened(bounded([2, 4, 6], ranges), "forecast.nc"))
    obs = opened(bounded([1, 2, 3], ranges, stamp=0), "obs.nc")
    same(fq.score(fq.Samples(forecast), obs * 2), 0)


def test_totals_that_may_have_been_differenced_are_not_differenced_again_in_silence(totals):
    with pytest.warns(RuntimeWarning, match="may have been changed"):
        fq.accumulated(totals.diff("step"), "6h")
    same(fq.accumulated(totals, "6h"), 6)


def test_coarsening_takes_a_varying_window_away(totals, opened):
    coarse = totals.coarsen(step=3).max()
    same(coarse, 18)
    later = series([18, 18], time=START + hours(12, 18))
    for forecast in (coarse, opened(coarse, "coarse.nc")):
        same(fq.score(fq.Samples(forecast), later), 0)
    same(fq.entropy(fq.Samples(totals)).coarsen(step=3).mean(), 0)


def test_quantiles_over_one_window_can_be_coarsened_from_their_file(obs, tmp_path):
    fq.quantile(fq.Samples(ensemble(obs * 2)), 0.5).to_netcdf(tmp_path / "median.nc")
    same(xr.load_dataarray(tmp_path / "median.nc").coarsen(time=2).mean(), 12)


def test_statistics_name_their_windows_and_leave_xarray_free(totals, opened, tmp_path):
    hourly = opened(run([1, 1, 1], [(5, 6), (11, 12), (17, 18)], starts=[0, 6]), "hourly.nc")
    scores = {"a": fq.score(fq.Samples(totals), 0.0), "b": fq.score(fq.Samples(hourly), 0.0)}
    xr.Dataset(scores).to_netcdf(tmp_path / "both.nc")
    both = xr.load_dataset(tmp_path / "both.nc")
    assert both.a.time_window == "sum over 6h, sum over 12h, sum over 18h"
    assert both.b.time_window == "sum over 1h"
    same(both.coarsen(step=3).mean().a, 12)
    same(both.to_dataframe().groupby("step").mean().a, [6, 12, 18])
    calibration = fq.conformal.Split(alpha=0.5).fit(hourly[{"member": 0}], 0.0, dim="time")
    for others in (
        fq.decompose([fq.Samples(hourly)] * 2),
        fq.entropy(fq.Samples(hourly.to_dataset())),
        fq.diagnostics.spread_skill(fq.Samples(hourly), 0.0, dim="time"),
        fq.conformal.evaluate(calibration.predict(hourly[{"member": 0}]), 0.0, dim="time"),
    ):
        assert "tp_window" not in others.coords
        assert {field.time_window for field in others.values()} == {"sum over 1h"}


def test_stacked_variables_keep_their_windows(totals, obs):
    x, y = (side.to_dataset().assign(t=1.0).to_dataarray() for side in (totals, obs))
    for pick in ({}, {"variable": "tp"}):
        with pytest.warns(RuntimeWarning, match=r"12h.*6h.*drop_vars\('tp_window'\)"):
            fq.score(fq.Samples(x.sel(pick)), y.sel(pick))
    same(fq.score(fq.Samples(x.sel(variable="t")), y.sel(variable="t")), 0)
    with pytest.warns(RuntimeWarning, match=r"12h.*6h"):
        fq.score(fq.Samples(x), y, fq.Energy(), vector_dims="variable")


def test_a_table_states_a_shared_window_once(obs, tmp_path):
    write_table(fq.decompose([fq.Samples(ensemble(obs))] * 2), tmp_path / "parts.csv")
    assert (tmp_path / "parts.csv").read_text().startswith("time,window,total,aleatoric,epistemic")
    assert set(fq.open_forecast(tmp_path / "parts.csv").total_window.values.flat) == {"sum over 6h"}
