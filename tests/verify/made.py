"""Small made-up archives, and the metrics written out plainly as references."""

import numpy as np
import pandas as pd
import xarray as xr

LATITUDES, LONGITUDES = np.arange(-60.0, 61, 30), np.arange(0.0, 360, 60)
LEADS = pd.to_timedelta([24, 48], "h")
ANOMALY = {"units": "K", "units_metadata": "temperature: difference"}


def archive(starts=24, members=(7, 5), dtype=np.float64, seed=0):
    """Two models on (time, step, member, lat, lon), a start every ten days, and observations."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2020-01-01", periods=10 * starts + 3)
    grid = {"lat": LATITUDES, "lon": LONGITUDES}
    obs = xr.DataArray(rng.normal(size=(days.size, 5, 6)), {"time": days, **grid}, name="t2m")
    obs = obs.astype(dtype).assign_attrs(ANOMALY)
    models = {}
    for number, (name, count) in enumerate(zip("ab", members, strict=False)):
        coords = {"time": days[: 10 * starts : 10], "step": LEADS, "member": range(count), **grid}
        noise = xr.DataArray(rng.normal(size=[len(c) for c in coords.values()]), coords)
        values = noise * (1 + number) + 0.2 + 0.5 * observed(obs, noise)
        models[name] = values.astype(dtype).rename("t2m").assign_attrs(ANOMALY)
    return models, obs


def observed(obs, forecast):
    """The observations at the forecast's valid times."""
    return obs.rename(time="valid").sel(valid=forecast.time + forecast.step).drop_vars("valid")


def crps(members, obs, fair=True):
    count = members.notnull().sum("member")
    pairs = abs(members - members.rename(member="other")).sum(["member", "other"])
    return abs(members - obs).mean("member") - pairs / (2 * count * (count - fair))


def mean(field, dims=("time", "lat", "lon")):
    return field.weighted(np.cos(np.deg2rad(field.lat))).mean(dims)


def assert_same(found, expected, rtol=1e-12, atol=1e-14):
    found, expected = xr.align(found, expected, join="exact")
    np.testing.assert_allclose(found, expected.transpose(*found.dims), rtol=rtol, atol=atol)
