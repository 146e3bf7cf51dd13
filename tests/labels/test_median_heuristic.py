import itertools

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.distance import pdist

import fastuq as fq
from tests.labels.support import close, field

# The median of |X − X'| for standard normal X and X'.
NORMAL_MEDIAN = np.sqrt(2) * stats.norm.ppf(0.75)


def test_small_samples_give_the_exact_median():
    values = field(x=5, ens=4, c=2).values
    scalar = np.median([pdist(point[:, :1]) for point in values])
    close(fq.median_heuristic(fq.Samples(values[..., 0])), scalar)
    joint = np.median([pdist(point) for point in values])
    close(fq.median_heuristic(fq.Samples(values, 1), vector_dims=2), joint)
    marginal = np.median([pdist(point[:, [c]]) for point in values for c in (0, 1)])
    rule = fq.Marginal("gaussian")
    close(fq.median_heuristic(fq.Samples(values, 1), vector_dims=2, rule=rule), marginal)
    close(fq.median_heuristic(values), np.median(pdist(values.reshape(-1, 1))))
    close(fq.median_heuristic(values, vector_dims=2), np.median(pdist(values.reshape(-1, 2))))


def test_dry_days_missing_values_and_clipping():
    assert fq.median_heuristic(fq.Samples([0, 0, 0, 0, 0, 0, 1])) == 1
    assert fq.median_heuristic(fq.Samples([[0, 2, np.nan, np.inf], [np.nan] * 4])) == 2
    rule = fq.ThresholdWeighted("gaussian", lower=9)
    assert fq.median_heuristic(fq.Samples([0, 10]), rule=rule) == 1
    for forecast in (fq.Samples([1, 1, 1]), fq.Samples([np.nan] * 2), 3.0, np.empty(0)):
        with pytest.raises(ValueError, match=r"GaussianKernel\(gamma="):
            fq.median_heuristic(forecast)


def test_every_type_matches_its_distribution():
    rng = np.random.default_rng(0)
    offsets = 100 * rng.normal(size=50_000)
    draws = offsets[:, None] + 3 * rng.normal(size=(offsets.size, 5))
    for forecast in (
        fq.Normal(offsets, 3),
        fq.Samples(draws),
        fq.NormalMixture([0, 50], 3, 0, weights=[1, 0]),
        [fq.Samples(draws), fq.Normal(offsets, 3)],
        draws[:, 0] - offsets,
    ):
        np.testing.assert_allclose(fq.median_heuristic(forecast), 3 * NORMAL_MEDIAN, rtol=0.02)
    t = stats.t(4, scale=np.sqrt(3 * 2 / 2)).rvs((2, 200_000), random_state=rng)
    gamma = fq.median_heuristic(fq.NormalInverseGamma(0, 1, 2, 3))
    np.testing.assert_allclose(gamma, np.median(abs(t[0] - t[1])), rtol=0.02)


def test_models_are_mixed_by_weight():
    models = fq.Normal([0.0, 100.0, 200.0], 1.0)
    np.testing.assert_allclose(fq.median_heuristic(models, 0), 100, rtol=0.02)
    gamma = fq.median_heuristic(models, 0, weights=[0, 1, 0])
    np.testing.assert_allclose(gamma, NORMAL_MEDIAN, rtol=0.02)


def test_a_whole_field_as_one_vector():
    gamma = fq.median_heuristic(fq.Samples(field(ens=6, y=200, x=300)), vector_dims=("y", "x"))
    np.testing.assert_allclose(gamma, np.sqrt(2 * 200 * 300), rtol=0.03)


def test_chunks_axis_order_and_storage_leave_no_trace(tmp_path):
    values = field(time=12, y=60, x=60, ens=4)
    values.to_netcdf(tmp_path / "values.nc")
    with xr.open_dataarray(tmp_path / "values.nc") as stored:
        forms = [values, values.T, values.chunk(y=25, ens=1), values.values.swapaxes(1, 2), stored]
        assert len({fq.median_heuristic(fq.Samples(form)) for form in forms}) == 1
    pooled = [values[..., 0].transpose(*o) for o in itertools.permutations(["time", "y", "x"])]
    assert len({fq.median_heuristic(form) for form in pooled[:3]}) == 1


def test_each_verb_takes_its_own_source():
    wide, narrow, obs = field(0, x=6, ens=4) * 9, field(1, x=6, ens=3), field(2, x=6)

    def spread(values):
        return np.median([pdist(point[:, None]) for point in values.values])

    close(fq.score(fq.Samples(wide), obs, "gaussian").gamma, np.median(pdist(obs.values[:, None])))
    close(fq.entropy(fq.Samples(wide), "gaussian").gamma, spread(wide))
    close(fq.divergence(fq.Samples(wide), fq.Samples(narrow), "gaussian").gamma, spread(narrow))
    result = fq.decompose(fq.Samples(wide), "x", "gaussian")
    close(result.total.gamma, np.median(pdist(wide.values.reshape(-1, 1))))
