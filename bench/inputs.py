"""Seeded, temperature-like inputs, and the comparison of answers."""

import numpy as np
import xarray as xr

GLOBE = {"lat": 721, "lon": 1440}


def field(seed=0, dtype=np.float32, **sizes):
    values = np.random.default_rng(seed).standard_normal(tuple(sizes.values()), dtype=dtype)
    values *= 2
    values += 15
    return xr.DataArray(values, {dim: np.arange(size) for dim, size in sizes.items()})


def normals(**sizes):
    return field(**sizes), np.exp((field(1, **sizes) - 15) / 8)


def close(tolerance):
    """Answers agree to this share of their typical size. The rivals' rounding sets it."""

    def agree(ours, theirs):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(ours).mean())

    return agree
