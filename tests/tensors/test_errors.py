"""What the kernels refuse, and the cure that each error names. "meta" stands for a GPU."""

import sys

import numpy as np
import pytest
import torch
import xarray as xr

import fastuq as fq
from fastuq._tensors import cuda
from tests.tensors.cases import draw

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
        (lambda: fq.score(fq.Samples(CROWD, 0), 0, vector_dims=1), "score a subset"),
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


def learnt(*shape, seed=0):
    return draw(*shape, seed=seed).requires_grad_()


def refused(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()


def same(found, expected):
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("verb", [fq.entropy, lambda forecast: fq.decompose(forecast, 0)[0]])
def test_a_verb_without_a_gradient_works_detached_or_under_no_grad(verb):
    x = learnt(3, 4)
    refused(lambda: verb(fq.Samples(x)), r"\.detach\(\) the tensors, or use torch\.no_grad")
    expected = verb(fq.Samples(x.detach().numpy()))
    same(verb(fq.Samples(x.detach())), expected)
    with torch.no_grad():
        same(verb(fq.Samples(x)), expected)


def test_a_fixed_or_detached_bandwidth_gives_gradients():
    x, obs = learnt(30, 4), learnt(30, seed=1)
    expected = fq.score(fq.Samples(x.detach().numpy()), obs.detach().numpy(), "gaussian")
    refused(lambda: fq.score(fq.Samples(x), obs, "gaussian"), "fix gamma once")
    gamma = fq.median_heuristic(obs.detach().cpu())
    tensor = torch.tensor(gamma, dtype=torch.float64, requires_grad=True)
    refused(lambda: fq.score(fq.Samples(x), obs, fq.GaussianKernel(tensor)), "gamma has no grad")
    for fixed in gamma, tensor.detach():
        found = fq.score(fq.Samples(x), obs, fq.GaussianKernel(fixed))
        same(found, expected)
        assert found.requires_grad


def test_a_sum_over_the_components_stands_for_marginal():
    x, obs = learnt(3, 5, 4), draw(3, 5, seed=1)
    refused(lambda: fq.score(fq.Samples(x), obs, fq.Marginal(), vector_dims=1), "drop vector_dims")
    expected = fq.score(fq.Samples(x.detach().numpy()), obs.numpy(), fq.Marginal(), vector_dims=1)
    same(fq.score(fq.Samples(x), obs).sum(1), expected)


def test_an_array_that_is_moved_to_the_device_is_taken():
    refused(lambda: fq.score(fq.Samples(ON_GPU), np.ones(3)), r"as_tensor\(array, device='meta'\)")
    found = fq.score(fq.Samples(ON_GPU), torch.as_tensor(np.ones(3), device="meta"))
    assert (found.shape, found.device) == ((3,), ON_GPU.device)


def test_shapes_that_are_mended_as_advised():
    x, obs = learnt(3, 4), draw(3, 1, seed=1)
    plain = x.detach().numpy()
    refused(lambda: fq.score(fq.Samples(x), obs), "squeeze out")
    same(fq.score(fq.Samples(x), obs.squeeze(1)), fq.score(fq.Samples(plain), obs.numpy()[:, 0]))
    refused(lambda: fq.score(fq.Samples(x[:, :1]), 0), "pass fair=False")
    same(fq.score(fq.Samples(x[:, :1], fair=False), 0), abs(plain[:, 0]))
    column, vector = x[:, :1], draw(4, seed=2)
    refused(lambda: fq.score(fq.Samples(column, 0), vector, vector_dims=1), "expand the forecast")
    expected = fq.score(fq.Samples(plain[:, [0] * 4], 0), vector.numpy(), vector_dims=1)
    same(fq.score(fq.Samples(column.expand(3, 4), 0), vector, vector_dims=1), expected)


def test_flattening_joins_too_many_axes():
    x = learnt(*[3] * 9, 2)[(slice(2),) * 9]
    refused(lambda: fq.score(fq.Samples(x), 0), r"join some of them with \.flatten\(\)")
    same(fq.score(fq.Samples(x.flatten(0, 8)), 0), fq.score(fq.Samples(x.detach()), 0).ravel())


def test_models_that_are_padded_with_nan_are_decomposed(always_kernels):
    large, small = draw(3, 4), draw(3, 2, seed=1)
    refused(lambda: fq.decompose([fq.Samples(large), fq.Samples(small)]), "pad the members")
    padded = torch.nn.functional.pad(small, (0, 2), value=np.nan)
    expected = fq.decompose([fq.Samples(large.numpy()), fq.Samples(small.numpy())])
    same(torch.stack(fq.decompose([fq.Samples(large), fq.Samples(padded)])), expected)


def test_omit_takes_what_raise_refuses():
    x, obs = learnt(3, 4), torch.tensor([0.0, np.nan, 1.0], dtype=torch.float64)
    refused(lambda: fq.score(fq.Samples(x), obs, nan_policy="raise"), "try 'omit'")
    expected = fq.score(fq.Samples(x.detach().numpy()), obs.numpy())
    same(fq.score(fq.Samples(x), obs, nan_policy="omit"), expected)


def test_a_detached_gradient_can_be_part_of_a_loss():
    x = learnt(3, 4)
    (slope,) = torch.autograd.grad(fq.score(fq.Samples(x), 0).sum(), x, create_graph=True)
    refused(lambda: (slope * x).sum().backward(), r"\.detach\(\) their gradients")
    same(torch.autograd.grad((slope.detach() * x).sum(), x)[0], slope.detach())


def test_a_call_that_the_compiler_skips_takes_any_rule():
    def call(x):
        return fq.divergence(fq.Samples(x[0]), fq.Samples(x[1]))

    x = draw(2, 3, 4)
    with pytest.raises((TypeError, RuntimeError), match=r"wrap the call in torch\.compiler\.dis"):
        torch.compile(call, backend="eager", fullgraph=True)(x)
    skipped = torch.compiler.disable(call)
    same(torch.compile(lambda x: skipped(2 * x), backend="eager")(x), call(2 * x.numpy()))
