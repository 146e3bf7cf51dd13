"""Quantile tracking, and counting each observation once."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import Adaptive, Split, load
from tests.conformal.cases import SCORES, archive, inside, simulate

MEMBERS, OBS = archive(60)
NEW, NEW_OBS = archive(8, 1, "2022-03-01")
LADDER = np.arange(1.0, 20)
STRIDE = 0.1 * LADDER.std(ddof=1)


def ladder(score="absolute", **options):
    return Adaptive(score, **options).fit(np.zeros(19), LADDER, dim=0)


def fitted(**options):
    return Adaptive("absolute").fit(fq.Samples(MEMBERS), OBS, dim="time", **options)


def test_a_miss_is_judged_against_what_was_issued():
    calibrator = ladder()
    issued = calibrator.predict(0.0)
    calibrator.update(issued, 30, case=1)
    assert calibrator.thresholds == pytest.approx(18 + 0.9 * STRIDE)
    calibrator.update(issued, 18.1, case=0)  # Inside today's interval, but not the issued one.
    calibrator.update(issued, 18, case=2)
    assert calibrator.thresholds == pytest.approx(18 + 1.7 * STRIDE)


def test_signed_tracks_each_tail():
    calibrator = ladder("signed")
    calibrator.update(calibrator.predict(0.0), -5, case="a")
    assert_allclose(calibrator.predict(0.0), [1 - 0.95 * STRIDE, 19 - 0.05 * STRIDE])


def test_pooled_points_share_one_move_and_groups_move_alone():
    groups = np.tile([0, 0, 1, 1], (19, 1))
    calibrator = Adaptive().fit(0 * groups, LADDER[:, None], dim=0, pool=1, groups=groups)
    issued = calibrator.predict(np.zeros(4), groups=groups[0])
    calibrator.update(issued, [99, 0, 0, np.nan], case=0, groups=groups[0])
    stride = 0.1 * np.repeat(LADDER, 4).std(ddof=1) / 4
    assert_allclose(calibrator.thresholds, [18 + 0.8 * stride, 18 - 0.1 * stride])


def test_coverage_returns_after_a_shift():
    rng = np.random.default_rng(0)
    zeros, past = np.zeros((100, 50)), rng.normal(size=(100, 50))
    calibrator, covered = Adaptive(step=0.3).fit(zeros, past, dim=0), []
    for week in range(150):
        obs, issued = 3 * rng.normal(size=(7, 50)), calibrator.predict(zeros[:7])
        calibrator.update(issued, obs, case=7 * week + np.arange(7))
        covered.append(inside(issued, obs))
    assert np.abs(np.mean(covered[30:], axis=(0, 1)) - 0.9).max() < 0.02
    assert inside(Split().fit(zeros, past, dim=0).predict(zeros[:7]), obs).mean() < 0.6


@pytest.mark.parametrize("score", SCORES)
def test_every_score_moves_by_its_misses(score):
    past, (new, obs) = simulate(score, (50, 40), 1), simulate(score, (1, 40), 2)
    calibrator = Adaptive(score, alpha=0.3).fit(*past, dim=0)
    before, issued = calibrator.thresholds, calibrator.predict(new)
    moved = (calibrator.update(issued, obs, case=0).thresholds - before).reshape(40, -1)
    assert_array_equal((moved > 0).any(axis=1), ~inside(issued, obs)[0])


@pytest.mark.parametrize("grouped", [False, True])
def test_late_and_repeated_updates_through_files(tmp_path, grouped):
    def groups(members):
        return {"groups": xr.where(members.mean("number") > 280, "warm", "cold")} if grouped else {}

    once, daily = fitted(**groups(MEMBERS)), fitted(**groups(MEMBERS))
    start, issued = once.thresholds, once.predict(fq.Samples(NEW), **groups(NEW))
    once.update(issued, NEW_OBS)
    for day in (3, 0, 1, 2, 7, 6, 5, 4, 3):
        issued.isel(time=day, lat=[2, 1, 0]).to_netcdf(tmp_path / "issued.nc")
        read = xr.load_dataset(tmp_path / "issued.nc")
        daily.update(read, NEW_OBS.where(NEW_OBS.lon < 100))
        daily.update(read.isel(step=1), NEW_OBS)
        if day in (0, 5):
            daily.save(tmp_path / "cal.nc")
            daily = load(tmp_path / "cal.nc")
    daily.update(issued.chunk(time=3), NEW_OBS)
    assert_allclose(daily.thresholds, once.thresholds, rtol=1e-12)
    assert (once.thresholds != start).mean() > 0.9
    assert daily.counts.sum() == 68 * 24
    before = daily.thresholds
    xr.testing.assert_identical(daily.update(issued, NEW_OBS).thresholds, before)


def test_a_case_or_point_given_twice_counts_once():
    calibrator = fitted()
    issued = calibrator.predict(fq.Samples(NEW)).isel(time=[0, 0], lat=[1, 1])
    assert_array_equal(calibrator.update(issued, NEW_OBS).counts[0, :, 0], [60, 61, 60])


@pytest.mark.parametrize(
    "names", [np.arange(5), np.array(list("abcde")), np.arange(5).astype("M8[D]")]
)
def test_updates_older_than_the_window_are_refused(tmp_path, names):
    calibrator = ladder(window=2)
    issued = calibrator.predict(np.zeros(4))
    calibrator.update(issued, 99, case=names[:4]).save(tmp_path / "cal.nc")
    calibrator = load(tmp_path / "cal.nc")
    with pytest.raises(ValueError, match="older than the latest 2"):
        calibrator.update(issued, 99, case=names[1:])
    calibrator.update(calibrator.predict(np.zeros(2)), 99, case=names[2:4])
    assert calibrator.thresholds == pytest.approx(18 + 4 * 0.9 * STRIDE)


def test_lazy_intervals_keep_the_thresholds_that_they_were_issued_with():
    calibrator = fitted()
    lazy, eager = (calibrator.predict(fq.Samples(new)) for new in (NEW.chunk(time=4), NEW))
    calibrator.update(eager, NEW_OBS)
    xr.testing.assert_identical(lazy.compute(), eager)


def test_constant_scores_and_short_records_recover():
    calibrator = Adaptive().fit(np.zeros(20), np.zeros(20), dim=0)
    assert calibrator.update(calibrator.predict(0.0), 5, case=0).thresholds == 0
    assert calibrator.update(calibrator.predict(0.0), 7, case=1).thresholds == pytest.approx(0.45)
    with pytest.warns(RuntimeWarning, match="infinite until.*n >= 9"):
        calibrator = Adaptive().fit(np.zeros(7), LADDER[:7], dim=0)
    found = [calibrator.update(calibrator.predict(0.0), 1, case=day).thresholds for day in (0, 1)]
    assert found == [np.inf, 7]


def test_bad_updates():
    calibrator = ladder()
    issued = calibrator.predict(np.zeros(2))
    with pytest.raises(ValueError, match="case="):
        calibrator.update(issued, 0)
    with pytest.raises(ValueError, match=r"1 label.*2 case"):
        calibrator.update(issued, 0, case=1)
    with pytest.raises(ValueError, match="named by number"):
        calibrator.update(issued, 0, case=[1, 2]).update(issued, 0, case=["a", "b"])
    other = Split(alpha=0.2).fit(fq.Samples(MEMBERS), OBS, dim="time").predict(fq.Samples(NEW))
    with pytest.raises(ValueError, match=r"alpha=0\.2"):
        fitted().update(other, NEW_OBS)
