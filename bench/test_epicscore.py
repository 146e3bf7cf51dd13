"""Calibrators on one thread.

The default EpicScore races the same algorithm looped over points in NumPy. Both sides start from
the same ensemble, and end with each point's thresholds. Split("cqr") races the CRPS,
and the defaults race the fixed score that suits the variable.
"""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from bench.conftest import figure, verdict
from fastuq.conformal import Adaptive, EpicScore, Split

CASES, MEMBERS, GRID = 365, 10, (160, 220)
LEAST_RATIO, MOST_CRPS_TIMES = 20, 3
CQR_COLUMNS = ("Case", "ns a case", "CRPS, ns", "Ratio", "Bar")
DEFAULT_COLUMNS = ("Case", "Default, ns a case", "Named score, ns", "Ratio", "Bar")
COLUMNS = ("Case", "fastuq, s", "NumPy loop, s", "Ratio", "Bar")


def archive():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2021-01-01", periods=CASES),
        "lat": np.linspace(70, 30, GRID[0]),
        "lon": np.linspace(-15, 40, GRID[1]),
    }
    centre = 280 + 5 * rng.standard_normal((CASES, *GRID), np.float32)
    spread = 0.5 + rng.random((CASES, *GRID), np.float32)
    obs = centre + 0.3 + 1.5 * spread * rng.standard_normal(centre.shape, np.float32)
    members = rng.standard_normal((CASES, MEMBERS, *GRID), np.float32)
    members *= spread[:, None]
    members += centre[:, None]
    return (
        xr.DataArray(members, coords, ("time", "number", "lat", "lon")),
        xr.DataArray(obs, coords, ("time", "lat", "lon")),
    )


def one_point(X, s, first, second, rank):
    """Eight rounds of reweighted ridge regression on part 1, then both tails' ranks on part 2."""
    X = np.column_stack([np.ones(len(s)), (X - X[first].mean(0)) / X[first].std(0)])
    s = (s - s[first].mean()) / s[first].std()
    X1, s1, X2, prior = X[first], s[first], X[second], np.eye(X.shape[1])
    scale = np.ones(len(first))
    for _ in range(8):
        weighted = X1.T / scale**2
        covariance = np.linalg.inv(weighted @ X1 + prior)
        b = covariance @ (weighted @ s1)
        g = covariance @ (weighted @ np.abs(s1 - X1 @ b)) * np.sqrt(np.pi / 2)
        scale = np.maximum(X1 @ g, 0.05)
    variance = np.maximum(X2 @ g, 0.05) ** 2 + (X2 @ covariance * X2).sum(1)
    z = np.sort((s[second] - X2 @ b) / np.sqrt(variance))
    return -z[-rank], z[rank - 1]


def looped(members, obs):
    held = -(-3 * CASES // 10)
    order = np.random.default_rng(0).permutation(CASES)
    first, second, rank = order[held:], order[:held], -(-95 * (held + 1) // 100)
    angle = 2 * np.pi * np.arange(CASES) / 365
    X = np.column_stack([angle, angle, np.sin(angle), np.cos(angle)])
    thresholds = np.empty((*GRID, 2))
    for i in range(GRID[0]):
        row = members[:, :, i].astype(np.float64)
        mean, spread = row.mean(1), row.std(1, ddof=1)
        errors = obs[:, i] - mean
        for j in range(GRID[1]):
            X[:, 0], X[:, 1] = mean[:, j], spread[:, j]
            thresholds[i, j] = one_point(X, errors[:, j], first, second, rank)
    return thresholds


def test_default_fit(alternate, table):
    members, obs = archive()
    expected = []

    def fit():
        return EpicScore().fit(fq.Samples(members), obs, dim="time", threads=1).thresholds

    def loop():
        expected.append(looped(members.values, obs.values))

    found = fit()
    ours, theirs = alternate(fit, {"NumPy loop": loop}, rounds=5)
    np.testing.assert_allclose(found, expected[0], rtol=1e-6)
    ratio = theirs["NumPy loop"] / ours
    case = f"`EpicScore.fit`, {GRID[0]} × {GRID[1]} points, {CASES} cases, {MEMBERS} members"
    bar = verdict(f"{LEAST_RATIO}×", ratio >= LEAST_RATIO)
    table(COLUMNS, case, figure(ours), figure(theirs["NumPy loop"]), f"{figure(ratio)}×", bar)


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_split_cqr(alternate, table, call):
    """The band needs the members' order, as the CRPS does, and so should cost little more."""
    rng = np.random.default_rng(0)
    members = rng.standard_normal((100, 50, 20_000), np.float32)
    obs = rng.standard_normal((100, 20_000), np.float32)
    forecast = fq.Samples(members, 1)
    fitted = Split("cqr").fit(forecast, obs, dim=0)
    low, high = np.quantile(members[..., :50].astype(float), [0.05, 0.95], axis=1)
    expected = np.sort(np.maximum(low - obs[:, :50], obs[:, :50] - high), axis=0)[90]
    np.testing.assert_allclose(fitted.thresholds[:50], expected, atol=1e-12)
    calls = {
        "fit": lambda: Split("cqr").fit(forecast, obs, dim=0, threads=1),
        "predict": lambda: fitted.predict(forecast, threads=1),
    }
    ours, theirs = alternate(calls[call], {"CRPS": lambda: fq.score(forecast, obs, threads=1)}, 7)
    times = [figure(1e9 * seconds / obs.size) for seconds in (ours, theirs["CRPS"])]
    ratio = ours / theirs["CRPS"]
    bar = verdict(f"at most {MOST_CRPS_TIMES}×", ratio <= MOST_CRPS_TIMES)
    table(CQR_COLUMNS, f'`Split("cqr").{call}`, 50 members', *times, f"{figure(ratio)}×", bar)


@pytest.mark.parametrize("kind", [Split, EpicScore, Adaptive])
@pytest.mark.parametrize("variable", ["temperature", "rain"])
def test_defaults(alternate, table, variable, kind):
    """Finding the bounds and learning the scale should at most double the cost of a fit."""
    rng = np.random.default_rng(0)
    centre = rng.standard_normal((CASES, 1, 5000), np.float32)
    members = centre + rng.standard_normal((CASES, 50, 5000), np.float32) / 2
    obs = centre[:, 0] + rng.standard_normal((CASES, 5000), np.float32)
    named = kind("cqr", bounds=None)
    if variable == "rain":
        members, obs = np.maximum(members, 0) ** 2, np.maximum(obs, 0) ** 2
        named = kind("normalized", bounds=(0, None))

    def fit(calibrator):
        return lambda: calibrator.fit(fq.Samples(members, 1), obs, dim=0, threads=1)

    intervals = fit(kind())().predict(fq.Samples(members, 1))
    assert 0.88 < ((intervals.lower <= obs) & (obs <= intervals.upper)).mean() < 0.96
    ours, theirs = alternate(fit(kind()), {"named": fit(named)}, 7)
    times = [figure(1e9 * seconds / obs.size) for seconds in (ours, theirs["named"])]
    ratio = ours / theirs["named"]
    case = f'`{kind.__name__}().fit`, {variable}, 50 members, beside `"{named.score}"`'
    table(DEFAULT_COLUMNS, case, *times, f"{figure(ratio)}×", verdict("at most 2×", ratio <= 2))
