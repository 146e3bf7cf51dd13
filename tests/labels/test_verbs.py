import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._run import planning
from tests.labels import support
from tests.labels.support import close, crps, days, decomposition, energy, field, leads


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_any_order_of_axes(order):
    values, weights = normal(3, 5, 4), [1, 2, 3]
    forecast = fq.Samples(values.transpose(order), dim=order.index(2) - 3)
    result = fq.decompose(forecast, order.index(0), weights=weights)
    aleatoric, epistemic = decomposition(list(values), weights)
    close(result, (aleatoric + epistemic, aleatoric, epistemic))
    assert result._fields == ("total", "aleatoric", "epistemic")


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_any_order_of_vector_axes(order):
    values, obs = normal(2, 5, 3, 4), normal(2, 3, 4, seed=1)
    forecast = fq.Samples(values.transpose(order), dim=order.index(1))
    laid = obs.transpose([(0, None, 1, 2)[axis] for axis in order if axis != 1])
    result = fq.score(forecast, laid, "energy", vector_dims=(order.index(2), order.index(3)))
    close(result, energy(values.reshape(2, 5, 12), obs.reshape(2, 12)))


def test_labelled_vectors_are_matched_by_label():
    values = field(wind=["u", "v"], ens=4, time=3, lat=[0.0, 1.0])
    obs = field(1, time=3, wind=["u", "v"], lat=[0.0, 1.0])
    result = fq.score(fq.Samples(values), obs[:, ::-1, ::-1], vector_dims=["lat", "wind"])
    members = values.transpose("time", "ens", "wind", "lat").values.reshape(3, 4, 4)
    close(result, energy(members, obs.values.reshape(3, 4)))
    assert not result.coords
    with pytest.raises(ValueError, match="obs lacks the vector_dims"):
        fq.score(fq.Samples(values), obs.isel(wind=0, drop=True), vector_dims="wind")


def test_a_users_kernel_sees_the_components_in_the_order_named():
    values = normal(5, 2, 3)
    rule = fq.Kernel(lambda x, y: abs(x[1] - y[1]))
    close(
        fq.entropy(fq.Samples(values, 0), rule, vector_dims=(2, 1)),
        support.entropy(values[:, 1, 0]),
    )


def test_weights_at_each_point():
    values, weights = normal(3, 5, 4), normal(3, 5, seed=1) ** 2
    expected = decomposition(list(values), list(weights))
    models = [fq.Samples(model) for model in values]
    labelled = xr.DataArray(values, dims=("model", "x", "ens"), coords={"x": np.arange(5)})
    table = labelled.isel(ens=0).copy(data=weights)[:, ::-1]
    listed = [fq.Samples(model) for model in labelled]
    for result in (
        fq.decompose(fq.Samples(values), 0, weights=weights),
        fq.decompose(fq.Samples(values), 0, weights=weights[..., None]),
        fq.decompose(models, weights=weights),
        fq.decompose(models, weights=list(weights)),
        fq.decompose(fq.Samples(labelled), "model", weights=table.T),
        fq.decompose(listed, weights=table.T),
        fq.decompose(listed, weights=list(table)),
    ):
        close((result.aleatoric, result.epistemic), expected)


def test_weights_by_name_and_member_weights():
    values = field(model=["a", "b"], ens=3)
    result = fq.decompose(fq.Samples(values), "model", weights={"b": 3, "a": 1})
    close(result.aleatoric, decomposition(list(values.values), [1, 3])[0])
    for forecast in (
        fq.Samples(values.T, weights=[1, 0, 1]),
        fq.Samples(values.values.T, 0, weights=[1, 0, 1]),
    ):
        close(fq.entropy(forecast), support.entropy(values.values[:, ::2]))


def test_a_list_mixes_types_sizes_and_plain_numbers():
    values = field(x=3, ens=4)
    result = fq.decompose(
        [fq.Normal(1.0, 2.0), fq.Samples(values), fq.Samples([0, 1, 5])], rule="squared_error"
    )
    close(result.aleatoric, (4 + values.var("ens", ddof=1) + 7) / 3)


def test_a_forecast_without_labels_serves_labelled_observations():
    obs = field(time=days(3))
    result = fq.score(fq.Samples([0, 1, 5]), obs)
    close(result, crps(np.array([0, 1, 5]), obs.values))
    assert result.dims == ("time",)


