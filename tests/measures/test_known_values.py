"""Values worked out beforehand, on made-up and on real forecasts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.measures import cases

MU, SIGMA = [0.0, 1.0, 3.0], [1.0, 2.0, 0.5]
# Aleatoric and epistemic of the normals, the same of the samples, and the mixture's score at 2.
WORKED = {
    "crps": (0.658221180806, 0.750288149302, 1.70833333333, 0.0833333333333, 0.572187523695),
    "energy": (0.508640514093, 0.303114253838, 0.850768764409, 0.042514281834, 0.529947850113),
    "gaussian": (0.202804377346, 0.215414923174, 0.390746701456, 0.019672075174, 0.243607661775),
    "squared_error": (1.75, 3.11111111111, 7.95833333333, 1.5, 0.444444444444),
}


@pytest.mark.parametrize("name", WORKED)
def test_worked_values(name, isa):
    rule = cases.KERNEL_RULES[name].public
    normals = fq.decompose(fq.Normal(MU, SIGMA), 0, rule)
    samples = fq.decompose([fq.Samples([0, 1, 5]), fq.Samples([2, 4, 4, 9])], rule=rule)
    score = fq.score(fq.NormalMixture(MU, SIGMA, 0), 2, rule)
    found = [*normals[1:], *samples[1:], score]
    np.testing.assert_allclose(found, WORKED[name], rtol=5e-12, atol=5e-13)


def test_worked_log_values(isa):
    _, *parts = fq.decompose(fq.Normal(MU, SIGMA), 0, "log")
    np.testing.assert_allclose(parts, [1.4189385332, 4.54513888889], rtol=1e-11)
    bma = fq.decompose(fq.Normal(MU, SIGMA), 0, "log", estimator="bma")
    assert bma.epistemic == pytest.approx(0.4908207081, abs=1e-10)


def test_the_mean_distance_between_ragged_models(isa):
    models = [fq.Samples(x) for x in ([0, 1, 5], [2, 4, 4, 9], [7, 8])]
    u = fq.decompose(models, unbiased=True)
    assert u.epistemic + 2 * u.aleatoric == pytest.approx(151 / 36, rel=1e-12)


PRESSURE = (101325 + 0.37 * np.arange(50)).astype(np.float32)
MASKED = np.ma.masked_array([1, 3, 9.97e36], [False, False, True])
ROOT_TWO = {"rule": fq.GaussianKernel(2**0.5)}
VECTORS = {"rule": "energy", "vector_dims": 1}
# Members, observation, options, fair score, plain score, and the digits given.
AWKWARD = {
    "floats": ([0.0, 1.0, 5.0], 3.0, {}, 2 / 3, 11 / 9, 12),
    "int64": (np.array([0, 1, 5]), np.int64(3), {}, 2 / 3, 11 / 9, 12),
    "nan": ([1, 3, np.nan], 2, {}, 0, 0.5, 12),
    "masked": (MASKED, 2, {}, 0, 0.5, 12),
    "dry": ([0, 0, 0, 1], 0, {}, 0, 0.0625, 12),
    "uint8": (np.array([1, 3, 200], np.uint8), np.uint8(2), {}, 1 / 3, 202 / 9, 11),
    "pressure": (PRESSURE, np.float32(101334), {}, 1.47995, 1.54285, 5),
    "gaussian": ([1, 3], 2, ROOT_TWO, -0.03886302, 0.17730316, 8),
    "vectors": ([[3, 4], [0, 0], [np.nan, 1]], [0, 0], VECTORS, 0, 1.25, 12),
    "objects": (np.array([0, 1.0, 5], object), 3, {}, 2 / 3, 11 / 9, 12),
    "numerals": (np.array(["0", "1", "5"]), 3, {}, 2 / 3, 11 / 9, 12),
    "big-endian": (np.array([0, 1, 5], ">f8"), 3, {}, 2 / 3, 11 / 9, 12),
    "float16": (np.array([0, 1, 5], np.float16), 3, {}, 2 / 3, 11 / 9, 12),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_numbers(name, isa):
    members, obs, options, fair, plain, digits = AWKWARD[name]
    found = [fq.score(fq.Samples(members, 0, fair=f), obs, **options) for f in (True, False)]
    np.testing.assert_allclose(found, [fair, plain], rtol=0, atol=10.0**-digits)
    assert found[0].dtype == (np.float32 if name == "pressure" else np.float64)


def test_a_blend_of_fair_and_plain():
    assert fq.score(fq.Samples([0, 1, 5], fair=0.95), 3) == pytest.approx(25 / 36, rel=1e-12)


def test_one_member_is_a_point_forecast(isa):
    assert fq.score(fq.Samples([5], fair=False), 2) == 3
    with pytest.raises(ValueError, match="fair=False"):
        fq.score(fq.Samples([5]), 2)


def test_zero_sigma_is_a_point_mass(isa):
    np.testing.assert_array_equal(fq.score(fq.Normal(0, 0), [1, 0]), [1, 0])


def test_the_median_heuristic_survives_dry_days():
    # Distances of 0, 0, 0, 1, 1, 1; then a median of 0, which gives way to the other distances.
    assert fq.median_heuristic(fq.Samples([0, 0, 0, 1])) == 0.5
    assert fq.median_heuristic(fq.Samples([0, 0, 0, 0, 1])) == 1


def test_words_are_an_error_that_names_the_argument():
    with pytest.raises((TypeError, ValueError), match="obs"):
        fq.score(fq.Samples([0, 1, 5]), np.array("rain"))
    with pytest.raises((TypeError, ValueError), match="values"):
        fq.score(fq.Samples(np.array(["wet", "dry"], object)), 1)


@pytest.mark.parametrize("shape", [(1000, 2000), (1, 100_000)])
def test_many_members(shape, isa):
    x = np.random.default_rng(0).normal(size=shape)
    n = shape[1]
    entropy = np.sort(x) @ (2.0 * np.arange(1, n + 1) - n - 1) / (n * (n - 1))
    distance = np.abs(x - 0.3).mean(-1)
    cases.assert_close(fq.score(fq.Samples(x), 0.3), distance - entropy, distance, 1e-12)


def test_magdeburg(data_dir, isa):
    table = pd.read_csv(data_dir / "stations" / "Magdeburg.csv")
    members = table.filter(regex=r"^forc\.\d+$")
    complete = members.notna().all(axis=1) & table["obs"].notna()
    crps = fq.score(fq.Samples(members[complete]), table["obs"][complete])
    assert members.shape[1] == 50
    assert crps.mean() == pytest.approx(0.980, abs=5e-4)


@pytest.mark.filterwarnings("ignore:.*too few for the fair:RuntimeWarning")
@pytest.mark.parametrize("fair", [True, False])
def test_ragged_climate_runs(data_dir, fair, isa):
    with xr.open_dataset(data_dir / "formats" / "cmip5_tas_pnw_mon.nc") as file:
        tas = file.tas.load()
    u = fq.decompose(fq.Samples(tas, "run", fair=fair), "model")
    points = tas.transpose("scen", "time", "model", "run").values.reshape(u.total.size, -1)
    found = np.stack([u[p].transpose("scen", "time").values.ravel() for p in cases.PARTS], -1)
    empty = np.isnan(points).all(axis=1)
    assert np.isnan(found[empty]).all()
    chosen = np.flatnonzero(~empty)[:: (~empty).sum() // 5]
    values = points[chosen].reshape(len(chosen), tas.sizes["model"], -1, 1).astype(float)
    exact = cases.Call("pairwise", cases.CRPS, [cases.Forecast("Samples", (values,), fair=fair)])
    expected, sizes = cases.expect_once(("cmip5", fair), [exact])[0]
    cases.assert_close(found[chosen], expected, sizes, cases.BOUND[found.dtype.type])
