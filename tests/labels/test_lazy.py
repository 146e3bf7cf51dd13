import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._scores.compute import measures
from tests.labels.support import close, crps, days, decomposition, energy, field, leads


def refuse(*args, **kwargs):
    raise AssertionError("a lazy input was computed")


def staying_lazy(call):
    with dask.config.set(scheduler=refuse):
        return call()


@pytest.mark.parametrize(
    ("lazy_forecast", "lazy_obs"), [(True, False), (False, True), (True, True)]
)
def test_score(lazy_forecast, lazy_obs):
    values = field(time=days(3), step=leads(1, 2), lon=[0, 90, 180], ens=4)
    obs = field(1, time=days(4), lon=[90, 0, -180])
    padded = np.vstack([obs.values, np.full(3, np.nan)])
    expected = crps(values.values, padded[np.add.outer(range(3), [1, 2])][..., [1, 0, 2]])
    values = values.chunk(time=2, ens=1) if lazy_forecast else values
    obs = obs.chunk(time=3, lon=2) if lazy_obs else obs
    with pytest.warns(RuntimeWarning, match="valid time"):
        result = staying_lazy(lambda: fq.score(fq.Samples(values), obs))
    assert result.chunks is not None
    close(pickle.loads(pickle.dumps(result)).compute(), expected)


def test_decompose_with_lazy_weights_and_a_list():
    values = field(model=3, x=7, ens=4, dtype=np.float32)
    weights = field(1, model=3, x=7) ** 2
    expected = decomposition(list(values.values), list(weights.values))
    lazy = values.chunk(model=1, x=3, ens=1)
    listed = [fq.Samples(lazy[0]), fq.Samples(values[1]), fq.Samples(lazy[2].chunk(x=2))]
    for call in (
        lambda: fq.decompose(fq.Samples(lazy), "model", weights=weights.chunk(x=4)),
        lambda: fq.decompose(listed, weights=weights),
        lambda: fq.decompose(fq.Samples(lazy.data), 0, weights=weights.values),
    ):
        result = staying_lazy(call)
        parts = dask.compute(result.aleatoric, result.epistemic)
        assert result.total.dtype == parts[0].dtype == np.float32
        close(parts, expected, 1e-5)


def test_vectors_sweeps_and_single_points():
    values = field(ens=4, y=2, x=3)
    result = fq.score(fq.Samples(values.chunk(1)), 0.0, vector_dims=("y", "x"))
    close(result.compute(), energy(values.values.reshape(4, 6), np.zeros(6)))
    sweep = fq.entropy(fq.Normal(values.chunk(1), 1.0), fq.GaussianKernel([1.0, 2.0]))
    close(sweep.compute()[:, 0, 0, 0], (1 - np.array([1, 2]) / np.sqrt([5, 8])) / 2)


def test_tasks_are_bounded_and_take_one_thread(monkeypatch):
    seen, measure = [], measures.measure

    def watched(call, inputs):
        seen.append((inputs.parts[0].arrays[0].nbytes, call.threads))
        return measure(call, inputs)

    monkeypatch.setattr(measures, "measure", watched)
    values = field(ens=20, y=30, x=40).chunk(ens=1)
    with dask.config.set({"array.chunk-size": "16KiB"}):
        fq.entropy(fq.Samples(values)).compute()
    sizes, threads = zip(*seen, strict=True)
    assert sum(sizes) == values.nbytes
    assert max(sizes) <= 16 * 1024
    assert set(threads) == {1}


LAZY = field(model=2, x=3, ens=4).chunk(1)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: fq.entropy(fq.Samples(LAZY), "log"), "log"),
        (lambda: fq.entropy(fq.Samples(LAZY[..., :1])), "fair=False"),
        (lambda: fq.entropy(fq.Samples(LAZY), "gaussian"), "give gamma explicitly"),
        (lambda: fq.entropy(fq.Samples(LAZY), nan_policy="skip"), "nan_policy"),
        (lambda: fq.entropy(fq.Samples(LAZY), threads=0), "threads"),
        (lambda: fq.entropy(fq.Samples(LAZY, weights=[1, 1, 1, -1])), "weights"),
        (lambda: fq.decompose(fq.Samples(LAZY), "model", weights=[1, -1]), "weights"),
        (lambda: fq.decompose(fq.Samples(LAZY), "model", estimator="mean"), "estimator"),
    ],
)
def test_errors_come_before_anything_is_computed(call, text):
    with pytest.raises((ValueError, TypeError), match=text):
        staying_lazy(call)


