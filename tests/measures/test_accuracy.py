"""The bounds of docs/reference/accuracy.md. Run with `pytest -s` to print the errors."""

import itertools
from collections import defaultdict
from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest

import fastuq as fq
from tests.measures import cases
from tests.measures.cases import DTYPES, VERBS, call, draw, rounded
from tests.reference import rules

SCALES = [(1.0, 0.0), (1.0, 1e5), (1e-12, 0.0), (1e-12, 1e5), (1e12, 0.0), (1e12, -1e5)]
RULES = {
    "crps": lambda scale: cases.CRPS,
    "energy 0.3": lambda scale: cases.energy(0.3),
    "energy 1.7": lambda scale: cases.energy(1.7),
    "gaussian": lambda scale: cases.gaussian(1.5 * scale),
    "wide gaussian": lambda scale: cases.gaussian(1e3 * scale),
    "narrow gaussian": lambda scale: cases.gaussian(1e-2 * scale),
    "squared_error": lambda scale: cases.SQUARED_ERROR,
    "log": lambda scale: cases.LOG,
}


@pytest.fixture(scope="module")
def record():
    worst = defaultdict(float)

    def note(row, dtype, error):
        worst[row, dtype.__name__] = max(worst[row, dtype.__name__], error)

    yield note
    for (row, dtype), error in sorted(worst.items()):
        print(f"\n{row:32} {dtype} {error:.1e}", end="")


def check(record, key, calls):
    for each, errors in zip(calls, cases.check_once(key, calls), strict=True):
        closed = each.bound(np.float64) == cases.BOUND[np.float64]
        for dtype, error in errors.items():
            record("closed forms and sums" if closed else "quadrature", dtype, error)


def over_scales(make_rule, kind, shape, verbs=VERBS, **options):
    calls = []
    for seed, (scale, offset) in enumerate(SCALES):
        place = {"scale": scale, "offset": offset}
        forecast = draw(kind, shape, seed, **place, **options)
        calls += [call(verb, make_rule(scale), forecast, 99, **place) for verb in verbs]
    return calls


KINDS = ("Samples", "Normal", "NormalMixture", "NormalInverseGamma")
PAIRS = [pair for pair in itertools.product(RULES, KINDS) if pair != ("log", "Samples")]


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_offsets_and_spreads(name, kind, isa, record):
    verbs = VERBS
    if kind == "NormalInverseGamma":
        verbs = ("score", "bma") if name in ("crps", "gaussian", "log") else ("pairwise",)
    shape = (1, 3, 7 if kind == "Samples" else 2, 1)
    check(record, ("scales", name, kind), over_scales(RULES[name], kind, shape, verbs))


@pytest.mark.parametrize("name", ["crps", "squared_error"])
def test_offsets_and_spreads_of_weighted_samples(name, isa, record):
    calls = over_scales(RULES[name], "Samples", (1, 3, 7, 1), weighted=True)
    check(record, ("weighted scales", name), calls)


VECTOR_CASES = {
    "energy": (RULES["crps"], "Samples"),
    "energy 1.7": (RULES["energy 1.7"], "Samples"),
    "gaussian": (RULES["gaussian"], "Samples"),
    "wide gaussian": (RULES["wide gaussian"], "Samples"),
    "squared error": (RULES["squared_error"], "Samples"),
    "variogram": (lambda scale: cases.variogram(0.5), "Samples"),
    "gaussian, normals": (RULES["gaussian"], "Normal"),
    "wide gaussian, mixtures": (RULES["wide gaussian"], "NormalMixture"),
}


@pytest.mark.parametrize("name", VECTOR_CASES)
def test_offsets_and_spreads_of_vectors(name, isa, record):
    check(
        record, ("vector scales", name), over_scales(*VECTOR_CASES[name], (1, 2, 3, 3), VERBS[:4])
    )


def agreeing(scale, offset, components):
    """Normal models that differ in mean, in sigma and in both, by 1e-1 down to 1e-5 of sigma."""
    shares = [(a * s, b * s) for s in (1e-1, 1e-3, 3e-5) for a, b in ((1, 0), (0, 1), (1, 1))]
    in_mu, in_sigma = np.array(shares).T[..., None, None, None]
    noise = np.random.default_rng(0).normal(size=(2, len(shares), 3, 1, components))
    fields = scale * (offset + in_mu * noise[0]), scale * (1.1 + in_sigma * noise[1])
    return cases.Forecast("Normal", tuple(map(rounded, fields)))


TINY = [(name, 1) for name in RULES] + [(n, 3) for n in ("gaussian", "squared_error", "log")]


@pytest.mark.parametrize(("name", "components"), TINY)
def test_tiny_epistemic_parts_keep_their_digits(name, components, isa, record):
    calls = []
    for scale, offset in SCALES:
        forecast, rule = agreeing(scale, offset, components), RULES[name](scale)
        weights = np.tile([1.0, 2.0, 0.5], (forecast.shape[0], 1)) if offset else None
        calls += [call("pairwise", rule, forecast, weights=weights)]
        calls += [call("divergence", rule, forecast)]
    expected = cases.expect_once(("tiny", name, components), calls)
    for (each, (values, sizes)), dtype in itertools.product(
        zip(calls, expected, strict=True), DTYPES
    ):
        found, exact = each.run(dtype)[:, -1], values[:, -1]
        assert (found >= 0).all()
        own_size = np.maximum(exact, 1e-10 * sizes[:, -1])
        bound = cases.NORMAL_EPISTEMIC_BOUND[dtype]
        error = cases.assert_close(found, exact, own_size, bound, f"{each.verb} {dtype}")
        record("tiny epistemic parts", dtype, error)


