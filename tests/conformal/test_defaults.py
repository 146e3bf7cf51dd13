"""Calibrators with no options, in simulation. Every column is an experiment of its own."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate, load
from tests.conformal.cases import archive, inside, simulate

KINDS = [Split, EpicScore, Adaptive]


def rain(shape, seed):
    """Members that are too sure and too wet, and observations of which half are exactly 0."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(0, 1.2, shape)
    members = (signal + 0.2)[..., None] + 0.4 * rng.normal(size=(*shape, 10))
    obs = signal + 0.6 * rng.normal(size=shape)
    return np.maximum(members, 0) ** 2, np.maximum(obs, 0) ** 2


def assert_covers(covered, least=0.9, most=1.0):
    runs = covered.mean(axis=0)
    error = 4 * runs.std() / np.sqrt(runs.size)
    assert error < 0.02
    assert least - error <= runs.mean() <= most + error


@pytest.mark.parametrize("cases", [20, 39, 59, 60, 100, 199, 200, 1000])
@pytest.mark.parametrize("kind", KINDS)
def test_coverage_from_few_cases_to_many(kind, cases):
    past, (new, obs) = simulate("cqr", (cases, 600), 1), simulate("cqr", (60, 600), 2)
    calibrator = kind().fit(*past, dim=0)
    most = 0.9 + 2 / (calibrator.counts.min() + 1)
    assert_covers(inside(calibrator.predict(new), obs), most=most)
    (members, past), (new, obs) = rain((cases, 600), 3), rain((60, 600), 4)
    intervals = kind().fit(fq.Samples(members), past, dim=0).predict(fq.Samples(new))
    assert_covers(inside(intervals, obs))
    assert intervals.lower.min() == 0
    assert np.isfinite(intervals.upper).all()


