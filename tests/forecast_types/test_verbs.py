"""The parametric types in the verbs: models, weights, missing values, point masses and errors.

A normal between far bounds takes the parametric route, so the C engine is its reference.
"""

import contextlib

import numpy as np
import pytest
import xarray as xr

import fastuq as fq

RNG = np.random.default_rng(1)
MU, SCALE, OBS = RNG.normal(size=(3, 6)), RNG.uniform(0.3, 2, (3, 6)), RNG.normal(size=6)
RULES = ["crps", fq.GaussianKernel(1.5), "squared_error", "log"]
MEMBERS = RNG.normal(size=(6, 5))


def close(found, expected, rtol=1e-9):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-13)


def wrapped(mu, scale):
    return fq.Truncated(fq.Normal(mu, scale), -60, 60)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
def test_models_weights_and_gaps_are_as_in_the_engine(rule, nan_policy):
    mu, obs, weights = MU.copy(), OBS.copy(), np.abs(MU)
    mu[0, 1] = mu[:2, 2] = mu[:, 3] = obs[4] = np.nan
    weights[1, 0] = weights[:2, 5] = 0
    calls = [
        lambda make: fq.score(make(mu, SCALE), obs, rule, nan_policy=nan_policy),
        lambda make: fq.entropy(make(mu, SCALE), rule, nan_policy=nan_policy),
        lambda make: fq.divergence(make(mu[0], 1), make(mu[1], SCALE[1]), rule),
        lambda make: fq.decompose(make(mu, SCALE), 0, rule, estimator="bma", nan_policy=nan_policy),
        lambda make: fq.decompose(make(mu, SCALE), 0, rule, weights=weights, unbiased=True),
        lambda make: fq.decompose(make(mu[:1], 1), 0, rule),
        lambda make: fq.decompose([make(mu[0], 1), fq.Normal(mu[1], 2)], rule=rule, weights=[1, 3]),
        lambda make: fq.score(make(mu, SCALE), OBS, fq.Marginal(rule), vector_dims=1),
        lambda make: fq.decompose(make(mu, SCALE), 0, fq.Marginal(rule), vector_dims=1),
    ]
    for call in calls:
        close(call(wrapped), call(fq.Normal), 1e-8)


def test_one_dominant_model():
    options = {"weights": [1, 1e-20, 1e-19], "unbiased": True}
    close(*(fq.decompose(make(MU, SCALE), 0, **options) for make in (wrapped, fq.Normal)))


@pytest.mark.parametrize("rule", ["squared_error", "log"])
def test_joint_rules_that_are_sums(rule):
    found, expected = (
        fq.score(f(MU, SCALE), OBS, rule, vector_dims=1) for f in (wrapped, fq.Normal)
    )
    close(found, expected)


@pytest.mark.parametrize("rule", RULES[:3])
def test_types_mix_in_a_list_and_in_a_divergence(rule):
    others = [
        fq.Samples(MEMBERS),
        fq.Samples(MEMBERS[:, :3], weights=[1, 2, 0.5], fair=0.5),
        fq.NormalMixture(MU, SCALE * [[1], [0], [1]], 0),
        fq.Quantiles(np.sort(MEMBERS), levels=[0.1, 0.2, 0.5, 0.8, 0.95]),
    ]
    ours, theirs = wrapped(MU[0], SCALE[0]), fq.Normal(MU[0], SCALE[0])
    close(fq.decompose([*others, ours], rule=rule), fq.decompose([*others, theirs], rule=rule))
    for other in others:
        close(fq.divergence(other, ours, rule), fq.divergence(other, theirs, rule))


@pytest.mark.parametrize("rule", RULES[:3])
def test_threshold_weighting_is_censoring(rule):
    clipped, censored = fq.ThresholdWeighted(rule, -0.5, 1), fq.Censored(fq.Normal(MU, 1), -0.5, 1)
    expected = fq.score(censored, OBS.clip(-0.5, 1), rule)
    close(fq.score(fq.Normal(MU, 1), OBS, clipped), expected)
    close(fq.score(fq.NormalMixture([MU, MU], 1, 0), OBS, clipped), expected)
    close(fq.decompose(fq.Normal(MU, 1), 0, clipped), fq.decompose(censored, 0, rule))
    outside = fq.ThresholdWeighted(rule, lower=2)
    close(fq.score(censored, 3.0, outside), fq.score(fq.Normal(0 * MU + 2, 0), 3.0, rule))


