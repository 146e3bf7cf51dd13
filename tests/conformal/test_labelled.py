"""xarray and dask: labels decide, and neither chunks nor neighbours change a result."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate, load
from tests.conformal.cases import archive

MEMBERS, OBS = archive()
NEW, NEW_OBS = archive(6, 1, "2022-03-01")
KINDS = [Split, EpicScore, Adaptive]


def fitted(kind, score="auto", **options):
    return kind(score).fit(fq.Samples(MEMBERS), OBS, dim="time", **options)


def refuse(*args, **kwargs):
    raise AssertionError("something was computed")


def test_observations_meet_the_valid_time():
    thresholds = fitted(Split, "absolute").thresholds
    for lead in (0, 1):
        errors = np.abs(MEMBERS.values[:, lead].mean(1) - OBS.values[1 + lead :][:400])
        assert_allclose(thresholds[lead], np.sort(errors, axis=0)[360], rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_any_subset_in_any_order_gets_its_own_intervals(kind):
    calibrator = fitted(kind)
    whole = calibrator.predict(fq.Samples(NEW))
    for where in [
        {"step": 1},
        {"step": [1]},
        {"time": 2},
        {"lat": slice(None, None, -1), "lon": [3, 0, 1]},
        {"time": 0, "step": 0, "lat": 1, "lon": 2},
        {"time": slice(0, 0)},
    ]:
        xr.testing.assert_identical(calibrator.predict(fq.Samples(NEW[where])), whole[where])
    turned = NEW.assign_coords(lon=[0, 90, -180, -90], lat=NEW.lat.astype("f4"))
    turned = turned.rename(lat="latitude").transpose("lon", "number", ...).copy()
    found = calibrator.predict(fq.Samples(turned)).upper
    assert_array_equal(found.transpose("time", "step", "latitude", "lon"), whole.upper)


@pytest.mark.parametrize("kind", KINDS)
def test_a_point_is_calibrated_as_if_alone(kind):
    point = {"step": 1, "lat": 2, "lon": 1}
    alone = kind().fit(fq.Samples(MEMBERS[point]), OBS, dim="time")
    found = alone.predict(fq.Samples(NEW[point]))
    xr.testing.assert_identical(found, fitted(kind).predict(fq.Samples(NEW))[point])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("chunks", "pool"),
    [
        ({"time": 150, "number": 2}, ()),
        ({"lat": 2, "lon": 3}, "step"),
        ({"lon": 1}, ("lon", "step", "lat")),
    ],
)
def test_dask_gives_the_same_and_predict_stays_lazy(kind, chunks, pool):
    def groups(members):
        return members.mean("number") > 280

    eager = fitted(kind, pool=pool, groups=groups(MEMBERS))
    past, new = MEMBERS.chunk(chunks), NEW.chunk(chunks)
    with dask.config.set({"array.chunk-size": "200kB"}):
        lazy = kind().fit(fq.Samples(past), OBS, dim="time", pool=pool, groups=groups(past))
    with dask.config.set(scheduler=refuse):
        found = lazy.predict(fq.Samples(new), groups=groups(new))
        metrics = evaluate(found, NEW_OBS, alpha=0.1, dim="time")
    expected = eager.predict(fq.Samples(NEW), groups=groups(NEW))
    assert found.lower.chunks
    assert metrics.coverage.chunks
    xr.testing.assert_identical(found.compute(), expected)
    xr.testing.assert_allclose(
        metrics.compute(), evaluate(expected, NEW_OBS, alpha=0.1, dim="time")
    )


def test_chunks_of_few_cases_are_fitted_without_holding_all_the_scores():
    obs = np.random.default_rng(0).standard_normal((199, 90, 110), np.float32)
    lazy = da.from_array(obs, chunks=(20, -1, -1), name=False)
    with dask.config.set({"array.chunk-size": "512kB", "scheduler": "synchronous"}):
        tracemalloc.start()
        calibrator = Split().fit(da.zeros_like(lazy), lazy, dim=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_array_equal(calibrator.thresholds, np.sort(abs(obs), axis=0)[179])
    assert peak < 8 * obs.size / 2


def test_lazy_unions():
    calibrator = Split("density").fit(fq.Samples(MEMBERS), OBS.chunk(time=200), dim="time")
    found = calibrator.predict(fq.Samples(NEW.chunk(number=1, time=3)))
    assert found.lower.dims == ("time", "step", "lat", "lon", "piece")
    xr.testing.assert_identical(found.compute(), calibrator.predict(fq.Samples(NEW)))


def test_threads_change_nothing():
    rng = np.random.default_rng(0)
    forecast, obs = fq.Samples(rng.normal(size=(200, 3, 900)), 1), rng.normal(size=(200, 900))
    one, three = (
        EpicScore().fit(forecast, obs, dim=0, threads=n).predict(forecast, threads=n)
        for n in (1, 3)
    )
    assert_array_equal(one, three)


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        (NEW.assign_coords(lat=NEW.lat + 1), "lat"),
        (NEW.assign_coords(step=NEW.step * 2), "step"),
        (NEW.assign_attrs(units="degC"), "'K'.*'degC'"),
        (NEW.isel(step=0, drop=True), "differs along .step"),
        (NEW.expand_dims(level=[500, 850]), "level"),
    ],
)
def test_another_grid_is_an_error(forecast, message):
    with pytest.raises(ValueError, match=message):
        fitted(Split).predict(fq.Samples(forecast))


def test_one_leads_calibration_refuses_other_leads():
    calibrator = Split().fit(fq.Samples(MEMBERS.isel(step=0)), OBS, dim="time")
    for other in (NEW, NEW.isel(step=1)):
        with pytest.raises(ValueError, match="step"):
            calibrator.predict(fq.Samples(other))


def test_labels_and_plain_arrays_do_not_mix():
    with pytest.raises(ValueError, match="fitted on labelled"):
        fitted(Split).predict(fq.Samples(NEW.values, 2))
    with pytest.raises(ValueError, match=r"'K'.*'degC'"):
        Split().fit(fq.Samples(MEMBERS), OBS.assign_attrs(units="degC"), dim="time")


def test_members_passed_as_point_forecasts_are_each_calibrated():
    found = Split().fit(MEMBERS, OBS.to_dataset(name="t2m"), dim="time").thresholds
    assert_array_equal(
        found.isel(number=1), Split().fit(MEMBERS[:, :, 1], OBS, dim="time").thresholds
    )


def test_a_dimension_may_be_named_group():
    obs = OBS.rename(lat="group")
    thresholds = Split("signed").fit(obs, obs, dim="time", groups=obs.time.dt.season).thresholds
    assert thresholds.dims == ("group", "lon", "conformal_group", "tail")


def test_pooled_points_may_be_new():
    calibrator = fitted(Split, "absolute", pool=("lat", "lon"))
    moved = calibrator.predict(fq.Samples(NEW.assign_coords(lat=NEW.lat + 1)))
    assert (calibrator.counts == 400 * 12).all()
    assert_array_equal(moved.upper, calibrator.predict(fq.Samples(NEW)).upper)


def test_groups_along_the_start_stay_with_the_start():
    calibrator = fitted(Split, "absolute", groups=MEMBERS.time.dt.season)
    assert_array_equal(calibrator.counts.sel(group="JJA"), np.full((2, 3, 4), 92))
    found = calibrator.predict(fq.Samples(NEW), groups=NEW.time.dt.season)
    half = ((found.upper - found.lower) / 2).isel(time=3)
    assert_allclose(half, calibrator.thresholds.sel(group="MAM"), rtol=1e-11)


def test_attributes_are_cf_and_inherit_no_packing():
    members = NEW.astype("f4")
    members.encoding = {"dtype": "int16", "add_offset": 280}
    lower = fitted(EpicScore).predict(fq.Samples(members)).lower
    assert (lower.dtype, lower.encoding) == (np.float32, {})
    assert lower.attrs == {
        "long_name": "lower end of the 90 % conformal interval of t2m",
        "units": "K",
        "units_metadata": "temperature: on_scale",
        "conformal_method": "epicscore",
        "conformal_score": "signed",
        "conformal_model": "linear",
        "alpha": 0.1,
        "nominal_coverage": 0.9,
        "calibration_period": "2020-01-01T00:00:00/2021-02-03T00:00:00",
    }


def test_classes_are_matched_by_label():
    kinds = ["rain", "sleet", "snow"]
    chances = xr.DataArray(np.tile([0.5, 0.125, 0.375], (10, 1)), {"kind": kinds}, ("day", "kind"))
    obs = xr.DataArray(np.array(["rain"] * 8 + ["snow", None], object), dims="day")
    calibrator = Split("aps").fit(fq.Categorical(chances, "kind"), obs, dim="day")
    sets = calibrator.predict(fq.Categorical(chances.T[[1, 2, 0]].chunk(day=4), "kind"))
    assert sets.included.sel(kind=kinds)[0].values.tolist() == [True, False, True]
    metrics = evaluate(sets, obs, alpha=0.1).compute()
    assert (metrics.coverage, metrics.width, metrics["count"]) == (1, 2, 9)
    with pytest.raises(ValueError, match="classes"):
        calibrator.predict(fq.Categorical(chances[:, :2], "kind"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_dataset_gets_a_calibration_for_each_variable(kind, tmp_path):
    def both(data):
        wind = (2 * data).assign_attrs(units="m s-1", standard_name="eastward_wind")
        return xr.Dataset({"t2m": data, "u10": wind})

    kind().fit(fq.Samples(both(MEMBERS)), both(OBS), dim="time").save(tmp_path / "cal.nc")
    calibrator, alone = load(tmp_path / "cal.nc"), fitted(kind)
    found = calibrator.predict(fq.Samples(both(NEW)))
    assert_array_equal(found.t2m_upper, alone.predict(fq.Samples(NEW)).upper)
    assert_allclose(found.u10_lower, 2 * found.t2m_lower)
    metrics = evaluate(found, both(NEW_OBS), alpha=0.1)
    assert (metrics.t2m_width.units, metrics.u10_width.units) == ("K", "m s-1")
    if kind is Adaptive:
        calibrator.update(found, both(NEW_OBS))
        alone.update(alone.predict(fq.Samples(NEW)), NEW_OBS)
    xr.testing.assert_identical(calibrator.variables["t2m"].thresholds, alone.thresholds)
    with pytest.raises(ValueError, match=r"\.variables\[name\]"):
        calibrator.predict(fq.Samples(NEW))


class AroundTheMean:
    def score(self, forecast, obs):
        return abs(obs - forecast.values.mean("number"))

    def region(self, forecast, cutoff):
        mean = forecast.values.mean("number")
        return xr.Dataset({"lower": mean - cutoff, "upper": mean + cutoff})


def test_a_users_score_gets_labelled_arrays():
    calibrator = Split(AroundTheMean()).fit(fq.Samples(MEMBERS.chunk(lat=1)), OBS, dim="time")
    found = calibrator.predict(fq.Samples(NEW.chunk(lat=1)))
    assert found.upper.chunks
    xr.testing.assert_allclose(
        found, fitted(Split, "absolute").predict(fq.Samples(NEW)), rtol=1e-12
    )
