"""The score models behind the public calibrator."""

import numpy as np
import pytest
from scipy import stats

from fastuq import conformal


@pytest.mark.parametrize("noise", [stats.norm, stats.cauchy], ids=["suited", "misspecified"])
def test_coverage_is_nominal_on_exchangeable_data(name, noise):
    """Groups share one fit and have independent thresholds, so they act as many repeats."""
    rng = np.random.default_rng(0)
    groups, each = 200, 100

    def sample(count):
        x = rng.uniform(size=(groups * count, 1))
        return x, noise(x[:, 0], 0.2 + x[:, 0]), np.arange(len(x)) % groups

    x, truth, labels = sample(each)
    calibrator = conformal.EpicScore("absolute", model=name, holdout=len(x) - 200)
    calibrator.fit(np.zeros(len(x)), truth.rvs(random_state=rng), dim=0, features=x, groups=labels)
    x, truth, labels = sample(10)
    intervals = calibrator.predict(np.zeros(len(x)), features=x, groups=labels)
    coverage = (truth.cdf(intervals.upper) - truth.cdf(intervals.lower)).reshape(-1, groups).mean(0)
    error = 3 * stats.sem(coverage)
    assert error < 0.012
    assert 0.9 - error <= coverage.mean() <= 0.9 + 1 / each + error


def sparse_middle(rng, rows):
    """The data of the EPICSCORE paper's figure 1: x, y, and whether a row is in the middle."""
    part = rng.choice(3, rows, p=[0.425, 0.15, 0.425])
    places = [rng.uniform(0, 1.5, rows), 1.5 + 6.5 * rng.beta(8, 8, rows), rng.uniform(8, 10, rows)]
    x = np.choose(part, places)
    return x, rng.normal(2 * np.sin(x), np.where(part == 1, 2.1, 0.1)), part == 1


@pytest.mark.parametrize("name", ["gp", "bart", "mdn"], indirect=True)
def test_intervals_widen_and_cover_better_where_data_are_sparse(name, tmp_path):
    rng = np.random.default_rng(0)
    (known, seen, _), (x, y, _), (new, obs, middle) = (sparse_middle(rng, 1000) for _ in range(3))
    past, future = (seen[np.abs(at[:, None] - known).argsort()[:, :10]].mean(1) for at in (x, new))
    plain = conformal.Split("absolute").fit(past, y, dim=0).predict(future)
    calibrator = conformal.EpicScore("absolute", model=name, default_features=False)
    calibrator.fit(past, y, dim=0, features=x[:, None]).save(tmp_path / "cal.nc")
    epic = calibrator.predict(future, features=new[:, None])

    width = [(i.upper - i.lower)[middle].mean() for i in (plain, epic)]
    coverage = [((i.lower <= obs) & (obs <= i.upper))[middle].mean() for i in (plain, epic)]
    print(f"{name}: width {np.round(width, 2)}, coverage {np.round(coverage, 2)}")
    assert width[1] > 1.5 * width[0]
    assert coverage[1] > coverage[0] + 0.15

    again = conformal.load(tmp_path / "cal.nc").predict(future, features=new[:, None])
    np.testing.assert_array_equal([again.lower, again.upper], [epic.lower, epic.upper])