@pytest.mark.parametrize("wrapper", [fq.Censored, fq.Truncated])
@pytest.mark.parametrize("family", [fq.Normal, fq.Logistic])
@pytest.mark.parametrize("squared", [False, True])
def test_a_scale_of_zero_is_a_point_mass(wrapper, family, squared):
    mu = np.array([-1, 0, 0.7, 2, 3])
    forecast, place = wrapper(family(mu, 0), 0, 2), mu.clip(0, 2)
    if squared:
        forecast, place = fq.Squared(forecast), place**2
    for rule in RULES[:3]:
        close(fq.score(forecast, 0.3, rule), fq.score(fq.Normal(place, 0), 0.3, rule))
        close(fq.decompose(forecast, 0, rule), fq.decompose(fq.Normal(place, 0), 0, rule))
    close(fq.quantile(forecast, [0, 0.4, 1]), [place] * 3)
    for y in (0, place[2], 1, place[3]):
        close(fq.probability(forecast, above=y), place > y)
        close(fq.probability(forecast, below=y), place < y)


def test_an_observation_on_a_bound_is_on_it_in_any_precision():
    forecast = fq.Squared(fq.Censored(fq.Logistic(0, 1), 0.7**0.5))
    for obs in (0.7, np.float32(0.7)):
        close(fq.score(forecast, obs, "log"), np.log1p(np.exp(-(0.7**0.5))), 1e-6)


@pytest.mark.parametrize("rule", RULES)
def test_invalid_points_warn_and_spoil_no_other(rule):
    scale = SCALE.copy()
    scale[1, 2] = -1
    with pytest.warns(RuntimeWarning, match="scale has 1 invalid"):
        found = fq.decompose(fq.Censored(fq.Logistic(MU, scale), 0), 0, rule).aleatoric
    clean = fq.decompose(fq.Censored(fq.Logistic(MU, SCALE), 0), 0, rule).aleatoric
    close(found, np.where(np.arange(6) == 2, np.nan, clean), 1e-13)
    with pytest.raises(ValueError, match="obs has 1 missing"):
        fq.score(fq.Logistic(MU, 1), np.nan, rule, nan_policy="raise")


@pytest.mark.parametrize("wrapper", [lambda forecast, _: forecast, fq.Censored, fq.Truncated])
def test_compiled_forms_take_any_layout_and_notice_every_bad_value(wrapper, isa):
    mu, scale, obs = np.abs(np.random.default_rng(0).normal(size=(3, 300, 400)))
    expected = fq.score(wrapper(fq.Logistic(mu, scale[:, :1]), 0), obs.round())[::-2].T
    turned = wrapper(fq.Logistic(mu[::-2].T, scale[::-2, 0]), 0)
    close(fq.score(turned, obs.round().astype(np.int16)[::-2].T, threads=2), expected, 1e-15)
    for name, array, value in [
        ("mu", mu, -np.inf),
        ("scale", scale, np.inf),
        ("scale", scale, -1),
        ("obs", obs, -np.inf),
    ]:
        array[7, 7], before = value, array[7, 7]
        with pytest.warns(RuntimeWarning, match=f"{name} has 1 invalid"):
            found = fq.score(wrapper(fq.Logistic(mu[:9], scale[:9]), 0), obs[:9])
        assert np.argwhere(np.isnan(found)).tolist() == [[7, 7]]
        array[7, 7] = before
    assert fq.score(wrapper(fq.Logistic(1, -0.0), 0), 3) == 2


def test_an_impossible_observation_has_an_infinite_log_score():
    with pytest.warns(RuntimeWarning, match="no probability"):
        assert fq.score(fq.Censored(fq.Logistic(1, 1), 0), -1, "log") == np.inf


