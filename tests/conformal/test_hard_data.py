"""Dry seasons, wrong observations and bounds."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate, load
from tests.conformal.cases import inside
from tests.conformal.test_coverage import Overshoot

POINTS = 40
NOISE = np.random.default_rng(0).normal(size=(465, POINTS))
PAST, YEAR = NOISE[:100], NOISE[100:]
NORMAL_WIDTH = 2 * 1.645


def cycle(calibrator, obs, forecast=np.zeros(POINTS)):  # noqa: B008
    """Whether each day was covered, and its width."""
    covered, widths = [], []
    for day, y in enumerate(obs):
        issued = calibrator.predict(forecast)
        calibrator.update(issued, y, case=day)
        covered.append(inside(issued, y)), widths.append(issued.upper - issued.lower)
    return np.array(covered), np.array(widths)


@pytest.mark.parametrize("score", ["absolute", "signed"])
def test_rain_after_a_dry_season_with_one_trace(score):
    rng, dry = np.random.default_rng(1), np.zeros((90, POINTS))
    rain = rng.gamma(0.7, 5, YEAR.shape) * (rng.random(YEAR.shape) < 0.45)
    trace = np.where(np.arange(90)[:, None] == 40, 1e-6, dry)
    covered, widths = cycle(Adaptive(score, bounds=(0, None)).fit(dry, trace, dim=0), rain)
    print(f"{score}: coverage {covered.mean():.3f}, width {widths.mean():.2f}")
    assert covered.mean() >= 0.85
    assert widths.mean() < 1.5 * np.quantile(rain, 0.9 if score == "absolute" else 0.95)


def test_a_fill_value_in_the_fit():
    past = np.where(np.arange(100)[:, None] == 5, -8888, PAST)
    covered, widths = cycle(Adaptive().fit(0 * past, past, dim=0), YEAR)
    print(f"coverage {covered.mean():.3f}, width {widths.mean():.2f}")
    assert covered.mean() == pytest.approx(0.9, abs=0.01)
    assert widths.mean() == pytest.approx(NORMAL_WIDTH, rel=0.05)


@pytest.mark.parametrize("score", ["absolute", "signed"])
@pytest.mark.parametrize("fill", [-8888, 1e19])
def test_fill_values_as_the_first_misses_where_nothing_ever_varied(score, fill):
    obs = np.concatenate([np.full((5, POINTS), fill), 0 * YEAR[:10], YEAR])
    covered, widths = cycle(Adaptive(score, bounds=None).fit(0 * PAST, 0 * PAST, dim=0), obs)
    assert widths.max() < 3 * NORMAL_WIDTH
    assert covered[15:].mean() >= 0.85


def test_one_value_that_keeps_missing_is_covered_in_the_end():
    covered, _ = cycle(Adaptive().fit(0 * PAST, 0 * PAST, dim=0), 0 * YEAR + 5)
    assert covered.mean() >= 0.85


@pytest.mark.parametrize("score", ["absolute", "signed", "cqr"])
@pytest.mark.parametrize(("kind", "joint"), [(Split, 1), (EpicScore, ()), (EpicScore, 1)])
def test_a_fill_value_is_named_where_more_than_ranks_count(kind, joint, score):
    obs = YEAR.copy()
    obs[5, 3] = -9999
    with pytest.warns(RuntimeWarning, match="1 value.s. are markers such as -9999"):
        kind(score).fit(fq.Normal(0 * YEAR, 1), obs, dim=0, joint=joint)


def test_a_marker_is_no_miss():
    calibrator = Adaptive().fit(0 * PAST, PAST, dim=0)
    before, issued = calibrator.thresholds, calibrator.predict(np.zeros(POINTS))
    with pytest.warns(RuntimeWarning, match="40 value.*-9999"):
        calibrator.update(issued, np.full(POINTS, -9999), case=0)
    assert_array_equal(calibrator.thresholds, before)


def test_a_file_whose_step_was_blown_up_recovers(tmp_path):
    Adaptive().fit(0 * PAST, PAST, dim=0).save(tmp_path / "a.nc")
    stored = xr.load_dataset(tmp_path / "a.nc")
    stored.assign(conformal_scale=stored.conformal_scale + 1000).to_netcdf(tmp_path / "b.nc")
    assert cycle(load(tmp_path / "b.nc"), YEAR[:150])[1].mean() < 1.3 * NORMAL_WIDTH


@pytest.mark.parametrize("wrong", [np.full((14, POINTS), -8888), YEAR[:7] + 273])
def test_days_of_wrong_observations_do_little_harm(wrong):
    obs = np.concatenate([wrong, YEAR[:150]])
    assert cycle(Adaptive().fit(0 * PAST, PAST, dim=0), obs)[1].mean() < 2 * NORMAL_WIDTH


@pytest.mark.parametrize("score", ["absolute", "normalized"])
def test_errors_that_shrink_are_followed(score):
    calibrator = Adaptive(score).fit(fq.Normal(0 * PAST, 1), 100 * PAST, dim=0)
    widths = cycle(calibrator, YEAR, fq.Normal(np.zeros(POINTS), 1))[1]
    assert widths[-60:].mean() < 1.3 * NORMAL_WIDTH


def test_an_adversary_cannot_keep_the_misses_above_alpha():
    """It misses by a hair while it can, and else lands just inside, so that the steps shrink."""
    calibrator, misses = Adaptive(alpha=0.3).fit(np.zeros(100), PAST[:, 0] / 9, dim=0), []
    for day in range(600):
        issued = calibrator.predict(0.0)
        y = issued.upper + 1e-9 if issued.upper < 1 and day % 100 > 40 else issued.upper - 1e-9
        calibrator.update(issued, min(y, 1), case=day)
        misses.append(y > issued.upper)
    assert np.mean(misses[200:]) < 0.33


def test_observations_beyond_a_bound_do_not_widen_the_intervals():
    past = np.maximum(PAST, 0)
    calibrators = [Adaptive(bounds=(0, None)).fit(0 * past, past, dim=0) for _ in range(2)]
    issued = calibrators[0].predict(0 * YEAR[:20])
    calibrators[0].update(issued, np.maximum(YEAR[:20], -1e-9), case=np.arange(20))
    calibrators[1].update(issued, np.maximum(YEAR[:20], 0), case=np.arange(20))
    assert_array_equal(*(each.thresholds for each in calibrators))
    with pytest.warns(RuntimeWarning, match="40 observation.*well outside"):
        calibrators[0].update(calibrators[0].predict(np.zeros(POINTS)), [-5] * POINTS, case=20)
    assert_array_equal(*(each.thresholds for each in calibrators))


@pytest.mark.parametrize("score", ["signed", Overshoot()])
@pytest.mark.parametrize("bound", [0.1, 0.7, -0.1])
@pytest.mark.parametrize("types", [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_an_observation_on_a_bound_is_covered(tmp_path, score, bound, types):
    def ensemble(centre):
        return fq.Samples((centre[:, None] + [-0.5, 0.5]).astype(types[0]))

    obs = np.clip(PAST[:, 0], bound, bound + 1).astype(types[1])
    Split(score, bounds=(bound, bound + 1)).fit(ensemble(obs), obs, dim=0).save(tmp_path / "c.nc")
    loaded = load(tmp_path / "c.nc", score=None if score == "signed" else score)
    lower, upper = loaded.predict(ensemble(np.array([-99.0, 99])))
    edges = np.array([bound, bound + 1], types[1])
    assert ((lower <= edges) & (edges <= upper) & (upper - lower < 1e-6)).all()


@pytest.mark.parametrize("kind", [Split, EpicScore, Adaptive])
def test_noise_beyond_given_bounds_is_on_them(kind):
    noisy, clean = (np.where(np.arange(200) < 70, dry, 1).astype("f4") for dry in (-1e-3, 0))
    fits = (kind(bounds=(0, None)).fit(np.ones(200, "f4"), obs, dim=0) for obs in (noisy, clean))
    assert_array_equal(*(each.predict(1.0) for each in fits))


def test_a_file_of_version_0_2_that_waits_for_its_second_miss(tmp_path):
    """After a first miss by 5, it held a step of 0.45 that the next update took back."""
    calibrator = Adaptive().fit(np.zeros(20), np.zeros(20), dim=0)
    calibrator.update(calibrator.predict(0.0), 5, case=0).save(tmp_path / "a.nc")
    stored = xr.load_dataset(tmp_path / "a.nc")
    for name, value in {"threshold": 0.45, "far_largest": 5, "far_second": 0}.items():
        stored[f"conformal_{name}"][:] = value
    stored.to_netcdf(tmp_path / "b.nc")
    for obs, expected in ((0, 0), (7, 0.45)):
        loaded = load(tmp_path / "b.nc")
        assert loaded.thresholds == 0.45
        assert loaded.update(loaded.predict(0.0), obs, case=1).thresholds == pytest.approx(expected)


def test_observations_that_the_forecast_rules_out():
    forecast = fq.Censored(fq.Normal(np.zeros(100), 1), lower=0)
    with pytest.warns(RuntimeWarning, match=r"1 of 1 threshold.* infinite score"):
        Split("density").fit(forecast, PAST[:, 0], dim=0)


def test_collapsed_intervals_are_counted():
    assert evaluate(([0, 1, 2, np.nan], [0, 2, 2, np.nan]), 0, alpha=0.1).collapsed == 2
