"""Inputs that are unlike those of the calibration."""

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
