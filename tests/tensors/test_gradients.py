"""The gradients of `score`, against finite differences and against plain float64 formulas."""

import math

import pytest
import torch
from torch.testing import assert_close

import fastuq as fq
from tests.tensors.cases import CASES, RULES, draw, gradients, leaves, samples_score

WITH_FORMULA = [name for name, case in CASES.items() if case.formula]
TOLERANCE = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def compare(found, expected, dtype=torch.float64):
    for mine, theirs in zip(found, expected, strict=True):
        rounding = 1e-14  # The formula's own, where a gradient is exactly 0.
        atol = TOLERANCE[dtype] * float(theirs.abs().max()) + rounding
        assert_close(mine, theirs, rtol=0, atol=atol)


def check(case, arrays, device, dtype=torch.float64):
    given = leaves(arrays, device, dtype)
    found = gradients(case.score, given)
    compare(found, gradients(case.formula, leaves(given, "cpu")), dtype)
    return found


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name, device):
    case = CASES[name]
    arrays = leaves([array[:2] for array in case.arrays], device)
    if name.startswith("censored") and case.rule == "log":
        arrays[-1].requires_grad_(False)  # The score jumps as an observation leaves a bound.
    assert torch.autograd.gradcheck(case.score, arrays, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["float64", "float32"])
@pytest.mark.parametrize("name", WITH_FORMULA)
def test_gradients_are_those_of_the_formula(name, dtype, device):
    check(CASES[name], CASES[name].arrays, device, dtype)


def test_every_instruction_set(isa):
    for name in WITH_FORMULA:
        check(CASES[name], CASES[name].arrays, "cpu", torch.float32)
    for dtype in torch.float16, torch.bfloat16:
        check(CASES["samples-crps"], CASES["samples-crps"].arrays, "cpu", dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["samples-crps-50", "field-crps", "normal-crps"])
def test_halves_get_the_float32_gradient_rounded(name, dtype, device):
    case = CASES[name]
    halves = leaves(case.arrays, device, dtype)
    upstream = torch.logspace(-9, 6, 19, device=device)  # From underflow to overflow in float16.
    singles = leaves(halves, device, torch.float32)
    found, expected = (torch.autograd.grad(case.score(*a), a, upstream) for a in (halves, singles))
    for mine, theirs in zip(found, expected, strict=True):
        assert_close(mine, theirs.to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.startswith(("samp", "wind", "field"))]
)
def test_tied_members_get_equal_gradients(name, device):
    case = CASES[name]
    x, *weights, y = (array.clone() for array in case.arrays)
    x, y = x.relu(), y.relu()
    x[:, -1], x[0], y[1] = x[:, 0], 0, x[1, 0]
    by_members = check(case, [x, *map(torch.ones_like, weights), y], device)[1]
    if weights or case.vector_dims:
        assert_close(by_members[:, 0], by_members[:, -1], rtol=0, atol=1e-15)
    else:
        assert torch.equal(by_members[:, 0], by_members[:, -1])


def test_two_dry_members_share_the_gradient(device):
    x = torch.zeros(2, device=device, requires_grad=True)
    fq.score(fq.Samples(x), torch.ones((), device=device)).backward()
    assert x.grad.tolist() == [-0.5, -0.5]


@pytest.mark.parametrize("name", CASES)
def test_a_missing_observation_has_no_gradient_and_a_nan_member_spoils_its_own(name, device):
    case = CASES[name]
    whole = gradients(case.score, leaves(case.arrays, device))
    arrays = [array.clone() for array in case.arrays]
    arrays[-1].view(19, -1)[[2, 4], 0] = arrays[0].view(19, -1)[[4, 7], 0] = math.nan
    given = leaves(arrays, device)
    found = gradients(case.score, given)
    others = [point for point in range(19) if point not in (2, 4, 7)]
    assert found[0][[2, 4, 7]].isnan().all()
    for mine, theirs in zip(found, whole, strict=True):
        assert torch.equal(mine[others], theirs[others])
    for gradient in found[1:]:
        assert (gradient[[2, 4]] == 0).all()
    case.score(*given).nanmean().backward()
    assert given[0].grad[7].isnan().all()


