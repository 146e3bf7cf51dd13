"""A saved calibration answers only for the quantity, window and places that it was fitted on."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.windows import window_coordinate, with_window
from fastuq.conformal import Adaptive, EpicScore, Split, load
from tests.conformal.cases import archive
from tests.conformal.test_storage import stations

MEMBERS, OBS = archive(210)


@pytest.fixture
def saved(tmp_path):
    def fit(members, obs, kind=Split, **options):
        kind().fit(fq.Samples(members), obs, dim="time", **options).save(tmp_path / "cal.nc")
        return load(tmp_path / "cal.nc")

    return fit


def summed(data, hours, dims=()):
    return with_window(data, window_coordinate("sum", dims, np.multiply(hours, 3600)))


@pytest.mark.parametrize("pool", [(), "step"])
@pytest.mark.parametrize(("hours", "dims"), [(6, ()), ([6, 6], "step"), ([6] * 210, "time")])
def test_another_window_is_refused(saved, hours, dims, pool):
    calibrator = saved(summed(MEMBERS, hours, dims), summed(OBS, 6), pool=pool)
    assert calibrator.predict(fq.Samples(summed(MEMBERS[0], 6))).upper.notnull().all()
    with pytest.raises(ValueError, match=r"sum over 12h.*sum over 6h"):
        calibrator.predict(fq.Samples(summed(MEMBERS[0], [6, 12], "step")))


def test_another_standard_name_is_refused(saved):
    dew = MEMBERS[0].assign_attrs(standard_name="dew_point_temperature")
    with pytest.raises(ValueError, match=r"'air_temperature'.*'dew_point_temperature'"):
        saved(MEMBERS, OBS).predict(fq.Samples(dew))


def test_another_projection_is_refused(saved):
    def projected(data, parallels):
        attrs = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": parallels}
        return data.rename(lat="y", lon="x").assign_coords(crs=((), 0, attrs))

    calibrator = saved(projected(MEMBERS, [30.0, 60.0]), projected(OBS, [30.0, 60.0]))
    calibrator.predict(fq.Samples(projected(MEMBERS[0], [30.0, 60.0])))
    with pytest.raises(ValueError, match="standard_parallel"):
        calibrator.predict(fq.Samples(projected(MEMBERS[0], [30.0, 50.0])))


@pytest.mark.parametrize("kind", [Split, EpicScore, Adaptive])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_new_station_is_nan(saved, kind, grouped):
    members, obs = stations(MEMBERS), stations(OBS)
    options = {"groups": members.time.dt.day % 2} if grouped else {}
    calibrator = saved(members.drop_sel(station="c"), obs, kind, **options)
    with pytest.warns(RuntimeWarning, match="lacks c; the result is NaN"):
        found = calibrator.predict(fq.Samples(members[:2]), **options)
    assert found.upper.sel(station="c").isnull().all()
    expected = calibrator.predict(fq.Samples(members[:2].drop_sel(station="c")), **options)
    xr.testing.assert_identical(found.drop_sel(station="c"), expected)
    if kind is Adaptive:
        before, later = calibrator.counts.sum(), found.time + np.timedelta64(365, "D")
        with pytest.warns(RuntimeWarning, match="lacks c"):
            calibrator.update(found.assign_coords(time=later), 280.0)
        assert calibrator.counts.sum() == before + 2 * 22


def test_a_repeated_start_is_refused():
    twice = MEMBERS.isel(time=[*range(20), 3])
    with pytest.raises(ValueError, match=r"1 case.*repeated, such as 2020-01-04"):
        Split().fit(fq.Samples(twice), OBS, dim="time")
    told_apart = twice.assign_coords(run=("time", np.arange(21)))
    assert (Split().fit(fq.Samples(told_apart), OBS, dim="time").counts == 21).all()


def test_a_dataset_of_one_observed_variable_under_another_name():
    found = Split().fit(fq.Samples(MEMBERS), OBS.to_dataset(name="tas"), dim="time").thresholds
    xr.testing.assert_identical(found, Split().fit(fq.Samples(MEMBERS), OBS, dim="time").thresholds)
    with pytest.raises(ValueError, match="obs has no variable"):
        Split().fit(fq.Samples(MEMBERS), xr.Dataset({"a": OBS, "b": OBS}), dim="time")


def test_the_repr_says_what_was_fitted(saved):
    assert repr(Split()) == "Split(score='auto', alpha=0.1, bounds='auto')"
    assert repr(saved(MEMBERS, OBS, pool="lon", joint="step")).splitlines()[1] == (
        "  fitted on Samples of t2m [K], 2020-01-01 to 2020-07-28, at each of (step: 2, lat: 3), "
        "pooled over (lon: 4), jointly along step, with the score scaled"
    )
