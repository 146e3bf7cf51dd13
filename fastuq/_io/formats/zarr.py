"""Open Zarr stores. xarray and zarr read the description, and values that no fast route covers."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import deflate
import numcodecs
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ZstdCodec

from fastuq._engine import decoding
from fastuq._engine.decoding import Decode
from fastuq._engine.unpack import Packing
from fastuq._io.formats import values
from fastuq._io.formats.chunked import Share, by_chunk, plain_key
from fastuq._io.formats.zarr_remote import storage_options
from fastuq._io.reading.lazy_array import (
    Attributes,
    Contents,
    InputFile,
    LazyArray,
    UnreadableError,
    naming,
    outer,
)

_METADATA = ("zarr.json", ".zarray", ".zattrs")
# Zarr 3's compressors, and numcodecs' for the same bytes.
_COMPRESSORS: dict[type, type] = {
    BloscCodec: numcodecs.Blosc,
    ZstdCodec: numcodecs.Zstd,
    GzipCodec: numcodecs.GZip,
}
_INFLATERS = {numcodecs.Zlib: deflate.zlib_decompress, numcodecs.GZip: deflate.gzip_decompress}
_BATCH_BYTES = 16 << 20


def open_zarr(path: str, wanted: list[str] | None) -> list[Contents]:
    """Open a Zarr store lazily, unless its writer has not finished. Times are left as numbers."""
    folder = None if "://" in path else Path(path).absolute()
    # Noted first, so that a change while the description is being read counts as one.
    described = {} if folder is None else _metadata_files(folder, path)
    options = storage_options(path) or None
    try:
        # Consolidated metadata may be older than the mark.
        group = zarr.open_group(
            folder or path, mode="r", use_consolidated=False, storage_options=options
        )
    except FileNotFoundError as error:
        raise UnreadableError(
            f"{path}: no Zarr group is there (NetCDF and GRIB files must be local)"
        ) from error
    if group.attrs.get("fastuq_status") == "unfinished":
        raise UnreadableError(
            f"{path}: this store is unfinished; "
            "run the command that was writing it again, with --resume"
        )
    version = group.metadata.zarr_format
    group = zarr.open_group(group.store, mode="r", path=group.path, zarr_format=version)
    store = xr.backends.ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=version == 2)
    variables: dict[Hashable, xr.Variable] = dict(store.get_variables())
    if not variables and folder is None and group.metadata.consolidated_metadata is None:
        raise UnreadableError(
            f"{path}: no arrays are listed there; a store on a server that lists nothing "
            "needs consolidated metadata (zarr.consolidate_metadata)"
        )
    for name, array in store.members.items():
        if isinstance(array, zarr.Array) and values.is_number(array.dtype):
            source = _Source(array, path, folder and folder / name, described.get(name, []))
            where = f"{path}, {name!r}" if wanted is None or name in wanted else ""
            variables[name] = _unpacking(variables[name], source, where)
    return [values.contents(variables, dict(store.get_attrs()))]


def _metadata_files(folder: Path, name: str) -> dict[str, list[InputFile]]:
    """For each array of a local store, the files that give its layout and packing."""
    return {
        array.name: [InputFile.at(array / key, name) for key in _METADATA if (array / key).exists()]
        for array in folder.iterdir()
        if array.is_dir()
    }


@dataclass(frozen=True)
class _Source:
    array: zarr.Array
    name: str
    """Of the store, for messages."""
    folder: Path | None
    """The array's own, if it is local."""
    metadata: list[InputFile]

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Wrap a read in this. It raises if the array was described anew, and names any error."""
        with naming(self.name):
            try:
                yield
            finally:
                for file in self.metadata:
                    file.check()


def _unpacking(raw: xr.Variable, source: _Source, where: str) -> xr.Variable:
    attrs: Attributes = {str(key): value for key, value in raw.attrs.items()}
    array, unwritten = source.array, None
    if array.metadata.zarr_format == 2:
        # xarray has put fill_value in the place of any attribute. That field also stands for
        # chunks that are not stored, and most writers default it to 0.
        unwritten, stated = attrs.pop("_FillValue", None), array.attrs.get("_FillValue")
        if unwritten == 0 and (stated is not None or not values.is_packed(attrs)):
            unwritten = None
        if stated is not None or unwritten is not None:
            attrs["_FillValue"] = unwritten if stated is None else stated
    is_axis = raw.dims == (array.basename,)
    # Integers have no NaN. Those that state no units may be labels, and stay integers.
    is_measured = array.dtype.kind == "f" or values.is_packed(attrs) or "units" in attrs
    markers = values.markers_of(attrs) if is_measured and not is_axis else ()
    packing = values.packing_of(
        array.dtype, attrs, where, unwritten=unwritten, is_axis=is_axis, markers=markers
    )
    attrs, encoding = values.without_packing(attrs, {**raw.encoding, "dtype": array.dtype}, packing)
    return _Field(source, packing).as_variable(raw.dims, attrs, encoding)


class _Field(LazyArray):
    """A numeric array. Its values are the same whichever route reads them."""

    def __init__(self, source: _Source, packing: Packing) -> None:
        self.source, self.packing = source, packing
        self.shape, self.dtype = source.array.shape, packing.dtype
        self.chunks = _local_chunks(source, packing)

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterable[Decode]:
        array = self.source.array
        if self.chunks is not None:
            return by_chunk(wanted, array.chunks, partial(self.chunks.decode, out))
        if not wanted:
            return [partial(self._read_plainly, (), out, Share((), [], []))]
        # zarr fetches and decodes all the chunks of a call together, so a call gets few of them.
        batch = list(array.chunks)
        for axis in reversed(range(array.ndim)):
            room = _BATCH_BYTES // (math.prod(batch) * array.dtype.itemsize)
            batch[axis] *= max(1, min(room, -(-self.shape[axis] // batch[axis])))
        return by_chunk(wanted, batch, partial(self._read_plainly, batch, out))

    def _read_plainly(self, batch: Sequence[int], out: np.ndarray, share: Share) -> None:
        corners = zip(share.position, batch, share.source, strict=True)
        key, picks = plain_key([n * length + np.r_[part] for n, length, part in corners])
        with self.source.unchanged():
            numbers = np.asarray(np.asarray(self.source.array.oindex[key])[picks])
            out[outer(share.target)] = values.unpacked(self.packing, numbers)


def _local_chunks(source: _Source, packing: Packing) -> _LocalChunks | None:
    """The fast route, if each chunk is a local file in C order with at most a compressor."""
    array = source.array
    if source.folder is None or not array.ndim or array.dtype.itemsize != packing.stored.itemsize:
        return None
    if array.metadata.zarr_format == 2:
        is_plain = not array.filters and array.order == "C"
        return _LocalChunks(source, packing, array.compressors[:1]) if is_plain else None
    serializer, kinds = array.serializer, [type(codec) for codec in array.compressors]
    if array.shards or array.filters or not isinstance(serializer, BytesCodec):
        return None
    if len(kinds) > 1 or any(kind not in _COMPRESSORS for kind in kinds):
        return None
    is_big = getattr(serializer.endian, "value", serializer.endian) == "big"
    packing = replace(packing, stored=packing.stored.newbyteorder(">" if is_big else "<"))
    return _LocalChunks(source, packing, [_COMPRESSORS[kind]() for kind in kinds])


@dataclass(frozen=True)
class _LocalChunks:
    source: _Source
    packing: Packing
    compressors: Sequence[numcodecs.abc.Codec]
    """One or none."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.source.array.chunks

    def decode(self, out: np.ndarray, share: Share) -> None:
        array, packing = self.source.array, self.packing
        key = array.metadata.encode_chunk_key(share.position)
        with self.source.unchanged():
            try:
                file = InputFile.at(f"{self.source.folder}/{key}", self.source.name)
            except FileNotFoundError:
                dtype = array.dtype.newbyteorder(packing.stored.byteorder)
                share.fill(
                    np.array(0 if array.fill_value is None else array.fill_value, dtype),
                    packing,
                    out,
                )
                return
            with file.unchanged():
                data = file.read(0, file.size)
            view = share.whole_view(out, self.shape, packing)
            for codec in self.compressors:
                data = _decompressed(
                    codec, data, math.prod(self.shape) * array.dtype.itemsize, view
                )
            if data is view:
                packing.unpack(view, view)
            else:
                share.place(data, self.shape, packing, out)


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
