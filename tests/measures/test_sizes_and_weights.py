"""Counts on both sides of every vector width, and weights of members and of models."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from tests.measures import cases
from tests.measures.cases import DTYPES, KERNEL_RULES, VERBS, call, check_once, draw

COUNTS = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 50, 51, 63, 64, 65, 127, 128, 129, 257, 600]
OF_DISTANCE = {
    "crps": lambda d: d,
    "energy": np.sqrt,
    "gaussian": lambda d: -np.expm1(-((d / 1.5) ** 2)),
    "squared_error": np.square,
}


def by_broadcasting(name, x, y):
    """Model 0's fair score and A(P, y), and the parts, for x (point, model, member, component)."""
    kernel, (points, models, members, _) = OF_DISTANCE[name], x.shape
    pooled = x.reshape(points, models * members, -1)
    pairs = kernel(np.linalg.norm(pooled[:, :, None] - pooled[:, None], axis=-1))
    cross = pairs.reshape(points, models, members, models, members).mean(axis=(2, 4))
    entropy = np.einsum("pmm->pm", cross) / 2 * members / (members - 1)
    unlike = 1 - np.eye(models)
    epistemic = (unlike * (cross - entropy[:, None] - entropy[..., None])).mean(axis=(1, 2))
    distance = kernel(np.linalg.norm(x[:, 0] - y[:, None], axis=-1)).mean(axis=1)
    aleatoric = entropy.mean(axis=1)
    parts = np.array([aleatoric + epistemic, aleatoric, epistemic])
    return distance - entropy[:, 0], distance, parts


def check_shape(name, shape):
    rng, rule = np.random.default_rng(shape), KERNEL_RULES[name].public
    x, y = cases.rounded(rng.normal(size=shape)), cases.rounded(rng.normal(size=shape[::3]))
    x[0] = x[0].round() + (np.arange(shape[2]) == 0)[:, None] / 2  # Ties.
    score, distance, parts = by_broadcasting(name, x, y)
    options = {"rule": rule, "vector_dims": -1}
    if shape[3] == 1:
        x, y, options = x[..., 0], y[..., 0], {"rule": rule}
    for dtype in DTYPES:
        bound, label = cases.BOUND[dtype], f"{shape} {dtype}"
        found = fq.score(fq.Samples(x[:, 0].astype(dtype), 1), y.astype(dtype), **options)
        cases.assert_close(found, score, distance, bound, label)
        found = fq.decompose(fq.Samples(x.astype(dtype), 2), 1, **options)
        cases.assert_close(found, parts, parts[[0, 1, 0]], bound, label)


@pytest.mark.parametrize("name", KERNEL_RULES)
def test_member_counts(name, isa):
    for members in COUNTS:
        check_shape(name, (17 if members < 70 else 1, 2, members, 1))


@pytest.mark.parametrize("name", KERNEL_RULES)
def test_point_and_model_counts(name, isa):
    for count in COUNTS:
        check_shape(name, (count, 3, 4, 1))
    for count in COUNTS[:13]:
        check_shape(name, (3, count, 5, 1))


@pytest.mark.parametrize("name", KERNEL_RULES)
def test_component_counts(name, isa):
    for components in [*COUNTS, 5000, 40_001]:
        check_shape(name, (17 if components < 20 else 1, 2, 3, components))
    check_shape(name, (2, 3, 17, 300))


@pytest.mark.parametrize("name", [*KERNEL_RULES, "log"])
def test_normal_model_counts(name, isa):
    rule = KERNEL_RULES.get(name, cases.LOG)
    forecasts = [draw("Normal", (1, count, 1, 1)) for count in (2, 8, 9, 17, 33)]
    check_once(("models", name), [call("pairwise", rule, f) for f in forecasts])


WEIGHED = {
    **{name: (rule, 1) for name, rule in KERNEL_RULES.items()},
    "kernel": (cases.SCALAR_KERNEL, 1),
    "vector energy": (cases.CRPS, 3),
    "vector squared error": (cases.SQUARED_ERROR, 3),
    "variogram": (cases.variogram(0.7), 3),
    "marginal": (cases.marginal(cases.CRPS), 2),
}


@pytest.mark.parametrize("fair", [True, False, 0.25])
@pytest.mark.parametrize("name", WEIGHED)
def test_weights_of_samples_and_models(name, fair, isa):
    rule, components = WEIGHED[name]
    forecast = draw("Samples", (2, 3, 4, components), weighted=True, fair=fair)
    forecast.weights[0, :, 1] = 0
    weights = np.array([[1, 2, 5], [3, 0, 1.0]])
    calls = [call(verb, rule, forecast) for verb in VERBS[:4]]
    calls.append(call("bma", rule, forecast, weights=weights, unbiased=True))
    calls.append(call("pairwise", rule, replace(forecast, weights=None), weights=weights))
    check_once(("weights", name, fair), calls)


