"""Calls that should cost little more than a simpler one, and the rules that need a quadrature."""

import functools

import numpy as np
import pytest

import fastuq as fq
from bench.conftest import figure, verdict
from bench.inputs import GLOBE, close, field, normals

COLUMNS = ("Call, 50 members", "ns a point", "Compared with", "Time", "Bar")
QUADRATURES = ("Decomposition by quadrature, in float64", "ns a point")


def scoring(values, obs, rule="crps", **options):
    return functools.partial(fq.score, fq.Samples(values, **options), obs, rule, threads=1)


@pytest.fixture
def compare(alternate, table):
    def run(name, call, other_name, other, bar):
        points = call().size
        other()
        mine, others = alternate(call, {"other": other})
        ratio = mine / others["other"]
        shown = verdict(f"at most {bar}×", ratio <= bar) if bar else ""
        table(COLUMNS, name, figure(1e9 * mine / points), other_name, f"{ratio:.2f}×", shown)

    return run


@pytest.fixture(scope="module")
def globe():
    return field(member=50, **GLOBE), field(1, **GLOBE)


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 1), ("int16", 100)])
def test_narrow_types(compare, globe, dtype, scale):
    narrow = [(scale * array).astype(dtype) for array in globe]
    single = scoring(*(array.astype(np.float32) for array in narrow))
    close(1e-5)(scoring(*narrow)(), single())
    compare(f"CRPS of {dtype}", scoring(*narrow), "float32", single, 1.5)


def test_float64_observations(compare, globe):
    members, obs = globe
    mixed = scoring(members, obs.astype(np.float64))
    close(1e-5)(mixed(), scoring(*globe)())
    compare("CRPS of float32 against float64", mixed, "float32", scoring(*globe), None)


def test_member_weights(compare, globe):
    members, obs = globe
    weights = 1 + np.arange(50) % 3
    repeated = members[:, :2].isel(member=np.repeat(np.arange(50), weights)).drop_vars("member")
    close(1e-5)(
        scoring(members[:, :2], obs[:2], weights=weights, fair=False)(),
        scoring(repeated, obs[:2], fair=False)(),
    )
    weighted = scoring(members, obs, weights=weights)
    compare("CRPS with member weights", weighted, "no weights", scoring(*globe), 2.5)


def test_user_kernel(compare):
    inputs = field(member=50, point=30_000), field(1, point=30_000)
    own = scoring(*inputs, fq.Kernel(lambda a, b: abs(a - b)))
    close(1e-5)(own(), scoring(*inputs)())
    built_in = scoring(*inputs, fq.Energy(0.5))
    compare("`Kernel(lambda a, b: abs(a - b))`", own, "`Energy(0.5)`", built_in, 4)


@pytest.mark.parametrize("name", ["Log rule, BMA, 10 normals", "Gaussian kernel, evidential"])
def test_quadratures(alternate, table, name):
    points = 10_000
    mu, sigma = (array.astype(float) for array in normals(model=10, point=points))
    if "BMA" in name:
        call = functools.partial(
            fq.decompose, fq.Normal(mu, sigma), "model", "log", estimator="bma", threads=1
        )
    else:
        nu, alpha, beta = sigma.values[:3]
        evidential = fq.NormalInverseGamma(mu.values[0], nu, 1 + 2 * alpha, beta)
        call = functools.partial(fq.decompose, evidential, rule=fq.GaussianKernel(1.0), threads=1)
    call()
    table(QUADRATURES, name, figure(1e9 * alternate(call, {}, rounds=7)[0] / points))
