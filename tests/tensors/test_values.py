"""The kernels' values against the engine's, within the bounds of docs/reference/accuracy.md."""

import math
import warnings

import numpy as np
import pytest
import torch

import fastuq as fq
from tests.tensors.cases import CASES, RULES, draw

BOUND = {torch.float64: 1e-12, torch.float32: 1e-5}
both_precisions = pytest.mark.parametrize("dtype", BOUND, ids=["float64", "float32"])


def by_engine(function, arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*(array.cpu().double().numpy() for array in arrays))


def check(found, expected, size, bound):
    """NaN must lie in the same places."""
    found, finite = found.cpu().double().numpy(), np.isfinite(expected)
    assert finite.any()
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    error = np.abs(found[finite] - expected[finite])
    assert (error <= bound * np.broadcast_to(size, finite.shape)[finite]).all(), error.max()


def check_score(case, arrays, bound, **options):
    expected = by_engine(lambda *given: case.score(*given, **options), arrays)

    def entropy(*given):
        return fq.entropy(case.forecast(*given), case.rule, vector_dims=case.vector_dims)

    if case.rule == "log":
        size = np.maximum(np.abs(expected), 1)
    else:
        size = expected + by_engine(entropy, arrays[:-1])
    found = case.score(*arrays, **options)
    assert found.device == arrays[0].device
    check(found, expected, size, bound)
    return found


def spoilt(array, seed, *values):
    """A copy with each of the values in two places."""
    array = array.clone()
    places = np.random.default_rng(seed).choice(array.numel(), 2 * len(values), replace=False)
    array.view(-1)[places] = torch.tensor(values * 2, dtype=array.dtype)
    return array


@both_precisions
@pytest.mark.parametrize("name", CASES)
def test_scores_with_missing_and_invalid_values(name, dtype, device):
    case = CASES[name]
    arrays = [array.clone() for array in case.arrays]
    arrays[0], arrays[-1] = (spoilt(arrays[k], k % 7, math.nan, math.inf) for k in (0, -1))
    if not name.startswith(("samples", "wind", "field")):
        arrays[1] = spoilt(arrays[1], 2, math.nan, -1.0, 0.0)
    arrays[0][3] = math.nan
    bound = BOUND[dtype]
    if dtype == torch.float64 and ("logistic" in name or name.startswith(("cens", "trunc"))):
        bound = 1e-11
    found = check_score(case, [array.to(device, dtype) for array in arrays], bound)
    assert found.dtype == dtype


@pytest.mark.parametrize("name", ["samples-crps", "samples-gaussian", "field-crps", "mixture-log"])
def test_missing_values_propagate_or_raise(name, device):
    case = CASES[name]
    arrays = [array.to(device) for array in (spoilt(case.arrays[0], 0, math.nan), *case.arrays[1:])]
    assert check_score(case, arrays, 1e-12, nan_policy="propagate").isnan().any()
    with pytest.raises(ValueError, match="nan_policy is 'raise'"):
        case.score(*arrays, nan_policy="raise")


@pytest.mark.parametrize("name", ["wind-crps", "field-crps"])
def test_a_mask_leaves_components_out(name, device):
    x, y = (array.clone() for array in CASES[name].arrays)
    x[:, :, 1], y[::2, 1], x[4, 2, 0], y[5, 0] = math.nan, math.nan, math.nan, math.nan
    found = check_score(CASES[name], [x.to(device), y.to(device)], 1e-12)
    assert found.isnan().nonzero().tolist() == [[5]]


@both_precisions
@pytest.mark.parametrize(
    "name", ["samples-crps-50", "samples-crps-71", "field-crps", "samples-energy"]
)
def test_samples_at_any_spread_and_offset(name, dtype, device):
    for spread in 1e-12, 1, 1e12:
        for offset in 0, 1e5:
            arrays = [((a + offset) * spread).to(device, dtype) for a in CASES[name].arrays]
            check_score(CASES[name], arrays, BOUND[dtype])


@both_precisions
def test_gaussian_kernel_at_any_bandwidth(dtype, device):
    gamma = torch.logspace(-3, 4, 300, dtype=torch.float64)
    x, y = draw(300, 50).to(dtype), draw(300, seed=1).to(dtype)
    case = CASES["samples-gaussian"]._replace(rule=fq.GaussianKernel(gamma.numpy()))
    check_score(case, [x.to(device), y.to(device)], BOUND[dtype])


@pytest.mark.parametrize("members", [50, 300])
def test_gaussian_kernel_of_tied_members(members, device):
    """Equal terms round alike, which strains the sums of the quick exponential most."""
    y = torch.linspace(0.3, 1, 200)
    x = (draw(200, members) > 1).float() * draw(200, 1, seed=1).float() / 9
    check_score(CASES["samples-gaussian"], [x.to(device), y.to(device)], 1e-5)


