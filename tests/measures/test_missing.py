"""Missing and invalid values under each nan_policy."""

from dataclasses import replace

import numpy as np
import pytest

import fastuq as fq
from tests.measures import cases
from tests.measures.cases import KERNEL_RULES, VERBS, call, check_once, draw

NAN = np.nan
# Forecast type, rule and components, chosen to reach each family of kernels.
PATHS = {
    **{f"samples {name}": ("Samples", rule, 1) for name, rule in KERNEL_RULES.items()},
    **{f"mixture {name}": ("NormalMixture", rule, 1) for name, rule in KERNEL_RULES.items()},
    "mixture log": ("NormalMixture", cases.LOG, 1),
    "kernel": ("Samples", cases.SCALAR_KERNEL, 1),
    "clipped": ("Samples", cases.clipped(cases.CRPS, -0.5, 1), 1),
    "marginal": ("Samples", cases.marginal(cases.CRPS), 2),
    "vector energy": ("Samples", cases.CRPS, 3),
    "wide energy": ("Samples", cases.CRPS, 70),
    "vector squared error": ("Samples", cases.SQUARED_ERROR, 2),
    "vector kernel": ("Samples", cases.VECTOR_KERNEL, 2),
    "variogram": ("Samples", cases.variogram(0.5), 3),
    "vector mixture": ("NormalMixture", cases.gaussian(1.5), 2),
}
NORMAL_PATHS = {
    f"normal {name}": ("Normal", rule, 1)
    for name, rule in {**KERNEL_RULES, "log": cases.LOG}.items()
}
ALL_PATHS = PATHS | NORMAL_PATHS
VECTOR_PATHS = [name for name, (_, _, components) in PATHS.items() if components > 1]


def spoiled(name, value, field=0):
    """Calls of each verb on three points, with `value` in one entry of the middle one."""
    kind, rule, components = ALL_PATHS[name]
    clean, forecast = (draw(kind, (3, 3, 4, components)) for _ in range(2))
    forecast.fields[field][1, 0, 0, 0] = value
    return [(call(verb, rule, forecast), call(verb, rule, clean)) for verb in VERBS]


def assert_only_the_middle_is_nan(found, clean):
    assert np.isnan(found[1]).all()
    np.testing.assert_allclose(found[::2], clean[::2], rtol=1e-11, equal_nan=False)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", PATHS)
def test_omit_drops_a_member_at_its_point_only(name, weighted, isa):
    kind, rule, components = PATHS[name]
    forecast = draw(kind, (3, 3, 4, components), weighted=weighted)
    forecast.fields[0][0, 0, 0, 0] = NAN
    forecast.fields[-1][0, 2, 2:, -1] = NAN
    forecast.fields[0][2, 1] = NAN
    check_once(("omit", name, weighted), [call(verb, rule, forecast) for verb in VERBS])


@pytest.mark.parametrize("name", ALL_PATHS)
def test_models_left_out_and_points_with_nothing_left(name, isa):
    kind, rule, components = ALL_PATHS[name]
    forecast = draw(kind, (4, 3, 3, components))
    for point in range(4):
        forecast.fields[-1][point, :point] = NAN
    calls = [call(verb, rule, forecast) for verb in ("score", "entropy", "pairwise", "bma")]
    calls.append(
        call("pairwise", rule, forecast, weights=np.ones((4, 1)) * [1, 2, 4], unbiased=True)
    )
    check_once(("left out", name), calls)
    expected = [[False] * 3, [False] * 3, [True, False, True], [True] * 3]
    np.testing.assert_array_equal(np.isnan(calls[2].run()), expected)


@pytest.mark.parametrize("name", ALL_PATHS)
def test_propagate_and_raise(name, isa):
    for each, clean in spoiled(name, NAN):
        assert_only_the_middle_is_nan(each.run(nan_policy="propagate"), clean.run())
        with pytest.raises(ValueError, match="missing"):
            each.run(nan_policy="raise")
        np.testing.assert_array_equal(clean.run(nan_policy="raise"), clean.run())


@pytest.mark.parametrize("name", ALL_PATHS)
def test_invalid_values_give_nan_and_one_warning(name, isa):
    if ALL_PATHS[name][0] == "Samples":
        faults = [("values", 0, np.inf), ("values", 0, -np.inf)]
    else:
        faults = [("mu", 0, -np.inf), ("sigma", 1, -1.0), ("sigma", 1, np.inf)]
    for argument, field, value in faults + [("sigma", 1, 0.0)] * name.endswith("log"):
        for each, clean in spoiled(name, value, field)[:4]:
            with pytest.warns(RuntimeWarning, match=f"{argument} has 1 invalid") as caught:
                found = each.run()
            assert len(caught) == 1
            assert_only_the_middle_is_nan(found, clean.run())
            with pytest.raises(ValueError, match=argument):
                each.run(nan_policy="raise")


