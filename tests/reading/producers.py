"""Small files as imagined producers write them."""

import numpy as np
import pytest
import xarray as xr


def ensemble(members=4, times=6, seed=0):
    """A plain labelled ensemble of random temperatures."""
    coords = {
        "time": np.datetime64("2024-01-01", "ns") + np.arange(times) * np.timedelta64(1, "D"),
        "member": np.arange(members),
        "lat": [50.3, 50.2, 50.1],
        "lon": [0.0, 90.0, 180.0, 270.0],
    }
    values = np.random.default_rng(seed).normal(280, 3, [len(c) for c in coords.values()])
    return xr.DataArray(values.astype("f4"), coords, name="t2m", attrs={"units": "K"})


def write_all(folder, parts):
    """Write each array to `folder / name`, and give the pattern for them all."""
    for name, part in parts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        part.to_netcdf(folder / name)
    return str(folder / "**" / "*.nc")


def write_grib(path, messages, edition=2):
    """Write (keys, 3 × 4 values) pairs as GRIB; NaN goes in the bitmap."""
    eccodes = pytest.importorskip("eccodes")
    grid = {
        "Ni": 4,
        "Nj": 3,
        "latitudeOfFirstGridPointInDegrees": 52,
        "latitudeOfLastGridPointInDegrees": 50,
        "longitudeOfFirstGridPointInDegrees": 0,
        "longitudeOfLastGridPointInDegrees": 3,
        "iDirectionIncrementInDegrees": 1,
        "jDirectionIncrementInDegrees": 1,
    }
    template = {"productDefinitionTemplateNumber": 1} if edition == 2 else {}
    with path.open("wb") as file:
        for keys, values in messages:
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
            packing = {"bitsPerValue": 16, "bitmapPresent": 1, "missingValue": 1e20}
            for key, value in (grid | template | keys | packing).items():
                eccodes.codes_set(message, key, value)
            eccodes.codes_set_values(message, np.nan_to_num(np.ravel(values), nan=1e20))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return path
