"""Open GRIB files: cfgrib finds the coordinates, and messages are decoded one at a time."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fastuq._reading import lazy_array
from fastuq._reading.lazy_array import Key, LazyArray, UnreadableError

# Messages that differ in one of these cannot share a cfgrib hypercube.
_CUBE_KEYS = ("edition", "centre", "subCentre", "md5GridSection")
# Control and perturbed members are one product, as are an analysis and its forecast.
_PRODUCTS = {"cf": "", "pf": "", "cp": "", "an": "fc"}
_GAP_BLOCK = 1 << 20


def open_grib(path: str, wanted: list[str] | None) -> list[xr.Dataset]:
    """One lazy dataset for each hypercube of messages. Times are left as numbers.

    No index file is read or written. Faults in variables that are not `wanted` are let pass.
    """
    try:
        from cfgrib import dataset, messages
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"{path}: reading GRIB needs the extra 'grib': pip install cfgrib eccodes"
        ) from error

    with lazy_array.file_lock():
        _check_framing(path)
        stream = messages.FileStream(str(Path(path).absolute()), errors="raise")
        keys = [*dataset.compute_index_keys(), *_CUBE_KEYS]
        index = dataset.open_fileindex(stream, indexpath="", index_keys=keys)
        split = sorted({*dataset.DATA_ATTRIBUTES_KEYS, *_CUBE_KEYS})
        columns = [index.index_keys.index(key) for key in split]
        headers = dict.fromkeys(tuple(row[i] for i in columns) for row, _ in index.iter_index())
        parts = [index.subindex(dict(zip(split, header, strict=True))) for header in headers]
        cubes = [dataset.open_from_index(part, errors="raise") for part in parts]
    datasets = []
    for part, cube, name in zip(parts, cubes, _names(cubes), strict=True):
        field = _field(cube)[1]
        count = sum(len(ids) for _, ids in part.iter_index())
        if wanted is None or name in wanted:
            _check_cube(path, name, field.data, count)
        datasets.append(_as_dataset(cube, name, path))
    return datasets


def _check_framing(path: str) -> None:
    """Raise if a message is cut short or has lost its start, which ecCodes passes over."""
    import eccodes

    spans = list(eccodes.codes_extract_offsets_sizes(path, eccodes.CODES_PRODUCT_GRIB))
    ends = [0, *(offset + size for offset, size in spans)]
    starts = [*(offset for offset, _ in spans), Path(path).stat().st_size]
    with Path(path).open("rb") as file:
        for end, start in zip(ends, starts, strict=True):
            file.seek(end)
            gap = file.read(min(start - end, _GAP_BLOCK))
            cut = gap.endswith((b"G", b"GR", b"GRI")) or b"GRIB" in gap
            if cut or b"7777" in gap or len(gap) == _GAP_BLOCK:
                raise UnreadableError(
                    f"{path}: the GRIB message at byte {end:,} is truncated or corrupt; "
                    "fetch the file again"
                )


def _check_cube(path: str, name: str, cube: Any, count: int) -> None:
    fields, places = len(cube.field_id_index), int(np.prod(cube.shape[: -cube.geo_ndim]))
    if count > fields:
        raise UnreadableError(
            f"{path}: {count} messages of {name!r} share {fields} combinations of member, time, "
            "step and level; split the file with grib_copy, or choose another variable with --var"
        )
    if fields < places:
        warnings.warn(
            f"{path}: {places - fields} of {places} fields of {name!r} are absent and read as NaN",
            stacklevel=2,
        )


def _field(cube: Any) -> tuple[str, Any]:
    return next(item for item in cube.variables.items() if "GRIB_paramId" in item[1].attributes)


def _names(cubes: list[Any]) -> list[str]:
    """cfgrib's names, with a suffix where one name stands for several quantities."""
    kinds = []
    seen = defaultdict(set)
    for name, field in map(_field, cubes):
        level, step, product = (
            str(field.attributes.get(f"GRIB_{key}", ""))
            for key in ("typeOfLevel", "stepType", "dataType")
        )
        kind = (level, step, _PRODUCTS.get(product, product))
        kinds.append((name, kind))
        seen[name].add(kind)
    names = []
    for name, kind in kinds:
        differing = [part for i, part in enumerate(kind) if len({k[i] for k in seen[name]}) > 1]
        names.append("_".join([name, *filter(None, differing)]))
    return names


def _as_dataset(cube: Any, name: str, path: str) -> xr.Dataset:
    field = _field(cube)[1]
    coords = {
        key: xr.Variable(item.dimensions, item.data, dict(item.attributes))
        for key, item in cube.variables.items()
        if item is not field
    }
    attrs = {key: value for key, value in field.attributes.items() if key != "coordinates"}
    if attrs.get("standard_name") == "unknown":
        del attrs["standard_name"]
    array = _Messages(field.data, path)
    chunks = (1,) * array.header_ndim + array.shape[array.header_ndim :]
    encoding = {"preferred_chunks": dict(zip(field.dimensions, chunks, strict=True))}
    variable = array.as_variable(field.dimensions, attrs, encoding)
    about = {key: value for key, value in cube.attributes.items() if key != "history"}
    return xr.Dataset({name: variable}, coords, about)


class _Messages(LazyArray):
    """A hypercube of messages. Unlike cfgrib's own array, it holds one whole field at a time."""

    def __init__(self, cube: Any, path: str) -> None:
        self.path, self.stream = path, cube.index.fieldset
        self.shape, self.dtype = cube.shape, np.dtype(np.float32)
        self.header_ndim = len(cube.shape) - cube.geo_ndim
        self.offsets = {place: ids[0] for place, ids in cube.field_id_index.items()}
        self.missing = cube.missing_value

    def read(self, key: Key) -> np.ndarray:
        wanted = lazy_array.positions(key, self.shape)
        header, region = wanted[: self.header_ndim], lazy_array.outer(wanted[self.header_ndim :])
        values = np.full([index.size for index in wanted], np.nan, self.dtype)
        for slot in np.ndindex(values.shape[: self.header_ndim]):
            place = tuple(int(index[i]) for index, i in zip(header, slot, strict=True))
            if place in self.offsets and values.size:
                field = self._decode(self.offsets[place])[region]
                values[slot] = np.where(field == self.missing, np.nan, field)
        return lazy_array.drop_indexed_axes(values, key)

    def _decode(self, offset: Any) -> np.ndarray:
        from cfgrib.dataset import get_values_in_order

        grid = self.shape[self.header_ndim :]
        with lazy_array.naming(self.path), lazy_array.file_lock():
            message = self.stream[offset]
            message["missingValue"] = self.missing
            return np.reshape(get_values_in_order(message, grid), grid)
