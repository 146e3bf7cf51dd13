"""Each cure that an error of the diagnostics names gives the right result."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq.diagnostics import most_uncertain, outlier_influence, pit_histogram, rank_histogram

MEMBERS = xr.DataArray([[0.0, 2]] * 4, dims=("case", "member"))
OBS = xr.DataArray([-1.0, 3, 3, 3], dims="case")
WEIGHTED = fq.Samples(MEMBERS, weights=xr.DataArray([0.3, 0.7], dims="member"), fair=False)
NORMAL = fq.Normal(0 * OBS, 1.0)
SIGMAS = xr.DataArray([1.0, 3.0], dims="model")
MODELS, PLAIN_MODELS = fq.Normal(0 * SIGMAS, SIGMAS), fq.Normal([0.0, 0.0], SIGMAS.values)
OUTLIER = fq.Normal(xr.DataArray(0.0), xr.DataArray(4.0))
# The variances are 1 and 9, and that of the outlier 16.
SQUARED = {"rule": "squared_error"}


@pytest.mark.parametrize(
    ("call", "message", "cure", "expected"),
    [
        (
            lambda: rank_histogram(WEIGHTED, OBS),
            "use pit_histogram",
            lambda: pit_histogram(WEIGHTED, OBS, bins=2),
            [0.25, 0.75],
        ),
        (
            lambda: rank_histogram(NORMAL, OBS),
            "pit_histogram takes any forecast",
            lambda: pit_histogram(NORMAL, OBS, bins=2),
            [0.25, 0.75],
        ),
        (
            lambda: rank_histogram(fq.Samples(MEMBERS.to_dataset(name="t")), OBS),
            "select it from the Dataset",
            lambda: rank_histogram(fq.Samples(MEMBERS), OBS),
            [0.25, 0, 0.75],
        ),
        (
            lambda: most_uncertain(OBS.to_dataset(name="t"), 1),
            "select one of",
            lambda: most_uncertain(OBS, 1),
            [3],
        ),
        (
            lambda: outlier_influence(MODELS, **SQUARED),
            "with dim=",
            lambda: outlier_influence(MODELS, dim="model", **SQUARED),
            [-4, 4],
        ),
        (
            lambda: outlier_influence(PLAIN_MODELS, OUTLIER, 0, **SQUARED),
            "give both or neither",
            lambda: outlier_influence(MODELS, OUTLIER, "model", **SQUARED),
            11,
        ),
    ],
)
def test_cure(call, message, cure, expected):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    np.testing.assert_allclose(cure(), expected)
