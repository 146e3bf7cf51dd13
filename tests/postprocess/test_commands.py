"""`fastuq fit` and `fastuq predict`, against the library."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq import postprocess
from tests.commands.conftest import fastuq  # noqa: F401
from tests.postprocess import histories

RAIN = "--family logistic --censor 0 none --transform sqrt"


@pytest.fixture
def run(fastuq):  # noqa: F811
    return fastuq


def written(x, y, cases=150):
    """Write past.nc, new.nc and obs.nc, and give the past and the new members."""
    past, new = x.isel(time=slice(cases)), x.isel(time=slice(cases, None))
    for name, data in {"past": past, "new": new, "obs": y}.items():
        data.to_netcdf(f"{name}.nc")
    return fq.Samples(past), fq.Samples(new)


def test_every_field_is_the_librarys(run):
    x, y = histories.rain(days=156)
    past, new = written(x, y)
    summary = run(f"fit past.nc --obs obs.nc {RAIN} --refits 4 --block 5 --seed 3 -o fit.nc")
    assert (summary["fits"], summary["distribution"]) == (4, "Squared(Censored(Logistic))")
    asked = "--quantiles 0.9 0.1 --above 0,5 --below 1 --uncertainty --members --seed 2"
    run(f"predict new.nc --fit fit.nc {asked} -o out.nc")

    model = postprocess.Emos(
        "logistic", censor=(0, None), transform="sqrt", refits=4, block=5, seed=3
    )
    rain = model.fit(past, y, dim="time").predict(new)
    parts = fq.decompose(model.predict_refits(new), "refit", estimator="bma", unbiased=True)
    expected = {
        "mu": rain.forecast.forecast.mu,
        "scale": rain.forecast.forecast.scale,
        "quantile": fq.quantile(rain, [0.1, 0.9]),
        "probability_above": fq.probability(rain, above=[0, 5]),
        "probability_below": fq.probability(rain, below=[1]),
        "members": postprocess.couple(rain, new, seed=2).values,
        **parts,
    }
    out = xr.load_dataset("out.nc")
    assert set(out.data_vars) == {f"tp_{name}" for name in expected}
    for name, field in expected.items():
        np.testing.assert_allclose(out[f"tp_{name}"], field, rtol=1e-12, err_msg=name)
        assert out[f"tp_{name}"].units == field.units

    run("score out.nc --obs obs.nc -o crps.nc")
    (crps,) = xr.load_dataset("crps.nc").data_vars.values()
    np.testing.assert_allclose(crps, fq.score(rain, y))


def test_the_other_commands_read_the_result_with_no_flags(run):
    written(*histories.rain(days=190, stations=2))
    run("fit past.nc --obs obs.nc --family logistic --censor 0 none --refits 3 -o fit.nc")
    run("predict new.nc --fit fit.nc --quantiles 0.5 --members --uncertainty -o out.zarr")
    assert run("calibrate out.zarr --obs obs.nc --score cqr -o cal.nc")["calibrations"] == 2
    run("verify out.zarr --obs obs.nc -o report.nc")
    assert "already there, as tp_epistemic" in run.error("decompose out.zarr -o parts.nc")
    run("predict new.nc --fit fit.nc --each-refit -o refits.nc")
    run("decompose refits.nc --estimator bma --unbiased -o parts.nc")
    parts, out = xr.load_dataset("parts.nc"), xr.open_zarr("out.zarr")
    (epistemic,) = (field for name, field in parts.items() if name.endswith("epistemic"))
    np.testing.assert_allclose(epistemic, out.tp_epistemic)


def test_a_small_memory_changes_nothing(run):
    x, y = histories.rain(days=110, stations=600, members=5)
    past, new = written(x, y, 100)
    run(f"fit past.nc --obs obs.nc {RAIN} --memory 2MB -o fit.nc")
    summary = run("predict new.nc --fit fit.nc --members --memory 2MB -o out.nc")
    assert summary["regions_done"] > 2
    model = postprocess.Emos("logistic", censor=(0, None), transform="sqrt").fit(
        past, y, dim="time"
    )
    np.testing.assert_array_equal(postprocess.load("fit.nc").coefficients, model.coefficients)
    members = postprocess.couple(model.predict(new), new).values
    np.testing.assert_array_equal(xr.load_dataset("out.nc").tp_members, members)


def test_several_variables_with_groups_and_features(run):
    (x, y), (u, v) = histories.temperature(), histories.temperature(seed=1)
    x, y = xr.Dataset({"a": x, "b": u}), xr.Dataset({"a": y, "b": v})
    past, new = written(x, y)
    wind = v.copy(data=np.random.default_rng(2).normal(size=v.shape)).drop_attrs()
    xr.Dataset({"wind": wind, "calm": (v > 285).astype(int)}).to_netcdf("more.nc")
    more = "--features more.nc"
    run(f"fit past.nc --obs obs.nc --var a,b {more} --feature wind --groups calm -o fit.nc")
    run(f"predict new.nc --fit fit.nc {more} --quantiles 0.5 -o out.nc")
    given = {"features": {"wind": wind}, "groups": (v > 285).astype(int)}
    expected = postprocess.Emos().fit(past, y, dim="time", **given).predict(new, **given)
    out = xr.load_dataset("out.nc")
    np.testing.assert_allclose(out.b_sigma, expected.sigma.b)
    np.testing.assert_allclose(out.a_quantile[0], expected.mu.a)


def test_tables_in_and_out_with_a_new_station(run):
    x, y = histories.temperature(days=14, stations=30, members=3)
    y = y + np.linspace(-2, 2, 30)
    table = x.to_dataset("member").rename(dict(enumerate(["m1", "m2", "m3"]))).assign(obs=y)
    table.isel(time=slice(12), station=slice(1, None)).to_dataframe().to_csv("past.csv")
    table.isel(time=slice(12, None)).to_dataframe().to_csv("new.csv")
    run("fit past.csv --obs past.csv --pool station --offsets -o fit.nc")
    run("predict new.csv --fit fit.nc --quantiles 0.5 -o out.csv")
    out = pd.read_csv("out.csv", parse_dates=["time"]).set_index(["time", "station"]).to_xarray()
    model = postprocess.Emos(offsets=True).fit(
        fq.Samples(x[:12, 1:]), y[:12], dim="time", pool="station"
    )
    (mu,) = (field for name, field in out.items() if name.endswith("_mu"))
    np.testing.assert_allclose(
        mu.sel(station=x.station), model.predict(fq.Samples(x[12:])).mu, rtol=1e-6
    )


def test_refusals(run):
    x, y = histories.rain()
    written(x, y)
    fit = "fit past.nc --obs obs.nc -o fit.nc"
    assert "--censor" in run.error(f"{fit} --censor 1 none")
    assert "not allowed with" in run.error(f"{fit} --censor 0 none --truncate 0 none")
    assert "--offsets goes with --pool" in run.error(f"{fit} --offsets")
    assert "--block goes with --refits" in run.error(f"{fit} --block 5")
    assert "too few cases" in run.error(f"{fit} --select time=2020-01-01:2020-01-05")
    run(f"{fit} --censor 0 none")
    predict = "predict new.nc --fit fit.nc -o out.nc"
    assert "fit again with --refits" in run.error(f"{predict} --uncertainty")
    assert "levels between 0 and 1" in run.error(f"{predict} --quantiles 90")
    assert "no event" in run.error(f"{predict} --above wet")
    run("predict new.nc --fit fit.nc -o plain.nc")
    assert "`predict --uncertainty` writes" in run.error("decompose plain.nc -o parts.nc")
    x.assign_attrs(units="K").to_netcdf("new.nc")
    assert "'K'" in run.error(predict)


def test_models_are_compared_without_their_biases(run):
    x, y = histories.temperature(days=60)
    x.to_netcdf("a.nc"), x.copy(data=x - 5).to_netcdf("b.nc"), y.to_netcdf("obs.nc")
    models = "--model a=a.nc --model b=b.nc"
    assert run(f"fit {models} --obs obs.nc -o fit.nc")["fits"] == 8
    run(f"predict {models} --fit fit.nc -o out.nc")
    run("decompose out.nc -o parts.nc")
    parts = xr.load_dataset("parts.nc")
    (epistemic,) = (field for name, field in parts.items() if name.endswith("epistemic"))
    assert epistemic.max() < 1e-6


def test_a_grid_is_fitted_at_stations_in_other_units(run):
    x, y = histories.temperature(days=60)
    lat, lon = [50.0, 50.0, 51.0, 51.0], [4.0, 5.0, 4.0, 5.0]
    places = {"lat": ("station", lat), "lon": ("station", lon)}
    x.assign_coords(places).set_index(station=["lat", "lon"]).unstack().to_netcdf("grid.nc")
    (y - 273.15).assign_attrs(units="degC").assign_coords(places).to_netcdf("obs.nc")
    run("fit grid.nc --obs obs.nc --at-sites nearest --convert-units -o fit.nc")
    run("predict grid.nc --fit fit.nc -o out.nc")
    expected = postprocess.Emos().fit(fq.Samples(x), y, dim="time").predict(fq.Samples(x))
    xr.testing.assert_allclose(
        xr.load_dataset("out.nc").t2m_mu.reset_coords(drop=True).transpose("time", ...), expected.mu
    )


def test_predict_remembers_the_window(run):
    x, y = histories.rain(days=61)
    leads = pd.to_timedelta([0, 12, 24], "h")
    totals = x * xr.DataArray([0, 0.3, 1], {"step": leads})
    totals.rename("tp").assign_attrs(units="mm").to_netcdf("running.nc")
    y = y.assign_coords(time=y.time + leads[-1])
    y.to_netcdf("obs.nc")
    run("fit running.nc --obs obs.nc --window 24h --window-from start --censor 0 none -o fit.nc")
    run("predict running.nc --fit fit.nc -o out.nc")
    model = postprocess.Emos(censor=(0, None)).fit(fq.Samples(x.values), y.values, dim=0)
    mu = xr.load_dataset("out.nc").tp_mu
    np.testing.assert_allclose(
        mu.isel(step=2), model.predict(fq.Samples(x.values)).forecast.mu, atol=1e-6
    )
    assert mu.isel(step=[0, 1]).isnull().all()


def test_parts_of_a_prediction_that_would_be_misread(run):
    written(*histories.rain(days=156))
    run(f"fit past.nc --obs obs.nc {RAIN} -o fit.nc")
    run("predict new.nc --fit fit.nc --members -o out.nc")
    for command, name in (("score", "score"), ("verify", "crps")):
        line, means = f"{command} out.nc --obs obs.nc --overwrite -o s.nc --var tp_members", []
        for flag in ("", "--no-fair", "--fair true"):
            assert not run(f"{line} {flag}")["warnings"]
            means.append(float(xr.load_dataset("s.nc")[name].mean()))
        assert means[0] == means[1] > means[2]
    assert "--var tp takes all" in run.error("score out.nc --obs obs.nc -o t.nc --var tp_mu")


@pytest.mark.parametrize(
    ("key", "one", "other"),
    [
        ("standard_name", "air_temperature", "dew_point_temperature"),
        ("cell_methods", "time: mean", "time: maximum"),
    ],
)
def test_another_quantity_is_refused(run, key, one, other):
    x, y = histories.temperature()
    written(x.assign_attrs({key: one}), y.assign_attrs({key: other}))
    x[:150].assign_attrs({key: other}).to_netcdf("other.nc")
    lines = [f"{name} past.nc --obs obs.nc" for name in ("fit", "score", "verify")]
    lines += ["decompose past.nc other.nc", "calibrate past.nc --obs obs.nc --method adaptive"]
    for line in lines:
        assert other.split()[-1] in run.error(f"{line} -o out.nc")
    cure = f"--obs-assume {key}=none"
    run(f"calibrate past.nc --obs obs.nc --method adaptive {cure} -o out.nc")
    run("intervals new.nc --calibration out.nc -o issued.nc")
    assert run("update out.nc --issued issued.nc --obs obs.nc")["thresholds_moved"]
