"""Forecasts and rules in two forms, the library's and the reference's, and their comparison."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import mpmath as mp
import numpy as np
import xarray as xr

import fastuq as fq
from tests.reference import evidential, rules
from tests.reference import measures as reference

DIMS = ("point", "model", "member", "component")
PARTS = ("total", "aleatoric", "epistemic")
VERBS = ("score", "entropy", "divergence", "pairwise", "bma")
DTYPES = (np.float64, np.float32)
BOUND = {np.float64: 1e-12, np.float32: 1e-5}
QUADRATURE_BOUND = {np.float64: 1e-8, np.float32: 1e-5}
NORMAL_EPISTEMIC_BOUND = {np.float64: 1e-10, np.float32: 1e-4}


class Rule(NamedTuple):
    public: object
    exact: rules.Rule
    marginal: bool = False


def energy(beta):
    return Rule(fq.Energy(beta), rules.Energy(beta))


def gaussian(gamma):
    return Rule(fq.GaussianKernel(gamma), rules.Gaussian(gamma))


def marginal(rule):
    return Rule(fq.Marginal(rule.public), rule.exact, marginal=True)


def clipped(rule, lower, upper):
    public = fq.ThresholdWeighted(rule.public, lower, upper)
    return Rule(public, rules.Clipped(rule.exact, lower, upper), rule.marginal)


def variogram(p):
    return Rule(fq.Variogram(p), rules.Variogram(p))


CRPS = Rule("crps", rules.Energy(1))
SQUARED_ERROR = Rule("squared_error", rules.SquaredError())
LOG = Rule("log", rules.Log())
# Neither vanishes on the diagonal, so both need centring.
SCALAR_KERNEL = Rule(
    fq.Kernel(lambda x, y: -np.exp(-abs(x - y)) - 0.125 * x * y),
    rules.Custom(lambda x, y: -mp.exp(-abs(x[0] - y[0])) - x[0] * y[0] / 8),
)
VECTOR_KERNEL = Rule(
    fq.Kernel(lambda x, y: np.abs(x - y).sum() + x[0] + y[0]),
    rules.Custom(lambda x, y: sum(abs(a - b) for a, b in zip(x, y, strict=True)) + x[0] + y[0]),
)
KERNEL_RULES = {
    "crps": CRPS,
    "energy": energy(0.5),
    "gaussian": gaussian(1.5),
    "squared_error": SQUARED_ERROR,
}


def rounded(values):
    """The nearest float32 values, so that one reference value serves both dtypes."""
    return np.asarray(values, np.float32).astype(np.float64)


def labelled(values, dims, dtype, vector):
    array = xr.DataArray(values.astype(dtype), dims=dims)
    return array if vector else array.isel(component=0)


@dataclass
class Forecast:
    """`fields` are the type's arrays, with the axes DIMS; `weights` lacks the last axis."""

    kind: str
    fields: tuple
    weights: np.ndarray | None = None
    fair: float = 1.0

    @property
    def shape(self):
        return self.fields[0].shape

    def models(self, which):
        weights = None if self.weights is None else self.weights[:, which]
        return replace(self, fields=tuple(f[:, which] for f in self.fields), weights=weights)

    def components(self, which):
        return replace(self, fields=tuple(f[..., which] for f in self.fields))

    def public(self, dtype=np.float64, vector=False):
        fields = [labelled(f, DIMS, dtype, vector) for f in self.fields]
        weights = None if self.weights is None else xr.DataArray(self.weights, dims=DIMS[:3])
        if self.shape[1] == 1:
            fields = [f.isel(model=0) for f in fields]
            weights = None if weights is None else weights.isel(model=0)
        if self.kind == "Samples":
            return fq.Samples(*fields, "member", weights=weights, fair=self.fair)
        if self.kind == "NormalMixture":
            return fq.NormalMixture(*fields, "member", weights=weights)
        return getattr(fq, self.kind)(*(f.isel(member=0) for f in fields))

    def exact(self, point, model=0):
        fields = [f[point, model] for f in self.fields]
        weights = None if self.weights is None else self.weights[point, model]
        if self.kind == "Samples":
            return reference.samples(*fields, weights, self.fair)
        return reference.normals(*fields, weights)


def draw(kind, shape, seed=0, *, weighted=False, fair=True, scale=1.0, offset=0.0):
    """A random forecast. `shape` follows DIMS; types without members ignore that length."""
    rng = np.random.default_rng(seed)
    if kind in ("Normal", "NormalInverseGamma"):
        shape, weighted = (*shape[:2], 1, shape[3]), False
    fields = [scale * (offset + rng.normal(size=shape))]
    if kind == "NormalInverseGamma":
        fields += [rng.uniform(low, 4, shape) for low in (0.5, 2.5)]
        fields.append(scale**2 * rng.uniform(0.5, 4, shape))
    elif kind != "Samples":
        fields.append(scale * rng.uniform(0.3, 1.5, shape))
    weights = rounded(rng.uniform(0.2, 2, shape[:3])) if weighted else None
    return Forecast(kind, tuple(map(rounded, fields)), weights, fair)