def test_gamma_as_a_sweep_and_at_each_point():
    values, gammas = field(x=[0, 1, 2], ens=4), np.array([0.5, 2.0])

    def expected(gamma):
        gaps = values.values[:, :, None] - values.values[:, None, :]
        return -np.expm1(-((gaps / gamma[..., None, None]) ** 2)).sum(axis=(-2, -1)) / 24

    def entropy(data, gamma):
        return fq.entropy(fq.Samples(data), fq.GaussianKernel(gamma))

    close(entropy(values.values, gammas[:, None]), expected(gammas[:, None]))
    for sweep in (gammas, xr.DataArray(gammas, dims="width")):
        result = entropy(values, sweep)
        close(result, expected(gammas[:, None]))
        close(result.coords["gamma"], gammas)
    each = values.x + 1.0
    close(entropy(values, each[::-1]), expected(each.values))
    with pytest.raises(ValueError, match="could be a sweep"):
        entropy(values, each.values)


@pytest.mark.parametrize("wrap", [np.asarray, lambda a: xr.DataArray(a, dims="x")])
def test_dtypes(wrap):
    single, double = wrap(np.ones(2, np.float32)), wrap(np.ones(2))
    for mu, sigma, obs, dtype in [
        (single, single, single, np.float32),
        (single, 0.1, 3, np.float32),
        (0.0, 1.0, single, np.float32),
        (single, double, single, np.float64),
        (single, single, double, np.float64),
        (single, single, double.astype("i2"), np.float64),
    ]:
        assert fq.score(fq.Normal(mu, sigma), obs).dtype == dtype
    assert fq.entropy(fq.Normal(single, 1), fq.GaussianKernel(0.1)).dtype == np.float32


def test_a_python_number_is_not_rounded_to_float32():
    forecast = fq.Normal(np.float32([101325.0]), 0)
    np.testing.assert_allclose(fq.score(forecast, 101325.001), [0.001], rtol=1e-6)


def test_no_points():
    assert fq.score(fq.Samples(np.empty((0, 3))), np.empty(0)).shape == (0,)
    assert fq.entropy(fq.Samples(field(x=0, ens=3).chunk())).compute().shape == (0,)


