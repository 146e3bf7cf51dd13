"""A damaged input is an error that names the file, never wrong numbers."""

import json
import os

import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

from fastuq._io.formats import netcdf
from fastuq._io.reading.dataset import open_forecast
from tests.reading.producers import ensemble, write_grib


def assert_refused(path):
    with pytest.raises(OSError, match=path.name) as caught:
        open_forecast(path).load()
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("kind", ["3_CLASSIC", "3_64BIT_OFFSET", "3_64BIT_DATA", "4"])
@pytest.mark.parametrize("record_variables", [0, 1, 2])
def test_truncated_netcdf(tmp_path, kind, record_variables):
    path, values = tmp_path / "whole.nc", np.arange(1, 16).reshape(5, 3)
    with netCDF4.Dataset(path, "w", format=f"NETCDF{kind}") as file:
        file.title = "odd length"
        file.createDimension("t", None if record_variables else 5)
        file.createDimension("x", 3)
        for name in "ab"[: max(record_variables, 1)]:
            file.createVariable(name, "i2", ("t", "x"))[:] = values
    np.testing.assert_array_equal(open_forecast(path).a, values)
    content = path.read_bytes()
    for size in (0, 3, 30, len(content) // 2, len(content) - 3):
        (tmp_path / f"cut{size}.nc").write_bytes(content[:size])
        assert_refused(tmp_path / f"cut{size}.nc")


def test_corrupt_compressed_chunk(tmp_path):
    path = tmp_path / "f.nc"
    ensemble(50, 50).to_netcdf(path, encoding={"t2m": {"zlib": True}})
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = bytes(64)
    path.write_bytes(content)
    assert_refused(path)


def test_corrupt_zarr_chunk(tmp_path):
    path = tmp_path / "f.zarr"
    ensemble().to_zarr(path, zarr_format=2)
    (path / "t2m" / "0.0.0.0").write_bytes(b"not a chunk")
    assert_refused(path)


@pytest.mark.parametrize("edition", [1, 2])
def test_damaged_grib(tmp_path, edition):
    messages = [({"step": step}, np.arange(12.0)) for step in range(3)]
    content = write_grib(tmp_path / "whole.grib", messages, edition).read_bytes()
    second, third = len(content) // 3, 2 * len(content) // 3
    damaged = [
        content[: third + 2],
        content[: third + 50],
        content[:-1],
        content[:second] + b"XXXX" + content[second + 4 :],
        content[: second + 50] + content[third:],
    ]
    for number, data in enumerate(damaged):
        (tmp_path / f"bad{number}.grib").write_bytes(data)
        assert_refused(tmp_path / f"bad{number}.grib")
    (tmp_path / "padded.grib").write_bytes(b"HEADER\r\n" + content + bytes(40))
    assert open_forecast(tmp_path / "padded.grib").sizes["step"] == 3


def test_grib_with_absent_or_repeated_messages(tmp_path):
    messages = [({"step": s, "number": n}, np.ones(12)) for s in (0, 6) for n in (1, 2)]
    with pytest.warns(UserWarning, match=r"short\.grib: 1 of 4 fields"):
        (found,) = open_forecast(write_grib(tmp_path / "short.grib", messages[:3])).values()
    assert int(found.count()) == 36
    assert_refused(write_grib(tmp_path / "twice.grib", messages + messages[:1]))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_unfinished_store(tmp_path, version):
    path = tmp_path / "f.zarr"
    ensemble().to_zarr(path, zarr_format=version)
    zarr.open_group(path, use_consolidated=False).attrs["fastuq_status"] = "unfinished"
    with pytest.raises(OSError, match=r"f\.zarr.*unfinished.*--resume"):
        open_forecast(path)


@pytest.mark.parametrize("shape", [(50, 10**6, 10**6, 1000), (2, 2, 2, 10**12)])
def test_a_header_that_claims_too_much_is_refused_at_once(tmp_path, shape):
    dims = ["member", "time", "y", "x"]
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        for dim, size in zip(dims, shape, strict=True):
            file.createDimension(dim, size)
        file.createVariable("v", "f4", dims, chunksizes=(1, 1, 2, 2))
        file.createVariable("sound", "f4", "member")[:] = 1
    group = zarr.open_group(tmp_path / "f.zarr")
    group.create_array("v", shape=shape, chunks=(1, 1, 2, 2), dtype="f4", dimension_names=dims)
    for name in ("f.nc", "f.zarr"):
        with pytest.raises(OSError, match=rf"{name}: 'v' claims the shape.*the limits are"):
            open_forecast(tmp_path / name)
    assert open_forecast(tmp_path / "f.nc", var="sound").sound.sum() == shape[0]


def test_rectilinear_chunks_are_read_or_refused_with_the_cure(tmp_path):
    path, whole = tmp_path / "f.zarr", np.arange(6.0)
    group = zarr.open_group(path)
    group.create_array("v", shape=(6,), dtype="f8", compressors=None, dimension_names=["x"])
    metadata = json.loads((path / "v" / "zarr.json").read_text())
    grid = {"kind": "inline", "chunk_shapes": [[2, 4]]}
    metadata["chunk_grid"] = {"name": "rectilinear", "configuration": grid}
    (path / "v" / "zarr.json").write_text(json.dumps(metadata))
    (path / "v" / "c").mkdir()
    for number, part in enumerate([whole[:2], whole[2:]]):
        (path / "v" / "c" / str(number)).write_bytes(part.astype("<f8").tobytes())
    with pytest.raises(OSError, match=r"rectilinear.*ZARR_ARRAY__RECTILINEAR_CHUNKS"):
        open_forecast(path)
    if "rectilinear_chunks" in zarr.config.get("array"):
        with zarr.config.set({"array.rectilinear_chunks": True}):
            np.testing.assert_array_equal(open_forecast(path).v, whole)


def test_things_that_are_not_forecasts(tmp_path):
    (tmp_path / "page.nc").write_text("<html>404</html>")
    (tmp_path / "folder").mkdir()
    for name in ("page.nc", "folder", "absent.nc", "absent*"):
        assert_refused(tmp_path / name)


def large_ensemble(seed=0):
    """Large enough for the fast routes, once they are told not to wait for more."""
    values = np.random.default_rng(seed).normal(280 + seed, 3, (3, 80, 120)).astype("f4")
    return xr.DataArray(values, dims=("member", "y", "x"), name="t2m")


@pytest.fixture
def fast_routes(monkeypatch):
    monkeypatch.setattr(netcdf, "_BYTES_BEFORE_H5PY", 0)


@pytest.mark.parametrize("unlimited", [0, 1])
def test_hdf5_s_newest_index_of_chunks(tmp_path, fast_routes, unlimited):
    import h5py

    values = np.random.default_rng(0).normal(size=(3, 4, 80, 120)).astype("f4")
    limits = [None if axis == unlimited else size for axis, size in enumerate(values.shape)]
    with h5py.File(tmp_path / "f.nc", "w", libver="latest") as file:
        file.create_dataset("v", data=values, chunks=(1, 1, 80, 120), maxshape=limits)
    np.testing.assert_array_equal(open_forecast(tmp_path / "f.nc").v, values)


def test_corrupt_chunk_on_the_fast_route(tmp_path, fast_routes):
    path = tmp_path / "f.nc"
    large_ensemble().to_netcdf(path, encoding={"t2m": {"zlib": True, "chunksizes": (1, 80, 120)}})
    import h5py  # After netCDF4, as in fastuq: some of their wheels clash in the other order.

    with h5py.File(path) as file:
        chunk = file["t2m"].id.get_chunk_info(1)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 1
    path.write_bytes(content)
    np.testing.assert_array_equal(open_forecast(path, chunks=None).t2m[0], large_ensemble()[0])
    assert_refused(path)


@pytest.mark.parametrize("codec", [numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.Zlib(), None])
def test_zarr_chunk_of_the_wrong_length(tmp_path, codec):
    path = tmp_path / "f.zarr"
    encoding = {"t2m": {"compressors": codec and [codec], "chunks": (2, 80, 120)}}
    large_ensemble().to_zarr(path, zarr_format=2, encoding=encoding)
    xr.testing.assert_equal(open_forecast(path).t2m.drop_vars("member"), large_ensemble())
    chunk, short = path / "t2m" / "0.0.0", large_ensemble().values[:2, :79].tobytes()
    for content in (chunk.read_bytes()[:-9], codec.encode(short) if codec else short, b""):
        chunk.write_bytes(content)
        assert_refused(path)


@pytest.mark.parametrize("how", ["renamed over", "renamed over, as old", "rewritten"])
@pytest.mark.parametrize("kind", ["small", "contiguous", "zlib", "classic", "grib", "zarr"])
def test_an_input_that_changes_is_not_read_with_its_old_packing(tmp_path, kind, how, fast_routes):
    def write(path, seed):
        packed = {
            "dtype": "i2",
            "scale_factor": 0.01,
            "add_offset": 280.0 + seed,
            "_FillValue": -32768,
        }
        data = large_ensemble(seed)[:, : 2 if kind == "small" else None]
        if kind == "grib":
            write_grib(path, [({"step": 6}, np.arange(12.0) + seed)])
        elif kind == "zarr":
            data.to_zarr(path, zarr_format=2, encoding={"t2m": packed}, mode="w")
        else:
            options = {"format": "NETCDF3_CLASSIC"} if kind == "classic" else {}
            data.to_netcdf(path, encoding={"t2m": packed | {"zlib": kind == "zlib"}}, **options)

    path, new = tmp_path / "input", tmp_path / "new"
    write(path, 0)
    (opened,) = open_forecast(path, chunks=None).values()
    before = opened.values
    write(new, 5)
    for source in sorted(new.rglob("*")) if kind == "zarr" else [new]:
        target = path / source.relative_to(new)
        if source.is_file() and how == "rewritten":
            target.write_bytes(source.read_bytes())
            os.utime(target, (0, target.stat().st_mtime + 1))  # Clocks may be coarse.
        elif source.is_file():
            if how.endswith("as old"):
                os.utime(source, ns=(0, target.stat().st_mtime_ns))
            source.replace(target)
    with pytest.raises(OSError, match="input has changed since it was opened"):
        opened.load()
    (again,) = open_forecast(path).values()
    assert float(again.mean()) == pytest.approx(before.mean() + 5, abs=0.5)


CASES = int(os.environ.get("FASTUQ_FUZZ_CASES", 100))


def mutations(content, count):
    """Copies with a byte or two changed, mostly to an extreme."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(content)
        for at in rng.integers(0, len(content), rng.integers(1, 3)):
            changed[at] = rng.choice([0, 127, 128, 255, rng.integers(256)])
        yield changed


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["CLASSIC", "64BIT_DATA", 1, 2])
def test_a_damaged_header_is_read_or_refused_by_name(tmp_path, kind):
    whole = tmp_path / "whole"
    if kind in (1, 2):
        write_grib(whole, [({"step": step}, np.arange(12.0)) for step in (0, 6)], kind)
    else:
        with netCDF4.Dataset(whole, "w", format=f"NETCDF3_{kind}") as file:
            file.createDimension("t", None)
            file.createDimension("x", 3)
            for name in "ab":
                file.createVariable(name, "i2", ("t", "x"))[:] = np.ones((2, 3))
                file[name].units = "K"
    content, refused = whole.read_bytes(), 0
    for number, changed in enumerate(mutations(content, CASES)):
        path = tmp_path / f"changed{number}"
        path.write_bytes(changed)
        try:
            assert open_forecast(path, chunks=None).load().nbytes < 10_000
        except (OSError, ValueError) as error:
            refused += 1
            assert path.name in str(error)
    assert 0.1 < refused / CASES < 0.9


def test_a_coordinate_that_claims_too_much_is_refused_at_once(tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("x", 500_000_000)
        for name in "xv":
            file.createVariable(name, "f8", "x", chunksizes=[100])
    group = zarr.open_group(tmp_path / "f.zarr")
    layout = {"shape": (500_000_000,), "chunks": (1,), "dtype": "f8", "dimension_names": ["x"]}
    group.create_array("v", **layout)
    assert open_forecast(tmp_path / "f.zarr").v.size == 500_000_000
    group.create_array("x", **layout)
    for name in ("f.nc", "f.zarr"):
        with pytest.raises(OSError, match=rf"{name}: 'x' claims the shape.*limit"):
            open_forecast(tmp_path / name)


def test_a_grib_grid_that_claims_too_much_is_refused_at_once(tmp_path):
    from tests.formats.test_grib_products import message, rewritten

    claims = {"Ni": 40_000, "Nj": 40_000, "numberOfDataPoints": 16 * 10**8}
    (tmp_path / "f.grib").write_bytes(rewritten(message(1), **claims))
    with pytest.raises(OSError, match=r"claims 1,600,000,000 points.*limit"):
        open_forecast(tmp_path / "f.grib")


def test_ragged_reports_that_share_no_times_are_refused_at_once(tmp_path):
    count = np.arange(8000)
    fields = {"v": ("obs", count), "owner": ("obs", count, {"instance_dimension": "station"})}
    coords = {"time": ("obs", count.astype("M8[m]").astype("M8[ns]")), "station": count}
    xr.Dataset(fields, coords).to_netcdf(tmp_path / "f.nc")
    with pytest.raises(OSError, match="8,000 reports make 64,000,000 points"):
        open_forecast(tmp_path / "f.nc")
