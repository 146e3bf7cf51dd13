"""Made-up raw ensembles and their observations."""

import numpy as np
import pandas as pd
import xarray as xr


def temperature(days=200, stations=4, members=8, seed=0, start="2020-01-01"):
    """Members that are 2 K too warm and too sharp, on (time, station, member), and observations."""
    rng = np.random.default_rng(seed)
    coords = {
        "time": pd.date_range(start, periods=days),
        "station": [f"s{k}" for k in range(stations)],
    }
    centre = rng.normal(285, 4, (days, stations))
    sigma = np.exp(rng.normal(0, 0.4, centre.shape))
    values = (centre + 2)[..., None] + sigma[..., None] / 2 * rng.normal(
        size=(*centre.shape, members)
    )
    described = {"name": "t2m", "attrs": {"units": "K"}}
    forecast = xr.DataArray(values, coords, ("time", "station", "member"), **described)
    obs = centre + sigma * rng.normal(size=centre.shape)
    return forecast, xr.DataArray(obs, coords, ("time", "station"), **described)


def rain(**arguments):
    """The same with about half the days dry."""
    return tuple(
        (np.maximum(array - 285, 0) ** 2 / 4).rename("tp").assign_attrs(units="mm")
        for array in temperature(**arguments)
    )