@pytest.mark.parametrize("name", RULES)
def test_sigmas_of_unlike_size(name, isa, record):
    forecast = draw("Normal", (12, 3, 1, 1))
    decades = np.random.default_rng(0).uniform(-6, 6, (2, *forecast.shape))
    fields = tuple(rounded(f * 10**d) for f, d in zip(forecast.fields, decades, strict=True))
    calls = [call(verb, RULES[name](1.0), replace(forecast, fields=fields)) for verb in VERBS]
    check(record, ("unlike", name), calls)


@pytest.mark.parametrize("name", [name for name in RULES if name != "log"])
def test_point_masses_among_normals(name, isa, record):
    mu = np.array([[0, 0, 0], [0, 1, 1], [0, 1, 2], [1, 1, 1]], float)[..., None, None]
    sigma = np.array([[0, 0, 0], [0, 0, 0], [0, 1, 0], [1, 0, 0]], float)[..., None, None]
    forecast = cases.Forecast("Normal", (mu, sigma))
    check(record, ("masses", name), [call(verb, RULES[name](1.0), forecast) for verb in VERBS])


@pytest.mark.parametrize("name", ["crps", "energy 0.3", "gaussian", "squared_error"])
def test_an_outlier_or_a_far_model_costs_the_others_no_digits(name, isa, record):
    (x,) = draw("Samples", (3, 3, 6, 1)).fields
    x[0, 0, 0] += 1e5
    x[1, 0] += 1e5
    x[2, 2] -= 1e5
    forecast = cases.Forecast("Samples", (rounded(x),))
    check(record, ("far", name), [call(verb, RULES[name](1.0), forecast) for verb in VERBS])


@pytest.mark.parametrize("components", [1, 3, 200])
@pytest.mark.parametrize("name", ["crps", "energy 0.3", "narrow gaussian"])
def test_members_that_nearly_coincide(name, components, isa, record):
    (x,) = draw("Samples", (1, 2, 4, components)).fields
    x[:, :, 1] = x[:, :, 0]
    x[:, :, 2] = x[:, :, 0] * (1 + 1e-6)
    x[:, 1] = x[:, 0] * (1 + 1e-4)
    forecast, rule = cases.Forecast("Samples", (rounded(x),)), RULES[name](1.0)
    check(record, ("close", name, components), [call(verb, rule, forecast) for verb in VERBS[:4]])


@pytest.mark.parametrize("name", cases.KERNEL_RULES)
@pytest.mark.parametrize("weighted", [False, True])
def test_long_sums_do_not_drift(name, weighted, isa, record):
    """Many copies of three values, whose roundings all lean one way, against the three alone."""
    rule, copies = cases.KERNEL_RULES[name], 30_000 if name in ("crps", "squared_error") else 1000
    few = draw("Samples", (1, 2, 3, 1), weighted=weighted, fair=False)
    weights = np.tile(few.weights, copies) if weighted else None
    many = replace(few, fields=(np.tile(few.fields[0], (copies, 1)),), weights=weights)
    for verb in ("score", "pairwise"):
        errors = call(verb, rule, many).check(expected=call(verb, rule, few).expect())
        for dtype, error in errors.items():
            record("closed forms and sums", dtype, error)


@pytest.mark.parametrize("rule", [cases.CRPS, cases.SQUARED_ERROR], ids=["energy", "squared"])
def test_long_vectors_do_not_drift(rule, isa, record):
    few, copies = draw("Samples", (1, 2, 3, 1)), 2**20
    many = replace(few, fields=(np.tile(few.fields[0], copies),))
    expected = call("pairwise", rule, few).expect() * copies**rule.exact.growth
    for dtype, error in call("pairwise", rule, many).check(expected=expected).items():
        record("closed forms and sums", dtype, error)


Z = rounded(np.concatenate([np.arange(0, 14, 0.125), np.geomspace(1e-6, 1e8, 57)]))


@pytest.mark.parametrize("beta", [0.01, 0.1, 0.5, 0.999, 1.0, 1.3, 1.9, 1.99])
def test_the_confluent_hypergeometric_function(beta, isa, record):
    """E|Z + z|^beta, which is a multiple of ₁F₁(-beta/2; 1/2; -z²/2), and its rise from z = 0."""
    rule = rules.Energy(beta)
    moment = np.array([rule.normal([mp.mpf(z)], [1]) for z in Z])
    score = np.array(moment - rule.normal([0], [2]) / 2, float)
    rise = np.array(moment - moment[0], float)
    for dtype in DTYPES:
        z, zero, one = Z.astype(dtype), dtype(0), dtype(1)
        found = fq.score(fq.Normal(zero, one), z, fq.Energy(beta))
        error = cases.assert_close(found, score, moment.astype(float), cases.BOUND[dtype])
        record("1F1", dtype, error)
        # Sigmas of 3 and 4 make a difference of sigma 5 exactly.
        apart = fq.Normal(zero, 3 * one), fq.Normal(5 * z, 4 * one)
        spread = rule.normal([0], [25]) - (rule.normal([0], [18]) + rule.normal([0], [32])) / 2
        exact = 5**beta * rise + float(spread)
        found = fq.divergence(*apart, fq.Energy(beta))
        error = cases.assert_close(found, exact, exact, cases.NORMAL_EPISTEMIC_BOUND[dtype])
        record("1F1 - 1", dtype, error)
