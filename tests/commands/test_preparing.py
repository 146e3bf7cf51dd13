"""Windows, sites, units, anomalies and tables, as the commands offer them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.commands import made
from tests.commands.made import assert_close, read

HOUR = np.timedelta64(1, "h").astype("m8[ns]")


def anomaly(x, dims=("number", "time")):
    return x - x.mean(dims)


def assert_parts(found, expected):
    for name, values in expected.items():
        assert_close(found[name], values)


def test_anomalies_of_the_real_seasonal_forecasts(fastuq, data_dir):
    nmme = data_dir / "nmme"
    fastuq(f"decompose {nmme}/CCSM4.PRCP.nc {nmme}/CanSIPSIC3.PRCP.nc --anomalies -o u.nc")
    assert read("u.nc").epistemic.astype(float).mean() == pytest.approx(13.115, abs=5e-4)


@pytest.mark.parametrize("kind", ["nc", "zarr"])
def test_anomalies_of_models_in_their_own_files(fastuq, kind):
    a, b = made.ensemble(1), (made.ensemble(2, members=3) + 7).assign_attrs(made.KELVIN)
    a.to_netcdf("a.nc"), b.sortby("lat").transpose("lon", ...).to_netcdf("b.nc")
    assert fastuq(f"decompose a.nc b.nc --anomalies --memory 16kB -o u.{kind}")["regions_done"] > 4
    assert_parts(read(f"u.{kind}"), made.decomposition([anomaly(a), anomaly(b)]))
    assert not list(Path().glob(".*"))


def test_anomalies_are_by_lead_and_skip_missing_members(fastuq):
    x = made.ensemble(days=4, step=[6 * HOUR, 12 * HOUR], model=[0, 1])
    x = x + xr.DataArray([[0, 5], [1, 9]], dims=["step", "model"])
    x[0, 0, :, 1] = np.nan
    x.to_dataset(name="t2m").to_netcdf("f.nc")
    fastuq("decompose f.nc --anomalies --no-fair --rule squared_error --memory 30kB -o u.nc")
    assert_close(read("u.nc").epistemic, 2 * anomaly(x).mean("number").var("model"))
    assert "several starts" in fastuq.error(
        "decompose f.nc --anomalies --select time=2024-01-02 -o v.nc"
    )


def test_anomalies_move_a_distribution_and_come_before_the_median(fastuq):
    mu = made.field(1, net=[0, 1, 2]) + xr.DataArray([0, 50, 100], dims="net")
    sigma = abs(made.field(2, net=[0, 1, 2]) - 280) + 0.5
    xr.Dataset({"mu": mu, "sigma": sigma}).to_netcdf("n.nc")
    fastuq("decompose n.nc --dim net --anomalies --rule squared_error,gaussian -o u.nc")
    found = read("u.nc")
    assert_close(found.squared_error_epistemic, 2 * anomaly(mu, "time").var("net"))
    assert_close(found.squared_error_aleatoric, (sigma**2).mean("net"))
    assert found.gaussian_total.gamma < 10


@pytest.fixture
def rain(fastuq):
    """6-hourly rain of 6-hourly starts, and f.nc with its totals since each start."""
    steps = np.arange(1, 5) * 6 * HOUR
    x = abs(made.ensemble(days=3, step=steps) - 280)
    x = x.assign_coords(time=pd.date_range("2024-01-01", periods=3, freq="6h"))
    totals = x.cumsum("step").assign_coords(step=steps).to_dataset(name="tp")
    totals.tp.attrs = {"units": "mm", "cell_methods": "step: sum"}
    totals["step_bounds"] = ("step", "ends"), np.stack([0 * steps, steps], axis=1)
    totals.step.attrs["bounds"] = "step_bounds"
    totals.to_netcdf(
        "f.nc", encoding={"step": {"units": "hours"}, "step_bounds": {"units": "seconds"}}
    )
    return x


@pytest.fixture
def gauges(rain):
    """6 h sums in centimetres at two stations, which lie nearest to (40, 300) and (0, 60)."""
    times = pd.date_range("2024-01-01T06", periods=6, freq="6h")
    sums = xr.DataArray(np.arange(12).reshape(6, 2) / 40, {"time": times, "station": ["007", "=B"]})
    table = sums.assign_coords(lat=("station", [41, 2]), lon=("station", [-58, 63]))
    table.to_dataframe("rain").to_csv("o.csv")
    return sums


def test_totals_on_a_grid_meet_a_table_of_gauges(fastuq, rain, gauges):
    line = "score f.nc --obs o.csv --obs-table units=cm --obs-table window=6h -o s.csv"
    assert "--convert-units" in fastuq.error(line)
    assert "--at-sites" in fastuq.error(f"{line} --convert-units --window 6h")
    assert "--window" in fastuq.error(f"{line} --convert-units --at-sites")
    summary = fastuq(f"{line} --convert-units --at-sites --window 6h --select step=12h:")
    assert summary["warnings"] == []
    at = {
        "lat": xr.DataArray([40, 0], dims="station"),
        "lon": xr.DataArray([300, 60], dims="station"),
    }
    x = rain.sel(at).isel(step=slice(1, None))
    y = 10 * gauges.rename(time="valid").sel(valid=x.time + x.step)
    table = pd.read_csv("s.csv", dtype={"station": str}).set_index(["time", "step", "station"])
    expected = made.score(x, y).transpose("time", "step", "station")
    np.testing.assert_allclose(table.score, expected.values.ravel())
    assert set(table.index.levels[2]) == {"007", "'=B"}
    assert set(table.window) == {"sum over 6h"}


def test_lagged_totals_need_a_window(fastuq, rain):
    assert "--window" in fastuq.error("decompose f.nc --lagged 2 -o u.nc")
    fastuq("decompose f.nc --lagged 2 --window 6h -o u.nc --memory 60kB")
    new = rain.isel(time=slice(1, None), step=slice(3))
    old = new.copy(data=rain.isel(time=slice(-1), step=slice(1, None)).values)
    assert_parts(read("u.nc").isel(step=slice(3)), made.decomposition([new, old]))


@pytest.mark.parametrize("kind", ["nc", "zarr"])
def test_an_output_keeps_its_window_with_bounds_in_the_units_of_the_lead(fastuq, rain, kind):
    fastuq(f"decompose --model a=f.nc --model b=f.nc -o u.{kind}")
    with xr.open_dataset(f"u.{kind}", decode_cf=False) as raw:
        assert raw.step.units == raw[raw.step.bounds].attrs.get("units", "hours") == "hours"
        np.testing.assert_array_equal(raw[raw.step.bounds], [[0, 6], [0, 12], [0, 18], [0, 24]])
        assert raw.total.time_window == "sum over 6h, sum over 12h, sum over 18h, sum over 24h"


def test_a_table_does_not_depend_on_the_regions(fastuq, pair):
    fastuq("score f.nc --obs o.nc --rule crps,energy -o whole.csv")
    fastuq("score f.nc --obs o.nc --rule crps,energy -o parts.csv --memory 6kB")
    whole, parts = (pd.read_csv(f"{name}.csv", parse_dates=["time"]) for name in ("whole", "parts"))
    pd.testing.assert_frame_equal(whole, parts)
    found = parts.set_index(["time", "lat", "lon"]).crps_score.to_xarray().sel(lat=made.LAT)
    assert_close(found, made.score(*pair))
    assert not list(Path().glob(".*"))


def test_one_table_holds_the_members_and_the_observations(fastuq):
    Path("t.csv").write_text("date;a;b;obs\n2024-01-01;1;3;5\n2024-01-02;2;2;2\n")
    flags = "--table members=a,b --table separator=;"
    assert "--table members" in fastuq.error("score t.csv --obs t.csv --table separator=; -o s.nc")
    fastuq(f"score t.csv --obs t.csv {flags} -o s.nc")
    np.testing.assert_allclose(read("s.nc").score, [2, 0])


def test_a_prediction_is_one_row_a_day_and_is_scored_against_its_own_table(fastuq):
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 3, (60, 1))
    table = pd.DataFrame(signal + rng.normal(size=(60, 4)), columns=["P1", "P2", "P3", "obs"])
    table.set_index(pd.date_range("2024", periods=60, name="date")).to_csv("t.csv")
    fastuq("fit t.csv --obs t.csv -o f.nc")
    line = "predict t.csv --fit f.nc --quantiles 0.1 0.9 --above 0 1 2 -o"
    fastuq(f"{line} p.csv"), fastuq(f"{line} p.nc")
    rows, fields = pd.read_csv("p.csv"), read("p.nc")
    assert len(rows) == 60
    np.testing.assert_allclose(rows["P_quantile_0.9"], fields.P_quantile.sel(quantile=0.9))
    fastuq("score p.nc --obs t.csv --rule squared_error -o s.nc")
    assert_close(read("s.nc").score, (fields.P_mu - table.obs.values) ** 2)


def test_observations_are_found_by_a_name_like_the_forecasts(fastuq, pair):
    xr.Dataset({"t2m": pair[0], "t2m_obs": pair[1], "obs": pair[1] + 1}).to_netcdf("both.nc")
    fastuq("score f.nc --obs both.nc -o s.nc")
    assert_close(read("s.nc").score, made.score(*pair))


def test_quantiles_of_totals_are_never_taken_apart(fastuq, rain, gauges):
    totals = xr.load_dataset("f.nc").rename(number="quantile")
    totals.assign_coords(quantile=[0.1, 0.3, 0.5, 0.7, 0.9]).to_netcdf("q.nc")
    line = "score q.nc --obs o.csv --obs-table window=6h --at-sites --window 6h -o s.nc"
    assert "12h" in fastuq.error(line)
    assert "needs members" in fastuq.error(f"{line} --window-from start")
