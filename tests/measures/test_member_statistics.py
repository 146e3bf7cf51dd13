"""The members' statistics against their definitions, one point at a time."""

import math
from typing import get_args

import numpy as np
import pytest

import fastuq as fq
from fastuq._engine.member_statistics import Statistic, member_statistics

ALL = get_args(Statistic)
WEIGHTED = [name for name in ALL if name not in ("passing", "quantiles")]
LEVELS = (0, 0.05, 0.5, 0.95, 1)


def by_definition(x, y, w, thresholds, fair):
    """The statistics that are defined at one point."""
    used = ~np.isnan(x) & (w > 0)
    spoilt = np.isinf(x).any()
    x, w, n = x[used].astype(float), w[used] / (w[used].sum() or 1), used.sum()
    counts = {"count": n, "passing": [(x > t).sum() for t in thresholds]}
    if spoilt or not n:
        return counts
    mean, overlap = math.fsum(w * x), (w**2).sum()
    plain, bias = math.fsum(w * (x - mean) ** 2), overlap / (1 - overlap) if n > 1 else 0
    found = counts | {
        "overlap": overlap,
        "mean": mean,
        "variance": plain * (1 + bias),
        "spread": math.sqrt(plain * (1 + fair * bias)),
        "chances": [w[x > t].sum() if t == t else np.nan for t in thresholds],
        "quantiles": np.quantile(x, LEVELS),
    }
    if not np.isfinite(y):
        return found
    if n > 1 or not fair:
        pairs = w @ np.abs(x[:, None] - x) @ w
        found["crps"] = w @ np.abs(x - y) - pairs * (1 + fair * bias) / 2
    return found | {
        "error": math.fsum(w * (x - y)),
        "below": n * w[x < y].sum(),
        "equal": n * w[x == y].sum(),
    }


def check(found, x, y, w, thresholds, fair, tolerance):
    for p in range(len(x)):
        limits = [np.broadcast_to(t, len(x))[p] for t in thresholds]
        expected = by_definition(x[p], float(y[p]), w[p], limits, fair)
        for name, array in found.items():
            np.testing.assert_allclose(
                array[..., p], expected.get(name, np.nan), 0, tolerance, err_msg=f"{name} at {p}"
            )


def case(members, dtype, points=70):
    """Ties everywhere. The first 32 points are whole, and the later ones have every blemish."""
    rng = np.random.default_rng(members)
    x = (1000 + rng.normal(size=(members, points)).round(1)).astype(dtype).T
    y, field = (1000 + rng.normal(size=(2, points)).round(1)).astype(dtype)
    x[32:50][rng.random((18, members)) < 0.2] = np.nan
    x[33], x[34, 1:], x[35, 0], x[36, -1] = np.nan, np.nan, np.inf, -np.inf
    y[37], y[38], field[39] = np.nan, np.inf, np.nan
    return x, y, [dtype(1000.1), field, dtype(-np.inf)]


@pytest.mark.parametrize(("members", "fair"), [(1, 0), (2, 1), (11, 0.5), (51, 1), (131, 0)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-12)])
def test_every_statistic(isa, members, fair, dtype, tolerance):
    x, y, thresholds = case(members, dtype)
    options = {"fair": fair, "thresholds": thresholds, "levels": LEVELS}
    found = member_statistics(x, ALL, y, **options)
    check(found, x, y, np.ones(x.shape), thresholds, fair, tolerance)
    assert (found["overlap"][:32] == 1 / members).all()
    assert (found.missing, found.infinite) == (np.isnan(x).sum(), np.isinf(x).sum())
    mixed = np.random.default_rng(0).permutation(len(x))
    options["thresholds"] = [t[mixed] if t.ndim else t for t in thresholds]
    for name in ALL:  # Neither the layout, the neighbours nor the other statistics change one.
        alone = member_statistics(x[mixed].copy("C"), [name], y[mixed], **options)
        np.testing.assert_array_equal(alone[name], found[name][..., mixed])


@pytest.mark.parametrize("shape", [(13,), (70, 13)])
def test_weights(isa, shape):
    x, y, thresholds = case(13, np.float32)
    w = np.random.default_rng(0).integers(0, 4, shape) * 1e-30
    found = member_statistics(x, WEIGHTED, y, weights=w, thresholds=thresholds, fair=0.7)
    check(found, x, y, np.broadcast_to(w, x.shape), thresholds, 0.7, 1e-12)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", ">f4"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_type_and_axis(isa, dtype, axis):
    x = np.random.default_rng(1).integers(-100, 100, (5, 7, 40)).astype(dtype)[::-1]
    found = member_statistics(np.moveaxis(x, axis, -1), ["mean", "variance"], precise=True)
    np.testing.assert_allclose(found["mean"], x.astype(float).mean(axis), 1e-14, 1e-13)
    np.testing.assert_allclose(found["variance"], x.astype(float).var(axis, ddof=1), 1e-13)


