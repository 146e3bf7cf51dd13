"""fastuq against other libraries, on one thread, through the public functions."""

import numpy as np
import properscoring
import pytest
import scores
import scoringrules
import xskillscore

import fastuq as fq
from bench import rivals
from bench.inputs import GLOBE, close, field, normals
from fastuq import conformal
from fastuq._engine.binding import active_isa

# scoringrules 0.10 needs the backend named, and 0.12 would rather it were not.
pytestmark = pytest.mark.filterwarnings("ignore:Passing backend:DeprecationWarning")

AVX512_BAR = 28
"""Against properscoring, in float32 with the members first."""


@pytest.mark.parametrize(
    ("case", "dtype", "axis", "bar"),
    [
        ("CRPS, 50 members × 721 × 1440", np.float32, 0, 12),
        ("same, members last", np.float32, -1, 8),
        ("same, float64", np.float64, 0, 6),
        ("same, float64, members last", np.float64, -1, None),
    ],
    ids=["first", "last", "first64", "last64"],
)
def test_crps(race, case, dtype, axis, bar):
    sizes = {"member": 50, **GLOBE} if axis == 0 else {**GLOBE, "member": 50}
    members, obs = field(0, dtype, **sizes), field(1, dtype, **GLOBE)
    x, y = members.values, obs.values
    fair = fq.score(fq.Samples(members), obs).values
    plain = fq.score(fq.Samples(members, fair=False), obs).values

    def agree(ours, theirs):  # Some of the rivals offer only the plain estimator.
        is_fair = abs(float(theirs.mean()) - fair.mean()) < abs(float(theirs.mean()) - plain.mean())
        close(1e-3)(ours if is_fair else plain, theirs)

    others = {
        "scoringrules (Numba, `pwm`)": (
            lambda: scoringrules.crps_ensemble(y, x, axis, estimator="pwm", backend="numba"),
            bar,
        ),
        "properscoring": (
            lambda: properscoring.crps_ensemble(y, x, axis=axis),
            AVX512_BAR if bar == 12 and active_isa() == "avx512" else bar,
        ),
        "NumPy sort and dot": (lambda: rivals.sorted_crps(x, y, axis), None),
    }
    if bar == 12:
        others["scoringrules (Numba, `qd`)"] = (
            lambda: scoringrules.crps_ensemble(y, x, axis, estimator="qd", backend="numba"),
            None,
        )
        others["xskillscore"] = (lambda: xskillscore.crps_ensemble(obs, members, dim=[]), None)
        others["scores"] = (
            lambda: scores.probability.crps_for_ensemble(
                members, obs, "member", method="fair", preserve_dims="all"
            ),
            None,
        )
    race(
        case,
        y.size,
        lambda: fq.score(fq.Samples(members), obs, threads=1),
        others,
        agree,
    )


@pytest.mark.parametrize(("count", "missing"), [(11, 0), (31, 0), (51, 0), (51, 0.01)])
def test_crps_of_other_ensembles(race, count, missing):
    members, obs = field(member=count, lat=361, lon=1440), field(1, lat=361, lon=1440)
    x, y = members.values, obs.values
    x.flat[np.random.default_rng(2).integers(x.size, size=int(missing * x.size))] = np.nan
    race(
        f"CRPS, {count} members" + (", 1 % missing" if missing else ""),
        y.size,
        lambda: fq.score(fq.Samples(members, fair=False), obs, threads=1),
        {"properscoring": (lambda: properscoring.crps_ensemble(y, x, axis=0), None)},
        close(1e-3),
    )


@pytest.mark.parametrize(
    ("models", "beta", "points", "hyp1f1_bar", "loop_bar"),
    [(10, 1.0, 100_000, 130, 12), (50, 1.0, 20_000, None, 15), (10, 0.5, 50_000, 60, None)],
)
def test_normal_decomposition(race, models, beta, points, hyp1f1_bar, loop_bar):
    mu, sigma = normals(model=models, point=points)
    by_point = [np.ascontiguousarray(array.values.T) for array in (mu, sigma)]
    others = {}
    if hyp1f1_bar:
        call = lambda: rivals.hyp1f1_decomposition(mu.values, sigma.values, beta)  # noqa: E731
        others["broadcast `hyp1f1`"] = (call, hyp1f1_bar)
    if loop_bar:
        others["Numba `erf` loop"] = (lambda: rivals.erf_loop_decomposition(*by_point), loop_bar)
    rule = "CRPS" if beta == 1 else f"Energy (β = {beta})"
    race(
        f"{rule} decomposition, {models} normal members",
        points,
        lambda: fq.decompose(fq.Normal(mu, sigma), "model", fq.Energy(beta), threads=1).epistemic,
        others,
        close(1e-4),
    )


@pytest.mark.parametrize(
    ("case", "spread", "bar"),
    [
        ("Gaussian kernel score, 50 members", 1, 20),
        ("same, too widely spread for waves", 5, None),
    ],
    ids=["waves", "pairs"],
)
def test_gaussian_score(race, case, spread, bar):
    members, obs = spread * field(member=50, point=100_000), spread * field(1, point=100_000)
    rule = fq.GaussianKernel(np.sqrt(2))

    def rival():
        x, y = members.values, obs.values
        return scoringrules.gksuv_ensemble(y, x, 0, estimator="fair", backend="numba")

    race(
        case,
        obs.size,
        lambda: fq.score(fq.Samples(members), obs, rule, threads=1),
        {"scoringrules (Numba, `fair`)": (rival, bar)},
        close(1e-3),
    )


def test_sample_decomposition(race):
    samples = field(model=10, member=50, point=50_000)
    race(
        "CRPS decomposition, 10 models × 50 samples",
        50_000,
        lambda: fq.decompose(fq.Samples(samples), "model", threads=1).epistemic,
        {"NumPy sort and dot": (lambda: rivals.sorted_decomposition(samples.values), 5)},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-4),
    )


@pytest.mark.parametrize(("points", "size"), [(1, 285_000), (100_000, 2)], ids=["field", "wind"])
def test_energy_score(race, points, size):
    members, obs = field(point=points, member=50, part=size), field(1, point=points, part=size)
    x, y = members.values, obs.values
    others = {
        "scoringrules (Numba, `fair`)": (
            lambda: scoringrules.es_ensemble(y, x, estimator="fair", backend="numba"),
            10 if points == 1 else None,
        )
    }
    if points == 1:
        others["centred BLAS Gram matrix"] = (lambda: rivals.gram_energy_score(x[0], y[0]), 1.3)
    what = "one vector of 285,000 (a component)" if points == 1 else "wind (u, v)"
    race(
        f"Energy score, 50 members, {what}",
        max(points, size),
        lambda: fq.score(fq.Samples(members), obs, "energy", vector_dims="part", threads=1),
        others,
        close(1e-3),
    )


def test_conformal_thresholds(race):
    sizes = {"time": 365, "lat": 360, "lon": 440}
    forecast, obs = field(**sizes), field(1, **sizes)
    rank = 330  # The ceiling of 366 × 0.9.

    def rival():
        errors = np.abs(obs.values - forecast.values)
        return np.partition(errors, rank - 1, axis=0)[rank - 1]

    race(
        "Conformal thresholds, 365 cases (`Split.fit`)",
        360 * 440,
        lambda: conformal.Split().fit(forecast, obs, dim="time", threads=1).thresholds,
        {"NumPy `partition`": (rival, 4)},
        lambda ours, theirs: close(1e-5)(np.squeeze(ours), theirs),
    )
