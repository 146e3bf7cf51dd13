"""Hourly temperature over the British Isles, its land mask, and the networks' inputs."""

import numpy as np
import xarray as xr
from scipy.spatial import KDTree
from study import DATA

import fastuq as fq

LAGS = (1, 3, 6, 12, 18, 24)  # hours


def load() -> tuple[xr.DataArray, xr.DataArray]:
    """The 2 m temperature, and the land fraction on its grid."""
    t2m = fq.open_forecast(DATA / "land_sea" / "era5-2mt-2019-03-uk.grib").t2m.load()
    t2m = t2m.reset_coords(drop=True).assign_coords(time=t2m.valid_time.values)
    return t2m, on_grid("FR-LAND", t2m)


def on_grid(name: str, grid: xr.DataArray) -> xr.DataArray:
    """A static field of a regional model, as the mean of the five cells nearest each point."""
    (field,) = fq.open_forecast(DATA / "land_sea" / f"{name}_*.nc").values()
    lat, lon = xr.broadcast(grid.latitude, grid.longitude)
    squeeze = np.cos(np.radians(float(lat.mean())))
    tree = KDTree(np.column_stack([field.lat.values.ravel(), field.lon.values.ravel() * squeeze]))
    nearest = tree.query(np.stack([lat, lon * squeeze], axis=-1), k=5)[1]
    return xr.DataArray(field.values.ravel()[nearest].mean(axis=-1), lat.coords, lat.dims)


def predictors(t2m: xr.DataArray, land: xr.DataArray) -> dict[str, list[xr.DataArray]]:
    """Two sets of inputs: with the static fields that give the sea away, and without."""
    hour = 2 * np.pi * t2m.time.dt.hour / 24
    history = [t2m, np.sin(hour), np.cos(hour), *(t2m.shift(time=lag) - t2m for lag in LAGS)]
    static = [land, on_grid("HSURF", t2m), t2m.latitude, t2m.longitude]
    return {"all inputs": history + static, "history only": history}
