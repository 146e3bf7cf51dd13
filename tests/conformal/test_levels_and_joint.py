"""Several levels from one fit, and regions that hold at many points at once."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate
from tests.conformal.cases import SCORES, archive, inside, simulate
from tests.conformal.test_coverage import Overshoot, assert_guarantee

ALPHAS = [0.2, 0.5, 0.1]
MEMBERS, OBS = archive(210)
NEW, NEW_OBS = archive(6, 1, "2022-03-01")


def level(regions, number):
    return type(regions)(*(part[number] for part in regions))


@pytest.mark.parametrize("kind", [Split, EpicScore])
@pytest.mark.parametrize("score", [*SCORES, Overshoot()])
def test_each_level_is_that_of_its_own_fit_or_holds_the_narrower_ones(kind, score):
    name = score if isinstance(score, str) else "cqr"
    past, (new, obs) = simulate(name, (200, 2), 0), simulate(name, (40, 2), 1)
    together = kind(score, alpha=ALPHAS).fit(*past, dim=0).predict(new)
    alone = [kind(score, alpha=alpha).fit(*past, dim=0).predict(new) for alpha in ALPHAS]
    assert_array_equal(together[0][1], alone[1][0])
    covered = [inside(each, obs) for each in alone]
    assert_array_equal(inside(level(together, 0), obs), covered[0] | covered[1])
    assert_array_equal(inside(level(together, 2), obs), np.any(covered, axis=0))


def test_crossing_bands_are_nested():
    members = np.random.default_rng(0).normal(size=(99, 21))
    calibrator = Split("cqr", alpha=[0.5, 0.1]).fit(fq.Samples(members), members[:, 0] / 9, dim=0)
    lower, upper = calibrator.predict(fq.Samples(np.repeat([-1.0, 0, 1], [10, 1, 10])))
    assert lower[1] <= lower[0] < upper[0] <= upper[1]


def test_levels_are_labelled_and_evaluated_apart():
    calibrator = Split("signed", alpha=ALPHAS).fit(fq.Samples(MEMBERS), OBS, dim="time")
    assert calibrator.thresholds.dims == ("step", "lat", "lon", "alpha", "tail")
    intervals = calibrator.predict(fq.Samples(NEW.chunk(time=2))).compute()
    assert intervals.lower.dims[0] == "alpha"
    metrics = evaluate(intervals, NEW_OBS)
    for alpha in ALPHAS:
        alone = Split("signed", alpha=alpha).fit(fq.Samples(MEMBERS), OBS, dim="time")
        expected = evaluate(alone.predict(fq.Samples(NEW)), NEW_OBS, alpha=alpha).interval_score
        assert_allclose(metrics.interval_score.sel(alpha=alpha), expected)
        assert_allclose(evaluate(intervals.sel(alpha=alpha), NEW_OBS).interval_score, expected)
    with pytest.raises(ValueError, match=r"sel\(alpha"):
        evaluate(intervals, NEW_OBS, alpha=0.1)
    with pytest.raises(ValueError, match=r"'alpha'.*rename"):
        Split(alpha=ALPHAS).fit(fq.Samples(MEMBERS.rename(lat="alpha")), 0, dim="time")


def test_plain_levels_are_evaluated_along_the_first_axis():
    metrics = evaluate(([[0], [-2]], [[1], [2]]), [1.5], alpha=[0.5, 0.1])
    assert_allclose(metrics.interval_score, [1 + 4 * 0.5, 4])
    with pytest.raises(TypeError, match="pass alpha"):
        evaluate((0, 1), 0.5)


@pytest.mark.parametrize("score", ["signed", "cqr"])
def test_each_level_is_updated_by_its_own_misses(score):
    def updated(alpha):
        calibrator = Adaptive(score, alpha=alpha).fit(fq.Samples(MEMBERS), OBS, dim="time")
        issued = calibrator.predict(fq.Samples(NEW))
        return calibrator.update(issued.sortby("alpha") if "alpha" in issued else issued, NEW_OBS)

    both = updated([0.5, 0.1])
    for alpha in both.alpha:
        assert_allclose(both.thresholds.sel(alpha=alpha), updated(alpha).thresholds)
    with pytest.raises(ValueError, match=r"alpha=0.5"):
        both.update(both.predict(fq.Samples(NEW)).sel(alpha=0.5), NEW_OBS)


def trajectories(cases, runs, seed):
    """Errors on (case, lead, run) that grow a hundredfold with the lead, and are correlated."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(cases, 5, runs)).cumsum(axis=1) * np.logspace(0, 2, 5)[:, None]
    return fq.Normal(0 * errors, rng.uniform(0.5, 1, errors.shape)), errors + 3


@pytest.mark.parametrize("score", ["absolute", "signed", "normalized", "cqr", "density"])
def test_joint_coverage(score):
    past, (new, obs) = trajectories(28, 2000, 0), trajectories(10, 2000, 1)
    regions = Split(score, alpha=0.2).fit(*past, dim=0, joint=1).predict(new)
    covered = inside(regions, obs)
    assert_guarantee(covered.all(axis=1), 19)
    assert covered.mean(axis=(0, 2)).min() > 0.88  # No lead takes all the misses.
    found = evaluate(regions, obs, alpha=0.2, joint=1).joint_coverage
    assert found == pytest.approx(covered.all(axis=1).mean())


