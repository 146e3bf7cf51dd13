"""Open Zarr stores. xarray and zarr read the description, and values that no fast route covers."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import deflate
import numcodecs
import numpy as np
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ZstdCodec
from zarr.storage import FsspecStore

from fastuq._base.arrays import box_shape
from fastuq._engine import decoding
from fastuq._engine.decoding import Decode, Packing
from fastuq._io.formats import ReadOptions, values
from fastuq._io.formats.chunked import Share, by_chunk, plain_key
from fastuq._io.lazy_array import (
    Attributes,
    Contents,
    InputFile,
    LazyArray,
    UnreadableError,
    naming,
    outer,
)
from fastuq._io.paths import storage_options

_METADATA = ("zarr.json", ".zarray", ".zattrs")
# Zarr 3's compressors, and numcodecs' for the same bytes.
_COMPRESSORS: dict[type, type] = {
    BloscCodec: numcodecs.Blosc,
    ZstdCodec: numcodecs.Zstd,
    GzipCodec: numcodecs.GZip,
}
_INFLATERS = {numcodecs.Zlib: deflate.zlib_decompress, numcodecs.GZip: deflate.gzip_decompress}
_BATCH_BYTES = 16 << 20
# Several times all of ERA5 on its 137 model levels.
_MOST_VALUES = 10**15


def open_zarr(path: str, options: ReadOptions) -> list[Contents]:
    """Open a Zarr store lazily, unless its writer has not finished. Times are left as numbers."""
    folder = None if "://" in path else Path(path).absolute()
    # Noted first, so that a change while the description is being read counts as one.
    described = {} if folder is None else _metadata_files(folder, path)
    try:
        place = folder or _RemoteStore.from_url(path, storage_options(path), read_only=True)
        store = _finished_store(place, path)
        variables: dict[Hashable, xr.Variable] = dict(store.get_variables())
    except ValueError as error:
        if "rectilinear" not in str(error).lower():
            raise
        raise UnreadableError(
            f"{path}: its chunks are rectilinear, which takes zarr 3.2 or later, and "
            "ZARR_ARRAY__RECTILINEAR_CHUNKS=True in the environment"
        ) from error
    for name, array in store.members.items():
        if isinstance(array, zarr.Array) and values.is_number(array.dtype):
            raw = variables[name]
            packing, attrs, encoding = _unpacking(raw, array, options)
            if options.wants(name) or raw.dims == (name,):
                values.check_variable(f"{path}: {name!r}", raw.shape, {**raw.attrs}, _MOST_VALUES)
            # Of rectilinear chunks, which have several lengths along an axis, the longest counts.
            chunks = tuple(int(np.max(lengths)) for lengths in raw.encoding["chunks"])
            encoding["preferred_chunks"] = dict(zip(raw.dims, chunks, strict=True))
            field = _Field(array, chunks, packing, path, described.get(name, []))
            if folder is not None and chunks == raw.encoding["chunks"]:
                field.find_fast_route(folder / name)
            variables[name] = field.as_variable(raw.dims, attrs, encoding)
    return [values.contents(variables, dict(store.get_attrs()))]


class _RemoteStore(FsspecStore):
    """A server that hides its listing, as many buckets do, says "forbidden" for what is absent."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return await super().get(key, prototype, byte_range)
        except PermissionError:
            if key.rpartition("/")[2] in (*_METADATA, ".zgroup", ".zmetadata"):
                return None
            # An absent chunk reads as the fill value. That must not happen once access has ended,
            # or where the server does tell the absent from the forbidden.
            array = key.partition("/")[0]
            if any([await self.get(f"{array}/{name}", prototype) for name in _METADATA]):
                try:
                    await super().get(f"{array}/no-such-chunk", prototype)
                except PermissionError:
                    return None
            raise

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        with contextlib.suppress(PermissionError):
            async for name in super().list_dir(prefix):
                yield name


def _finished_store(place: Path | FsspecStore, path: str) -> xr.backends.ZarrStore:
    try:
        # Consolidated metadata may be older than the mark.
        group = zarr.open_group(place, mode="r", use_consolidated=False)
    except FileNotFoundError as error:
        raise UnreadableError(
            f"{path}: no Zarr group is there, or access to it is forbidden "
            "(NetCDF and GRIB files must be local)"
        ) from error
    if group.attrs.get("fastuq_status") == "unfinished":
        raise UnreadableError(
            f"{path}: this store is unfinished; "
            "run the command that was writing it again, with --resume"
        )
    version = group.metadata.zarr_format
    group = zarr.open_group(group.store, mode="r", path=group.path, zarr_format=version)
    store = xr.backends.ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=version == 2)
    if not (store.members or isinstance(place, Path) or group.metadata.consolidated_metadata):
        raise UnreadableError(
            f"{path}: no arrays are listed there; a store on a server that lists nothing "
            "needs consolidated metadata (zarr.consolidate_metadata)"
        )
    return store


def _metadata_files(folder: Path, name: str) -> dict[str, list[InputFile]]:
    """For each array of a local store, the files that give its layout and packing."""
    return {
        array.name: [InputFile.at(array / key, name) for key in _METADATA if (array / key).exists()]
        for array in folder.iterdir()
        if array.is_dir()
    }


