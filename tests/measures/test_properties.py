"""Identities and limits that need no reference. Propositions are those of arXiv:2510.25599."""

from dataclasses import replace

import numpy as np
import pytest

import fastuq as fq
from tests.measures import cases
from tests.measures.cases import KERNEL_RULES, VERBS, call, draw

RULES = {**KERNEL_RULES, "log": cases.LOG}
PAIRS = [
    (name, kind)
    for name in RULES
    for kind in ("Samples", "Normal", "NormalMixture")
    if (name, kind) != ("log", "Samples")
]


def assert_same(found, expected, name):
    tolerance = 1e-8 if name == "log" else 1e-11
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_shift_scale_and_order(name, kind, isa):
    forecast = draw(kind, (19, 3, 5, 1), weighted=True)
    mu, *sigma = forecast.fields
    shifted = replace(forecast, fields=(mu + 100, *sigma))
    scaled = replace(forecast, fields=tuple(3 * f for f in forecast.fields))
    order = np.random.default_rng(0).permutation(mu.shape[2])
    shuffled = replace(
        forecast,
        fields=tuple(f[:, :, order] for f in forecast.fields),
        weights=None if forecast.weights is None else forecast.weights[:, :, order],
    )
    wider = cases.gaussian(4.5) if name == "gaussian" else RULES[name]
    factor = {"crps": 3, "energy": 3**0.5, "squared_error": 9}.get(name, 1)
    for verb in VERBS:
        base = call(verb, RULES[name], forecast)
        moved, grown = call(verb, RULES[name], shifted), call(verb, wider, scaled)
        if verb == "score":
            moved.other, grown.other = base.other + 100, base.other * 3
        values = base.run()
        assert_same(moved.run(), values, name)
        assert_same(call(verb, RULES[name], shuffled).run(), values, name)
        added = {"score": 1, "entropy": 1, "divergence": 0}.get(verb, np.array([1, 1, 0]))
        assert_same(grown.run(), factor * values + (name == "log") * np.log(3) * added, name)


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_the_parts_add_up_in_any_order_of_the_models(name, kind, isa):
    forecast = draw(kind, (19, 4, 5, 1))
    results = {verb: call(verb, RULES[name], forecast).run() for verb in ("pairwise", "bma")}
    for verb, parts in results.items():
        np.testing.assert_allclose(parts[:, 0], parts[:, 1] + parts[:, 2], rtol=1e-14)
        assert_same(call(verb, RULES[name], forecast.models([2, 0, 3, 1])).run(), parts, name)
    if name != "log":
        assert_same(results["pairwise"][:, 2], 2 * results["bma"][:, 2], name)


@pytest.mark.parametrize("name", RULES)
def test_the_bma_total_is_the_entropy_of_the_mixture(name, isa):
    mu, sigma = (f[..., 0, 0] for f in draw("Normal", (19, 4, 1, 1)).fields)
    rule = RULES[name].public
    total = fq.decompose(fq.Normal(mu, sigma), 1, rule, estimator="bma").total
    assert_same(total, fq.entropy(fq.NormalMixture(mu, sigma, 1), rule), name)


@pytest.mark.parametrize("estimator", ["pairwise", "bma"])
@pytest.mark.parametrize("name", RULES)
def test_proposition_5_1_epistemic_grows_with_disagreement(name, estimator, isa):
    options = {"dim": 1, "rule": RULES[name].public, "estimator": estimator}
    mu = np.linspace(0, 3, 7)[:, None] * [-1.0, -0.5, 0.25, 1.25]
    epistemic = fq.decompose(fq.Normal(mu, 0.7), **options).epistemic
    assert abs(epistemic[0]) <= (1e-8 if (name, estimator) == ("log", "bma") else 0)
    assert (np.diff(epistemic) > 0).all()
    # Only a strictly proper rule sees models that differ in spread alone.
    by_spread = fq.decompose(fq.Normal([[0.0, 0.0]], [[1.0, 2.0]]), **options).epistemic
    assert by_spread == 0 if name == "squared_error" else by_spread > 1e-3


@pytest.mark.parametrize("rule", ["crps", fq.Energy(1.5), "squared_error"])
def test_proposition_5_2_a_mean_preserving_spread_raises_aleatoric(rule, isa):
    x, noise = np.random.default_rng(0).normal(size=(2, 50, 7))
    spread = np.concatenate([x - noise, x + noise], axis=1)
    before, after = (fq.entropy(fq.Samples(v, fair=False), rule) for v in (x, spread))
    assert (after > before).all()
    assert (fq.entropy(fq.NormalMixture(x, abs(noise), 1), rule) > before).all()


def test_proposition_5_3_only_a_bounded_kernel_bounds_an_outlier(isa):
    def influence(rule, outlier, share=1e-3):
        models = fq.Normal([0.0, 1.0, 0.0], [1.0, 2.0, outlier])
        clean, mixed = (
            fq.decompose(models, 0, rule, weights=[(1 - e) / 2, (1 - e) / 2, e]).aleatoric
            for e in (0, share)
        )
        found = (mixed - clean) / share
        assert found == pytest.approx(fq.entropy(fq.Normal(0, outlier), rule) - clean, rel=1e-9)
        return found

    assert 0 < influence(fq.GaussianKernel(1.5), 1e12) < 0.5
    for rule in ("crps", "squared_error", "log"):
        assert influence(rule, 1e12) > 1.9 * influence(rule, 1e6) > 10


def test_limits_as_two_members_grow_sharp(isa):
    sigma = np.array([1, 1e-2, 1e-4, 1e-8])
    models = fq.Normal([[0.0, 3.0]], sigma[:, None])
    np.testing.assert_allclose(fq.decompose(models, 1, "squared_error").epistemic, 4.5, 1e-12)
    np.testing.assert_allclose(fq.decompose(models, 1, "log").epistemic, 2.25 / sigma**2, 1e-12)
    energy = fq.decompose(models, 1, "energy").epistemic
    assert (np.diff(energy) > 0).all()
    assert energy[-1] == pytest.approx(1.5, rel=1e-8)


@pytest.mark.parametrize("name", KERNEL_RULES)
@pytest.mark.parametrize("size", [2, 5, 50])
def test_u_statistics_are_unbiased_and_plain_ones_are_not(name, size):
    rule, draws = KERNEL_RULES[name], 8000
    mu, sigma = np.array([0.0, 1.0, 3.0]), np.array([1.0, 2.0, 0.5])
    noise = np.random.default_rng(size).normal(size=(draws, 3, size))
    x = mu[:, None] + sigma[:, None] * noise
    models = [cases.reference.normals(*each) for each in zip(mu, sigma, strict=True)]
    exact = np.array(cases.reference.decompose(rule.exact, models), float)

    def standard_errors(fair, target):
        parts = np.array(fq.decompose(fq.Samples(x, fair=fair), 1, rule.public))
        return np.abs(parts.mean(axis=1) - target) / (parts.std(axis=1) / draws**0.5)

    assert standard_errors(True, exact).max() < 4
    assert standard_errors(False, exact)[1] > 6
    # The plain entropy is short by 1/size, and each of the 6 in 9 unlike pairs gains two of those.
    assert standard_errors(False, exact + exact[1] / size * np.array([1 / 3, -1, 4 / 3])).max() < 4


def test_fair_values_are_never_clipped(isa):
    twins = [fq.Samples([0.0, 1.0]), fq.Samples([0.0, 1.0])]
    assert fq.decompose(twins).epistemic == pytest.approx(-0.25)
    assert fq.divergence(*twins) == pytest.approx(-0.5)
