"""A damaged input is an error that names the file, never wrong numbers."""

import netCDF4
import numpy as np
import pytest
import zarr

from fastuq._reading import open_forecast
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


def test_things_that_are_not_forecasts(tmp_path):
    (tmp_path / "page.nc").write_text("<html>404</html>")
    (tmp_path / "folder").mkdir()
    for name in ("page.nc", "folder", "absent.nc", "absent*"):
        assert_refused(tmp_path / name)
