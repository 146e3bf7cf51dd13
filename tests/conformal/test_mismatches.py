"""Inputs that are unlike those of the calibration."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq import conformal
from tests.conformal.cases import archive


def test_features_keep_their_units_through_a_file(tmp_path):
    members, obs = archive(250)
    forecast, warmest = fq.Samples(members), members.max("number")

    def features(units):
        return xr.Dataset({"warmest": warmest.assign_attrs(units=units)})

    cal = conformal.EpicScore().fit(forecast, obs, dim="time", features=features("K"))
    cal.save(tmp_path / "cal.nc")
    for each in (cal, conformal.load(tmp_path / "cal.nc")):
        assert each.predict(forecast, features=features("kelvin")).upper.notnull().all()
        with pytest.raises(ValueError, match=r"'warmest' is in 'K'.*'degC'"):
            each.predict(forecast, features=features("degC"))


def test_one_row_of_a_table_is_the_features_of_one_case():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["u", "v"])
    obs = table.u + rng.normal(size=300)
    cal = conformal.EpicScore().fit(table.v, obs, dim=0, features=table)
    alone = cal.predict(table.v[7], features=table.loc[7, ["v", "u"]])
    assert alone.upper == cal.predict(table.v, features=table).upper[7]


@pytest.mark.parametrize("other", [conformal.Split(), conformal.Adaptive("signed")])
def test_an_update_refuses_the_regions_of_another_calibrator(other):
    members, obs = archive(40)
    forecast = fq.Samples(members)
    cal = conformal.Adaptive().fit(forecast, obs, dim="time")
    with pytest.raises(ValueError, match="this calibration issued"):
        cal.update(other.fit(forecast, obs, dim="time").predict(forecast), obs)
    assert (cal.counts == 40).all()


def test_an_update_skips_the_dates_of_the_fit_and_tells_of_new_groups():
    members, obs = archive(33)
    month = members.time.dt.month
    cal = conformal.Adaptive().fit(fq.Samples(members[:31]), obs, dim="time", groups=month)
    issued = cal.predict(fq.Samples(members[29:31]), groups=month)
    before = cal.thresholds
    xr.testing.assert_identical(cal.update(issued, obs).thresholds, before)
    with pytest.warns(RuntimeWarning, match="has not seen"):
        issued = cal.predict(fq.Samples(members[31:]), groups=month)
    with pytest.warns(RuntimeWarning, match=r"48 observation.*fit again"):
        cal.update(issued, obs)
    assert (cal.counts == 31).all()


def test_regions_issued_before_a_new_fit_keep_their_groups():
    members, obs = archive(101)
    month = members.time.dt.month
    old, new = (
        conformal.Adaptive().fit(fq.Samples(part), obs, dim="time", groups=month)
        for part in (members[:100], members[31:100])
    )
    new.update(old.predict(fq.Samples(members[100:]), groups=month), obs)
    assert new.counts[0, 0, 0].to_series().to_dict() == {2: 29, 3: 31, 4: 9 + 1}


def test_groups_may_be_named():
    members, obs = archive(120)
    forecast, season = fq.Samples(members), members.time.dt.season
    named, given = (
        conformal.Split().fit(forecast, obs, dim="time", groups=g) for g in ("time.season", season)
    )
    expected = given.predict(forecast, groups=season)
    xr.testing.assert_identical(named.predict(forecast, groups="time.season"), expected)
    xr.testing.assert_identical(
        named.predict(fq.Samples(members[0]), groups="DJF"), expected.isel(time=0)
    )


@pytest.mark.parametrize(("name", "value"), [("alpha", 0.5), ("score", "signed")])
def test_what_the_thresholds_mean_cannot_be_changed(name, value):
    with pytest.raises(AttributeError, match="make a new Split"):
        setattr(conformal.Split(), name, value)


def test_a_valid_time_is_not_taken_for_a_start():
    members, obs = archive(45)
    cal = conformal.Adaptive().fit(fq.Samples(members[:40]), obs, dim="time")
    issued = cal.predict(fq.Samples(members[40:, 1]))
    renamed = issued.assign_coords(valid_time=issued.time + issued.step)
    renamed = renamed.swap_dims(time="valid_time").drop_vars("time")
    cal.update(issued, obs)
    with pytest.raises(ValueError, match="case="):
        cal.update(renamed, obs)
    assert (cal.update(renamed, obs, case=issued.time).counts[1] == 45).all()


def reloaded(calibrator, folder):
    calibrator.save(folder / "cal.nc")
    return conformal.load(folder / "cal.nc")


def test_a_nameless_forecast_or_one_missing_member_in_ten_is_taken(tmp_path):
    members, obs = archive(20)
    members = xr.concat([members, members + 0.1], "number").drop_attrs()
    cal = reloaded(conformal.Split().fit(fq.Samples(members), obs, dim="time"), tmp_path)
    without, masked = members.isel(number=slice(9)), members.where(members.number < 9)
    xr.testing.assert_allclose(*(cal.predict(fq.Samples(each)) for each in (without, masked)))
    for values in (members.data, members.chunk().data):  # xarray names the second after its graph.
        unnamed = xr.DataArray(values, members.coords, members.dims)
        assert cal.predict(fq.Samples(unnamed)).upper.notnull().all()


@pytest.mark.parametrize("wrapped", [lambda table: table, lambda table: fq.Normal(table, 1.0)])
def test_a_table_keeps_the_order_of_its_stations(tmp_path, wrapped):
    obs = pd.DataFrame(np.arange(1.0, 20)[:, None] * [1, 10], columns=["Oslo", "Rome"])
    cal = reloaded(conformal.Split().fit(wrapped(0 * obs), obs, dim=0), tmp_path)
    assert cal.predict(wrapped(0 * obs.loc[0])).upper == pytest.approx([18, 180])
    for swapped in (obs[["Rome", "Oslo"]], obs.loc[0, ["Rome", "Oslo"]]):
        with pytest.raises(ValueError, match=r"another order: \['Oslo', 'Rome'\]"):
            cal.predict(wrapped(swapped))


def test_features_are_known_by_name(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), np.arange(1, 301), ["u", "v"])
    zeros, obs = 0 * table.u, table.u + 0.1 * rng.normal(size=300)
    cal = reloaded(conformal.EpicScore().fit(zeros, obs, dim=0, features=table), tmp_path)
    assert np.abs(cal.predict(zeros, features=table[["v", "u"]]).upper - table.u).max() < 0.5
    for other in (table.rename(columns={"v": "w"}), table.to_numpy()):
        with pytest.raises(ValueError, match=r"those of the calibration, \['u', 'v'\]"):
            cal.predict(zeros, features=other)
    cal = reloaded(conformal.EpicScore().fit(zeros, obs, dim=0, features=table.u), tmp_path)
    with pytest.raises(ValueError, match=r"feature 'u'.*'v'"):
        cal.predict(zeros, features=table.v)
    with pytest.raises(ValueError, match="another order"):
        cal.predict(zeros, features=table.u[::-1])


def test_points_that_are_covered_together_share_their_group():
    members, obs = archive(60)
    forecast, by_case = fq.Samples(members), members.time.dt.day % 2
    by_lead = (by_case + members.step.dt.days) % 2
    with pytest.raises(ValueError, match=r"varies along the joint dimensions.*label each case"):
        conformal.Split().fit(forecast, obs, dim="time", joint="step", groups=by_lead)
    cal = conformal.Split().fit(forecast, obs, dim="time", joint="step", groups=by_case)
    issued = cal.predict(forecast, groups=by_case)
    assert conformal.evaluate(issued, obs, joint="step").joint_coverage > 0.85


@pytest.mark.parametrize(
    "cases",
    [
        [datetime.date(2020, 1, day) for day in (1, 2)],
        pd.date_range("2020", periods=2, tz="Europe/Oslo"),
        pd.to_timedelta([1, 2], "D"),
        ["a", "b"],
    ],
)
def test_plain_updates_of_several_levels_under_each_kind_of_label(cases):
    def updated(alpha, case):
        cal = conformal.Adaptive(alpha=alpha).fit(np.zeros(19), np.arange(1.0, 20), dim=0)
        issued = cal.predict(np.zeros(2))
        return cal.update(issued, [30, 15], case=case).update(issued, [30, 15], case=case)

    found = updated([0.5, 0.1], cases)
    assert found.counts == 21
    assert list(found.thresholds) == [updated(each, [1, 2]).thresholds for each in (0.5, 0.1)]
    with pytest.raises(ValueError, match="a case has no label"):
        updated(0.1, [1, np.nan])
    with pytest.raises(ValueError, match=r"case has 1 label.*holds 2 case"):
        updated(0.1, [1])
