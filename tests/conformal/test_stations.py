"""Real ensembles: the first half of the complete rows calibrates, and the second half tests."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate


def halves(data_dir, name):
    table = pd.read_csv(data_dir / "stations" / name, dtype={"date": str})
    columns = list(table.filter(regex=r"^(forc\.|P)\d+$"))
    table = table.dropna(subset=["obs", *columns])
    time = {"time": pd.to_datetime(table.date).to_numpy()}
    members = xr.DataArray(table[columns].to_numpy(), time, ("time", "member"))
    half = len(table) // 2
    return members[:half], members[half:], xr.DataArray(table.obs.to_numpy(), time, "time")


def verified(calibrator, past, new, obs):
    intervals = calibrator.fit(fq.Samples(past), obs, dim="time").predict(fq.Samples(new))
    metrics = evaluate(intervals, obs, alpha=0.1)
    return float(metrics.interval_score), float(metrics.coverage)


@pytest.mark.parametrize(("name", "bar"), [("Magdeburg.csv", 6.45), ("rain.csv", 7.2)])
def test_the_default_epicscore(data_dir, name, bar):
    data = halves(data_dir, name)
    score, coverage = np.median([verified(EpicScore(seed=s), *data) for s in range(20)], axis=0)
    print(f"{name}: interval score {score:.3f}, coverage {coverage:.3f}")
    assert score <= bar
    assert coverage >= 0.88


@pytest.mark.parametrize(
    ("name", "score", "expected"),
    [
        ("Magdeburg.csv", "cqr", (6.418, 0.907)),
        ("rain.csv", "absolute", (12.481, 0.922)),
        ("rain.csv", "cqr", (8.022, 0.929)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*highest spread")
def test_split_matches_an_independent_implementation(data_dir, name, score, expected):
    assert verified(Split(score), *halves(data_dir, name)) == pytest.approx(expected, abs=1e-3)


def test_split_agrees_with_exact_arithmetic_up_to_ties(data_dir):
    """Values are in tenths of a degree, so 500 times the error of the mean is a whole number."""
    past, new, obs = halves(data_dir, "Magdeburg.csv")
    sums = np.rint(10 * np.concatenate([past, new])).sum(axis=1)
    errors = np.abs(sums - 50 * np.rint(10 * obs.values))
    threshold = np.sort(errors[: len(past)])[-(-9 * (len(past) + 1) // 10) - 1]
    below, tied = ((op(errors[len(past) :], threshold)).mean() for op in (np.less, np.equal))
    assert tied > 0
    assert below <= verified(Split(), past, new, obs)[1] <= below + tied + 1e-12


def test_adaptive_updated_daily(data_dir):
    past, new, obs = halves(data_dir, "Magdeburg.csv")
    y, covered = obs.values[len(past) :], []
    calibrator = Adaptive().fit(fq.Samples(past.values), obs.values[: len(past)], dim=0)
    for day, members in enumerate(new.values):
        issued = calibrator.predict(fq.Samples(members))
        calibrator.update(issued, y[day], case=day)
        covered.append(issued.lower <= y[day] <= issued.upper)
    print(f"Adaptive: coverage {np.mean(covered):.4f}")
    assert 0.89 <= np.mean(covered) <= 0.91