@pytest.mark.parametrize("kind", ["Normal", "NormalMixture"])
@pytest.mark.parametrize("name", [*KERNEL_RULES, "log"])
def test_weights_of_normals(name, kind, isa):
    rule, forecast = KERNEL_RULES.get(name, cases.LOG), draw(kind, (2, 3, 3, 1), weighted=True)
    if forecast.weights is not None:
        forecast.weights[0, :, 1] = 0
    weights = np.array([[1, 2, 5], [3, 0, 1.0]])
    calls = [call(verb, rule, forecast) for verb in VERBS[:3]]
    calls.append(call("pairwise", rule, forecast, weights=weights, unbiased=True))
    calls.append(call("bma", rule, forecast, weights=weights))
    check_once(("weights", name, kind), calls)


@pytest.mark.parametrize("name", KERNEL_RULES)
def test_one_weight_may_dwarf_the_others(name, isa):
    forecast = draw("Samples", (3, 3, 4, 1), weighted=True)
    forecast.weights[:, :, 1] *= 2.0**20
    weights = np.array([[1, 2.0**20, 1], [2.0**20, 1, 1], [1, 1, 2.0**20]])
    rule = KERNEL_RULES[name]
    calls = [call(verb, rule, forecast) for verb in ("score", "entropy")]
    for models in (draw("Samples", (3, 3, 4, 1)), draw("Normal", (3, 3, 1, 1))):
        calls.append(call("pairwise", rule, models, weights=weights, unbiased=True))
    check_once(("dwarfed", name), calls)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_the_scale_of_weights_is_irrelevant(factor, isa):
    forecast = draw("Samples", (2, 3, 4, 1), weighted=True)
    forecast.weights *= factor
    weights = factor * np.array([[1, 2, 5], [3, 1, 1.0]])
    call("pairwise", cases.CRPS, forecast, weights=weights).check()


@pytest.mark.parametrize("bad", [[1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [0, 0, 0], [1, 1]])
def test_bad_weights_are_errors(bad):
    x = np.arange(9.0).reshape(3, 3)
    with pytest.raises(ValueError, match="weights"):
        fq.entropy(fq.Samples(x, weights=bad))
    with pytest.raises(ValueError, match="weights"):
        fq.entropy(fq.NormalMixture(x, 1.0, 1, weights=bad))
    with pytest.raises(ValueError, match="weights"):
        fq.decompose(fq.Samples(x), 0, weights=bad)


@pytest.mark.parametrize("kind", ["Samples", "Normal", "NormalInverseGamma"])
def test_a_bandwidth_for_each_point_and_a_sweep(kind, isa):
    forecast, gammas = draw(kind, (3, 2, 4, 1)), [0.5, 1.0, 4.0]
    calls = [call("pairwise", cases.gaussian(gamma), forecast) for gamma in gammas]
    expected = np.array([values[:, 0] for values, _ in cases.expect_once(("sweep", kind), calls)])
    dim = None if kind == "NormalInverseGamma" else "model"
    for along, exact in [("point", np.diag(expected)), ("gamma", expected)]:
        rule = fq.GaussianKernel(xr.DataArray(gammas, dims=along))
        total = fq.decompose(calls[0].forecasts[0].public(), dim, rule).total
        np.testing.assert_allclose(total.transpose(..., "point"), exact, calls[0].bound(np.float64))


@pytest.mark.parametrize("labelled", [False, True])
def test_the_weights_of_a_list_may_mix_numbers_and_fields(labelled):
    sigma, share = np.arange(1.0, 13).reshape(2, 2, 3), np.linspace(0.5, 3, 6).reshape(2, 3)
    wrap = (lambda values: xr.DataArray(values, dims=("y", "x"))) if labelled else np.asarray
    models = [fq.Normal(0.0, wrap(each)) for each in sigma]
    found = fq.decompose(models, rule="squared_error", weights=[2.0, wrap(share)]).aleatoric
    np.testing.assert_allclose(found, (2 * sigma[0] ** 2 + share * sigma[1] ** 2) / (2 + share))
    with pytest.raises(ValueError, match="weights"):
        fq.decompose(models, weights=[wrap(share)] * 3)
