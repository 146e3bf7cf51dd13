"""What the kernels refuse, and the cure that each error names. "meta" stands for a GPU."""

import sys

import numpy as np
import pytest
import torch
import xarray as xr

import fastuq as fq
from fastuq._tensors import cuda

LEARNT, ON_GPU = torch.ones(3, 4, requires_grad=True), torch.ones(3, 4, device="meta")
CROWD = LEARNT[0, 0].expand(40_000, 9)
NOT_SERVED = {
    "rule": lambda x: fq.score(fq.Samples(x, 0), x[0], fq.Variogram(), vector_dims=1),
    "own kernel": lambda x: fq.score(fq.Samples(x), 0.5, fq.Kernel(lambda a, b: abs(a - b))),
    "type": lambda x: fq.score(fq.NormalInverseGamma(x, x, x + 1, x), x),
    "quantiles": lambda x: fq.score(fq.Quantiles(x, levels=[0.2, 0.4, 0.6, 0.8]), 0.5),
    "squared": lambda x: fq.score(fq.Squared(fq.Censored(fq.Normal(x, x), 0)), x),
    "type and rule": lambda x: fq.score(fq.Logistic(x, x), x, "squared_error"),
    "normal vectors": lambda x: fq.score(fq.Normal(x, x), x, "log", vector_dims=1),
    "quadrature": lambda x: fq.decompose(fq.Normal(x, x), 0, "log", estimator="bma"),
    "divergence": lambda x: fq.divergence(fq.Samples(x), fq.Samples(x)),
    "unlike models": lambda x: fq.decompose([fq.Samples(x), fq.Normal(x[:, 0], 1)]),
    "anomalies": lambda x: fq.decompose(fq.Normal(x, x), 0, anomalies=1),
    "another verb": lambda x: fq.quantile(fq.Samples(x), 0.5),
    "weights": lambda x: fq.quantile(fq.Samples(np.ones((3, 4)), weights=x), 0.5),
    "labels": lambda x: fq.score(fq.Normal(xr.DataArray(np.ones((3, 4))), 1), x),
    "a list of tensors": lambda x: fq.score(fq.Normal(0, 1), [x]),
}


@pytest.mark.parametrize("name", NOT_SERVED)
def test_anything_else_names_detach_or_cpu(name):
    with pytest.raises(TypeError, match=r"pass tensor\.detach\(\)$"):
        NOT_SERVED[name](LEARNT)
    with pytest.raises(TypeError, match=r"pass tensor\.cpu\(\)$"):
        NOT_SERVED[name](ON_GPU)
    NOT_SERVED[name](LEARNT.detach())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fq.entropy(fq.Samples(LEARNT)), r"entropy has no gradient; \.detach"),
        (lambda: fq.decompose(fq.Normal(LEARNT, 1), 0), r"decompose has no gradient; \.detach"),
        (lambda: fq.score(fq.Normal(ON_GPU, 1), 0, fq.GaussianKernel(LEARNT)), "gamma has no grad"),
        (lambda: fq.score(fq.Samples(LEARNT), 0, "gaussian"), "fix gamma once"),
        (lambda: fq.score(fq.Samples(ON_GPU), 0, fq.Marginal(), vector_dims=0), r"\.sum\(\)"),
        (lambda: fq.score(fq.Samples(ON_GPU), torch.ones(3)), "obs is on cpu.*as_tensor"),
        (lambda: fq.score(fq.Samples(ON_GPU), np.ones(3)), "obs is on cpu.*as_tensor"),
        (lambda: fq.score(fq.Normal(LEARNT, ON_GPU), 0), "forecast is on cpu.*as_tensor"),
        (lambda: fq.score(fq.Samples(LEARNT), torch.ones(4)), r"\(3,\), obs \(4,\).*Check dim"),
        (lambda: fq.score(fq.Samples(LEARNT), torch.ones(3, 1)), "squeeze out"),
        (lambda: fq.score(fq.Samples(LEARNT, 0), torch.ones(3), vector_dims=1), "not broadcast"),
        (lambda: fq.score(fq.Samples(LEARNT), 0, vector_dims=1), "must not repeat"),
        (lambda: fq.Normal(LEARNT, torch.ones(3)), r"mu \(3, 4\), sigma \(3,\)"),
        (lambda: fq.Samples(LEARNT, weights=ON_GPU[:, 0]), "needs 4 entries"),
        (lambda: fq.score(fq.Samples(CROWD, 0), 0, vector_dims=1), "score fewer at a time"),
        (lambda: fq.score(fq.Samples(LEARNT[:, :0]), 0), "must not be empty"),
        (lambda: fq.score(fq.Samples(LEARNT[:, :1]), 0), "fair=False"),
        (lambda: fq.score(fq.Samples(LEARNT), 0, "log"), "needs a density"),
        (lambda: fq.score(fq.Samples(LEARNT), 0, nan_policy="skip"), "nan_policy must be"),
        (lambda: fq.score(fq.Samples(LEARNT), torch.ones(3) * 1j), "real numbers"),
        (lambda: fq.decompose([fq.Samples(ON_GPU), fq.Samples(ON_GPU[:, :2])]), "pad the members"),
    ],
)
def test_errors_name_their_cures(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match=r"pip install 'fastuq\[cuda\]'"):
        cuda.compiled(None, "sm_90")