def test_results_do_not_depend_on_threads_or_neighbours():
    mu = np.random.default_rng(0).normal(size=(3, 1500))
    rain = fq.Squared(fq.Censored(fq.Logistic(mu, np.exp(mu[::-1])), 0))
    one, two = (fq.decompose(rain, 0, threads=n) for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    alone = fq.Squared(fq.Censored(fq.Logistic(mu[:, 777], np.exp(mu[::-1, 777])), 0))
    close(fq.decompose(alone, 0), np.array(one)[:, 777], 1e-14)


def test_squared_has_the_units_of_the_square():
    mu = xr.DataArray(OBS, dims="x", name="tp", attrs={"units": "kg^0.5 m-1"})
    rain = fq.Squared(fq.Censored(fq.Logistic(mu, 1), 0))
    assert fq.score(rain, (mu**2).assign_attrs(units="kg m-2")).units == "kg m-2"
    with pytest.raises(ValueError, match="'m'"):
        fq.score(rain, mu.assign_attrs(units="m"))


def test_quantiles_by_the_pinball_loss_and_as_a_distribution():
    values = xr.DataArray([4.0, 0.0, 1.0], coords={"percentile": [90, 10, 40]})
    forecast, weights = fq.Quantiles(values), [0.35, 0.25, 0.4]
    close(fq.score(forecast, 2.0), 2 * (0.35 * 0.1 * 2 + 0.25 * 0.1 * 2 + 0.4 * 0.4 * 1))
    close(fq.score(forecast, 2.0, fq.ThresholdWeighted("crps", 1.5)), 2 * (0.07 + 0.0125 + 0.08))
    close(fq.entropy(forecast), 0.25 * 0.4 * 1 + 0.25 * 0.35 * 4 + 0.4 * 0.35 * 3)
    close(fq.score(forecast, 2.0, "squared_error"), (np.dot(weights, values) - 2) ** 2)
    close(fq.quantile(forecast, [0.05, 0.1, 0.65, 0.9]), [0, 0, 2.5, 4])
    close(fq.probability(forecast, above=[0, 1, 4]), [0.9, 0.6, 0.1])
    close(fq.score(fq.Quantiles(values.where(values < 4)), 2.0), 2 * (0.05 + 0.16) / 0.65)


NORMAL = fq.Normal(0, 1)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: fq.Censored(fq.Samples([1, 2]), 0), "Normal or a Logistic"),
        (lambda: fq.Truncated(NORMAL, 1, 1), "below upper"),
        (lambda: fq.Censored(NORMAL, np.nan), "below upper"),
        (lambda: fq.Censored(NORMAL, np.zeros(3)), "one number"),
        (lambda: fq.Squared(NORMAL), "never negative"),
        (lambda: fq.Squared(fq.Censored(NORMAL, -1)), "never negative"),
        (lambda: fq.Quantiles([1, 2]), "levels="),
        (lambda: fq.Quantiles([1, 2], levels=[10, 90]), "divide percentiles"),
        (lambda: fq.Quantiles([1, 2], levels=[0.5]), "2 quantiles"),
        (lambda: fq.score(fq.Quantiles([1, 2], levels=[0.1, 0.9]), 1, "log"), "density"),
        (lambda: fq.score(fq.Logistic(0, 1), 1, fq.Energy(0.5)), "use 'crps'"),
        (lambda: fq.score(fq.Logistic(MU, 1), 1, vector_dims=0), "Marginal"),
        (lambda: fq.entropy(fq.Logistic(0, 1), fq.GaussianKernel(1e-6)), "gamma is too small"),
        (lambda: fq.quantile(NORMAL, [10, 90]), "from 0 to 1"),
        (lambda: fq.quantile(fq.Band(0, 1), 0.5), "no distribution"),
        (lambda: fq.probability(NORMAL), "threshold"),
        (lambda: fq.probability(NORMAL, above=[1], below=[2]), "both lists"),
    ],
)
def test_errors_name_the_cause(call, text):
    with pytest.raises((TypeError, ValueError), match=text):
        call()


def test_quantile_and_probability_of_samples():
    members = np.round(MEMBERS, 1).astype(np.float32)
    members[0, 0] = np.nan
    forecast, count = fq.Samples(members), np.isfinite(members).sum(1)
    close(fq.quantile(forecast, [0, 0.3]), np.nanquantile(members, [0, 0.3], axis=1), 1e-6)
    levels = np.linspace(0, 1, 6)[None]
    expected = [np.nanquantile(row, level) for row, level in zip(members, levels[0], strict=True)]
    close(fq.quantile(forecast, levels)[0], expected, 1e-6)
    for tie in np.round(MEMBERS[1], 1).tolist():
        close(fq.probability(forecast, above=tie), (members > tie).sum(1) / count, 1e-6)
        close(fq.probability(forecast, below=tie), (members < tie).sum(1) / count, 1e-6)
    between = ((members > 0) & (members < OBS[:, None])).sum(1) / count
    np.testing.assert_allclose(fq.probability(forecast, above=0, below=OBS), between, atol=1e-6)


def test_float16_members_are_read_in_place():
    halves = MEMBERS.astype(np.float16)
    assert fq.Samples(halves).values is halves
    for call in (
        lambda x: fq.score(fq.Samples(x), OBS, "gaussian"),
        lambda x: fq.score(fq.Samples(MEMBERS), x[:, 0], "gaussian"),
        lambda x: fq.quantile(fq.Samples(x, weights=[1, 2, 3, 4, 5]), 0.3),
        lambda x: fq.probability(fq.Samples(x), above=0.1),
        lambda x: fq.score(fq.Quantiles(x, levels=[0.1, 0.3, 0.5, 0.7, 0.9]), OBS),
        lambda x: fq.divergence(fq.Samples(x), fq.Logistic(OBS, 1)),
    ):
        close(call(halves), call(halves.astype(float)), 1e-13)