LAYOUTS = {
    "members first": lambda x: x.movedim(2, 0).contiguous().movedim(0, 2),
    "members last": lambda x: x.movedim(2, -1).contiguous().movedim(-1, 2),
    "reversed axes": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "cropped": lambda x: torch.nn.functional.pad(x, (1, 2, 1, 0, 0, 1))[:, :-1, 1:, 1:-2],
    "every other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "broadcast": lambda x: x[:, :1].expand(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_broadcasting(layout, device):
    """Points are (2, 3, 21). The observations lack the first axis, and add one before it."""
    arrays = [draw(2, 3, 5, 21), draw(4, 1, 3, 21, seed=1)]

    def ours(x, y):
        return fq.score(fq.Samples(LAYOUTS[layout](x), 2), y)

    def formula(x, y):
        x, y = LAYOUTS[layout](x).movedim(2, -1).expand(4, 2, 3, 21, 5), y.expand(4, 2, 3, 21)
        scores = samples_score(RULES["crps"][1], x.reshape(-1, 5, 1), y.reshape(-1, 1))
        return scores.reshape(y.shape)

    compare(gradients(ours, leaves(arrays, device)), gradients(formula, leaves(arrays, "cpu")))


@pytest.mark.parametrize("layout", ["members first", "members last", "cropped"])
def test_a_field_along_two_axes_around_the_members(layout, device):
    arrays = [draw(2, 3, 5, 21), draw(2, 3, 21, seed=1)]

    def ours(x, y):
        return fq.score(fq.Samples(LAYOUTS[layout](x), 2), y, "energy", vector_dims=(-1, 1))

    def formula(x, y):
        return samples_score(RULES["crps"][1], x.movedim(2, 1).flatten(2), y.flatten(1))

    compare(gradients(ours, leaves(arrays, device)), gradients(formula, leaves(arrays, "cpu")))


def test_shared_parameters_add_up_their_gradients(device):
    case = CASES["mixture-crps"]
    mu, sigma, weights, y = case.arrays
    arrays = [mu, sigma[0, 0], weights[0], y]

    def formula(mu, sigma, weights, y):
        return case.formula(mu, sigma.expand_as(mu), weights.expand_as(mu), y)

    check(case._replace(formula=formula), arrays, device)


@pytest.mark.parametrize(
    "name",
    [
        "normal-crps",
        "normal-gaussian",
        "normal-energy",
        "censored-normal-crps",
        "truncated-normal-crps",
    ],
)
def test_a_point_mass_has_the_gradients_of_a_narrow_forecast(name, device):
    case = CASES[name]
    mu, sigma, y = case.arrays
    found, narrow = (
        gradients(case.score, leaves([mu, torch.full_like(sigma, width), y], device))
        for width in (0, 1e-14)
    )
    for mine, theirs in zip(found, narrow, strict=True):
        assert_close(mine, theirs, rtol=0, atol=1e-3)
    assert found[1].abs().max() > 0.5


@pytest.mark.parametrize("standard", [fq.Normal, fq.Logistic])
@pytest.mark.parametrize("wrapper", [fq.Censored, fq.Truncated])
def test_gradients_far_beyond_a_bound(standard, wrapper, device):
    mu = torch.tensor([-3, -10, -30, 60, 1e3], dtype=torch.float64)
    arrays = leaves([mu, torch.ones_like(mu), torch.full_like(mu, 0.1)], device)

    def score(mu, scale, y):
        return fq.score(wrapper(standard(mu, scale), 0), y)

    assert torch.autograd.gradcheck(score, arrays, eps=1e-5, atol=1e-7, rtol=1e-6)


def test_there_is_no_second_derivative():
    x = draw(3, 4).requires_grad_()
    (gradient,) = torch.autograd.grad(fq.score(fq.Samples(x), 0.5).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()
