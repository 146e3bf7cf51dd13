import dask.array as da
import numpy as np
import pytest
from scipy import stats

import fastuq as fq
from fastuq.diagnostics import pit_histogram, rank_histogram
from tests.labels.support import close, days, field


def ranks_by_hand(members, obs):
    counts = np.zeros(members.shape[-1] + 1)
    for row, y in zip(members, obs, strict=True):
        below, ties = (row < y).sum(), (row == y).sum()
        counts[below : below + ties + 1] += 1 / (ties + 1)
    return counts / len(obs)


def test_ties_are_shared():
    close(rank_histogram(fq.Samples([0, 0, 0, 1]), 0), [0.25, 0.25, 0.25, 0.25, 0])
    draws = np.random.default_rng(0).poisson(0.7, (300, 7))
    expected = ranks_by_hand(draws[:, 1:], draws[:, 0])
    close(rank_histogram(fq.Samples(draws[:, 1:]), draws[:, 0]), expected)


def test_missing_members_and_observations():
    close(
        rank_histogram(fq.Samples([[1, np.nan, np.nan], [1, 2, 3]]), [0, np.nan]), [0.5, 0.5, 0, 0]
    )
    assert np.isnan(rank_histogram(fq.Samples([1, 2]), np.nan)).all()
    with pytest.warns(RuntimeWarning, match="values has 1 invalid"):
        close(rank_histogram(fq.Samples([[1, np.inf], [1, 2]]), 3), [0, 0, 1])


@pytest.mark.parametrize("chunks", [None, {"time": 7, "x": 2, "ens": 1}])
def test_labels_dims_and_laziness(chunks):
    values, obs = field(time=days(20), x=[0, 1, 2], ens=4).round(), field(1, time=days(20)).round()
    forecast = fq.Samples(values.chunk(chunks) if chunks else values)
    result = rank_histogram(forecast, obs[::-1], dim="time")
    assert result.dims == ("x", "rank")
    assert bool(result.chunks) == bool(chunks)
    assert result["rank"].values.tolist() == [1, 2, 3, 4, 5]
    expected = [ranks_by_hand(values.values[:, x], obs.values) for x in range(3)]
    close(result.compute(), expected)
    close(rank_histogram(fq.Samples(values.values), obs.values[:, None], dim=0), expected)
    weighted = rank_histogram(forecast, obs, weights=values.x)
    close(weighted.compute(), np.average(expected, axis=0, weights=[0, 1, 2]))


def test_pit_of_each_type():
    obs = np.random.default_rng(0).normal(size=500)
    mixture = 0.25 * stats.norm.cdf(obs, -1, 1) + 0.75 * stats.norm.cdf(obs, 1, 2)
    for forecast, transformed in [
        (fq.Normal(0.3, 2), stats.norm.cdf(obs, 0.3, 2)),
        (fq.NormalMixture([-1, 1], [1, 2], 0, weights=[1, 3]), mixture),
        (fq.NormalInverseGamma(0.3, 1, 2, 3), stats.t.cdf(obs, 4, 0.3, np.sqrt(3))),
    ]:
        close(pit_histogram(forecast, obs, bins=7), np.histogram(transformed, 7, (0, 1))[0] / 500)


def test_pit_at_point_masses_and_ends():
    close(pit_histogram(fq.Normal(0, 0), 0, bins=4), [0.25] * 4)
    close(pit_histogram(fq.Normal(0, 0), [-1, 1, 1, 1], bins=4), [0.25, 0, 0, 0.75])
    empirical = fq.Samples([0, 1, 2], weights=[1, 2, 1], fair=False)
    close(pit_histogram(empirical, 1, bins=4), [0, 0.5, 0.5, 0])


def test_a_small_calibrated_ensemble_has_a_flat_pit():
    close(pit_histogram(fq.Samples([1, 2]), [0, 1.5, 3], bins=10), [0.1] * 10)


def test_errors():
    with pytest.raises(TypeError, match="pit_histogram"):
        rank_histogram(fq.Normal(0, 1), 0)
    with pytest.raises(ValueError, match="no ranks"):
        rank_histogram(fq.Samples([1, 2], weights=[1, 2]), 0)
    with pytest.raises(ValueError, match="bins must be at least 1"):
        pit_histogram(fq.Normal(0, 1), 0, bins=0)
    with pytest.raises(ValueError, match="not negative"):
        pit_histogram(fq.Normal(0, 1), [0, 1], weights=[1, -1])
    lazy = pit_histogram(fq.Normal(0, 1), [0, 1], weights=da.asarray([1, -1]))
    with pytest.raises(ValueError, match="not negative"):
        lazy.compute()
