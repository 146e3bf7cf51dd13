"""The parametric types' CRPS against scoringrules, and the cost of their quadrature."""

import numpy as np
import pytest
import scoringrules as sr

import fastuq as fq
from bench.conftest import figure, verdict

SIZES = {"a year of fields": 160 * 220 * 365, "in cache": 500_000}
QUADRATURE = ("By quadrature", "µs a point")


def bounded(wrapper, family):
    return lambda mu, scale: wrapper(family(mu, scale), 0)


# Ours, theirs, their bounds, and the bar. Their logistic gives NaN without an upper bound.
CASES = {
    "Logistic": (fq.Logistic, sr.crps_logistic, (), 5),
    "Censored logistic": (bounded(fq.Censored, fq.Logistic), sr.crps_clogistic, (0.0, 60.0), 5),
    "Censored normal": (bounded(fq.Censored, fq.Normal), sr.crps_cnormal, (0.0,), 5),
    "Truncated logistic": (
        bounded(fq.Truncated, fq.Logistic),
        sr.crps_tlogistic,
        (0.0, 60.0),
        None,
    ),
    "Truncated normal": (bounded(fq.Truncated, fq.Normal), sr.crps_tnormal, (0.0,), None),
}


def inputs(shape, dtype=np.float64):
    rng = np.random.default_rng(0)
    arrays = rng.uniform(-1, 3, shape), rng.uniform(0.5, 2, shape), rng.uniform(0, 4, shape)
    return [array.astype(dtype) for array in arrays]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "size"), [("Logistic", "a year of fields"), *((name, "in cache") for name in CASES)]
)
def test_crps(race, name, size, dtype):
    make, rival, bound, bar = CASES[name]
    mu, scale, obs = inputs(SIZES[size], dtype)

    def theirs():
        with np.errstate(all="ignore"):
            return rival(obs, mu, scale, *bound, backend="numpy")

    race(
        f"{name} CRPS, {dtype}, {size}",
        SIZES[size],
        lambda: fq.score(make(mu, scale), obs, threads=1),
        {"scoringrules": (theirs, bar)},
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3 if dtype == "float32" else 1e-9),
    )


@pytest.mark.parametrize("case", ["decompose, 20 refits", "Gaussian kernel score"])
def test_quadrature(benchmark, table, case):
    points = 1000
    mu, scale, obs = inputs(points)
    if case.startswith("decompose"):
        mu = mu + np.random.default_rng(1).normal(0, 0.1, (20, points))
    rain = fq.Squared(fq.Censored(fq.Logistic(mu, scale / 2), 0))
    call = {
        "decompose, 20 refits": lambda: fq.decompose(rain, 0, threads=1),
        "Gaussian kernel score": lambda: fq.score(rain, obs, fq.GaussianKernel(3), threads=1),
    }[case]
    benchmark.pedantic(call, rounds=3, warmup_rounds=1)
    took = figure(1e6 * benchmark.stats.stats.min / points)
    table(QUADRATURE, f"Squared censored logistic: {case}", took)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", [fq.Logistic, fq.Normal])
def test_squared(alternate, table, family, dtype):
    points = SIZES["in cache"]
    mu, scale, obs = inputs(points, dtype)
    rain = fq.Squared(fq.Censored(family(mu, scale / 2), 0))
    members = fq.Samples(np.random.default_rng(1).random((25, points), np.float32), 0)
    single = obs.astype(np.float32)
    ours, others = alternate(
        lambda: fq.score(rain, obs, threads=1),
        {"members": lambda: fq.score(members, single, threads=1)},
    )
    cost = ours / others["members"]
    columns = ("CRPS of a squared censored forecast", "ns a point", "To 25 members' CRPS", "Bar")
    shown = figure(1e9 * ours / points), f"{figure(cost)}×", verdict("at most 5×", cost <= 5)
    table(columns, f"{family.KIND}, {dtype}", *shown)
