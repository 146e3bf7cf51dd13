"""Each refusal of an argument names a cure, and following it gives the right result."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.arguments import as_data, labelled_like

MEANS = xr.DataArray([1.0, 2.0, 4.0], {"site": ["a", "b", "c"]})
SHARP = fq.Normal(MEANS, 0)
TABLE = np.array([[1.0, 1.0], [2.0, 2.0], [4.0, 4.0]])
SERIES = MEANS.to_series()


def at_zero(forecast):
    return fq.score(forecast, 0.0)


# The words of the message, the call that is refused, and the cured call, which gives 1, 2 and 4.
CURES = {
    "use .reindex": (
        lambda: fq.score(fq.Normal(SERIES, 0), 2 * SERIES[::-1]),
        lambda: fq.score(fq.Normal(SERIES, 0), 2 * SERIES[::-1].reindex(SERIES.index)),
    ),
    "if the order is right": (
        lambda: fq.score(fq.Normal(SERIES, 0), pd.Series([2, 4, 8], ["c", "b", "a"])),
        lambda: fq.score(fq.Normal(SERIES, 0), pd.Series([2, 4, 8], ["c", "b", "a"]).to_numpy()),
    ),
    "pass a DataArray to use names": (
        lambda: fq.Samples(TABLE, dim="run"),
        lambda: at_zero(fq.Samples(xr.DataArray(TABLE, dims=("site", "run")), dim="run")),
    ),
    "out of range for an array with 2 axes": (
        lambda: fq.Samples(TABLE, dim=2),
        lambda: at_zero(fq.Samples(TABLE, dim=1)),
    ),
    "is not one of the dimensions": (
        lambda: fq.Samples(MEANS.expand_dims(run=2), dim="runs"),
        lambda: at_zero(fq.Samples(MEANS.expand_dims(run=2), dim="run")),
    ),
    "an array of that very shape": (
        lambda: fq.score(SHARP, np.zeros((3, 1))),
        lambda: fq.score(SHARP, np.zeros(3)),
    ),
    "pad short rows with NaN": (
        lambda: fq.Samples([[1, 1], [2, 2, 2], [4, 4]], dim=1),
        lambda: at_zero(fq.Samples([[1, 1, np.nan], [2, 2, 2], [4, 4, np.nan]], dim=1)),
    ),
    "must hold real numbers": (
        lambda: fq.score(SHARP, ["0", "0", "M"]),
        lambda: fq.score(SHARP, ["0", "0", "0"]),
    ),
    "must be an array of numbers": (
        lambda: fq.Normal({1.0, 2.0, 4.0}, 0),
        lambda: at_zero(fq.Normal([1.0, 2.0, 4.0], 0)),
    ),
    "do not broadcast together": (
        lambda: fq.Normal(MEANS.values, np.zeros(2)),
        lambda: at_zero(fq.Normal(MEANS.values, np.zeros(3))),
    ),
}


@pytest.mark.parametrize("words", CURES)
def test_the_cure_works(words):
    refused, cured = CURES[words]
    with pytest.raises((TypeError, ValueError), match=words):
        refused()
    np.testing.assert_allclose(cured(), [1, 2, 4])


def test_models_of_different_sizes_are_a_list():
    models = [np.zeros(2), np.full(3, 4.0)]
    with pytest.raises(ValueError, match="pass decompose a list of Samples"):
        fq.Samples(models)
    parts = fq.decompose([fq.Samples(members) for members in models])
    # Half the distance between draws of one model, and between draws of two.
    np.testing.assert_allclose([parts.aleatoric, parts.total], [0, 2])


def test_a_tensor_with_a_gradient_is_detached():
    torch = pytest.importorskip("torch")
    obs = torch.zeros(3, requires_grad=True)
    with pytest.raises(TypeError, match=r"pass tensor\.detach\(\)"):
        as_data(obs, "obs")
    np.testing.assert_array_equal(as_data(obs.detach(), "obs"), np.zeros(3))


def test_one_variable_of_a_dataset_is_selected():
    both = xr.Dataset({"a": MEANS, "b": 0 * MEANS})
    with pytest.raises(TypeError, match="select one of its variables"):
        labelled_like(both, MEANS.sizes, "sigma")
    xr.testing.assert_equal(labelled_like(both.a, MEANS.sizes, "sigma"), MEANS)