SERIES = pd.Series([1.0, 2.0], index=["a", "b"])
ENSEMBLE = fq.Samples(normal(2, 3, 4))
RUNS = fq.Samples(field(time=days(2), step=leads(1, 2), ens=3))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: fq.decompose(ENSEMBLE), ValueError, "no epistemic part.*entropy.*lagged"),
        (lambda: fq.decompose(fq.Normal([0, 1], 1)), ValueError, "dim="),
        (lambda: fq.decompose(ENSEMBLE, 2), ValueError, "own member dimension"),
        (lambda: fq.decompose(RUNS, "ens"), ValueError, "own member dimension"),
        (lambda: fq.decompose(RUNS, "model"), ValueError, "not one of the dimensions"),
        (lambda: fq.decompose(RUNS, "time"), ValueError, "valid time varies.*lagged"),
        (lambda: fq.decompose(RUNS, "step"), ValueError, "valid time varies"),
        (lambda: fq.decompose([ENSEMBLE] * 2, 0), ValueError, "dim must be left out"),
        (lambda: fq.decompose([]), ValueError, "empty list"),
        (lambda: fq.decompose([ENSEMBLE, [1.0]]), TypeError, r"forecast\[1\]"),
        (lambda: fq.decompose([ENSEMBLE] * 2, weights=[1, 2, 3]), ValueError, "2 entries"),
        (lambda: fq.decompose([RUNS] * 2, weights=[1, 2, 3]), ValueError, "each of the 2"),
        (lambda: fq.decompose(fq.NormalInverseGamma(0, 1, 2, 1), 0), ValueError, "second order"),
        (lambda: fq.decompose([RUNS] * 2, weights=[0, 0]), ValueError, "all be zero"),
        (lambda: fq.decompose(ENSEMBLE, 0, weights=[0, 0]), ValueError, "all be zero"),
        (lambda: fq.score(fq.Normal(SERIES, 1), SERIES[::-1]), ValueError, "obs.*another order"),
        (lambda: fq.Normal(SERIES, SERIES[::-1]), ValueError, "sigma.*another order"),
        (lambda: fq.score(normal(3), 0), TypeError, r"Samples\(members\)"),
        (lambda: fq.score([ENSEMBLE], 0), TypeError, "list of models"),
        (lambda: fq.score(fq.Band(0, 1), 0), TypeError, "conformal"),
        (lambda: fq.score(ENSEMBLE, None), TypeError, "obs"),
        (lambda: fq.score(ENSEMBLE, "warm"), TypeError, "obs must hold real numbers"),
        (lambda: fq.score(ENSEMBLE, normal(4)), ValueError, r"forecast \(2, 3\), obs \(4,\)"),
        (lambda: fq.score(ENSEMBLE, normal(2, 4), vector_dims=1), ValueError, "components"),
        (lambda: fq.entropy(ENSEMBLE, vector_dims=2), ValueError, "vector_dims"),
        (lambda: fq.entropy(ENSEMBLE, vector_dims=(1, -2)), ValueError, "repeat"),
        (lambda: fq.divergence(ENSEMBLE, 0.0), TypeError, "truth must be a forecast"),
    ],
)
def test_bad_calls_are_refused(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_datasets_give_a_result_for_each_variable():
    data = xr.Dataset({"t": field(0, model=2, x=3, ens=4), "z": field(1, model=2, ens=4)})
    data["height"] = field(x=3)
    obs = xr.Dataset({"z": 1.0, "t": field(2, x=3), "other": 2.0})
    scores = fq.score(fq.Samples(data), obs)
    assert list(scores) == ["t", "z"]
    close(scores.t, crps(data.t.values, obs.t.values))
    close(fq.score(fq.Samples(data.z), obs), crps(data.z.values, 1.0))
    parts = fq.decompose(fq.Samples(data), "model")
    assert list(parts)[:4] == ["t_total", "t_aleatoric", "t_epistemic", "z_total"]
    close(parts.z_epistemic, decomposition(list(data.z.values))[1])
    close(fq.entropy(fq.Normal(data, abs(data)), "squared_error").z, data.z**2)
    with pytest.raises(ValueError, match="obs has no variable 'z'"):
        fq.score(fq.Samples(data), obs[["t"]])
    with pytest.raises(ValueError, match="the one variable 't'"):
        fq.score(fq.Samples(data), obs.t)


def test_blocks_give_the_same_values_and_one_warning(monkeypatch):
    monkeypatch.setattr(planning, "_BLOCK_BYTES", 256)
    values, obs = (
        field(time=days(5), step=leads(0, 1), lon=[0, 90, 180], ens=4),
        field(1, time=days(6), lon=[90, 0, -180]),
    )
    expected = crps(values.values, obs.values[np.add.outer(range(5), range(2))][..., [1, 0, 2]])
    values[::4, 0, 0, 0], expected[::4, 0, 0] = np.inf, np.nan
    with pytest.warns(RuntimeWarning, match="values has 2 invalid") as caught:
        close(fq.score(fq.Samples(values), obs), expected)
    assert len(caught) == 1
    split = normal(9, 2, 5, 3)
    result = fq.score(fq.Samples(split, 2), 0.5, vector_dims=(1, 3))
    close(result, energy(split.transpose(0, 2, 1, 3).reshape(9, 5, 6), np.full(6, 0.5)))


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_inputs_are_never_copied_whole(monkeypatch):
    monkeypatch.setattr(planning, "_BLOCK_BYTES", 2**18)
    values = field(time=20, ens=50, lat=20, lon=np.arange(0, 360, 4))
    rolled = values.roll(lon=45, roll_coords=True)
    for call in (
        lambda: fq.entropy(fq.Samples(values), vector_dims=("lon", "lat"), threads=1),
        lambda: fq.decompose([fq.Samples(values), fq.Samples(rolled)], threads=1),
    ):
        assert peak_bytes(call) < values.nbytes / 4


def test_the_weights_of_a_list_follow_their_labels():
    data = field(model=["a", "b"], site=["p", "q", "r"], member=4)
    weights = abs(field(1, model=["a", "b"], site=["p", "q", "r"]))
    expected = fq.decompose(fq.Samples(data), "model", weights=weights).total.values
    models = [fq.Samples(one) for one in data]
    close(fq.decompose(models, weights=weights[::-1]).total, expected)
    close(fq.decompose(models, weights=[weights[0], weights[1, ::-1]]).total, expected)


def test_levels_in_float32_label_their_quantiles_as_typed():
    found = fq.quantile(fq.Samples(field(member=5)), np.float32([0.1, 0.9]))
    assert found["quantile"].values.tolist() == [0.1, 0.9]
