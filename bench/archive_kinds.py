"""The archives that archive.py races on: how each is written, and how a bare loop decodes it.

A bank of smooth maps is encoded once, and each start takes its members from a different stretch of
the bank. So an archive costs little more to make than to copy, and no two neighbours are alike.
"""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import deflate
import eccodes
import h5py
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import xarray as xr

SPARE_MAPS = 11
BLOSC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)


def smooth_maps(count, rows, columns, seed):
    """Temperatures in kelvin: warm tropics, and weather whose power falls with the wavenumber."""
    rng = np.random.default_rng(seed)
    waves = np.hypot(np.fft.fftfreq(rows)[:, None] * rows, np.arange(columns // 2 + 1) / 2)
    climate = 250 + 50 * np.cos(np.linspace(-1.5, 1.5, rows))[:, None]
    maps = np.empty((count, rows, columns), np.float32)
    for each in maps:
        phases = np.exp(2j * np.pi * rng.random(waves.shape))
        weather = np.fft.irfft2(phases * (waves + 3) ** -2.0, (rows, columns))
        each[...] = climate + 3 * weather / weather.std()
    return maps


@dataclass
class Archive:
    """One file for each start, on a 0.5° globe, and the observations in uncompressed NetCDF."""

    folder: Path
    starts: int
    members: int = 50
    rows: int = 361

    pattern = "run*"
    observations = "obs.nc"

    @property
    def columns(self):
        return 2 * (self.rows - 1)

    @property
    def block_shape(self):
        """What the bare loop decodes and scores at a time, the members first."""
        return self.members, self.rows, self.columns

    @property
    def blocks(self):
        return self.starts

    @property
    def nbytes(self):
        return 4 * self.blocks * int(np.prod(self.block_shape))

    @cached_property
    def days(self):
        return pd.date_range("2020-01-01", periods=self.starts)

    @cached_property
    def grid(self):
        return {
            "latitude": np.linspace(90, -90, self.rows),
            "longitude": np.arange(self.columns) * 360 / self.columns,
        }

    @cached_property
    def bank(self):
        return smooth_maps(self.members + SPARE_MAPS, self.rows, self.columns, 0)

    def stretch(self, number):
        return slice(number % SPARE_MAPS, number % SPARE_MAPS + self.members)

    def path(self, start):
        return self.folder / f"run{start:04}"

    def truth(self, times):
        maps = smooth_maps(7, self.rows, self.columns, 1)[np.arange(len(times)) % 7]
        return xr.DataArray(maps, {"time": times, **self.grid}, name="t2m", attrs={"units": "K"})

    def regions(self):
        """The masks of 34 boxes of 40° × 90°, which overlap."""
        grid = xr.Dataset(coords=self.grid)
        corners = np.random.default_rng(0).integers((-70, 45), (70, 315), (34, 2))
        masks = {
            f"box{number}": (abs(grid.latitude - lat) <= 20) & (abs(grid.longitude - lon) <= 45)
            for number, (lat, lon) in enumerate(corners)
        }
        return grid.assign(masks).astype("i1")

    def write(self):
        self.truth(self.days).to_netcdf(self.folder / self.observations)
        self.regions().to_netcdf(self.folder / "regions.nc")
        for start in range(self.starts):
            self.write_start(start)

    def observed(self):
        """The bare loop's observations, as a function of the block's number."""
        with h5py.File(self.folder / self.observations) as file:
            return file["t2m"][:].__getitem__

    def blockwise(self, score):
        """The command's result, laid out as the bare loop's."""
        return score.transpose("time", "latitude", "longitude").values

    def with_xarray(self):
        """The forecast and the observations, as one would open them for xskillscore."""
        obs = xr.open_dataarray(self.folder / self.observations, chunks={"time": 1})
        return self.open_runs().t2m, obs


class NetCDF(Archive):
    """NetCDF-4, uncompressed"""

    bar = 2

    def create(self, start, **storage):
        with netCDF4.Dataset(self.path(start), "w") as file:
            for name, labels in {
                "time": [start],
                "number": range(self.members),
                **self.grid,
            }.items():
                labels = np.asarray(labels)
                file.createDimension(name, labels.size)
                file.createVariable(name, labels.dtype, name)[:] = labels
            file["time"].units = "days since 2020-01-01"
            field = file.createVariable("t2m", "f4", tuple(file.dimensions), **storage)
            field.units = "K"
            if not storage:
                field[0] = self.bank[self.stretch(start)]

    def write_start(self, start):
        self.create(start)

    def decode(self, start, out):
        with h5py.File(self.path(start)) as file:
            offset = file["t2m"].id.get_offset()
        with self.path(start).open("rb", buffering=0) as file:
            os.preadv(file.fileno(), [out], offset)

    def open_runs(self):
        paths = sorted(self.folder.glob(self.pattern))
        return xr.open_mfdataset(paths, engine="netcdf4", chunks={"number": -1})


class Zlib(NetCDF):
    """NetCDF-4, zlib and shuffle, a chunk for each member"""

    bar = 1.5

    @cached_property
    def chunks(self):
        return [zlib.compress(each.view("u1").reshape(-1, 4).T.tobytes(), 4) for each in self.bank]

    def write_start(self, start):
        self.create(start, zlib=True, shuffle=True, chunksizes=(1, 1, self.rows, self.columns))
        with h5py.File(self.path(start), "a") as file:
            for member, chunk in enumerate(self.chunks[self.stretch(start)]):
                file["t2m"].id.write_direct_chunk((0, member, 0, 0), chunk)

    def decode(self, start, out):
        chunks = []
        with h5py.File(self.path(start)) as file:
            file["t2m"].id.chunk_iter(chunks.append)
        with self.path(start).open("rb", buffering=0) as file:
            for chunk in chunks:
                stored = os.pread(file.fileno(), chunk.size, chunk.byte_offset)
                planes = np.frombuffer(deflate.zlib_decompress(stored, out[0].nbytes), "u1")
                target = out[chunk.chunk_offset[1]].view("u1").reshape(-1, 4)
                for byte, plane in enumerate(planes.reshape(4, -1)):
                    target[:, byte] = plane


class Simple(Archive):
    """GRIB 2, simple packing"""

    bar = 0.8
    packing = "grid_simple"
    unpack = staticmethod(eccodes.codes_get_float_array)

    @cached_property
    def messages(self):
        keys = {
            "productDefinitionTemplateNumber": 1,
            "shortName": "2t",
            "dataType": "pf",
            "dataTime": 0,
            "Ni": self.columns,
            "Nj": self.rows,
            "latitudeOfFirstGridPointInDegrees": 90,
            "latitudeOfLastGridPointInDegrees": -90,
            "longitudeOfFirstGridPointInDegrees": 0,
            "longitudeOfLastGridPointInDegrees": self.grid["longitude"][-1],
            "iDirectionIncrementInDegrees": 360 / self.columns,
            "jDirectionIncrementInDegrees": 360 / self.columns,
            "packingType": self.packing,
            "bitsPerValue": 16,
        }
        handles = [eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2") for _ in self.bank]
        for handle, values in zip(handles, self.bank, strict=True):
            for key, value in keys.items():
                eccodes.codes_set(handle, key, value)
            eccodes.codes_set_values(handle, values.ravel().astype(float))
        return handles

    def write_start(self, start):
        with self.path(start).open("wb") as file:
            for member, handle in enumerate(self.messages[self.stretch(start)]):
                eccodes.codes_set(handle, "dataDate", int(f"{self.days[start]:%Y%m%d}"))
                eccodes.codes_set(handle, "number", member + 1)
                eccodes.codes_write(handle, file)

    def decode(self, start, out):
        with self.path(start).open("rb", buffering=0) as file:
            offset = 0
            for member in out:
                size = int.from_bytes(os.pread(file.fileno(), 8, offset + 8))
                handle = eccodes.codes_new_from_message(os.pread(file.fileno(), size, offset))
                member.reshape(-1)[:] = self.unpack(handle, "values")
                eccodes.codes_release(handle)
                offset += size

    def open_runs(self):
        paths = sorted(self.folder.glob(self.pattern))
        joining = {"combine": "nested", "concat_dim": "time", "coords": "minimal"}
        return xr.open_mfdataset(paths, engine="cfgrib", indexpath="", compat="override", **joining)


class CCSDS(Simple):
    """GRIB 2, CCSDS (ECMWF)"""

    bar = 0.5
    packing = "grid_ccsds"


class Complex(Simple):
    """GRIB 2, complex packing (NCEP)"""

    bar = 0.4
    packing = "grid_complex_spatial_differencing"
    unpack = staticmethod(eccodes.codes_get_double_array)  # It is the quicker for this packing.


class Zarr(Archive):
    """Zarr 2, Blosc, a chunk for each start"""

    bar = 2
    pattern = "runs.zarr"

    def create(self, coords, chunks):
        import dask.array

        shape = [len(labels) for labels in coords.values()]
        values = dask.array.empty(shape, chunks=chunks, dtype="f4")
        runs = xr.DataArray(values, coords, name="t2m", attrs={"units": "K"})
        encoding = {"t2m": {"compressors": [BLOSC]}}
        runs.to_zarr(self.folder / self.pattern, zarr_format=2, encoding=encoding, compute=False)
        encoded = [BLOSC.encode(self.block(n)) for n in range(min(SPARE_MAPS, self.blocks))]
        for block in range(self.blocks):
            self.path(block).write_bytes(encoded[block % SPARE_MAPS])

    def block(self, number):
        return self.bank[self.stretch(number)]

    def path(self, block):
        return self.folder / self.pattern / "t2m" / f"{block}.0.0.0"

    def write(self):
        self.truth(self.days).to_netcdf(self.folder / self.observations)
        self.create(
            {"time": self.days, "number": range(self.members), **self.grid}, (1, -1, -1, -1)
        )

    def decode(self, block, out):
        BLOSC.decode(self.path(block).read_bytes(), out=out)

    def open_runs(self):
        return xr.open_zarr(self.folder / self.pattern)


@dataclass
class WeatherBench(Zarr):
    """WeatherBench 2's 1.5° layout: 40 leads, 8 in a chunk, against Zarr by valid time"""

    rows: int = 121

    bar = None
    observations = "obs.zarr"
    LEADS, CHUNK = 40, 8
    PARTS = LEADS // CHUNK

    @property
    def block_shape(self):
        return self.members, self.CHUNK, self.columns, self.rows

    @property
    def blocks(self):
        return self.starts * self.PARTS

    def block(self, number):
        maps = [self.bank[self.stretch(number + lead)] for lead in range(self.CHUNK)]
        return np.ascontiguousarray(np.transpose(maps, (1, 0, 3, 2)))

    def path(self, block):
        start, part = divmod(block, self.PARTS)
        return self.folder / self.pattern / "t2m" / f"{start}.0.{part}.0.0"

    def write(self):
        times = pd.date_range(self.days[0], periods=4 * self.starts + self.LEADS, freq="6h")
        truth = self.truth(times).transpose("time", "longitude", "latitude")
        encoding = {"t2m": {"compressors": [BLOSC], "chunks": (self.CHUNK, *truth.shape[1:])}}
        truth.to_zarr(self.folder / self.observations, zarr_format=2, encoding=encoding)
        coords = {
            "time": self.days,
            "number": range(self.members),
            "prediction_timedelta": pd.timedelta_range(0, periods=self.LEADS, freq="6h"),
            **dict(reversed(self.grid.items())),
        }
        self.create(coords, (1, -1, self.CHUNK, -1, -1))

    def observed(self):
        import zarr

        truth = zarr.open_array(self.folder / self.observations / "t2m", mode="r")[:]

        def at(block):
            start, part = divmod(block, self.PARTS)
            return truth[4 * start + self.CHUNK * part :][: self.CHUNK]

        return at

    def blockwise(self, score):
        values = score.transpose("time", "prediction_timedelta", "longitude", "latitude").values
        return values.reshape(self.blocks, *self.block_shape[1:])

    def with_xarray(self):
        runs = xr.open_zarr(self.folder / self.pattern, decode_timedelta=True).t2m
        obs = xr.open_zarr(self.folder / self.observations).t2m.rename(time="valid_time")
        return runs, obs.sel(valid_time=runs.time + runs.prediction_timedelta)


KINDS = {
    "zlib": Zlib,
    "simple": Simple,
    "ccsds": CCSDS,
    "complex": Complex,
    "zarr": Zarr,
    "netcdf": NetCDF,
    "weatherbench": WeatherBench,
}
