"""A stated window is believed, as units are. Nothing tracks what was done to the values."""

import pytest
import xarray as xr

import fastuq as fq
from fastuq._io.tables.table_writer import write_table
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


@pytest.mark.parametrize("load", [False, True])
def test_a_window_is_believed_whatever_was_done_to_the_values(totals, obs, opened, load):
    totals = totals.load() if load else totals
    before = totals.shift(step=1, fill_value=0)
    for forecast in (
        totals - before,
        totals + (-before),
        totals.copy(data=(totals - before).data),
        opened(totals.diff("step").assign_attrs(totals.attrs), "differenced.nc"),
    ):
        with pytest.raises(ValueError, match=r"12h.*6h.*drop_vars\('tp_window'\)"):
            fq.score(fq.Samples(forecast), obs)
        same(fq.score(fq.Samples(forecast.drop_vars("tp_window")), obs), 0)


def test_lags_and_members_over_other_windows_are_refused_with_the_cure(totals):
    six_hourly = totals.diff("step")
    with pytest.raises(ValueError, match=r"successive starts.*drop_vars"):
        fq.lagged(six_hourly, 2)
    same(fq.lagged(six_hourly.drop_vars("tp_window"), 2).isel(step=0), 6)
    runs = [six_hourly.isel(time=0, step=1), six_hourly.isel(time=1, step=0)]
    members = xr.concat(runs, "member", coords="different", compat="equals")
    with pytest.raises(ValueError, match=r"window varies.*drop_vars"):
        fq.entropy(fq.Samples(members))
    same(fq.entropy(fq.Samples(members.drop_vars("tp_window"))), 0)


def test_stamps_that_were_moved_by_hand_need_their_window_dropped(opened):
    ranges = [(0, 6), (6, 12), (12, 18)]
    forecast = ensemble(opened(bounded([1, 2, 3], ranges), "forecast.nc"))
    obs = opened(bounded([1, 2, 3], ranges, stamp=0), "obs.nc")
    same(fq.score(fq.Samples(forecast), obs), 0)
    moved = obs.assign_coords(time=obs.time + hours(6))
    same(fq.score(fq.Samples(forecast), moved.drop_vars("tp_window")), 0)


def test_windows_that_agree_need_no_warning_after_arithmetic(obs):
    same(fq.score(fq.Samples(ensemble(obs * 2)), obs), 6)
    same(obs.coarsen(time=2).sum(), 12)


def test_arithmetic_leaves_values_paired_by_their_ends(opened):
    ranges = [(0, 6), (6, 12), (12, 18)]
    forecast = ensemble(opened(bounded([2, 4, 6], ranges), "forecast.nc"))
    obs = opened(bounded([1, 2, 3], ranges, stamp=0), "obs.nc")
    same(fq.score(fq.Samples(forecast), obs * 2), 0)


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
        with pytest.raises(ValueError, match=r"12h.*6h.*drop_vars\('tp_window'\)"):
            fq.score(fq.Samples(x.sel(pick)), y.sel(pick))
    same(fq.score(fq.Samples(x.sel(variable="t")), y.sel(variable="t")), 0)
    with pytest.raises(ValueError, match=r"12h.*6h"):
        fq.score(fq.Samples(x), y, fq.Energy(), vector_dims="variable")


def test_a_table_states_a_shared_window_once(obs, tmp_path):
    write_table(fq.decompose([fq.Samples(ensemble(obs))] * 2), tmp_path / "parts.csv")
    assert (tmp_path / "parts.csv").read_text().startswith("time,window,total,aleatoric,epistemic")
    assert set(fq.open_forecast(tmp_path / "parts.csv").total_window.values.flat) == {"sum over 6h"}
