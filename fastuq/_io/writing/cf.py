"""Make a result a CF dataset that inherits nothing of its input's storage."""

import datetime
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import xarray as xr

from fastuq._labels.roles import role
from fastuq._labels.times import holds_dates, time_names
from fastuq._version import __version__

_STORAGE = {
    "_FillValue",
    "missing_value",
    "scale_factor",
    "add_offset",
    "valid_min",
    "valid_max",
    "valid_range",
    "actual_range",
    "coordinates",
    "_ChunkSizes",
}
_EPOCH = "seconds since 1970-01-01"
_DEGREES = {"latitude": "degrees_north", "longitude": "degrees_east"}
# Attributes whose values name other variables.
_LINKS = ("bounds", "climatology", "grid_mapping", "ancillary_variables", "formula_terms")
_OWN_COORDINATES = ("ancillary_variables", "window")


def conform(result: xr.Dataset, source: xr.Dataset, title: str, command: str) -> xr.Dataset:
    """`result` with global attributes, and the bounds that `source` has for its coordinates."""
    result = result.copy()
    for name, coord in list(result.coords.variables.items()):
        theirs = source.variables.get(name)
        bounds = None if theirs is None else theirs.encoding.get("bounds")
        if bounds in source.variables and source.variables[name].shape == coord.shape:
            result = result.assign_coords({bounds: source.variables[bounds].compute()})
            result.variables[name].attrs["bounds"] = bounds
    _name_axes(result)
    all_bounds = {coord.attrs.get("bounds") for coord in result.coords.variables.values()}
    variables = {name: _fresh(name, result, name in all_bounds) for name in result.variables}
    described = xr.Dataset(
        {name: variables[name] for name in result.data_vars},
        {name: variables[name] for name in result.coords},
        {**result.attrs, **provenance(title, command, source.attrs.get("history"))},
    )
    _set_encodings(described)
    return described


def provenance(title: str, command: str, history: object = None) -> dict[str, str]:
    """Global attributes that say how a file was made."""
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    lines = [str(history).strip()] if history else []
    return {
        "Conventions": "CF-1.11",
        "title": title,
        "source": f"fastuq {__version__}",
        "history": "\n".join([*lines, f"{now} {command}"]),
        "fastuq_version": __version__,
    }


def skeleton(template: xr.Dataset, streamed: Collection[str]) -> xr.Dataset:
    """The labels alone, as xarray should write them before the `streamed` variables exist."""
    return template.drop_vars(list(streamed)).reset_coords()


def field_attributes(template: xr.Dataset) -> dict[Hashable, dict[str, object]]:
    """Each variable's attributes on disk, where a field also lists its auxiliary coordinates.

    A coordinate that belongs to one field, as its count or its window does, is listed there only.
    """
    found = {name: dict(variable.attrs) for name, variable in template.variables.items()}
    fields = template.data_vars.variables
    own = {
        name: [str(field.attrs[key]) for key in _OWN_COORDINATES if key in field.attrs]
        for name, field in fields.items()
    }
    taken = {*template.dims, *(coord for names in own.values() for coord in names)}
    shared = [str(name) for name in template.coords if name not in taken]
    for name, field in fields.items():
        listed = [
            coord
            for coord in (*shared, *own[name])
            if coord in template.coords and set(template.variables[coord].dims) <= set(field.dims)
        ]
        if listed:
            found[name]["coordinates"] = " ".join(listed)
    return found


def _name_axes(result: xr.Dataset) -> None:
    """State what the coordinates were taken for, where their producer left that to their names."""
    times = ("time", "forecast_reference_time", "forecast_period")
    for name, standard_name in zip(time_names(result), times, strict=True):
        if name is not None and (
            result[name].dtype.kind == "m" or holds_dates(result[name].variable)
        ):
            result.variables[name].attrs.setdefault("standard_name", standard_name)
    for name, coord in result.coords.variables.items():
        if (kind := role(name, coord)) in _DEGREES:
            coord.attrs.setdefault("standard_name", kind)
            coord.attrs.setdefault("units", _DEGREES[kind])


def _fresh(name: Hashable, dataset: xr.Dataset, is_bounds: bool) -> xr.Variable:
    """A variable with no encoding, and only the attributes that hold in the output."""
    variable = dataset.variables[name]
    attrs = _storable({key: variable.encoding.get(key) for key in _LINKS}) | _storable(
        variable.attrs
    )
    for key in _LINKS:
        named = [word for word in str(attrs.get(key, "")).split() if not word.endswith(":")]
        if any(word not in dataset.variables for word in named):
            del attrs[key]
    if name in dataset.data_vars:
        return xr.Variable(variable.dims, variable.data, attrs)
    values = variable.values
    if holds_dates(variable) or values.dtype.kind == "m":
        attrs = {key: attrs[key] for key in attrs if key not in ("units", "calendar", "dtype")}
    if values.dtype.kind == "M":
        attrs.setdefault("units_metadata", "leap_seconds: none")
    if is_bounds:
        attrs = {}
    elif not attrs.keys() & {"long_name", "standard_name"}:
        attrs["long_name"] = str(name)
    # Zarr 3 specifies strings of any length, but not NumPy's padded ones.
    if values.dtype.kind in "SU":
        values = values.astype(str).astype(object)
    return xr.Variable(variable.dims, values, attrs, fastpath=values.dtype.kind == "O")


def _storable(attrs: Mapping[Hashable, object]) -> dict[Hashable, object]:
    return {
        key: int(value) if isinstance(value, bool | np.bool_) else value
        for key, value in attrs.items()
        if value is not None and key not in _STORAGE
    }


def _set_encodings(dataset: xr.Dataset) -> None:
    """Coordinates get no fill value, and a time or a lead shares its units with its bounds."""
    for coord in dataset.coords.variables.values():
        if coord.dtype.kind == "f" and not np.isnan(coord.values).any():
            coord.encoding["_FillValue"] = None
        if "bounds" in coord.attrs and (coord.dtype.kind == "m" or holds_dates(coord)):
            both, units = (coord, dataset.variables[coord.attrs["bounds"]]), _EPOCH
            if coord.dtype.kind == "m":
                hours = (each.values / np.timedelta64(1, "h") for each in both)
                units = "seconds" if any((each % 1 > 0).any() for each in hours) else "hours"
            for each in both:
                each.encoding.update(units=units, dtype="float64", _FillValue=None)
