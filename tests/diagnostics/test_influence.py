import numpy as np
import pytest

import fastuq as fq
from fastuq.diagnostics import outlier_influence
from tests.labels.support import close, entropy, field

MODELS = fq.Normal([0.0, 1.0], [1.0, 1.0])


@pytest.mark.parametrize("sigma", [0.5, 10, 1e6])
def test_growth_with_the_outliers_spread(sigma):
    for rule, expected in [
        ("squared_error", sigma**2 - 1),
        ("crps", (sigma - 1) / np.sqrt(np.pi)),
        ("log", np.log(sigma)),
        (fq.GaussianKernel(1.0), (1 / np.sqrt(5) - 1 / np.sqrt(1 + 4 * sigma**2)) / 2),
    ]:
        close(outlier_influence(MODELS, fq.Normal(0, sigma), 0, rule), expected)


def test_the_default_bandwidth_ignores_the_outlier():
    assert 0.1 < outlier_influence(MODELS, fq.Normal(0, 1e9), 0, "gaussian") < 0.5


def test_each_models_own_influence():
    values = field(x=[0, 1], model=["a", "b", "c"], ens=4, attrs={"units": "K"})
    expected = entropy(values.values) - entropy(values.values).mean(axis=1, keepdims=True)
    result = outlier_influence(fq.Samples(values), dim="model")
    close(result.transpose("x", "model"), expected)
    assert result.units == "K"
    close(outlier_influence(fq.Samples(values.values), dim=1), expected)
    close(outlier_influence([fq.Samples(values[:, m]) for m in range(3)]), expected.T)
    close(outlier_influence([fq.Samples(values.values[:, m]) for m in range(3)]), expected.T)


def test_a_labelled_outlier_is_matched():
    values, outlier = field(model=2, x=[0, 1], ens=4), field(1, x=[0, 1], ens=3)
    result = outlier_influence(fq.Samples(values), fq.Samples(outlier[::-1]), "model")
    close(result, entropy(outlier.values) - entropy(values.values).mean(axis=0))
    with pytest.raises(ValueError, match="dim="):
        outlier_influence(fq.Samples(values))