def test_the_crps_is_that_of_score_at_any_thread_count(isa):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(50, 30_001)).astype("f4"), rng.normal(size=30_001).astype("f4")
    x[7, ::1000] = np.nan
    one, three = (member_statistics(x.T, ["crps", "mean"], y, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one["crps"], fq.score(fq.Samples(x, dim=0), y))
    np.testing.assert_equal(dict(one), dict(three))
    assert three.missing == 31


def test_a_number_takes_the_members_type_and_a_field_is_exact():
    x = np.full((3, 4), 0.1, np.float32)
    assert not member_statistics(x, ["passing"], thresholds=[0.1])["passing"].any()
    assert (member_statistics(x, ["passing"], thresholds=[np.full(3, 0.1)])["passing"] == 4).all()


def test_float32_moments_survive_outliers_and_overflow(isa):
    x = np.random.default_rng(3).normal(1e5, 1, (20, 5000)).astype(np.float32)
    for outlier in (1e9, 9.97e36):
        x[:10, 0] = outlier
        found = member_statistics(x, ["variance"])
        np.testing.assert_allclose(found["variance"], x.astype(float).var(1, ddof=1), 2e-6)
        apart = member_statistics(x[10:], ["variance"])
        np.testing.assert_array_equal(found["variance"][10:], apart["variance"])


@pytest.mark.parametrize("size", [1e-14, 1e-16, 1e-19, 1e-23, 1e-30])
def test_float32_moments_of_tiny_values_do_not_underflow(isa, size):
    x = np.random.default_rng(5).normal(3, 1, (40, 11)).astype(np.float32)
    x[::2] *= np.float32(size)
    x[4], x[6, 0] = x[4, 0], np.nan
    found = member_statistics(x, ["variance", "spread"])
    expected = np.nanvar(x.astype(float), axis=1, ddof=1)
    np.testing.assert_allclose(found["variance"], expected, 2e-6)
    np.testing.assert_allclose(found["spread"], np.sqrt(expected), 2e-6)
    apart = member_statistics(x[1::2], ["variance"])
    np.testing.assert_array_equal(found["variance"][1::2], apart["variance"])


def test_roots(isa):
    x = np.random.default_rng(4).gamma(1, size=(21, 9))
    x[3, 2], x[20, 0], x[5, 5], x[6, 6] = -1e-9, -2, np.nan, -np.inf
    found = member_statistics(x, ["mean", "spread"], roots=True)
    roots = np.sqrt(np.maximum(x, 0))
    for name, expected in ("mean", np.nanmean(roots, 1)), ("spread", np.nanstd(roots, 1, ddof=1)):
        expected[6] = np.nan
        np.testing.assert_allclose(found[name], expected, 1e-14)
    assert (found.negative, found.lowest, found.infinite, found.missing) == (2, -2, 1, 1)


def test_empty_and_single_points():
    assert member_statistics(np.ones((0, 3)), ["passing"], thresholds=[1, 2])["passing"].shape == (
        2,
        0,
    )
    none = member_statistics(np.ones((2, 0)), ["count", "mean"])
    np.testing.assert_equal(dict(none), {"count": [0, 0], "mean": [np.nan, np.nan]})
    assert member_statistics(np.arange(300_001), ["mean"])["mean"] == 150_000
    below = member_statistics(np.arange(4), ["below"], np.array([[0.5, 9]]))["below"]
    np.testing.assert_array_equal(below, [[1, 4]])


@pytest.mark.parametrize(
    ("wanted", "options", "message"),
    [
        (["members"], {}, "not one of"),
        (["crps"], {}, "needs an observation"),
        (["quantiles"], {"levels": [1.5]}, "from 0 to 1"),
        (["quantiles"], {"weights": np.ones(3)}, "equal weight"),
        (["mean"], {"weights": np.ones(4)}, "broadcast"),
        (["below"], {"obs": np.ones(5)}, "broadcast"),
    ],
)
def test_refusals(wanted, options, message):
    with pytest.raises(ValueError, match=message):
        member_statistics(np.ones((2, 3)), wanted, **options)