def test_axes_in_any_order_broadcast_as_numpys_do(always_kernels):
    rng = np.random.default_rng(0)
    for trial in range(200):
        ndim = rng.integers(3, 6)
        shape = rng.permutation([2, 3, 4, 5, 7])[:ndim].tolist()
        member, model, other = (rng.permutation(ndim)[:3] - ndim * (trial % 2)).tolist()
        x, rest = draw(*shape, seed=trial), np.delete(shape, member)
        y = draw(*rest[rng.integers(ndim) :], seed=1)
        weights = draw(shape[member], seed=2).exp()
        vector_dims = [None, other, (other, model)][trial % 3]

        def measures(x, y, weights, member=member, model=model, vector_dims=vector_dims):
            forecast = fq.Samples(x, member, weights=weights)
            parts = fq.decompose(forecast, model, weights=np.arange(x.shape[model]) + 1)
            normals = fq.decompose(fq.Normal(x, abs(x[0, :1])), model)
            return fq.score(forecast, y, vector_dims=vector_dims), *parts, *normals

        given = [x, y, weights]
        for found, expected in zip(measures(*given), by_engine(measures, given), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12, strict=True)


def test_a_thousand_members_with_ties(device):
    x, y = draw(3, 1000).round(decimals=1).relu().float(), draw(3, seed=1).float()
    check_score(CASES["samples-crps"], [x.to(device), y.to(device)], 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["samples-crps-50", "field-crps", "normal-crps"])
def test_halves_are_summed_in_float32(name, dtype, device):
    arrays = [array.to(device, dtype) for array in CASES[name].arrays]
    assert check_score(CASES[name], arrays, 1e-5).dtype == torch.float32


@pytest.mark.parametrize("standard", [fq.Normal, fq.Logistic])
@pytest.mark.parametrize("wrapper", [fq.Censored, fq.Truncated])
def test_forecasts_far_beyond_a_bound(standard, wrapper, device):
    mu = -torch.logspace(-1, math.log10(30), 40, dtype=torch.float64)
    arrays = [a.to(device) for a in (mu, torch.ones_like(mu), draw(40).relu() / 10)]
    for rule in "crps", "log":
        case = CASES["logistic-crps"]._replace(
            forecast=lambda *a: wrapper(standard(*a), 0), rule=rule
        )
        check_score(case, arrays, 1e-11)


def test_a_narrow_truncation_is_accurate_or_nan(device):
    case = CASES["truncated-normal-crps"]
    sigma = torch.tensor([5, 20, 100, 1e4], dtype=torch.float64, device=device)
    arrays = [torch.full_like(sigma, 0.3), sigma, torch.zeros_like(sigma)]
    check_score(case, [array[:3] for array in arrays], 1e-8)
    assert case.score(*arrays)[3].isnan()


def models(kind, dtype, device):
    """Four models at 19 points, with gaps that leave some points one model, and some none."""
    first = spoilt(draw(19, 4, 5), 0, *[math.nan] * 9, math.inf)
    first[0], first[1, 1:], first[2, 0, 1:] = math.nan, math.nan, math.nan
    arrays = [first] if kind == "samples" else [first[..., 1], 0.2 + draw(19, 4, seed=1).abs()]
    return [array.to(device, dtype) for array in arrays]


KINDS = {"samples": fq.Samples, "normal": fq.Normal}
MEASURED = {
    **{f"{kind}-{name}": (kind, RULES[name][0]) for kind in KINDS for name in RULES},
    "samples-clipped": ("samples", fq.ThresholdWeighted("crps", 0)),
    "normal-log": ("normal", "log"),
}


@both_precisions
@pytest.mark.parametrize("name", MEASURED)
def test_entropy_and_decomposition(name, dtype, device):
    kind, rule = MEASURED[name]
    arrays, least = models(kind, dtype, device), int(rule == "log")

    def entropy(*given):
        return fq.entropy(KINDS[kind](*given), rule)

    expected = by_engine(entropy, arrays)
    check(entropy(*arrays), expected, np.maximum(np.abs(expected), least), BOUND[dtype])
    weighted = {"weights": [1, 0, 2, 5], "unbiased": True}
    for options in {}, weighted | ({} if rule == "log" else {"estimator": "bma"}):

        def decompose(*given, options=options):
            return fq.decompose(KINDS[kind](*given), 1, rule, **options)

        parts = by_engine(decompose, arrays)
        size = np.fmax(np.fmax(np.abs(parts.total), np.abs(parts.aleatoric)), least)
        for found, expected in zip(decompose(*arrays), parts, strict=True):
            check(found, expected, size, BOUND[dtype])