@pytest.mark.parametrize("cases", [30, 100, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_other_units_only_scale_the_intervals(kind, cases):
    (members, past), (new, obs) = rain((cases, 20), 1), rain((40, 20), 2)

    def intervals(factor):
        calibrator = kind().fit(fq.Samples(factor * members), factor * past, dim=0)
        if kind is Adaptive:
            issued = calibrator.predict(fq.Samples(factor * new))
            calibrator.update(issued, factor * obs, case=np.arange(40))
        return np.divide(calibrator.predict(fq.Samples(factor * new)), factor)

    assert_allclose(intervals(1e-6), intervals(1), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_few_cases_put_one_margin_around_a_normal_range(kind):
    (past, obs), (new, _) = simulate("cqr", (29, 3), 1), simulate("cqr", (5, 3), 2)
    half, new_half = (norm.ppf(0.95) * x.values.std(-1, ddof=1) for x in (past, new))
    margin = np.sort(np.abs(obs - past.values.mean(-1)) - half, axis=0)[26]
    expected = new.values.mean(-1) + np.multiply.outer([-1, 1], new_half + margin)
    assert_allclose(kind().fit(past, obs, dim=0).predict(new), expected, rtol=1e-12)


def test_many_cases_find_the_true_quantiles():
    rng = np.random.default_rng(0)
    mean, spread = rng.normal(0, 3, 600_000), rng.uniform(0.2, 3, 600_000)
    obs = 1 + 0.8 * mean + (0.5 + 2 * spread) * rng.normal(size=mean.shape)
    mu, sigma = np.array([-5.0, 0, 5]), np.array([0.3, 2.5, 1])
    found = Split().fit(fq.Normal(mean, spread), obs, dim=0).predict(fq.Normal(mu, sigma))
    expected = norm.ppf([[0.05], [0.95]], 1 + 0.8 * mu, 0.5 + 2 * sigma)
    assert_allclose((found - expected) / (0.5 + 2 * sigma), 0, atol=0.08)


@pytest.mark.parametrize("kind", KINDS)
def test_each_point_group_and_level_takes_its_own_route(kind):
    (past, obs), (new, new_obs) = simulate("cqr", (400, 900), 1), simulate("cqr", (80, 900), 2)
    groups, new_groups = np.arange(400) % 16 == 0, np.arange(80) % 2 == 0
    obs[(np.arange(400) >= 30) & ~groups, :450] = np.nan
    calibrator = kind(alpha=[0.1, 0.04]).fit(past, obs, dim=0, groups=groups)
    assert "few cases at 1,350 of 1,800 thresholds" in repr(calibrator)
    lower, upper = calibrator.predict(new, groups=new_groups)
    assert np.isfinite(upper - lower).all()
    covered = (lower <= new_obs) & (new_obs <= upper)
    for rows in (new_groups, ~new_groups):
        for points in (slice(450), slice(450, None)):
            assert_covers(covered[0, rows, points], 0.9, 0.93)
            assert_covers(covered[1, rows, points], 0.96, 0.98)
    alone = kind().fit(past, obs, dim=0, groups=groups).predict(new, groups=new_groups)
    assert_array_equal(upper[0], alone.upper)


def test_a_level_that_two_tails_cannot_reach_takes_all_the_cases():
    past, obs = simulate("cqr", (120, 5), 1)
    lower, upper = Split(alpha=[0.1, 0.01]).fit(past, obs, dim=0).predict(past)
    assert np.isfinite(upper - lower).all()
    assert ((lower[1] <= obs) & (obs <= upper[1])).all()


@pytest.mark.parametrize("cases", [20, 200])
def test_joint_intervals(cases):
    past, (new, obs) = simulate("cqr", (cases, 500, 4), 1), simulate("cqr", (40, 500, 4), 2)
    intervals = Split().fit(*past, dim=0, joint=2).predict(new)
    assert_covers(inside(intervals, obs).all(axis=2), most=0.9 + 1.5 / cases)


@pytest.mark.parametrize("drizzle", [0, 1e-3])
@pytest.mark.parametrize("kind", [Split, Adaptive])
def test_rain_after_a_dry_season_takes_the_forecast_at_its_word(kind, drizzle):
    rng, (new, obs) = np.random.default_rng(0), rain((200, 30), 1)
    members = drizzle * rng.random((90, 30, 10))
    past = 0.2 * (rng.random((90, 30)) < 0.1)
    intervals = kind().fit(fq.Samples(members), past, dim=0).predict(fq.Samples(new))
    wet, spread = new.mean(-1) > 2, new.std(-1, ddof=1)
    assert inside(intervals, obs)[wet].mean() > 0.6
    # The showers are hundreds of times the spreads seen, but no such ratio is carried over.
    beyond = (intervals.upper - new.mean(-1) - norm.ppf(0.95) * spread)[wet]
    assert beyond.mean() < 1


@pytest.mark.parametrize("day", range(4))
def test_one_wrong_observation_does_little_harm(day):
    (past, obs), (new, new_obs) = simulate("cqr", (150, 200), 1), simulate("cqr", (50, 200), 2)
    wrong = np.where(np.arange(150)[:, None] == day, 5e7, obs)
    fitted = [Split().fit(past, y, dim=0) for y in (obs, wrong)]
    scores = [evaluate(each.predict(new), new_obs, alpha=0.1).interval_score for each in fitted]
    assert scores[1] < 1.1 * scores[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_choice_goes_by_the_forecast(kind):
    members, obs = archive(200)
    calibrator, epic = kind(), kind is EpicScore
    odds = fq.Categorical(abs(members - 280).drop_attrs(deep=False), "number")
    for forecast, y, score in [
        (fq.Samples(members), obs, "signed" if epic else "scaled"),
        (odds, (obs > 280).astype(int).drop_attrs(deep=False), "aps"),
        (members.isel(number=0), obs, "signed" if epic else "absolute"),
    ]:
        regions = calibrator.fit(forecast, y, dim="time").predict(forecast)
        assert regions.attrs["conformal_score"] == score
        assert repr(calibrator).endswith(f"with the score {score}")
        named = kind("auto" if score == "scaled" else score).fit(forecast, y, dim="time")
        xr.testing.assert_identical(named.predict(forecast), regions)


def test_a_bounded_distribution_is_known_by_its_range(tmp_path):
    rng = np.random.default_rng(0)
    mu, obs = rng.normal(size=300), np.maximum(rng.normal(size=300), 0) ** 2
    forecast = fq.Squared(fq.Censored(fq.Normal(mu, 0.5), 0))
    band = fq.Band(*np.maximum(norm.ppf([[0.05], [0.95]], mu, 0.5), 0) ** 2)
    for kind in KINDS:
        kind().fit(forecast, obs, dim=0).save(tmp_path / "cal.nc")
        expected = kind().fit(band, obs, dim=0).predict(band)
        assert_allclose(load(tmp_path / "cal.nc").predict(forecast), expected, atol=1e-9)


def test_each_variable_gets_its_own_bounds():
    members, obs = rain((100,), 0)
    forecast = xr.Dataset({"tp": (("time", "member"), members), "t": (("time", "member"), members)})
    obs = xr.Dataset({"tp": ("time", obs), "t": ("time", obs - 0.01)})
    calibrator = Split().fit(fq.Samples(forecast), obs - xr.Dataset({"tp": 0, "t": 1}), dim="time")
    intervals = calibrator.predict(fq.Samples(forecast))
    assert (intervals.tp_lower.min(), intervals.t_lower.min() < -1) == (0, True)
    assert ["from 0 up" in line for line in repr(calibrator).splitlines()[1:]] == [True, False]
    unbounded = Split(bounds=None).fit(fq.Samples(forecast.tp), obs.tp, dim="time")
    assert unbounded.predict(fq.Samples(forecast.tp)).lower.min() < 0


def in_batches(calibrator, members, obs, size):
    """The intervals of a cycle that issues `size` cases at a time, and then updates."""
    issued = []
    for start in range(0, len(obs), size):
        cases = np.arange(len(obs))[start : start + size]
        issued.append(calibrator.predict(fq.Samples(members[cases])))
        calibrator.update(issued[-1], obs[cases], case=cases)
    return type(issued[0])(*map(np.concatenate, zip(*issued, strict=True)))


@pytest.mark.parametrize("growth", [0.2, 1, 3])
@pytest.mark.parametrize("score", ["auto", "absolute", "signed", "cqr", "normalized", "cqr_r"])
def test_one_long_update_follows_a_change_as_short_ones_do(score, growth):
    rng = np.random.default_rng(0)
    members = rng.normal(size=(1100, 40, 10)) * rng.uniform(0.7, 1.4, (1100, 40, 1))
    obs = members.mean(-1) + 2 * members.std(-1) * rng.normal(size=(1100, 40))
    changed, coverage = members.mean(-1) + growth * (obs - members.mean(-1)), []
    for size in (5, 300):
        calibrator = Adaptive(score).fit(fq.Samples(members[:100]), obs[:100], dim=0)
        in_batches(calibrator, members[100:400], changed[100:400], size)
        coverage.append(inside(calibrator.predict(fq.Samples(members[400:])), changed[400:]).mean())
    assert coverage[1] == pytest.approx(coverage[0], abs=0.015)
    assert coverage[1] >= 0.88


@pytest.mark.parametrize("score", ["uacqr_s", "density", "aps"])
def test_long_updates_of_regions_that_do_not_tell_their_scores(score):
    calibrator = Adaptive(score).fit(*simulate(score, (100, 30), 0), dim=0)
    for year in range(4):
        new, obs = simulate(score, (365, 30), 1 + year)
        issued = calibrator.predict(new)
        calibrator.update(issued, obs, case=365 * year + np.arange(365))
        coverage = inside(issued, obs).mean(axis=0)
        assert coverage.min() > 0.75
        assert coverage.mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cases", [12, 100, 300])
def test_forecasts_without_spread_and_points_without_cases(kind, cases):
    rng = np.random.default_rng(0)
    members, obs = np.zeros((cases, 4, 3)), rng.normal(size=(cases, 4))
    members[:, 0, 1:], obs[:, 1], obs[:, 2] = np.nan, np.nan, 0
    for forecast in (
        fq.Samples(members),
        fq.Samples(members[..., :1]),
        fq.Normal(members[..., 0], 0),
    ):
        intervals = kind().fit(forecast, obs, dim=0).predict(forecast)
        assert_array_equal(np.isfinite(intervals).all(axis=(0, 1)), [True, False, True, True])
        assert (inside(intervals, obs).mean(axis=0)[[0, 2, 3]] > 0.8).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cases", [1, 2, 8])
def test_too_few_cases_for_any_interval(kind, cases):
    past, obs = simulate("cqr", (cases,), 0)
    with pytest.warns(RuntimeWarning, match="n >= 9 "):
        assert np.isinf(kind().fit(past, obs, dim=0).predict(past)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_mixed_routes_do_not_depend_on_the_chunks(kind):
    members, obs = archive(220)
    obs = obs.where((obs.lat > 15) | (obs.time > obs.time[180]))
    obs = obs.where((obs.lon > 0) | (obs.time > obs.time[100]))
    found = [
        kind().fit(fq.Samples(x), obs, dim="time").predict(fq.Samples(x[:9])).compute()
        for x in (members, members.chunk(time=50, lat=1), members.chunk(lon=1))
    ]
    assert np.isfinite(found[0].upper).all()
    for other in found[1:]:
        xr.testing.assert_allclose(other, found[0], rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wet", [0, 0.03])
def test_a_storm_after_a_dry_year(kind, wet):
    rng = np.random.default_rng(0)
    members = 0.05 * rng.exponential(size=(300, 8)) * (rng.random((300, 1)) < 0.3)
    calibrator = kind().fit(fq.Samples(members), 0.2 * (rng.random(300) < wet), dim=0)
    intervals = calibrator.predict(fq.Samples(np.linspace(20, 40, 8)))
    assert intervals.lower < 25 < 35 < intervals.upper < 200


def test_quantiles_at_other_levels_are_refused(tmp_path):
    members, obs = archive(100)
    wide, narrow = (
        fq.Quantiles(members.quantile(levels, "number")) for levels in ([0.1, 0.9], [0.4, 0.6])
    )
    Split().fit(wide, obs, dim="time").save(tmp_path / "a.nc")
    assert load(tmp_path / "a.nc").predict(wide).lower.notnull().all()
    with pytest.raises(ValueError, match=r"levels \[0.1, 0.9\], not \[0.4, 0.6\]"):
        load(tmp_path / "a.nc").predict(narrow)


def test_an_ensemble_is_taken_as_the_fit_took_it():
    members, obs = archive(100)
    calibrator = Split("normalized").fit(fq.Samples(members), obs, dim="time")
    marked = fq.Samples(members.assign_attrs(member_kind="quantiles"))
    expected = calibrator.predict(fq.Samples(members)).upper
    np.testing.assert_array_equal(calibrator.predict(marked).upper, expected)
    calibrator._domain.fair = None  # As in a file of format 2.
    np.testing.assert_array_equal(calibrator.predict(marked).upper, expected)


def test_groups_by_valid_time_are_not_taken_from_the_starts():
    rng, days = np.random.default_rng(0), xr.date_range("2020", periods=103)
    coords = {"time": days[:100], "step": days[1:3] - days[0]}
    forecast = xr.DataArray(rng.normal(size=(100, 2)), coords)
    obs = xr.DataArray(rng.normal(size=103), {"time": days})
    calibrator = Split().fit(forecast, obs, dim="time", groups=obs.time.dt.year)
    today = forecast[[99]]
    with pytest.raises(ValueError, match="give it at the valid times"):
        calibrator.predict(today, groups=today.time.dt.year)
    assert calibrator.predict(today, groups=obs.time.dt.year).upper.notnull().all()
