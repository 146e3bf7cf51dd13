"""Which variable a command takes for the truth, and what it says that it paired."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastuq as fq
from tests.commands import made

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"date": pd.date_range("2020-01-01", periods=300)}
    | {name: RNG.normal(size=300) for name in ("obs", "HRES", "CTR", "P1", "P2", "P3")}
)


def mae(name):
    return abs(TABLE[name] - TABLE.obs).mean()


def results(summary, name):
    return [row[name] for row in summary["results"]]


@pytest.fixture
def table(fastuq):
    TABLE.to_csv("t.csv", index=False)
    TABLE[["date", "obs", "HRES", "CTR"]].to_csv("points.csv", index=False)


def test_a_calibrated_forecast_never_meets_its_raw_self(fastuq, table):
    fastuq("fit t.csv --var HRES --obs t.csv --select date=2020-01:2020-06 -o fit.nc")
    fastuq("predict t.csv --fit fit.nc --select date=2020-07:2020-12 -o hr.nc")
    for command in ("verify hr.nc --obs t.csv", "score hr.nc --obs t.csv -o s.nc"):
        assert "HRES and obs, which could each be the truth" in fastuq.error(command)
    summary = fastuq("score hr.nc --obs t.csv --obs-var obs --rule squared_error -o s.nc")
    assert summary["paired"][0]["observed"] == "obs"
    mean = made.read("hr.nc").HRES_mu.values
    assert_allclose(made.read("s.nc").score, (mean - TABLE.obs[-mean.size :]) ** 2)


def test_several_forecasts_in_a_table_meet_its_observations(fastuq, table):
    fastuq("verify points.csv --obs points.csv --metric mae -o r.nc")
    report = made.read("r.nc")
    assert_allclose([report.HRES_mae, report.CTR_mae], [mae("HRES"), mae("CTR")])
    assert "obs_mae" not in report


def test_a_table_that_names_no_observations_is_refused(fastuq):
    TABLE[["date", "obs", "HRES"]].rename(columns={"obs": "T2"}).to_csv("t.csv", index=False)
    assert "--obs-var" in fastuq.error("verify t.csv --obs t.csv")
    fastuq("verify t.csv --obs t.csv --var HRES --obs-var T2 --metric mae -o r.nc")
    assert_allclose(made.read("r.nc").mae, mae("HRES"))


def test_a_table_of_members_alone_holds_no_observations(fastuq):
    TABLE[["date", "P1", "P2", "P3"]].to_csv("t.csv", index=False)
    assert "no variable named as observations" in fastuq.error("score t.csv --obs t.csv -o s.nc")


def test_each_model_takes_the_variable_at_its_position(fastuq, table):
    line = "verify --model a=t.csv --model b=t.csv --obs t.csv --metric mae -o r.nc --var"
    fastuq(f"{line} CTR=HRES")
    assert_allclose(made.read("r.nc").mae, [mae("CTR"), mae("HRES")])
    assert "one name for each model" in fastuq.error(f"{line} P=CTR=HRES --overwrite")


def test_a_variable_named_as_the_observation_of_the_forecast_wins(fastuq, pair):
    forecast, obs = pair
    obs.to_dataset(name="t2m_obs").assign(t2m=obs + 5).to_netcdf("both.nc")
    code, out, _ = fastuq.raw("score f.nc --obs both.nc -o s.nc")
    assert code == 0
    assert "paired t2m with t2m_obs of both.nc, in K" in out
    made.assert_close(made.read("s.nc").score, made.score(forecast, obs))


def test_an_update_meets_the_variable_of_the_fit(fastuq, table):
    past, later = "--select date=2020-01:2020-06", "--select date=2020-07:2020-12"
    fastuq(f"calibrate t.csv --var HRES --obs t.csv --method adaptive {past} -o cal.nc")
    fastuq(f"intervals t.csv --calibration cal.nc {later} -o issued.nc")
    (pair,) = fastuq("update cal.nc --issued issued.nc --obs t.csv")["paired"]
    assert (pair["forecast"], pair["observed"]) == ("HRES", "obs")


@pytest.mark.parametrize("call", [fq.score, fq.verify])
def test_python_chooses_the_truth_by_the_same_rule(call):
    data = TABLE.set_index("date").to_xarray()
    forecast = fq.Normal(data.HRES, 1.0)
    with pytest.raises(ValueError, match="HRES and obs, which could each be the truth"):
        call(forecast, data)
    assert call(forecast, data.rename(obs="HRES_obs")).equals(call(forecast, data.obs))


@pytest.mark.parametrize("forecast", ["t.csv", "./t.csv", "t*.csv", "--model a=t.csv"])
def test_an_update_keeps_what_was_assumed_however_the_shared_file_was_named(fastuq, forecast):
    past, later = "--select date=2020-01:2020-06", "--select date=2020-07:2020-12"
    gaps = TABLE.assign(obs=TABLE.obs.mask(TABLE.index % 10 == 0))
    gaps.to_csv("t.csv", index=False, na_rep="-77")
    gaps.to_csv("clean.csv", index=False)
    for name, obs in (("marked", "t.csv"), ("blank", "clean.csv")):
        flags = f"--obs t.csv --assume missing=-77 --method adaptive {past}"
        fastuq(f"calibrate {forecast} {flags} -o {name}.nc")
        issue = f"intervals {forecast} --calibration {name}.nc {later} -o {name}_issued.nc"
        fastuq(issue)
        fastuq(f"update {name}.nc --issued {name}_issued.nc --obs {obs}")
        fastuq(f"{issue} --overwrite")
    assert_allclose(made.read("marked_issued.nc").lower, made.read("blank_issued.nc").lower)


def test_intervals_name_the_variable_that_they_were_calibrated_on(fastuq, pair):
    obs = pair[1]
    obs.to_dataset(name="tas").assign(dew=obs - 100).to_netcdf("many.nc")
    fastuq("calibrate f.nc --obs many.nc --obs-var tas --alpha 0.5 -o c.nc")
    fastuq("intervals f.nc --calibration c.nc -o i.nc")
    assert fastuq("verify i.nc --obs many.nc")["paired"][0]["observed"] == "tas"


def test_a_calibration_from_python_remembers_its_variables(fastuq, table):
    data = TABLE.set_index("date").to_xarray()
    fq.conformal.Adaptive().fit(data.HRES[:200], data.CTR, dim="date").save("cal.nc")
    fastuq("intervals points.csv --calibration cal.nc --select date=2020-08 -o i.nc")
    issued = made.read("i.nc")
    assert_allclose((issued.lower + issued.upper) / 2, data.HRES.sel(date="2020-08"))
    summary = fastuq("update cal.nc --issued i.nc --obs points.csv")
    assert summary["paired"][0]["observed"] == "CTR"
    assert "CTR and obs" in fastuq.error("verify i.nc --obs points.csv")
