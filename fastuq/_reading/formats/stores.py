"""Open NetCDF files and Zarr stores, with missing values masked and packing undone."""

import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.conventions import decode_cf_variables

from fastuq._reading.lazy_array import GuardedArray, UnreadableError, file_lock, note_use, unindexed
from fastuq._reading.paths import is_url

_RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
_AS_STORED: dict[str, Any] = {"decode_cf": False, "cache": False, "create_default_indexes": False}


def open_netcdf(path: str) -> xr.Dataset:
    """Open a NetCDF file lazily. Times are left as numbers."""
    import netCDF4

    _reuse_heap()
    with file_lock():
        store = xr.backends.NetCDF4DataStore.open(str(Path(path).absolute()))
        note_use(store)
        raw = xr.open_dataset(store, engine="store", **_AS_STORED)
        for variable in raw.data_vars.values():
            # What was never written holds the library's default, which no attribute states.
            default = netCDF4.default_fillvals.get(variable.dtype.str[1:])
            if default is not None and variable.dtype.itemsize > 1 and variable.ndim:
                variable.encoding["default_fill"] = default
        if not raw.data_vars and store.ds.groups:
            raise UnreadableError(
                f"{path}: its variables are in the groups {', '.join(store.ds.groups)}; "
                "open one with xarray.open_dataset(path, group=...)"
            )
        return _decode(raw, path, store)


@cache
def _reuse_heap() -> None:
    """Free one large block, after which glibc recycles smaller ones and does not map each afresh.

    netCDF-C takes 8 MB for each file that it opens, and faulting that in costs more than the rest.
    """
    np.empty(31 << 20, np.uint8)


def open_zarr(path: str) -> xr.Dataset:
    """Open a Zarr store lazily, unless its writer has not finished. Times are left as numbers."""
    import zarr

    location = path if is_url(path) else str(Path(path).absolute())
    try:
        # Consolidated metadata may be older than the mark.
        group = zarr.open_group(location, mode="r", use_consolidated=False)
    except FileNotFoundError as error:
        raise UnreadableError(
            f"{path}: no Zarr group is there (NetCDF and GRIB files must be local)"
        ) from error
    if group.attrs.get("fastuq_status") == "unfinished":
        raise UnreadableError(
            f"{path}: this store is unfinished; "
            "run the command that was writing it again, with --resume"
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
        raw = xr.open_dataset(location, engine="zarr", **_AS_STORED)
    for variable in raw.variables.values():
        # Format 2 has one field for "missing" and "not stored", and most writers default it to 0.
        is_zero = variable.attrs.get("_FillValue") == 0 and not _is_packed(variable)
        if is_zero and group.metadata.zarr_format == 2:
            del variable.attrs["_FillValue"]
    return _decode(raw, path, None)


def _is_packed(variable: xr.Variable) -> bool:
    return "scale_factor" in variable.attrs or "add_offset" in variable.attrs


def _decode(raw: xr.Dataset, path: str, store: Any) -> xr.Dataset:
    variables = dict(raw.variables)
    for name, variable in raw.data_vars.variables.items():
        if variable.dtype.kind in "fiu":
            variables[name] = _guard(variable, path, store)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multiple fill values")
        decoded, attrs, coords = decode_cf_variables(
            variables, raw.attrs, decode_times=False, decode_timedelta=False
        )
    return unindexed(decoded, coords, attrs)


def _guard(variable: xr.Variable, path: str, store: Any) -> xr.Variable:
    """Wrap a stored variable so that every way of saying "missing" ends as NaN."""
    attrs, encoding = dict(variable.attrs), dict(variable.encoding)
    default_fill = encoding.pop("default_fill", None)
    for name in ("_FillValue", "missing_value"):
        if name in attrs:
            attrs[name] = _in_stored_type(attrs[name], variable.dtype)
    # A fill value would turn integer labels and times into floats.
    is_field = variable.dtype.kind == "f" or _is_packed(variable)
    if default_fill is not None and is_field:
        attrs.setdefault("_FillValue", variable.dtype.type(default_fill))
    clean = None
    if any(name in attrs for name in _RANGE_ATTRIBUTES) and "_Unsigned" not in attrs:
        lower, upper = _valid_range(variable)
        fill = (
            np.nan if variable.dtype.kind == "f" else _integer_fill(attrs, variable, lower, upper)
        )
        if fill is not None:
            clean = partial(_mask_outside, lower=lower, upper=upper, fill=fill)
    for name in _RANGE_ATTRIBUTES:
        attrs.pop(name, None)
    return GuardedArray(variable, path, store, clean).as_variable(variable.dims, attrs, encoding)


def _in_stored_type(value: Any, dtype: np.dtype) -> Any:
    """A float32 1e20 does not equal a float64 1e20, nor the text "1e20"."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return np.nan
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype)[()] if dtype.kind == "f" else value


def _valid_range(variable: xr.Variable) -> tuple[float, float]:
    """The limits in stored units. Float limits on packed integers are in unpacked units."""
    attrs = variable.attrs
    stated = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    if np.shape(stated) != (2,):
        return -np.inf, np.inf
    scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
    unpacked = variable.dtype.kind != "f" and _is_packed(variable)
    unpacked &= any(np.asarray(limit).dtype.kind == "f" for limit in stated)
    lower = -np.inf if stated[0] is None else float(stated[0])
    upper = np.inf if stated[1] is None else float(stated[1])
    if unpacked:
        lower, upper = sorted(float(np.round((limit - offset) / scale)) for limit in (lower, upper))
    return lower, upper


def _integer_fill(attrs: dict, variable: xr.Variable, lower: float, upper: float) -> int | None:
    """The fill value, set to an invalid number if there is none; None if all numbers are valid."""
    limits = np.iinfo(variable.dtype)
    if limits.min >= lower and limits.max <= upper:
        return None
    invalid = limits.min if limits.min < lower else limits.max
    return int(attrs.setdefault("_FillValue", variable.dtype.type(invalid)))


def _mask_outside(values: np.ndarray, lower: float, upper: float, fill: float) -> np.ndarray:
    return np.where((values < lower) | (values > upper), values.dtype.type(fill), values)
