"""The guarantee. Every column is an independent experiment with its own calibration."""

import numpy as np
import pytest

import fastuq as fq
from fastuq.conformal import EpicScore, Split
from tests.conformal.cases import SCORES, inside, simulate

ALPHA = 0.2
TIED = ("uacqr_p", "aps")


def assert_guarantee(covered, n, tails=1, tied=False):
    """Within four standard errors of [1 − alpha, 1 − alpha + tails/(n + 1)]."""
    runs = covered.mean(axis=0)
    error = 4 * runs.std() / np.sqrt(runs.size)
    assert error < 0.015
    assert runs.mean() >= 1 - ALPHA - error
    assert tied or runs.mean() <= 1 - ALPHA + tails / (n + 1) + error


@pytest.mark.parametrize("score", SCORES)
def test_split_covers(score):
    # With 19 cases, a rank that is off by one moves coverage by 0.05.
    past, (new, obs) = simulate(score, (19, 3000), 1), simulate(score, (6, 3000), 2)
    covered = inside(Split(score, alpha=ALPHA).fit(*past, dim=0).predict(new), obs)
    assert_guarantee(covered, 19, 1 + (score == "signed"), score in TIED)
    assert score in TIED or covered.mean() == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize("score", SCORES)
def test_epicscore_covers(score):
    past, (new, obs) = simulate(score, (200, 1200), 3), simulate(score, (30, 1200), 4)
    calibrator = EpicScore(score, alpha=ALPHA, holdout=39).fit(*past, dim=0)
    covered = inside(calibrator.predict(new), obs)
    assert_guarantee(covered, 39, 1 + (score == "signed"), score in TIED)


class Backwards:
    """Far too sure, far off, and widest where the scores are smallest."""

    def fit(self, X, s):
        self.offset = s.mean() - 50

    def predict(self, X):
        return fq.Normal(self.offset - X[:, 1], 0.01 + 0.001 / X[:, 1])


class BackwardsMixture(Backwards):
    def predict(self, X):
        normal = super().predict(X)
        return fq.NormalMixture(normal.mu + np.c_[[0, 1]], normal.sigma, 0, weights=[3, 1])


@pytest.mark.parametrize(("model", "score"), [(Backwards, "signed"), (BackwardsMixture, "cqr")])
def test_a_bad_model_keeps_the_guarantee(model, score):
    past, (new, obs) = simulate(score, (200, 600), 5), simulate(score, (100, 600), 6)
    calibrator = EpicScore(score, model=model(), alpha=ALPHA, holdout=39).fit(*past, dim=0)
    regions = calibrator.predict(new)
    assert np.isfinite(regions).all()
    # The lower bound is what a bad model threatens. It also inverts intervals, which collapse.
    assert_guarantee(inside(regions, obs), 39, 1 + (score == "signed"))


class Overshoot:
    """Three times the cost for an observation above the ensemble's median."""

    def score(self, forecast, obs):
        gap = obs - np.median(forecast.values, axis=-1)
        return np.maximum(3 * gap, -gap)

    def region(self, forecast, cutoff):
        median = np.median(forecast.values, axis=-1)
        return median - cutoff, median + cutoff / 3


@pytest.mark.parametrize("kind", [Split, EpicScore])
def test_a_users_score_covers(kind):
    past, (new, obs) = simulate("cqr", (200, 600), 7), simulate("cqr", (60, 600), 8)
    calibrator = kind(Overshoot(), alpha=ALPHA).fit(*past, dim=0)
    assert_guarantee(inside(calibrator.predict(new), obs), 200 if kind is Split else 60)


def test_the_discrete_route_covers():
    past, (new, obs) = simulate("aps", (19, 3000), 9), simulate("aps", (6, 3000), 10)
    masses = [simulate("aps", (n, 3000), 11 + n)[0] for n in (19, 6)]
    calibrator = EpicScore("aps", alpha=ALPHA).fit(*past, dim=0, posterior=masses[0])
    assert (calibrator.counts == 19).all()
    assert_guarantee(inside(calibrator.predict(new, posterior=masses[1]), obs), 19, tied=True)


@pytest.mark.parametrize("kind", [Split, EpicScore])
def test_every_group_is_covered(kind):
    rng = np.random.default_rng(12)
    groups = rng.integers(0, 2, (400, 600))
    obs = rng.normal(size=groups.shape) * (1 + 9 * groups)
    forecast = rng.normal(size=groups.shape) / 10
    calibrator = kind("absolute", alpha=ALPHA)
    calibrator.fit(forecast[:300], obs[:300], dim=0, groups=groups[:300])
    covered = inside(calibrator.predict(forecast[300:], groups=groups[300:]), obs[300:])
    for group in (0, 1):
        assert 0.79 < covered[groups[300:] == group].mean() < 0.83


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", [Split, EpicScore])
@pytest.mark.parametrize("score", ["absolute", "signed", "normalized", "cqr", "cqr_r", "density"])
def test_rounding_never_drops_tied_scores(kind, score, dtype):
    """At each point every case is the same, so all scores tie with the threshold."""
    rng = np.random.default_rng(13)
    mu, sigma = (np.tile(rng.uniform(0.1, 30, 100).astype(dtype), (200, 1)) for _ in range(2))
    obs = np.tile(rng.integers(-30, 30, 100) / 10, (200, 1))
    forecast = fq.Normal(mu, sigma)
    assert inside(kind(score).fit(forecast, obs, dim=0).predict(forecast), obs).all()


def test_epicscore_evens_out_coverage_where_split_cannot():
    rng = np.random.default_rng(14)
    x = rng.uniform(0.1, 3, 12_000)
    obs, zero, noisy = x * rng.normal(size=x.size), np.zeros(6000), x[6000:] > 2.5
    epic = EpicScore().fit(zero, obs[:6000], dim=0, features=x[:6000])
    covered = inside(epic.predict(zero, features=x[6000:]), obs[6000:])
    plain = inside(Split().fit(zero, obs[:6000], dim=0).predict(zero), obs[6000:])
    assert covered[noisy].mean() == pytest.approx(0.9, abs=0.03)
    assert plain[noisy].mean() < 0.8
