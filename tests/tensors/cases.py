"""Calls that the kernels serve, each with the same score as a plain PyTorch formula."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

import fastuq as fq

POINTS = 19
GAMMA = 1.5


def draw(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def power(square, beta):
    """square^(beta / 2), with a gradient of 0 at 0."""
    return torch.where(square > 0, torch.where(square > 0, square, 1) ** (beta / 2), 0)


def cdf(z):
    return torch.special.erfc(-z / math.sqrt(2)) / 2


def pdf(z):
    return (-z * z / 2).exp() / math.sqrt(2 * math.pi)


def mean_distance(d, v):
    return d * (2 * cdf(d / v.sqrt()) - 1) + 2 * v.sqrt() * pdf(d / v.sqrt())


def mean_gaussian(d, v):
    return 1 - GAMMA * (GAMMA**2 + 2 * v).rsqrt() * (-d * d / (GAMMA**2 + 2 * v)).exp()


# The rule, its kernel of a squared distance, and its mean kernel under N(d, v).
RULES = {
    "crps": ("crps", lambda s: power(s, 1), mean_distance),
    "energy": (fq.Energy(1.3), lambda s: power(s, 1.3), None),
    "gaussian": (fq.GaussianKernel(GAMMA), lambda s: 1 - (-s / GAMMA**2).exp(), mean_gaussian),
    "squared_error": ("squared_error", lambda s: s, lambda d, v: d * d + v),
}


def samples_score(kernel, x, y, weights=None, fair=1.0):
    """For members (point, member, component) and observations (point, component)."""
    weights = torch.ones_like(x[..., 0]) if weights is None else weights
    v = weights / weights.sum(-1, keepdim=True)
    near = (v * kernel(((x - y[:, None]) ** 2).sum(-1))).sum(-1)
    pairs = kernel(((x[:, None] - x[:, :, None]) ** 2).sum(-1))
    plain = (v[:, None] * v[:, :, None] * pairs).sum((1, 2)) / 2
    return near - (1 - fair) * plain - fair * plain / (1 - (v * v).sum(-1))


def mixture_score(mean_kernel, mu, sigma, weights, y):
    v = weights / weights.sum(-1, keepdim=True)
    if mean_kernel == "log":
        return -(v * pdf((y[:, None] - mu) / sigma) / sigma).sum(-1).log()
    pairs = mean_kernel(mu[:, None] - mu[..., None], sigma[:, None] ** 2 + sigma[..., None] ** 2)
    near = (v * mean_kernel(mu - y[:, None], sigma**2)).sum(-1)
    return near - (v[:, None] * v[..., None] * pairs).sum((1, 2)) / 2


def bounded_score(standard, wrapper, rule, lower, upper, mu, scale, y):
    """The CRPS is its defining integral, by a Gauss-Legendre rule on both sides of y."""
    from numpy.polynomial.legendre import leggauss

    below = cdf if standard is fq.Normal else torch.sigmoid
    density = pdf if standard is fq.Normal else lambda z: z.sigmoid() * (-z).sigmoid()
    lower, upper = max(lower, -100), min(upper, 100)
    low, high = below((lower - mu) / scale), below((upper - mu) / scale)

    def kept_below(x):  # From the tail on the far side of mu, so that it does not cancel.
        sign = torch.where(mu < lower, -1, 1)
        return sign * (below(sign * (x - mu) / scale) - below(sign * (lower - mu) / scale))

    start, mass = (0, kept_below(upper)) if wrapper is fq.Truncated else (low, 1)
    if rule == "log":
        found = density((y - mu) / scale) / scale / mass
        if wrapper is fq.Censored:
            found = torch.where(y == lower, low, torch.where(y == upper, 1 - high, found))
        return -found.log()
    nodes, weights = (torch.tensor(array)[:, None] for array in leggauss(200))
    inside = y.clamp(lower, upper)
    total = (y - inside).abs()
    for end, step in (lower, 0), (upper, 1):
        share = (start + kept_below(inside + (end - inside) * (nodes + 1) / 2)) / mass
        total = total + (weights * (share - step) ** 2).sum(0) * (end - inside) * (step - 0.5)
    return total


class Case(NamedTuple):
    arrays: list  # In float64, with the observations last.
    forecast: Callable  # Takes the other arrays.
    rule: object
    formula: Callable | None  # Takes all the arrays.
    vector_dims: int | None = None

    def score(self, *arrays, **options):
        forecast = self.forecast(*arrays[:-1])
        return fq.score(forecast, arrays[-1], self.rule, vector_dims=self.vector_dims, **options)


def _samples(name, members, components=None, weighted=False, bounds=None):
    rule, kernel, _ = RULES[name]
    rule = rule if bounds is None else fq.ThresholdWeighted(rule, *bounds)
    vector = () if components is None else (components,)
    spread = 1 / math.sqrt(components or 1)
    arrays = [spread * draw(POINTS, members, *vector), spread * draw(POINTS, *vector, seed=1)]
    if weighted:
        arrays.insert(1, draw(POINTS, members, seed=2).exp())

    def forecast(x, weights=None):
        weights = weights[..., None] if weighted and vector else weights
        return fq.Samples(x, 1, weights=weights, fair=0.95)

    def formula(x, *others):
        x, y = (a if bounds is None else a.clamp(*bounds) for a in (x, others[-1]))
        x, y = (a if vector else a[..., None] for a in (x, y))
        return samples_score(kernel, x, y, *others[:-1], fair=0.95)

    return Case(arrays, forecast, rule, formula, 2 if vector else None)


def _normals(name, terms=None):
    rule, _, mean_kernel = RULES.get(name, ("log", None, "log"))
    shape = (POINTS, terms) if terms else (POINTS,)
    arrays = [draw(*shape), 0.3 + draw(*shape, seed=1).abs(), draw(POINTS, seed=2)]
    if terms:
        arrays.insert(2, draw(*shape, seed=3).exp())

    def forecast(mu, sigma, weights=None):
        return fq.NormalMixture(mu, sigma, 1, weights=weights) if terms else fq.Normal(mu, sigma)

    def formula(*given):
        if not terms:
            given = *(a[:, None] for a in (*given[:2], torch.ones_like(given[0]))), given[2]
        return mixture_score(mean_kernel, *given)

    return Case(arrays, forecast, rule, mean_kernel and formula)


def _bounded(standard, wrapper, rule, lower=-math.inf, upper=math.inf):
    y = draw(POINTS, seed=2)
    if rule == "log":
        y = y.clamp(lower, upper) if wrapper is fq.Censored else y.clamp(lower + 0.1, upper - 0.1)
    arrays = [draw(POINTS), 0.6 + draw(POINTS, seed=1).abs() / 2, y]

    def forecast(mu, scale):
        return wrapper(standard(mu, scale), lower, upper) if wrapper else standard(mu, scale)

    def formula(*given):
        return bounded_score(standard, wrapper, rule, lower, upper, *given)

    return Case(arrays, forecast, rule, formula)


CASES = {
    **{f"samples-{name}": _samples(name, 7) for name in RULES},
    **{f"samples-crps-{members}": _samples("crps", members) for members in (2, 50, 71)},
    "samples-crps-weighted": _samples("crps", 18, weighted=True),
    "samples-gaussian-weighted": _samples("gaussian", 5, weighted=True),
    "samples-crps-clipped": _samples("crps", 7, bounds=(-0.25, math.inf)),
    "samples-gaussian-clipped": _samples("gaussian", 18, bounds=(-0.3, 1.1)),
    **{f"wind-{name}": _samples(name, 5, 2) for name in ("crps", "energy", "gaussian")},
    "wind-crps-weighted": _samples("crps", 12, 3, weighted=True, bounds=(-0.5, 4)),
    "field-crps": _samples("crps", 5, 75),
    "field-gaussian-weighted": _samples("gaussian", 4, 11, weighted=True, bounds=(-0.25, 4)),
    **{f"normal-{name}": _normals(name) for name in (*RULES, "log")},
    **{f"mixture-{name}": _normals(name, 3) for name in (*RULES, "log")},
    **{
        f"{name}-{rule}": _bounded(standard, wrapper, rule, *bounds)
        for rule in ("crps", "log")
        for name, (standard, wrapper, *bounds) in {
            "logistic": (fq.Logistic, None),
            "censored-normal": (fq.Normal, fq.Censored, 0),
            "censored-logistic": (fq.Logistic, fq.Censored, -0.5, 1),
            "truncated-normal": (fq.Normal, fq.Truncated, -0.5, 1),
            "truncated-logistic": (fq.Logistic, fq.Truncated, -math.inf, 0.5),
        }.items()
    },
    "normal-crps-clipped": _bounded(fq.Normal, fq.Censored, "crps", 0.5)._replace(
        forecast=fq.Normal,
        rule=fq.ThresholdWeighted("crps", 0.5),
        formula=lambda mu, sigma, y: bounded_score(
            fq.Normal, fq.Censored, "crps", 0.5, math.inf, mu, sigma, y.clamp(min=0.5)
        ),
    ),
}


def leaves(arrays, device, dtype=torch.float64):
    return [array.detach().to(device, dtype).clone().requires_grad_() for array in arrays]


def gradients(function, arrays):
    """The scores, and the gradients of a weighted sum of them, in float64 on the CPU."""
    scores = function(*arrays)
    upstream = 1 + torch.arange(scores.numel()).reshape(scores.shape).to(scores) % 3
    found = torch.autograd.grad(scores, arrays, upstream, materialize_grads=True)
    return [each.detach().cpu().double() for each in (scores, *found)]