@both_precisions
@pytest.mark.parametrize("rule", ["crps", fq.Energy(1.3), fq.GaussianKernel(1.5), "log"], ids=str)
def test_normals_that_nearly_agree_keep_their_epistemic_part(rule, dtype, device):
    apart = torch.logspace(-1, -4.5, 19, dtype=torch.float64)[:, None]
    for spread in 1e-12, 1, 1e12:
        mu, sigma = spread * apart * draw(19, 4), spread * (1 + apart * draw(19, 4, seed=1))
        scaled = fq.GaussianKernel(spread) if isinstance(rule, fq.GaussianKernel) else rule

        def epistemic(*given, rule=scaled):
            return fq.decompose(fq.Normal(*given), 1, rule).epistemic

        arrays = [mu.to(device, dtype), sigma.to(device, dtype)]
        expected = by_engine(epistemic, arrays)
        check(epistemic(*arrays), expected, expected, 1e-4 if dtype == torch.float32 else 1e-10)


def test_entropy_between_bounds(device):
    arrays = [array.to(device) for array in CASES["logistic-crps"].arrays[:2]]
    for wrapper in fq.Censored, fq.Truncated:

        def entropy(*given, wrapper=wrapper):
            return fq.entropy(wrapper(fq.Logistic(*given), 0))

        expected = by_engine(entropy, arrays)
        check(entropy(*arrays), expected, expected, 1e-11)


def test_a_list_of_models_with_weights_at_each_point(device):
    x, weights = draw(3, 19, 5), draw(3, 19, seed=1).exp()

    def decompose(x, weights):
        return fq.decompose([fq.Samples(model) for model in x], weights=weights)

    def along_an_axis(x, weights):
        return fq.decompose(fq.Samples(x.permute(2, 1, 0), 0), 2, weights=weights.T)

    parts = by_engine(decompose, [x, weights])
    for function in decompose, along_an_axis:
        for found, expected in zip(function(x.to(device), weights.to(device)), parts, strict=True):
            check(found, expected, parts.total, 1e-12)


def test_invalid_weights_and_bandwidths_give_nan(device):
    x = draw(4, 3).to(device)
    weights = x.new_tensor([[1, 2, 3], [1, -1, 1], [0, 0, 0], [1, math.nan, 1]])
    found = fq.score(fq.Samples(x, weights=weights), 0.5)
    assert found.isnan().tolist() == [False, True, True, True]
    found = fq.score(fq.Samples(x), 0.5, fq.GaussianKernel(x.new_tensor([1, 0, -1, math.inf])))
    assert found.isnan().tolist() == [False, True, True, True]


def test_the_result_has_the_dtype_that_numpy_inputs_would_give(always_kernels):
    x, y = draw(3, 4).float(), draw(3).float()
    for obs in y, y.double(), y.long(), y.numpy(), y.tolist(), 0.1:
        expected = fq.score(fq.Samples(x.numpy()), obs.numpy() if torch.is_tensor(obs) else obs)
        np.testing.assert_allclose(fq.score(fq.Samples(x), obs), expected, rtol=1e-5, strict=True)


def test_no_points_and_one_point(device):
    assert fq.score(fq.Samples(torch.ones(0, 3, device=device)), 1.0).shape == (0,)
    found = fq.score(fq.Samples(torch.tensor([0.0, 1.0, 5.0], device=device)), 3)
    assert (found.shape, found.dtype) == ((), torch.float32)
    assert found.item() == pytest.approx(2 / 3)


def test_every_instruction_set(isa, always_kernels):
    for case in CASES.values():
        check_score(case, [array.float() for array in case.arrays], 1e-5)


def test_more_points_than_32_bits_count_on_a_card(card):
    if torch.cuda.mem_get_info()[0] < 45e9:
        pytest.skip("needs 45 GB on the card")
    x = torch.zeros(2, 2, 2**31 + 8, dtype=torch.bfloat16, device=card)
    x[1, :, -1] = x.new_tensor([2, 5])
    found = fq.score(fq.Samples(x, 1), x.new_ones(()))
    assert found[:, -2:].tolist() == [[1, 1], [1, 1]]
    x[1, 0, -1] = 4
    del found
    assert fq.score(fq.Samples(x, 1), x.new_ones(()))[:, -2:].tolist() == [[1, 1], [1, 3]]


def test_a_tensor_of_one_axis_lists_levels_or_thresholds():
    x, levels = np.random.default_rng(0).normal(size=(4, 2, 5)), [0.25, 0.5]
    found = fq.quantile(fq.Samples(x), torch.tensor(levels))
    np.testing.assert_allclose(found, np.quantile(x, levels, axis=-1))
    found = fq.probability(fq.Samples(x), above=torch.tensor(levels))
    np.testing.assert_allclose(found, [(x > level).mean(-1) for level in levels])