def test_joint_coverage_with_a_score_model():
    past, (new, obs) = trajectories(200, 600, 0), trajectories(40, 600, 1)
    regions = EpicScore(alpha=0.2, holdout=39).fit(*past, dim=0, joint=1).predict(new)
    assert_guarantee(inside(regions, obs).all(axis=1), 39)


@pytest.mark.parametrize("kind", [Split, EpicScore])
def test_joint_sets_are_fitted_alone_in_any_layout(kind):
    def thresholds(members, **options):
        fitted = kind().fit(fq.Samples(members), OBS, dim="time", **options)
        return fitted.thresholds.transpose("step", "lat", ...)

    whole = thresholds(MEMBERS, joint=("lon", "step"))
    xr.testing.assert_allclose(
        thresholds(MEMBERS[..., [1], :], joint=("step", "lon")), whole[:, [1]]
    )
    lazy = MEMBERS.transpose("lon", "time", ...).chunk(lon=3, step=1)
    xr.testing.assert_allclose(thresholds(lazy, joint=("step", "lon")), whole)


def test_joint_with_dry_and_unobserved_points():
    obs = np.random.default_rng(0).normal(size=(60, 4)) * [1, 0, np.nan, 5]
    upper = Split().fit(np.zeros((60, 4)), obs, dim=0, joint=1).predict(np.zeros(4)).upper
    assert np.isnan(upper).tolist() == [False, False, True, False]
    assert upper[0] < upper[1] < upper[3] < 20


def test_joint_sets_without_complete_cases_give_a_warning():
    obs = np.where(np.arange(300).reshape(60, 5) % 4 == 0, np.nan, 1.0)
    with pytest.warns(RuntimeWarning, match="hardly any complete case"):
        Split().fit(np.zeros((60, 5)), obs, dim=0, joint=1)


def test_joint_regions_cover_complete_cases_though_most_past_ones_were_short():
    past, new = np.random.default_rng(0).normal(size=(2, 150, 8, 300))
    past[:100, 1:] = np.nan
    regions = Split(alpha=0.2).fit(np.zeros(past.shape), past, dim=0, joint=1).predict(0 * new)
    assert 0.79 < inside(regions, new).all(axis=1).mean() < 0.85


def test_joint_refusals():
    forecast = fq.Samples(MEMBERS)
    with pytest.raises(ValueError, match="cannot cover points jointly"):
        Adaptive().fit(forecast, OBS, dim="time", joint="step")
    with pytest.raises(ValueError, match="'step' is in joint"):
        Split().fit(forecast, OBS, dim="time", joint="step", pool="step")
    with pytest.raises(ValueError, match="groups varies along the joint"):
        Split().fit(forecast, OBS, dim="time", joint="lat", groups=MEMBERS.mean("number") > 280)
    with pytest.warns(RuntimeWarning, match="n >= 9"):
        Split().fit(fq.Samples(MEMBERS[:12]), OBS, dim="time", joint="step")


@pytest.mark.parametrize("gauge", ["G0518", "G0554", "G0565"])
def test_river_trajectories_beat_bonferroni(data_dir, gauge):
    flow, truth = (
        fq.open_forecast(str(data_dir / "glofas" / f"*{kind}_{gauge}.nc")).dis24.load()
        for kind in ("reforecast", "reanalysis")
    )
    rng, found = np.random.default_rng(0), []
    for _ in range(10):
        past, new = (fq.Samples(flow.isel(time=i)) for i in np.split(rng.permutation(2000), 2))
        joint = Split("cqr").fit(past, truth, dim="time", joint="step").predict(new)
        apart = Split("cqr", alpha=0.1 / 17).fit(past, truth, dim="time").predict(new)
        metrics = evaluate(joint, truth, joint="step")
        found.append([metrics.joint_coverage, metrics.width / evaluate(apart, truth).width])
    coverage, ratio = np.mean(found, axis=0)
    print(f"{gauge}: coverage {coverage:.3f}, width {ratio:.2f} of Bonferroni's")
    assert coverage >= 0.89
    assert ratio <= 0.85


def test_the_discrete_route_without_the_label_s_own_mass():
    def fitted(forecast, obs, posterior):
        calibrator = EpicScore("aps", alpha=0.2, own_mass=False)
        return calibrator.fit(forecast, obs, dim=0, posterior=posterior)

    (past, obs), (new, new_obs) = simulate("aps", (19, 3000), 1), simulate("aps", (6, 3000), 2)
    masses = [simulate("aps", (n, 3000), n)[0] for n in (19, 6)]
    sets = fitted(past, obs, masses[0]).predict(new, posterior=masses[1])
    assert_guarantee(inside(sets, new_obs), 19, tied=True)
    assert sets.included.any(axis=-1).all()
    p, q = (fq.Categorical(np.tile(x, (4, 1)), -1) for x in ([0.2, 0.5, 0.3], [0.1, 0.3, 0.6]))
    assert fitted(p, np.zeros(4), q).thresholds == pytest.approx(0.3 + 0.6)
    with pytest.raises(ValueError, match="pass posterior"):
        fitted(p, np.zeros(4), None)
