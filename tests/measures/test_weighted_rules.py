"""Rules whose bounds are fields or have units, and whole fields with weights inside the norm."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._scores.field_scores import field_scores

RNG = np.random.default_rng(0)
MEMBERS, OBS = RNG.gamma(2, size=(7, 6)), RNG.gamma(2, size=7)
MU, SCALE = RNG.normal(1, 1, 7), RNG.uniform(0.5, 1.5, 7)
LOWER = np.array([0, 0.5, 1, 2, 0.1, 3, 0.7])
UPPER = LOWER + np.array([1, 0.2, 5, 1, 2, 1, 9])
MAKERS = {
    "samples": lambda at: fq.Samples(MEMBERS[at]),
    "quantiles": lambda at: fq.Quantiles(np.sort(MEMBERS[at]), levels=np.arange(1, 7) / 7),
    "normal": lambda at: fq.Normal(MU[at], SCALE[at]),
    "mixture": lambda at: fq.NormalMixture(MEMBERS[at], 0.5, -1),
    "censored": lambda at: fq.Censored(fq.Logistic(MU[at], SCALE[at]), 0.3, 2.5),
    "truncated": lambda at: fq.Truncated(fq.Normal(MU[at], SCALE[at]), 0.2),
    "squared": lambda at: fq.Squared(fq.Censored(fq.Logistic(MU[at], SCALE[at]), 0)),
}


@pytest.mark.parametrize("sides", [("lower",), ("upper",), ("lower", "upper")])
@pytest.mark.parametrize("rule", ["crps", "squared_error", fq.GaussianKernel(2.0)])
@pytest.mark.parametrize("kind", MAKERS)
def test_a_field_of_bounds_is_a_number_at_each_point(kind, rule, sides):
    def measures(at):
        bounds = {side: {"lower": LOWER, "upper": UPPER}[side][at] for side in sides}
        forecast, weighted = MAKERS[kind](at), fq.ThresholdWeighted(rule, **bounds)
        return fq.score(forecast, OBS[at], weighted), fq.entropy(forecast, weighted)

    expected = np.transpose([measures(at) for at in range(7)])
    np.testing.assert_allclose(measures(slice(None)), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_missing_bound_and_an_empty_range(kind):
    lower = np.array([np.nan, 5, 0, 0, 0, 0, 0])
    found = fq.score(MAKERS[kind](slice(None)), OBS, fq.ThresholdWeighted("crps", lower, 4))
    assert np.isnan(found[0])
    assert found[1] == 0
    assert np.isfinite(found[2:]).all()


def test_fields_of_bounds_with_models_and_vectors():
    members = np.random.default_rng(1).normal(size=(2, 3, 4, 5))  # Model, y, x and member.
    lower = np.linspace(-1, 1, 12).reshape(3, 4)
    forecast, clipped = fq.Samples(members), fq.Samples(np.maximum(members, lower[..., None]))
    rule = fq.ThresholdWeighted("energy", lower)
    for dims in (None, 2, (1, 2)):
        found = fq.decompose(forecast, 0, rule, vector_dims=dims)
        np.testing.assert_allclose(found, fq.decompose(clipped, 0, "energy", vector_dims=dims))


@pytest.mark.parametrize("lazy", [False, True])
def test_labelled_bounds_and_bounds_with_units(lazy):
    coords, attrs = {"x": np.arange(7)}, {"units": "m", "GRIB_shortName": "tp"}
    members = xr.DataArray(MEMBERS / 1000, coords, ("x", "member"), "tp", attrs)
    forecast = fq.Samples(members.chunk(x=3) if lazy else members)
    obs, lower = (xr.DataArray(each / 1000, coords, attrs=attrs) for each in (OBS, LOWER))
    found = fq.score(forecast, obs, fq.ThresholdWeighted("crps", lower[::-1], "4mm"))
    expected = fq.score(fq.Samples(MEMBERS.clip(LOWER[:, None], 4)), OBS.clip(LOWER, 4))
    np.testing.assert_allclose(1000 * found, expected, atol=1e-12)
    assert (found.attrs["lower"], found.attrs["upper"]) == ("varies", pytest.approx(0.004))
    with pytest.raises(ValueError, match="not plausible"):
        fq.score(forecast, obs, fq.ThresholdWeighted("crps", 1))
    found = fq.score(forecast, obs, fq.ThresholdWeighted("crps", "1mm"))
    expected = fq.score(fq.Samples(MEMBERS.clip(1)), OBS.clip(1))
    np.testing.assert_allclose(1000 * found, expected, atol=1e-12)


def looped(members, obs, weights, kernel, fair):
    """The kernel score by its definition, for members as (point, member)."""
    weights, rows = weights / weights.sum(), members.T
    pairs = sum(kernel(x, other, weights) for x in rows for other in rows)
    to_obs = np.mean([kernel(x, obs, weights) for x in rows])
    return to_obs - pairs / (2 * len(rows) * (len(rows) - fair))


def variogram(p):
    def kernel(x, y, w):
        own, other = (abs(each[:, None] - each) ** p for each in (x, y))
        return w @ (own - other) ** 2 @ w

    return kernel


KERNELS = [
    (fq.Energy(), lambda x, y, w: np.sqrt(w @ (x - y) ** 2)),
    (fq.Energy(0.5), lambda x, y, w: (w @ (x - y) ** 2) ** 0.25),
    (fq.GaussianKernel(2.0), lambda x, y, w: 1 - np.exp(-(w @ (x - y) ** 2) / 4)),
    (fq.Variogram(), variogram(0.5)),
    (fq.Variogram(1.5), variogram(1.5)),
]


@pytest.mark.parametrize("fair", [0, 1])
@pytest.mark.parametrize(("rule", "kernel"), KERNELS)
def test_weights_inside_the_norm(rule, kernel, fair):
    weights = np.cos(np.linspace(0, 1.4, 7))
    members, obs = np.tile(MEMBERS, (5, 1, 1)), np.tile(OBS, (5, 1))
    obs[1, 0] = members[2, 0] = members[3, 2, 0] = obs[4] = np.nan
    expected = [
        looped(MEMBERS, OBS, weights, kernel, fair),
        *[looped(MEMBERS[1:], OBS[1:], weights[1:], kernel, fair)] * 2,
        looped(MEMBERS[:, 1:], OBS, weights, kernel, fair),
        np.nan,
    ]
    np.testing.assert_allclose(field_scores(members, obs, weights, rule, fair=fair), expected)
    clipped = field_scores(MEMBERS, OBS, weights, fq.ThresholdWeighted(rule, LOWER), fair=fair)
    raised = np.maximum(MEMBERS, LOWER[:, None]), np.maximum(OBS, LOWER)
    np.testing.assert_allclose(clipped, looped(*raised, weights, kernel, fair))
