"""Tiles from many files read as one array, on any thread and in any process."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

from fastuq._engine import decoding
from fastuq._io.formats import ReadOptions, netcdf
from fastuq._io.reading.dataset import open_forecast
from fastuq._io.reading.mosaic import Mosaic, Tile
from tests.formats.messages import message, written
from tests.formats.test_routes import keys, pick
from tests.reading.producers import ensemble, write_all


@pytest.mark.parametrize("seed", range(12))
def test_any_slice_of_scattered_tiles(tmp_path, seed):
    """Tiles are interleaved, transposed, absent, of two types, or lack a joined dimension."""
    rng = np.random.default_rng(seed)
    whole = xr.DataArray(rng.integers(0, 99, (3, 7, 4)).astype("f4"), dims=("a", "b", "c"))
    tiles = []
    for a in range(3):
        for b in np.split(pick(rng, np.arange(7), rng.permutation(7)), [2, 3]):
            if a == 1 and b.size == 2:
                whole[a, b] = np.nan
                continue
            part = whole[pick(rng, a, [a]), b].astype(pick(rng, "f4", "f4", "i2"))
            path = tmp_path / f"{len(tiles)}.nc"
            part.transpose(*rng.permutation(part.dims)).rename("v").to_netcdf(path)
            variable = netcdf.open_netcdf(str(path), ReadOptions())[0].variables["v"]
            tiles.append(Tile(variable, {"a": np.array([a]), "b": b}))
    joined = Mosaic(tiles, whole.sizes).as_variable(whole.dims, {}, {})
    for key in keys(rng, whole.shape):
        with decoding.decoding(pick(rng, 1, 3)):
            for found in (joined[key], pickle.loads(pickle.dumps(joined[key]))):
                np.testing.assert_array_equal(found.values, whole[key].values, strict=True)


def test_a_slice_travels_with_only_its_own_files_and_messages(tmp_path):
    def sent(pattern, **where):
        (field,) = open_forecast(pattern, chunks=None).values()
        content = pickle.dumps(field.variable.isel(where))
        np.testing.assert_array_equal(pickle.loads(content), field.isel(where))
        return len(content)

    runs = ensemble(times=30)
    pattern = write_all(tmp_path, {f"{day:02}.nc": runs[day] for day in range(30)})
    assert sent(pattern, time=slice(3, 5)) < 1.1 * sent(tmp_path / "0[34].nc")
    steps = [message(step, step=step) for step in range(100)]
    few, many = written(tmp_path / "few", *steps[:2]), written(tmp_path / "many", *steps)
    assert sent(many, step=slice(50, 52)) < 1.1 * sent(few)


def test_many_threads_read_at_once_and_leave_no_file_open(tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "_BYTES_BEFORE_H5PY", 0)
    monkeypatch.setattr(netcdf, "_SMALLEST_CHUNK_BYTES", 0)
    runs = ensemble(times=12)
    for day in range(12):
        storage = [{}, {"zlib": True}, {"fletcher32": True}][day % 3]
        runs[day].to_netcdf(tmp_path / f"{day}.nc", encoding={"t2m": storage})
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    with open_forecast(tmp_path / "*.nc", chunks=None) as data, ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda day: data.t2m[day % 12].values, range(96)))
    np.testing.assert_array_equal(found, np.tile(runs, (8, 1, 1, 1)))
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208


def test_chunks_of_a_file_whose_labels_come_in_another_order(tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "_BYTES_BEFORE_H5PY", 0)
    monkeypatch.setattr(netcdf, "_SMALLEST_CHUNK_BYTES", 0)
    whole, storage = ensemble(), {"t2m": {"zlib": True, "chunksizes": (2, 2, 3, 2)}}
    whole[:3].to_netcdf(tmp_path / "a.nc")
    whole[3:, [0, 2, 3, 1]].to_netcdf(tmp_path / "b.nc", encoding=storage)
    xr.testing.assert_equal(open_forecast(tmp_path / "*.nc").t2m.compute(), whole)
