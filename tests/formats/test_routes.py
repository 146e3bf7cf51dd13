"""The fast routes and the plain ones give the same bits, which are those that NumPy works out.

Each seed draws a layout, a type, a packing and some slices. FASTUQ_SEEDS sets how many are tried.
"""

import os
import pickle
from collections import Counter

import deflate
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr import codecs

from fastuq._engine import decoding
from fastuq._engine.decoding import Packing
from fastuq._io.formats import chunked, netcdf
from fastuq._io.formats import zarr as zarr_reader
from fastuq._io.reading.dataset import open_forecast

SEEDS = int(os.environ.get("FASTUQ_SEEDS", 60))
DIMS = ("a", "b", "c", "d")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def drawn(rng, types):
    """Stored numbers, their attributes, a box of them that is written, and the chunks."""
    shape = tuple(rng.integers(1, pick(rng, 4, 12, 30), rng.integers(1, 4)).tolist())
    dtype = np.dtype(pick(rng, *types))
    numbers = (rng.random(shape) * 100 + 10).astype(dtype)
    numbers[rng.random(shape) < 0.1] = 3
    attrs = {"_FillValue": dtype.type(3)}
    if rng.random() < 0.5:
        real = pick(rng, np.float32, np.float64)
        attrs |= {"scale_factor": real(0.37), "add_offset": real(-5.1)}
    if rng.random() < 0.3:
        attrs |= {"valid_range": np.array([20, 100], dtype), "missing_value": dtype.type(50)}
    box = tuple(slice(0, pick(rng, n, n, rng.integers(1, n + 1))) for n in shape)
    chunks = tuple(pick(rng, n, int(rng.integers(1 + n // 5, n + 1))) for n in shape)
    return numbers, attrs, box, chunks


def values_of(numbers, attrs, box, dtype):
    missing = np.ones(numbers.shape, bool)
    missing[box] = numbers[box] == 3
    if "valid_range" in attrs:
        missing |= numbers == 50
        if numbers.dtype.kind != "f":  # Beside a fill value, the range of floats may be stale.
            missing |= (numbers < 20) | (numbers > 100)
    values = numbers.astype(dtype)
    if "scale_factor" in attrs:
        values = values * dtype.type(attrs["scale_factor"]) + dtype.type(attrs["add_offset"])
    return np.where(missing, dtype.type(np.nan), values)


def keys(rng, shape):
    yield {}
    for _ in range(3):
        yield {
            dim: pick(
                rng,
                slice(None),
                int(rng.integers(n)),
                slice(*sorted(rng.integers(0, n + 1, 2).tolist())),
                slice(None, None, pick(rng, 2, 5, -1)),
                rng.integers(0, n, 3),
            )
            for dim, n in zip(DIMS, shape, strict=False)
        }


def check(rng, fast, plain, numbers, attrs, box):
    """`fast` and `plain` each read a slice of the variable."""
    for key in keys(rng, numbers.shape):
        with decoding.decoding(pick(rng, 1, 3)):
            found, other = fast(key), plain(key)
        whole = values_of(numbers, attrs, box, found.dtype)
        expected = xr.DataArray(whole, dims=DIMS[: whole.ndim])[key].values
        assert found.shape == other.shape == expected.shape
        assert found.tobytes() == other.tobytes() == expected.tobytes(), key


@pytest.fixture
def fast_reads(monkeypatch):
    """Counts what the fast routes decode, and makes them treat small arrays as large ones."""
    counts = Counter()
    for name in ("place", "fill", "whole_view"):
        method = getattr(chunked.Share, name)

        def counted(*args, name=name, method=method, **options):
            counts[name] += 1
            return method(*args, **options)

        monkeypatch.setattr(chunked.Share, name, counted)
    monkeypatch.setattr(netcdf, "_BYTES_BEFORE_H5PY", 0)
    monkeypatch.setattr(decoding, "_RECYCLED_FROM_BYTES", 1)
    monkeypatch.setattr(zarr_reader, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(chunked, "_RUN_BYTES", 300)
    monkeypatch.setattr(chunked, "_GAP_BYTES", 40)
    return counts


def write_netcdf(rng, path, classic, numbers, attrs, box, chunks):
    options = {}
    if not classic:
        options = {"endian": pick(rng, "little", "big")}
        if rng.random() < 0.8:
            options |= {"chunksizes": chunks, "zlib": pick(rng, True, True, False)}
            options |= {"shuffle": pick(rng, True, False), "fletcher32": rng.random() < 0.1}
    is_unlimited = (classic or "zlib" in options) and rng.random() < 0.5
    with netCDF4.Dataset(path, "w", format=classic or "NETCDF4") as file:
        for dim, size in zip(DIMS, numbers.shape, strict=False):
            file.createDimension(dim, None if dim == "a" and is_unlimited else size)
        dtype = numbers.dtype.newbyteorder(options.get("endian", "native"))
        variable = file.createVariable("v", dtype, DIMS[: numbers.ndim], fill_value=3, **options)
        variable.set_auto_maskandscale(False)
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable[box] = numbers[box]
        if box[0].stop < len(numbers) or rng.random() < 0.5:
            file.createVariable("a", "i2", "a")[:] = np.arange(len(numbers))


def test_netcdf(tmp_path, monkeypatch, fast_reads):
    for seed in range(2 * SEEDS):
        rng, path = np.random.default_rng(seed), tmp_path / f"{seed}.nc"
        classic = pick(rng, None, None, None, None, "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA")
        types = ["i1", "i2", "i4", "f4", "f8", *([] if classic else ["u1", "u2", "u4", "i8"])]
        numbers, attrs, box, chunks = drawn(rng, types)
        write_netcdf(rng, path, classic, numbers, attrs, box, chunks)
        array = pickle.loads(pickle.dumps(open_forecast(path, chunks=None).v))

        def read(key, smallest, array=array):
            monkeypatch.setattr(netcdf, "_SMALLEST_CHUNK_BYTES", smallest)
            return array[key].values

        check(rng, lambda key: read(key, 0), lambda key: read(key, np.inf), numbers, attrs, box)
        path.unlink()
    assert min(fast_reads[name] for name in ("place", "fill", "whole_view")) > SEEDS / 4


def test_a_loop_over_thin_slices_inflates_each_chunk_once(tmp_path, monkeypatch, fast_reads):
    values = np.random.default_rng(0).random((20, 40, 40), "f4")
    encoding = {"v": {"zlib": True, "chunksizes": (10, 20, 40)}}
    xr.DataArray(values, name="v").to_netcdf(tmp_path / "f.nc", encoding=encoding)
    calls, inflate = [], deflate.zlib_decompress
    monkeypatch.setattr(deflate, "zlib_decompress", lambda *args: calls.append(1) or inflate(*args))
    with decoding.decoding(1):
        found = [part.values for part in open_forecast(tmp_path / "f.nc", chunks=None).v]
    np.testing.assert_array_equal(found, values)
    assert len(calls) == 4


def write_zarr(rng, path, numbers, attrs, box, chunks):
    version, stated = pick(rng, 2, 3), {key: value.tolist() for key, value in attrs.items()}
    dims, dtype = DIMS[: numbers.ndim], numbers.dtype
    if version == 2:
        compressors = [numcodecs.Blosc(), numcodecs.Blosc("zstd"), numcodecs.Zlib(), None]
        options = {"order": pick(rng, *"CCCF")}
        options["chunk_key_encoding"] = {"name": "v2", "separator": pick(rng, *"./")}
        dtype, stated["_ARRAY_DIMENSIONS"] = dtype.newbyteorder(pick(rng, *"<>")), dims
    else:
        compressors = [codecs.BloscCodec(), codecs.ZstdCodec(), codecs.GzipCodec(), None]
        options = {"serializer": codecs.BytesCodec(endian=pick(rng, "little", "big"))}
        options |= {"dimension_names": dims, "shards": pick(rng, None, None, None, chunks)}
        stated["missing_value"] = [stated.pop("_FillValue"), stated.get("missing_value", 3)]
    array = zarr.open_group(path, zarr_format=version).create_array(
        "v",
        shape=numbers.shape,
        dtype=dtype,
        chunks=chunks,
        fill_value=3,
        compressors=pick(rng, *compressors),
        attributes=stated,
        **options,
    )
    array[box] = numbers[box]


def test_zarr(tmp_path, monkeypatch, fast_reads):
    for seed in range(SEEDS):
        rng, path = np.random.default_rng(seed), tmp_path / f"{seed}.zarr"
        numbers, attrs, box, chunks = drawn(rng, ["u1", "i2", "i4", "f4", "f4", "f8"])
        write_zarr(rng, path, numbers, attrs, box, chunks)
        fast = pickle.loads(pickle.dumps(open_forecast(path, chunks=None).v))
        with monkeypatch.context() as patch:
            patch.setattr(zarr_reader._Field, "find_fast_route", lambda *_: None)
            plain = open_forecast(path, chunks=None).v
        reads = [lambda key, array=array: array[key].values for array in (fast, plain)]
        check(rng, *reads, numbers, attrs, box)
    assert min(fast_reads[name] for name in ("place", "fill", "whole_view")) > SEEDS / 4


def test_the_engine_unpacks_as_numpy_does(isa):
    rng = np.random.default_rng(0)
    for code in [
        f"{order}{kind}" for order in "<>" for kind in ("i1", "u2", "i4", "f4", "u8", "f8")
    ]:
        for count in (1, 511, 512, 1300):
            numbers = (rng.random(count) * 120).astype(code)
            planes = numbers.view(np.uint8).reshape(count, -1).T.copy()
            for dtype in map(np.dtype, ["f4", "f8", code[1:]]):
                packing, expected = Packing(numbers.dtype, dtype), numbers.astype(dtype)
                if dtype.kind == "f":
                    packing = Packing(numbers.dtype, dtype, (float(numbers[0]), 60), 5, 99, 0.3, 7)
                    missing = np.isin(expected, expected[0]) | (expected == 60)
                    missing |= (expected < 5) | (expected > 99)
                    expected = np.where(missing, np.nan, expected * 0.3 + 7)
                for stored in (numbers, planes):
                    out = np.empty(count, dtype)
                    packing.unpack(stored, out, shuffled=stored is planes)
                    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")])
def test_the_engine_masks_in_place(isa, dtype):
    values = np.ones(3000, dtype)
    values[[0, 1023, 2100, 2999]] = 7, -1, 10, 7
    Packing(dtype, dtype, (7,), 0, 9).unpack(values, values)
    assert np.flatnonzero(values != 1).tolist() == [0, 1023, 2100, 2999]
    assert np.isnan(values).sum() == 4


def test_memory_is_reused_only_once_no_view_of_it_is_left():
    def address(array):
        return array.__array_interface__["data"][0]

    with decoding.decoding(1):
        first = decoding.empty((1024, 1024), np.dtype("f4"))
        start, view = address(first), first[5:].T[::2]
        del first
        second = decoding.empty((1024, 1024), np.dtype("f4"))
        assert not np.shares_memory(second, view)
        del view
        assert address(decoding.empty((1000, 1024), np.dtype("f4"))) == start
