"""Regions, memory, means and selections."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

from fastuq._run import planning
from fastuq._run.job import Input
from tests.commands import made
from tests.commands.made import assert_close, read

LAYOUTS = {
    "contiguous": None,
    "one member a chunk": (8, 1, 4, 6),
    "maps": (1, 1, 4, 6),
    "series": (8, 5, 1, 1),
    "uneven": (3, 2, 3, 4),
}


def store(array, kind, chunks):
    if kind == "nc":
        encoding = {"chunksizes": chunks, "zlib": True} if chunks else {}
        array.to_netcdf("in.nc", encoding={"t2m": encoding})
    else:
        encoding = {"t2m": {"chunks": chunks or (1, 1, 1, 6)}}
        array.to_dataset().to_zarr("in.zarr", zarr_format=2, encoding=encoding)
    return f"in.{kind}"


@pytest.mark.parametrize("kind", ["nc", "zarr"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_chunking_gives_the_same_scores(fastuq, pair, kind, layout):
    path = store(pair[0], kind, LAYOUTS[layout])
    summary = fastuq(f"score {path} --obs o.nc -o s.{kind} --memory 16kB --threads 2")
    assert summary["regions_done"] > 2
    assert_close(read(f"s.{kind}").score, made.score(*pair))


@pytest.mark.parametrize("chunks", [None, (4000, 1, 4, 6)])
def test_memory_is_bounded(fastuq, chunks):
    x = made.ensemble(days=4000, members=40)
    store(x, "zarr" if chunks else "nc", chunks)
    made.observations(days=4000).to_netcdf("o.nc")
    line = f"score in.{'zarr' if chunks else 'nc'} --obs o.nc -o s.nc --overwrite"
    fastuq(f"{line} --select time=2024-01")  # Imports are no data.
    tracemalloc.start()
    try:
        fastuq(f"{line} --memory 12MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6 < x.nbytes / 2


def test_several_rules_read_the_input_once(fastuq, pair, monkeypatch):
    sizes, load = [], Input.__getitem__
    monkeypatch.setattr(
        Input, "__getitem__", lambda self, box: sizes.append((a := load(self, box)).size) or a
    )
    fastuq("score f.nc --obs o.nc -o s.nc --rule crps,squared_error,energy --memory 20kB")
    assert sum(sizes) == pair[0].size + pair[1].size


def test_regions_cover_the_grid_once_within_the_limit():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes = dict(zip("abc", map(int, rng.integers(1, 12, 3)), strict=True))
        chunks = [{dim: int(rng.integers(1, 14)) for dim in sizes} for _ in range(2)]
        wanted, most = map(int, rng.integers(1, 400, 2))
        shape = planning.choose_shape(
            sizes, [planning.ChunkLayout(1, c) for c in chunks], wanted, most
        )
        covered = np.zeros(list(sizes.values()), int)
        for region in planning.tile(sizes, shape):
            covered[tuple(region.values())] += 1
            assert covered[tuple(region.values())].size <= most
        assert (covered == 1).all()


def test_regions_hold_whole_chunks_when_they_can():
    sizes, chunks = {"time": 100, "y": 90, "x": 180}, {"time": 7, "y": 30, "x": 60}
    for wanted in (1, 30_000, 500_000):
        shape = planning.choose_shape(sizes, [planning.ChunkLayout(1, chunks)], wanted, 10**6)
        assert all(shape[dim] % chunks[dim] == 0 for dim in sizes)


@pytest.mark.parametrize("dims", ["time", "lat lon", "time lat lon", "lon"])
@pytest.mark.parametrize("kind", ["nc", "zarr"])
def test_means_weigh_by_area_and_skip_gaps(fastuq, pair, dims, kind):
    x, y = pair
    y[:3, 1], y[:, 2, 2] = np.nan, np.nan
    y.to_netcdf("o.nc")
    fastuq(f"score f.nc --obs o.nc --mean-over {dims} -o m.{kind} --memory 8kB")
    expected = made.score(x, y).weighted(np.cos(np.deg2rad(x.lat))).mean(dims.split())
    assert_close(read(f"m.{kind}").score, expected)


def test_means_of_float32_add_up_in_float64(fastuq):
    errors = np.resize(np.float32([2**24, 1, 1, 1]), 4000)
    xr.DataArray(np.zeros((4000, 2), "f4"), dims=["time", "number"], name="x").to_netcdf("f.nc")
    xr.DataArray(errors, dims="time", name="x").to_netcdf("o.nc")
    fastuq("score f.nc --obs o.nc --mean-over time -o m.nc --memory 100kB")
    assert read("m.nc").score.item() == (2**24 + 3) / 4


def test_stations_count_alike(fastuq, pair):
    x, y = (a.stack(station=["lat", "lon"]).reset_index("station") for a in pair)
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc")
    fastuq("score f.nc --obs o.nc --mean-over station -o m.nc --memory 8kB")
    assert_close(read("m.nc").score, made.score(x, y).mean("station"))


@pytest.mark.parametrize(
    ("request_", "taken"),
    [
        ("lat=10:45", {"lat": [1, 2]}),
        ("latitude=45:10 lon=120", {"lat": [1, 2], "lon": [2]}),
        ("lon=-70:70", {"lon": [0, 1, 5]}),
        ("lon=300:0,180", {"lon": [0, 3, 5]}),
        ("time=2024-01-03:2024-01-05", {"time": [2, 3, 4]}),
        ("time=2024-01-06T00:01:", {"time": [6, 7]}),
        ("time=:2024-01-02 number=1:", {"time": [0, 1], "number": [1, 2, 3, 4]}),
        ("time=2024-01", {}),
    ],
)
def test_select(fastuq, pair, request_, taken):
    fastuq(f"score f.nc --obs o.nc -o s.nc --select {request_}")
    x, y = (each.isel(taken, missing_dims="ignore") for each in pair)
    assert_close(read("s.nc").score, made.score(x, y))


def test_select_leads_and_other_calendars(fastuq):
    times = xr.date_range("2001-02-27", periods=6, calendar="360_day", use_cftime=True)
    steps = np.array([12, 24, 48], "m8[h]").astype("m8[ns]")
    made.ensemble(days=6, model=[0, 1], step=steps).assign_coords(time=times).to_netcdf("f.nc")
    fastuq("decompose f.nc --select time=2001-02 step=1d:48h -o u.nc")
    found = read("u.nc")
    assert list(found.time.values) == list(times[:4])
    assert list(found.step.values) == list(steps[1:])


def test_counts(fastuq, pair):
    x = pair[0]
    x[0, :2, 0, 0], x[5, :, 1, 1], x[7, 0, 3, 3], x[1, 0, 3, 3] = np.nan, np.nan, np.inf, np.inf
    x.to_netcdf("f.nc")
    summary = fastuq("score f.nc --obs o.nc -o s.nc --rule crps,squared_error --memory 12kB")
    counts = [summary[key] for key in ("points", "missing", "invalid", "undefined")]
    assert counts == [8 * 4 * 6, 7, 2, 3]
    assert summary["seconds"] > 0
    (warning,) = summary["warnings"]
    assert "2 invalid" in warning


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, processes=True, **options) as running:
        yield running


def tasks_run(cluster):
    import distributed

    with distributed.Client(cluster, set_as_default=False) as client:
        return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_a_cluster_gives_the_same_values(fastuq, pair, cluster):
    line = f"score f.nc --obs o.nc --memory 8kB --scheduler {cluster.scheduler_address}"
    summary = fastuq(f"{line} -o s.zarr")
    counts = tasks_run(cluster).values()
    assert len(counts) == 2
    assert min(counts) > 0
    assert sum(counts) == summary["regions_done"]
    assert_close(read("s.zarr").score, made.score(*pair))
    fastuq(f"{line} --mean-over time -o m.nc")
    assert_close(read("m.nc").score, made.score(*pair).mean("time"))


def test_a_cluster_calibrates_and_predicts(fastuq, pair, cluster):
    remote = f"--memory 30kB --scheduler {cluster.scheduler_address}"
    fastuq(f"calibrate f.nc --obs o.nc --score absolute --alpha 0.25 -o c.nc {remote}")
    fastuq(f"intervals f.nc --calibration c.nc -o i.nc {remote}")
    centre = pair[0].mean("number")
    seventh = abs(centre - pair[1]).reduce(lambda a, axis: np.sort(a, axis)[6], "time")
    assert_close(read("i.nc").upper, centre + seventh)


def test_an_error_on_a_worker_is_one_line(fastuq, pair, cluster):
    pair[0].where(pair[0].lat > 0).to_netcdf("f.nc")
    remote = f"--scheduler {cluster.scheduler_address}"
    assert "missing" in fastuq.error(f"score f.nc --obs o.nc -o s.nc --nan-policy raise {remote}")


def test_a_cluster_reads_the_means_of_the_first_pass(fastuq, cluster):
    models = [made.ensemble(seed) for seed in (1, 2)]
    models[0].to_netcdf("a.nc"), models[1].to_netcdf("b.nc")
    remote = f"--memory 30kB --scheduler {cluster.scheduler_address}"
    fastuq(f"decompose a.nc b.nc --anomalies -o u.nc {remote}")
    expected = made.decomposition([x - x.mean(["number", "time"]) for x in models])
    assert_close(read("u.nc").epistemic, expected["epistemic"])


def test_a_small_memory_is_not_shared_among_threads(fastuq, pair, monkeypatch):
    line = "score f.nc --obs o.nc -o s.nc --overwrite --memory 16kB --threads"
    alone = fastuq(f"{line} 1")["regions_done"]
    monkeypatch.setattr(planning, "_LEAST_SHARE_BYTES", 10_000)
    assert fastuq(f"{line} 4")["regions_done"] == alone
    assert_close(read("s.nc").score, made.score(*pair))