def _unpacking(
    raw: xr.Variable, array: zarr.Array, options: ReadOptions
) -> tuple[Packing, Attributes, Attributes]:
    """An array's packing, and its attributes and encoding once it is unpacked."""
    attrs: Attributes = {str(key): value for key, value in raw.attrs.items()}
    unwritten = None
    if array.metadata.zarr_format == 2:
        # xarray has put fill_value in the place of any attribute. That field also stands for
        # chunks that are not stored, and most writers default it to 0.
        unwritten, stated = attrs.pop("_FillValue", None), array.attrs.get("_FillValue")
        if unwritten == 0 and (stated is not None or not values.is_packed(attrs)):
            unwritten = None
        if stated is not None or unwritten is not None:
            attrs["_FillValue"] = unwritten if stated is None else stated
    markers: Sequence[float] = ()
    if not (is_axis := raw.dims == (array.basename,)):
        attrs, markers = values.missing_marks(array.basename, attrs, options.assume)
    if array.dtype.kind != "f" and not values.is_packed(attrs) and "units" not in attrs:
        markers = ()  # Integers have no NaN. Those that state no units may be labels.
    packing = values.packing_of(
        array.dtype, attrs, unwritten=unwritten, is_axis=is_axis, markers=markers
    )
    return packing, *values.without_packing(attrs, {**raw.encoding, "dtype": array.dtype}, packing)


class _Field(LazyArray):
    """A numeric array. Its values are the same whichever route reads them."""

    def __init__(
        self,
        array: zarr.Array,
        chunks: tuple[int, ...],
        packing: Packing,
        store: str,
        metadata: list[InputFile],
    ) -> None:
        """`store` is for messages. A read raises if a file of the `metadata` has changed."""
        self.array, self.chunks, self.packing = array, chunks, packing
        self.store, self.metadata = store, metadata
        self.shape, self.dtype = array.shape, packing.dtype
        self.folder: Path | None = None
        """Where the chunks lie, if the fast route can read them."""
        self.compressors: Sequence[numcodecs.abc.Codec] = ()

    def find_fast_route(self, folder: Path) -> None:
        """Take it if each chunk is a file in C order, with at most a compressor."""
        array, stored = self.array, self.packing.stored
        if not array.ndim or array.dtype.itemsize != stored.itemsize or array.filters:
            return
        if array.metadata.zarr_format == 2:
            if array.order == "C":
                self.folder, self.compressors = folder, array.compressors
            return
        kinds = [_COMPRESSORS.get(type(codec)) for codec in array.compressors]
        serializer = array.metadata.codecs[0]  # That of the shards, if there are any.
        if not isinstance(serializer, BytesCodec) or None in kinds or len(kinds) > 1:
            return
        is_big = getattr(serializer.endian, "value", serializer.endian) == "big"
        self.packing = replace(self.packing, stored=stored.newbyteorder(">" if is_big else "<"))
        self.folder, self.compressors = folder, [kind() for kind in kinds if kind]

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterable[Decode]:
        if self.folder is not None:
            return by_chunk(wanted, self.chunks, self.packing, out, self._decode_chunk)
        # zarr fetches and decodes all the chunks of a call together, so a call gets few of them.
        counts = [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]
        room = _BATCH_BYTES // (math.prod(self.chunks) * self.array.dtype.itemsize)
        batch = [n * chunk for n, chunk in zip(box_shape(counts, room), self.chunks, strict=True)]
        return by_chunk(wanted, batch, self.packing, out, self._read_plainly)

    def _read_plainly(self, share: Share) -> None:
        corners = zip(share.position, share.shape, share.source, strict=True)
        key, picks = plain_key([n * length + np.r_[part] for n, length, part in corners])
        with naming(self.store, self.metadata):
            numbers = np.asarray(np.asarray(self.array.oindex[key])[picks])
            share.out[outer(share.target)] = values.unpacked(self.packing, numbers)

    def _decode_chunk(self, share: Share) -> None:
        array, packing = self.array, self.packing
        key = array.metadata.encode_chunk_key(share.position)
        with naming(self.store, self.metadata):
            try:
                file = InputFile.at(f"{self.folder}/{key}", self.store)
            except FileNotFoundError:
                fill = 0 if array.fill_value is None else array.fill_value
                share.fill(np.array(fill, array.dtype.newbyteorder(packing.stored.byteorder)))
                return
            with file.unchanged():
                data = file.read(0, file.size)
            view = share.whole_view()
            for codec in self.compressors:
                data = _decompressed(codec, data, share.chunk_bytes, view)
            if data is view:
                packing.unpack(view, view)
            else:
                share.place(data)


def _decompressed(
    codec: numcodecs.abc.Codec, data: np.ndarray, nbytes: int, out: np.ndarray | None
) -> np.ndarray:
    """A chunk that should have `nbytes`: `out` if the codec could fill that, and else its bytes."""
    if inflate := _INFLATERS.get(type(codec)):
        return np.frombuffer(inflate(data, nbytes), np.uint8)
    # numcodecs would let a short chunk fill part of `out`, and Blosc would read past a cut one.
    if isinstance(codec, numcodecs.Blosc):
        if struct.unpack_from("<4xI4xI", data.data) != (nbytes, data.size):
            raise ValueError("a chunk has the wrong size")
    elif not isinstance(codec, numcodecs.Zstd) or _zstd_size(data[:18].tobytes()) != nbytes:
        return np.frombuffer(codec.decode(data), np.uint8)
    out = decoding.empty([nbytes], data.dtype) if out is None else out
    codec.decode(data, out=out)
    return out


def _zstd_size(header: bytes) -> int:
    """The size that a Zstandard frame states in four or eight bytes, and otherwise 0."""
    width, is_one_segment, dictionary = header[4] >> 6, header[4] >> 5 & 1, header[4] & 3
    at = 6 - is_one_segment + (0, 1, 2, 4)[dictionary]
    return int.from_bytes(header[at : at + (0, 0, 4, 8)[width]], "little")
