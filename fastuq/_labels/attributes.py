"""CF attributes for results. Units, grid mappings, layers, windows and a fit's dates carry over."""

from __future__ import annotations

from collections.abc import Hashable

import xarray as xr

from fastuq._labels.case_dates import FIT_PERIOD, FITTED_CASES
from fastuq._labels.frame import WINDOW_LINK, WINDOW_NOTE, is_window, window_link
from fastuq._labels.layers import LAYERS
from fastuq._labels.roles import place_labels
from fastuq._labels.units import is_temperature, raised, units_of
from fastuq._labels.windows import Fields, stated_windows, with_cf_windows
from fastuq._version import __version__

_KEPT_ON_SCALE = (LAYERS, FIT_PERIOD, FITTED_CASES)


def field_attributes(
    source: xr.DataArray | None,
    long_name: str,
    *,
    unit_power: float | None = 1,
    on_scale: bool = False,
    **extra: object,
) -> dict[str, object]:
    """Attributes for a field derived from `source`, in its units to the power `unit_power`.

    `on_scale` marks values of the quantity itself, such as an interval's ends, as against spreads.
    Entries of `extra` that are None are left out, and booleans become 0 or 1 as NetCDF needs.
    """
    subject = None if source is None else source.attrs.get("long_name") or source.name
    attrs: dict[str, object] = {"long_name": f"{long_name} of {subject}" if subject else long_name}
    units = units_of(source)
    if (result_units := raised(units, unit_power)) is not None:
        attrs["units"] = result_units
        if units and unit_power and is_temperature(units):
            attrs["units_metadata"] = f"temperature: {'on_scale' if on_scale else 'difference'}"
    if source is not None and (mapping := grid_mapping(source)):
        attrs["grid_mapping"] = mapping
    if isinstance(source, xr.DataArray) and (window := window_link(source)) in source.coords:
        attrs[WINDOW_LINK] = window
    if on_scale and source is not None:
        attrs |= {key: source.attrs[key] for key in _KEPT_ON_SCALE if key in source.attrs}
    attrs.update(
        {k: int(v) if isinstance(v, bool) else v for k, v in extra.items() if v is not None}
    )
    return attrs


def noting_windows(result: Fields) -> Fields:
    """A score or another statistic, with its time windows as an attribute in place of a coordinate.

    Nothing is paired with it again, and a coordinate of text would get in xarray's way: it cannot
    be averaged, and results over different windows could not share a Dataset.
    """
    names = [name for name, coord in result.coords.variables.items() if is_window(coord)]
    if not names:
        return result
    for field in [result] if isinstance(result, xr.DataArray) else result.data_vars.values():
        if stated := stated_windows(field):
            labels = map(str, stated) if len(stated) == 1 else (each.extent for each in stated)
            field.attrs[WINDOW_NOTE] = ", ".join(dict.fromkeys(labels))
        field.attrs.pop(WINDOW_LINK, None)
    return result.drop_vars(names)


def dataset_attributes() -> dict[str, str]:
    """Global attributes of a result."""
    return {"Conventions": "CF-1.11", "source": f"fastuq {__version__}"}


def grid_mapping(data: xr.DataArray | xr.Variable) -> str | None:
    """The name of the variable that describes the projection, wherever xarray has put it."""
    return data.attrs.get("grid_mapping") or data.encoding.get("grid_mapping")


def fields_of(dataset: xr.Dataset) -> dict[Hashable, xr.DataArray]:
    """The data variables but for cell bounds. Grid mappings and places become their coordinates.

    A DataArray cannot hold bounds, so each field gets the time window that they state.
    """
    dataset = with_cf_windows(dataset)
    variables = dataset.variables.values()
    mappings = {grid_mapping(variable) for variable in variables} & set(dataset.data_vars)
    bounds = {v.attrs.get("bounds") or v.encoding.get("bounds") for v in variables}
    if labels := [*mappings, *place_labels(dataset.variables, dataset.data_vars)]:
        dataset = dataset.set_coords(labels)
    return {
        name: field
        for name, field in dataset.data_vars.items()
        if name not in bounds and field.dtype.kind not in "mM"
    }
