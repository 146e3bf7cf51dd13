"""Find the results in a report of `verify`, and the dimensions to draw them along."""

import math
from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.frame import Frame
from fastuq._labels.roles import TIME_ROLES, VERTICAL_ROLES, names_with_role, role_in
from fastuq._labels.windows import Fields
from fastuq._verify.averaging import is_place
from fastuq._verify.report import MODEL, START, results_by_variable, results_of
from fastuq.plot._captions import span
from fastuq.plot._grids import MOST_NAMED_STATIONS

ENDS = ("_lower", "_upper")
# How the names of the results of events begin.
_OF_EVENTS = ("brier", "roc", "economic", "hit_rate", "false_alarm", "frequency", "ets", "sedi")


def by_variable(report: xr.Dataset) -> dict[str, xr.Dataset]:
    """Each variable's results in order of lead time, less the lead times that have no case."""
    report = results_of(report)
    counts = [field for name, field in report.items() if str(name).split("_")[-1] == "count"]
    for dim in set(names_with_role(report, "lead")) & set(report.dims):
        used = np.any([(n > 0).any(set(n.dims) - {dim}) for n in counts if dim in n.dims], axis=0)
        report = (report.isel({dim: used}) if used.any() else report).sortby(dim)
    return results_by_variable(report)


def full_name(variable: str, metric: str) -> str:
    return f"{variable}_{metric}" if variable else metric


def find(report: xr.Dataset, name: str | None, needed: str = "") -> tuple[xr.Dataset, str]:
    """The first result that fits `name`: all the results of its variable, and its own name.

    `name` is a result, a variable, or both as in "t2m_crps". If only the result `needed` will do,
    such as "brier_count", it goes by its first word.
    """
    variables = by_variable(report)
    for variable, results in variables.items():
        for held in (each for each in map(str, results) if needed in ("", each)):
            word = held.partition("_")[0] if needed else held
            if name in (None, variable, word, full_name(variable, word)):
                return results, held
    names = dict.fromkeys(str(held) for results in variables.values() for held in results)
    if needed and needed not in names:
        metric = advice("the metric ", "--metric ") + needed.partition("_")[0]
        raise ValueError(f"the report has no {needed!r}; verify with {metric}")
    owners = f", for {', '.join(variables)}" * any(variables)
    raise ValueError(f"the report has no {name!r}, only {', '.join(names)}{owners}")


def result(results: xr.Dataset, name: str) -> xr.DataArray:
    """One result, without the vertical levels that only other variables have."""
    array = results[name]
    if "threshold" in array.coords and "comparison" not in array.threshold.attrs:
        array = array.assign_coords(threshold=array.threshold.assign_attrs(comparison=">"))
    if "threshold" not in array.dims and not name.startswith(_OF_EVENTS):
        array = array.drop_vars("threshold", errors="ignore")  # A lone one labels every result.
    for dim in array.dims:
        if role_in(array, dim) in VERTICAL_ROLES and array.notnull().any():
            array = array.dropna(dim, how="all")
    return array.squeeze([dim for dim in array.dims if array.sizes[dim] == 1 and dim != MODEL])


def beside(array: xr.DataArray, results: xr.Dataset, name: str) -> xr.DataArray:
    """Another result on the labels of `array`. It is NaN if the report lacks it."""
    if name not in results:
        return array * np.nan
    other = results[name]
    other = other.sel({dim: array[dim].values for dim in other.indexes if dim in array.coords})
    return array.copy(data=other.squeeze().variable.set_dims(array.sizes))


def is_skill(array: xr.DataArray) -> bool:
    return "reference" in array.attrs and str(array.name).endswith("_skill")


def time_dim(array: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The dimension of lead times, or else of other times, if there are several."""
    timed = [d for d in array.dims if role_in(array, d) in TIME_ROLES and array.sizes[d] > 1]
    return min(timed, key=lambda dim: role_in(array, dim) != "lead", default=None)


def many_places(results: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The dimensions of a grid or of stations, if there are too many to show each by its name."""
    frame = Frame.of(results)
    places = [dim for dim in results.dims if is_place(frame, dim)]
    return places if math.prod(results.sizes[dim] for dim in places) > MOST_NAMED_STATIONS else []


def at_few_leads(array: Fields) -> Fields:
    """The first, middle and last lead times."""
    if (dim := time_dim(array)) is None or role_in(array, dim) != "lead":
        return array
    return array.isel({dim: sorted({0, (array.sizes[dim] - 1) // 2, array.sizes[dim] - 1})})


def period(report: xr.Dataset) -> str:
    """The init times that a report covers, or its dates if it has no lead time."""
    if START not in report.coords:
        return ""
    kind = "init time" if names_with_role(report, "lead") else "period"
    return f"{kind} {span(report[START].variable)}"