@dataclass
class Call:
    """One call of a verb. `other` is the observations (point, component) or the truth."""

    verb: str
    rule: Rule
    forecasts: list
    other: object = None
    vector: bool = False
    weights: np.ndarray | None = None
    unbiased: bool = False

    def run(self, dtype=np.float64, **options):
        """The library's results, as (point, part)."""
        options |= {"rule": self.rule.public, "vector_dims": "component" if self.vector else None}
        first, *rest = [f.public(dtype, self.vector) for f in self.forecasts]
        if self.verb == "score":
            obs = labelled(self.other, ("point", "component"), dtype, self.vector)
            return fq.score(first, obs, **options).values[:, None]
        if self.verb == "entropy":
            return fq.entropy(first, **options).values[:, None]
        if self.verb == "divergence":
            truth = self.other.public(dtype, self.vector)
            return fq.divergence(first, truth, **options).values[:, None]
        options |= {"estimator": self.verb, "unbiased": self.unbiased}
        if self.weights is not None:
            options["weights"] = xr.DataArray(self.weights, dims=DIMS[:2])
        if self.forecasts[0].shape[1] > 1:
            options["dim"] = "model"
        result = fq.decompose([first, *rest] if rest else first, **options)
        return np.stack([result[part].values for part in PARTS], axis=-1)

    def expect(self):
        """The exact results, and the sizes that their errors are measured against."""
        points, _, _, components = self.forecasts[0].shape
        if components > 1 and (self.rule.marginal or self._evidential):
            return sum(self._component(c).expect() for c in range(components))
        at = self._evidential_at if self._evidential else self._at
        values, sizes = np.array([at(point) for point in range(points)], float).swapaxes(0, 1)
        if self.rule.exact.name == "log":
            sizes = np.fmax(1, np.abs(values))
        return np.array([values, np.abs(sizes)])

    def bound(self, dtype):
        name, kinds = self.rule.exact.name, {f.kind for f in self.forecasts}
        if self.verb == "divergence":
            kinds.add(self.other.kind)
        mixed = name == "log" and (self.verb == "bma" or "NormalMixture" in kinds)
        by_quadrature = name == "gaussian" if self._evidential else mixed and self.verb != "score"
        return (QUADRATURE_BOUND if by_quadrature else BOUND)[dtype]

    def check(self, dtypes=DTYPES, expected=None):
        """Assert that the library meets its bound, and give the largest error of each dtype."""
        values, sizes = self.expect() if expected is None else expected
        worst = {}
        for dtype in dtypes:
            found = self.run(dtype)
            assert found.dtype == dtype
            worst[dtype] = assert_close(found, values, sizes, self.bound(dtype), self.verb)
        return worst

    @property
    def _evidential(self):
        return self.forecasts[0].kind == "NormalInverseGamma"

    def _component(self, c):
        other = self.other
        if other is not None:
            other = other[:, [c]] if self.verb == "score" else other.components([c])
        return replace(self, forecasts=[f.components([c]) for f in self.forecasts], other=other)

    def _evidential_at(self, point):
        rule, fields = self.rule.exact, [f[point].item() for f in self.forecasts[0].fields]
        if self.verb in ("pairwise", "bma"):
            parts = evidential.decompose(rule, *fields, self.verb)
            return parts, (parts[0], parts[1], parts[0])
        entropy = evidential.entropy(rule, *fields)
        if self.verb == "entropy":
            return [entropy], [entropy]
        score = evidential.score(rule, *fields, self.other[point].item())
        return [score], [score + entropy]

    def _at(self, point):
        rule = self.rule.exact
        models = [f.exact(point, m) for f in self.forecasts for m in range(f.shape[1])]
        if self.verb in ("pairwise", "bma"):
            weights = None if self.weights is None else self.weights[point]
            parts = reference.decompose(rule, models, weights, self.verb, self.unbiased)
            return parts, (parts[0], parts[1], parts[0])
        (p,) = models
        if not reference.is_defined(p):
            return [np.nan], [np.nan]
        if self.verb == "entropy":
            return [[reference.entropy(rule, p)]] * 2
        if self.verb == "score":
            q = reference.point_mass(self.other[point])
            value = reference.score(rule, p, self.other[point])
        else:
            q = self.other.exact(point)
            value = reference.divergence(rule, p, q)
        return [value], [1 if rule.name == "log" else reference.cross(rule, p, q)]


def call(verb, rule, forecast, seed=1, *, scale=1.0, offset=0.0, **options):
    """A call on a forecast of several models: the first is scored, the second is the truth."""
    points, models, _, components = forecast.shape
    options.setdefault("vector", components > 1)
    if verb in ("pairwise", "bma"):
        whole = forecast.models([0]) if forecast.kind == "NormalInverseGamma" else forecast
        return Call(verb, rule, [whole], **options)
    obs = rounded(scale * (offset + np.random.default_rng(seed).normal(size=(points, components))))
    other = {"score": obs, "entropy": None, "divergence": forecast.models([models - 1])}[verb]
    return Call(verb, rule, [forecast.models([0])], other, **options)


def assert_close(found, expected, sizes, bound, label=""):
    """NaN in the same places, and errors within `bound` of `sizes`. Gives the largest."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected), label)
    errors = np.where(np.isnan(expected), 0, np.abs(found - expected))
    worst = np.max(errors / np.fmax(sizes, 1e-300), initial=0)
    assert worst <= bound, f"{label}: error {worst:.3g} > {bound}\n{found}\nagainst\n{expected}"
    return worst


_expected = {}


def expect_once(key, calls):
    """The calls' reference values, worked out only on the first instruction set to use `key`."""
    if key not in _expected:
        _expected[key] = [each.expect() for each in calls]
    return _expected[key]


def check_once(key, calls, dtypes=DTYPES):
    pairs = zip(calls, expect_once(key, calls), strict=True)
    return [each.check(dtypes, expected) for each, expected in pairs]