def test_results_of_different_calls_do_not_share_keys():
    forecast = fq.Samples(da.from_array(np.array([0.0, 1.0, 5.0]), chunks=1))
    plain = fq.Samples(forecast.values, fair=False)
    calls = fq.score(forecast, 3), fq.score(plain, 3), fq.score(forecast, 3, "squared_error")
    close(dask.compute(*calls), [2 / 3, 11 / 9, 1 - 7 / 3])


def test_a_file_for_each_member_in_passes(tmp_path):
    values = field(ens=np.arange(3), time=days(40), x=8)
    for member in range(3):
        values[member].to_dataset(name="t").to_netcdf(tmp_path / f"{member}.nc")
    paths = sorted(tmp_path.glob("*.nc"))
    with (
        xr.open_mfdataset(paths, combine="nested", concat_dim="ens") as data,
        dask.config.set({"array.chunk-size": "1KiB"}),
    ):
        result = fq.score(fq.Samples(data.t), 0.0).compute()
    close(result, crps(values.values.transpose(1, 2, 0), 0.0))


def test_several_netcdf_files_under_the_threaded_scheduler(tmp_path):
    values = field(time=days(6), x=5, ens=4)
    for day in range(6):
        values[day : day + 1].to_dataset(name="t").to_netcdf(tmp_path / f"{day}.nc")
    with xr.open_mfdataset(sorted(tmp_path.glob("*.nc"))) as data:
        result = fq.score(fq.Samples(data.t), 0.0).compute(scheduler="threads", num_workers=4)
    close(result, crps(values.values, 0.0))


def test_long_chunks_of_one_member_are_read_in_slabs():
    values, reads = field(ens=10, time=64, x=32), []

    class Store:
        shape, dtype, ndim = values.shape, values.dtype, values.ndim

        def __getitem__(self, key):
            reads.append(values.values[key].size)
            return values.values[key]

    stored = da.from_array(Store(), chunks=(1, 40, -1), name=False, meta=np.empty((0, 0, 0)))
    with dask.config.set({"array.chunk-size": "8KiB"}):
        result = fq.score(fq.Samples(values.copy(data=stored)), 0.0).compute()
    close(result, crps(values.values.transpose(1, 2, 0), 0.0))
    assert sum(reads) == values.size
    assert max(reads) * 8 * 10 <= 4 * 8192


def test_a_peer_to_peer_rechunk_stays_on_the_cluster():
    distributed = pytest.importorskip("distributed")
    values = field(ens=4, x=300).values
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with distributed.Client(**options), dask.config.set({"array.chunk-size": "1KiB"}):
        members = da.from_array(values, chunks=(4, 100)).rechunk((1, 300), method="p2p")
        close(fq.score(fq.Samples(members, 0), 0.0).compute(), crps(values.T, 0.0))


PLANNED = """
import dask, fastuq as fq
from tests.labels.support import close, days, field, leads

values = field(ens=4, time=days(3), step=leads(1, 2), x=range(30))
obs = field(1, time=days(4), x=range(30)).roll(x=7, roll_coords=True)
for call in (
    lambda x, y: fq.score(fq.Samples(x), y),
    lambda x, y: fq.decompose(fq.Logistic(x, 1), "ens").total,
    lambda x, y: fq.probability(fq.Samples(x), above=[y, y + 1]),
):
    with dask.config.set({"array.chunk-size": "1KiB"}):
        close(call(values.chunk(ens=1), obs.chunk(time=3)).data.compute(), call(values, obs))
"""


def test_under_query_planning():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    command, root = [sys.executable, "-c", PLANNED], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_on_a_cluster():
    distributed = pytest.importorskip("distributed")
    values = field(ens=4, x=300)
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with distributed.Client(**options), dask.config.set({"array.chunk-size": "1KiB"}):
        result = fq.score(fq.Samples(values.chunk(ens=1).persist()), 0.0).compute()
    close(result, crps(values.values.T, 0.0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: da.random.default_rng(0).random((4, 50, 8), chunks=(1, 30, 8)),
        lambda: da.from_array(field(a=4, b=50, c=8).values, chunks=(1, 50, 8)),
        lambda: da.stack([da.arange(400.0).reshape(8, 50).T ** (n / 4) for n in range(4)]),
        lambda: da.from_array(field(a=4, b=50, c=8).values, chunks=(1, 50, 8)).cumsum(axis=0)[::-1],
    ],
)
def test_passes_work_on_any_graph(make):
    values = make()
    with dask.config.set({"array.chunk-size": "1KiB"}):
        result = fq.score(fq.Samples(values, 0), 0.0)
    members, scores = dask.compute(values, result)
    close(scores, crps(members.transpose(1, 2, 0), 0.0))