@pytest.mark.parametrize("name", ALL_PATHS)
def test_missing_and_invalid_observations(name, isa):
    each, clean = spoiled(name, 0.0)[0]
    each.other[1, 0] = NAN
    assert_only_the_middle_is_nan(each.run(), clean.run())
    with pytest.raises(ValueError, match="obs"):
        each.run(nan_policy="raise")
    each.other[1, 0] = np.inf
    with pytest.warns(RuntimeWarning, match="obs has 1 invalid"):
        assert_only_the_middle_is_nan(each.run(), clean.run())


@pytest.mark.parametrize("name", [name for name in PATHS if PATHS[name][0] == "Samples"])
def test_one_sample_is_too_few_for_fair(name, isa):
    _, rule, components = PATHS[name]
    forecast = draw("Samples", (2, 3, 3, components))
    forecast.fields[0][1, 0, 1:] = NAN
    for verb in ("score", "pairwise"):
        with pytest.warns(RuntimeWarning, match="fair"):
            check_once(("few", name, verb), [call(verb, rule, forecast)])
        check_once(("plain", name, verb), [call(verb, rule, replace(forecast, fair=False))])


@pytest.mark.parametrize("name", VECTOR_PATHS)
def test_components_missing_in_every_member_are_a_mask(name, isa):
    kind, rule, components = PATHS[name]
    whole = draw(kind, (2, 2, 3, components + 2))
    masked = replace(whole, fields=tuple(f.copy() for f in whole.fields))
    masked.fields[0][..., [0, 2]] = NAN
    sea = [1, *range(3, components + 2)]
    calls = [call(verb, rule, masked) for verb in VERBS]
    without = [call(verb, rule, whole.components(sea)) for verb in VERBS]
    calls[0].other[0, 0] = NAN
    without[0].other = calls[0].other[:, sea]
    for each, expected in zip(calls, cases.expect_once(("mask", name), without), strict=True):
        each.check(expected=expected)


def test_the_mask_of_a_wide_field(isa):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(5, 150, 200)), rng.normal(size=(150, 200))
    land = rng.random(y.shape) < 0.3
    land[-1, -1] = False
    x[:, land], x[4, -1, -1] = NAN, NAN
    members = x[:4, ~land]
    distance = np.linalg.norm(members - y[~land], axis=1).mean()
    entropy = np.linalg.norm(members[:, None] - members, axis=2).sum() / 24
    found = fq.score(fq.Samples(x, 0), y, "energy", vector_dims=(1, 2))
    assert found == pytest.approx(distance - entropy, abs=1e-12 * distance)


@pytest.mark.parametrize(
    ("rule", "argument", "value"),
    [
        ("crps", "nu", 0.0),
        ("crps", "beta", -1.0),
        ("crps", "mu", np.inf),
        ("crps", "alpha", 0.5),
        (fq.Energy(1.5), "alpha", 0.75),
        ("squared_error", "alpha", 1.0),
        ("log", "alpha", 1.0),
        (fq.GaussianKernel(1.0), "alpha", 0.0),
    ],
)
def test_evidential_parameters_out_of_range(rule, argument, value):
    fields = {name: np.full(3, 2.0) for name in ("mu", "nu", "alpha", "beta")}
    clean = np.transpose(fq.decompose(fq.NormalInverseGamma(**fields), rule=rule))
    fields[argument][1] = value
    with pytest.warns(RuntimeWarning, match=f"{argument} has 1 invalid"):
        found = fq.decompose(fq.NormalInverseGamma(**fields), rule=rule)
    assert_only_the_middle_is_nan(np.transpose(found), clean)
    fields[argument][1] = NAN
    found = fq.decompose(fq.NormalInverseGamma(**fields), rule=rule)
    assert_only_the_middle_is_nan(np.transpose(found), clean)


def test_an_unknown_policy_is_an_error():
    with pytest.raises(ValueError, match="nan_policy"):
        fq.score(fq.Samples([0, 1]), 0, nan_policy="skip")


@pytest.mark.parametrize("rule", ["crps", "squared_error"])
def test_a_lone_sample_is_not_reported_where_nothing_is_forecast(rule):
    forecast, truth = np.ones((18, 40)), np.ones((18, 2))
    forecast[0] = truth[0, 0] = NAN
    found = fq.divergence(fq.Samples(forecast), fq.Samples(truth), rule)
    np.testing.assert_array_equal(found, [NAN] + [0] * 17)
