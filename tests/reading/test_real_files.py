"""Real producers' files open with no hints, and hold what their own libraries read."""

import netCDF4
import numpy as np
import pytest

import fastuq as fq


@pytest.mark.parametrize(
    ("path", "var", "dim", "members"),
    [
        ("nmme/CCSM4.PRCP.nc", "prec", "M", 10),
        ("nmme/CanSIPSIC3.PRCP.nc", "prec", "M", 20),
        ("formats/cmip5_tas_pnw_mon.nc", "tas", "run", 14),
        ("formats/mogreps_uk_wind.nc", "wind_speed", "realization", 3),
        ("formats/wgust_era5.nc", "i10fg", None, None),
        ("nmme/UCSB.PRCP.nc", "prcp", None, None),
    ],
)
def test_netcdf(data_dir, path, var, dim, members):
    data = fq.open_forecast(data_dir / path)
    assert list(data.data_vars) == [var]
    with netCDF4.Dataset(data_dir / path) as file:
        np.testing.assert_array_equal(data[var], file[var][:].filled(np.nan))
    if dim:
        assert (fq.Samples(data[var]).dim, data.sizes[dim]) == (dim, members)


@pytest.mark.parametrize(
    ("name", "members"), [("ens_storm", 51), ("era5-levels-members", 10), ("reduced_gg", None)]
)
def test_every_grib_message_is_in_its_place(data_dir, name, members):
    eccodes = pytest.importorskip("eccodes")
    path = data_dir / "formats" / f"{name}.grib"
    data = fq.open_forecast(path).load()
    assert data.sizes.get("number") == members
    total = 0
    with path.open("rb") as file:
        while (message := eccodes.codes_grib_new_from_file(file)) is not None:
            keys = ("cfVarName", "number", "endStep", "level", "dataDate", "hour")
            var, number, step, level, date, hour = (eccodes.codes_get(message, k) for k in keys)
            values = eccodes.codes_get_values(message)
            eccodes.codes_release(message)
            labels = {
                "number": number,
                "step": np.timedelta64(step, "h"),
                "isobaricInhPa": level,
                "time": f"{date}T{hour:02}:00:00",
            }
            field = data[var].sel({dim: at for dim, at in labels.items() if dim in data[var].dims})
            np.testing.assert_array_equal(field.values.ravel(), values.astype("f4"))
            total += values.size
    assert sum(int(count) for count in data.count().values()) == total


def test_two_seasonal_models_decompose(data_dir):
    paths = [data_dir / "nmme" / f"{name}.PRCP.nc" for name in ("CCSM4", "CanSIPSIC3")]
    separate = fq.decompose([fq.Samples(fq.open_forecast(path).prec) for path in paths])
    together = fq.decompose(fq.Samples(fq.open_forecast(paths).prec), dim="model")
    for result in (separate, together):
        assert float(result.aleatoric.mean()) == pytest.approx(93.441, abs=1e-3)
        assert float(result.epistemic.mean()) == pytest.approx(84.685, abs=1e-3)


def test_seasonal_observations_meet_their_forecast(data_dir):
    forecast = fq.open_forecast(data_dir / "nmme" / "CanSIPSIC3.PRCP.nc").prec.sel(X=[80], Y=[20])
    obs = fq.open_forecast(data_dir / "nmme" / "UCSB.PRCP.nc").prcp
    obs = obs.sel(X=[80.125], Y=[20.125]).assign_coords(X=[80.0], Y=[20.0])
    found = fq.score(fq.Samples(forecast), obs.isel(T=slice(None, None, -1)), "squared_error")
    expected = fq.score(
        fq.Samples(forecast.squeeze().values), obs.squeeze().values, "squared_error"
    )
    np.testing.assert_allclose(found.squeeze(), expected, rtol=1e-6)