@pytest.mark.parametrize("rule", ["crps", fq.GaussianKernel(2), "squared_error"])
def test_float16_observations_score_as_their_exact_values(rule):
    halves = xr.DataArray(OBS.astype(np.float16), coords={"x": np.arange(6)})
    members = xr.DataArray(MEMBERS, {"x": np.arange(6)}, ("x", "member"))
    for forecast, obs in (
        (fq.Samples(MEMBERS), halves.values),
        (fq.Samples(members), halves[::-1]),
        (fq.Samples(members), halves.chunk(x=2)),
        (fq.Normal(members[:, 0], 1), halves),
        (fq.Logistic(members[:, 0], 1), halves),
    ):
        found = fq.score(forecast, obs, rule)
        assert found.dtype == np.float64
        close(found, fq.score(forecast, obs.astype(float), rule), 1e-13)


def test_labelled_thresholds_and_levels():
    mu = xr.DataArray(OBS, coords={"x": np.arange(6)}, name="t", attrs={"units": "m"})
    forecast = fq.Logistic(mu, 1)
    chance = fq.probability(forecast, above=[0, 1])
    assert (chance.dims, chance.units, chance.threshold.units) == (("threshold", "x"), "1", "m")
    close(chance, 1 / (1 + np.exp(np.array([[0], [1]]) - OBS)))
    close(fq.probability(forecast, below=mu[::-1]), np.full(6, 0.5))
    with pytest.raises(ValueError, match="degC"):
        fq.probability(forecast, below=mu.assign_attrs(units="degC"))
    ends = fq.quantile(fq.Logistic(mu.to_dataset(), 1), [0.25, 0.5]).t
    assert (ends.dims, ends.units) == (("quantile", "x"), "m")
    close(ends, [OBS - np.log(3), OBS])
    close(fq.quantile(fq.Quantiles(ends), 0.5), OBS)
    close(fq.quantile(forecast, xr.DataArray([0.25, 0.5], dims="member")), ends.T)


def refused(call):
    with pytest.raises(ValueError, match="squeeze"):
        call()


def test_axes_that_cross_are_refused():
    members, obs = np.zeros((4, 3, 5, 2)), np.zeros((4, 5, 2))
    refused(lambda: fq.score(fq.Samples(members[:, :, None], 1), obs))
    refused(lambda: fq.divergence(fq.Normal(obs, 1), fq.Normal(obs[:, None], 1)))
    refused(lambda: fq.Normal(OBS[:, None], OBS))
    fq.score(fq.Samples(members, 1), obs[None])


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("vector_dims", [None, 3])
def test_observations_lose_a_member_axis_of_length_one(axis, vector_dims):
    members = np.random.default_rng(0).normal(size=(4, 3, 5, 2))
    forecast, obs = fq.Samples(members, axis), members.mean(axis, keepdims=True)
    found = fq.score(forecast, obs, vector_dims=vector_dims)
    assert np.array_equal(found, fq.score(forecast, obs.squeeze(axis), vector_dims=vector_dims))


@pytest.mark.parametrize("name", ["quantile", "percentile", "Quantiles", "quantile_level"])
def test_members_that_are_quantiles_are_scored_as_issued(name):
    along = xr.DataArray(OBS, dims=name)
    beside = xr.DataArray(OBS, dims="k", coords={name: ("k", np.arange(6))})
    draws = xr.DataArray(OBS, dims="member")
    marked = draws.assign_attrs(member_kind="quantiles")
    pairs = abs(OBS - OBS[:, None]).sum()
    plain, fair = (abs(OBS).mean() - pairs / (2 * 6 * others) for others in (6, 5))
    close(fq.score(fq.Samples(along, name), 0.0), plain)
    close(fq.score(fq.Samples(beside.to_dataset(name="t"), "k"), 0.0).t, plain)
    close(fq.score(fq.Samples(marked, fair=True), 0.0), fair)
    both = fq.score(fq.Samples(xr.Dataset({"marked": marked, "draws": draws})), 0.0)
    close([both.marked, both.draws], [plain, fair])
    with pytest.raises(ValueError, match="Quantiles"):
        fq.Samples(along)


@pytest.mark.parametrize(
    ("attrs", "circular"),
    [
        ({"standard_name": "wind_from_direction"}, True),
        ({"standard_name": "sea_water_velocity_to_direction", "units": "radian"}, True),
        ({"long_name": "Mean wave direction", "units": "Degree true"}, True),
        ({"long_name": "Wind in the x direction", "units": "m s-1"}, False),
        ({"long_name": "Wave directional spread", "units": "degree"}, False),
    ],
)
def test_directions_are_refused(attrs, circular):
    forecast = fq.Samples(xr.DataArray([355.0, 5.0], dims="member", attrs=attrs))
    for call in (fq.score, fq.diagnostics.spread_skill):
        with pytest.raises(ValueError, match="350°") if circular else contextlib.nullcontext():
            call(forecast, 5.0)
