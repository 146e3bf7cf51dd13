"""The one-pass scan, against NumPy."""

import numpy as np
import pytest

from fastuq._engine.order_statistics import scan


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 1000])
def test_it_agrees_with_numpy(size, dtype, isa):
    rng = np.random.default_rng(size)
    for special in ([np.nan, 0.0, -0.0], [np.inf, -np.inf, 0.0], [np.nan]):
        values = np.where(rng.random(size) < 0.3, rng.choice(special, size), rng.normal(size=size))
        for array in (values.astype(dtype), values.astype(dtype)[::-2], np.full(size, np.nan)):
            known = array[~np.isnan(array)]
            ends = known.min(initial=np.inf), known.max(initial=-np.inf)
            counts = array.size - known.size, (known == 0).sum(), (known <= 0).sum()
            assert scan(array) == (*ends, *counts)
