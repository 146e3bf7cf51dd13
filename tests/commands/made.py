"""Small synthetic inputs, and the measures written out over all pairs with xarray."""

import numpy as np
import pandas as pd
import xarray as xr

LAT, LON = np.array([60.0, 40.0, 20.0, 0.0]), np.arange(0.0, 360.0, 60.0)
KELVIN = {"units": "K", "long_name": "temperature"}


def field(seed, days=8, name="t2m", first="2024-01-01", **others):
    coords = {"time": pd.date_range(first, periods=days), **others, "lat": LAT, "lon": LON}
    shape = [len(labels) for labels in coords.values()]
    values = np.random.default_rng(seed).normal(280, 2, shape)
    array = xr.DataArray(values, coords, list(coords), name, KELVIN)
    array.lat.attrs.update(standard_name="latitude", units="degrees_north")
    array.lon.attrs.update(standard_name="longitude", units="degrees_east")
    return array


def ensemble(seed=0, days=8, members=5, **others):
    return field(seed, days, number=np.arange(members), **others)


def observations(seed=100, days=8, **others):
    return field(seed, days, **others)


def distance(gap):
    return abs(gap)


def between(x, y, kernel=distance):
    """The mean kernel over pairs from two ensembles."""
    return kernel(x - y.rename(number="other")).mean(["number", "other"])


def entropy(x, kernel=distance, fair=True):
    n = x.sizes["number"]
    return between(x, x, kernel) / 2 * (n / (n - 1) if fair else 1)


def score(x, y, kernel=distance, fair=True):
    return kernel(x - y).mean("number") - entropy(x, kernel, fair)


def decomposition(models, weights=None, kernel=distance):
    weights = np.ones(len(models)) if weights is None else np.array(weights, float)
    weighted = list(zip(weights / weights.sum(), models, strict=True))
    aleatoric = sum(w * entropy(x, kernel) for w, x in weighted)
    epistemic = sum(
        v * w * (between(x, y, kernel) - entropy(x, kernel) - entropy(y, kernel))
        for v, x in weighted
        for w, y in weighted
        if x is not y
    )
    return {"total": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}


def read(path):
    """An output, as plain xarray opens it."""
    return xr.open_zarr(path).load() if str(path).endswith(".zarr") else xr.load_dataset(path)


def assert_close(found, expected, tolerance=1e-10):
    assert set(found.dims) == set(expected.dims)
    for dim in set(found.dims) & set(expected.coords):
        np.testing.assert_array_equal(found[dim], expected[dim])
    np.testing.assert_allclose(found, expected.transpose(*found.dims), tolerance, tolerance)
