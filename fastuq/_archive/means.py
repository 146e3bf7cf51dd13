"""`--mean-over`: area-weighted means of a job's fields, from sums taken region by region."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._aggregate.areas import area_weights
from fastuq._aggregate.sums import Sums
from fastuq._archive.regions import Region, Shape, placeholder
from fastuq._core.report import warn
from fastuq._labels.frame import Frame
from fastuq._labels.roles import MODEL_NAMES, is_station_dim, role
from fastuq._labels.times import holds_dates


class FieldSums(NamedTuple):
    """The sums of one field, and the dimensions of their arrays."""

    dims: tuple[Hashable, ...]
    sums: Sums


@dataclass(frozen=True)
class Averaging:
    """How the fields of one job are averaged, over its whole grid or over one region of it."""

    dims: tuple[str, ...]
    weights: xr.Variable
    method: str
    counts: Mapping[str, str]
    """For each field, the name of the coordinate that counts the terms of its means."""
    model_dim: str | None
    """A dimension that stays and holds models, whose means people will compare."""

    @classmethod
    def of(cls, fields: xr.Dataset, dims: tuple[str, ...], source: xr.Dataset | None) -> Averaging:
        """For `fields` on the whole grid. `source` is the input, which may hold cell bounds."""
        frame = Frame.of(fields)
        for dim in dims:
            _warn_of_repeated_cases(frame, dim)
        counts = {str(name): f"{name}_count" for name in fields.data_vars}
        if list(counts) == ["score"] and "count" not in {*frame.sizes, *frame.coords}:
            counts = {"score": "count"}
        models = [str(dim) for dim in frame.sizes if dim not in dims and _holds_models(frame, dim)]
        return cls(dims, *area_weights(frame, dims, source), counts, next(iter(models), None))

    def template(self, fields: xr.Dataset) -> xr.Dataset:
        """The labels and attributes of the means and their counts, with placeholders as values."""
        result = xr.Dataset(coords=Frame.of(fields, self.dims).coordinates(), attrs=fields.attrs)
        on_map = not any(role(dim, fields.variables.get(dim)) in ("x", "y") for dim in self.dims)
        for name, count in self.counts.items():
            field = fields.variables[name]
            sizes = {dim: size for dim, size in field.sizes.items() if dim not in self.dims}
            attrs = {key: v for key, v in field.attrs.items() if on_map or key != "grid_mapping"}
            attrs["long_name"] = f"mean {attrs['long_name']}"
            attrs |= {"mean_over": " ".join(self.dims), "mean_weights": self.method}
            result[name] = placeholder(sizes, np.float64, attrs | {"ancillary_variables": count})
            described = {"long_name": f"number of values in the mean of {name}", "units": "1"}
            result.coords[count] = placeholder(sizes, np.int64, described)
        return result

    def cut(self, region: Region) -> Averaging:
        return replace(self, weights=self.weights.isel(region, missing_dims="ignore"))

    def sums(self, fields: Mapping[str, xr.Variable]) -> dict[str, FieldSums]:
        found = {}
        for name, field in fields.items():
            weights = self.weights.set_dims(dict(field.sizes)).values
            sums = Sums.of(field.values, weights, field.get_axis_num(self.dims))
            found[name] = FieldSums(tuple(d for d in field.dims if d not in self.dims), sums)
        return found

    def finish(self, totals: Mapping[str, FieldSums]) -> dict[str, xr.Variable]:
        """The means and their counts, by their names in the output."""
        found = {}
        for name, (dims, sums) in totals.items():
            found[name] = xr.Variable(dims, sums.mean())
            found[self.counts[name]] = xr.Variable(dims, sums.count)
        return found

    def gap_digests(self, gaps: xr.Variable, region: Region, sizes: Shape) -> dict[str, int]:
        """For each model, by its position, a digest of where in the grid its results are NaN.

        `gaps` is true at those points of `region`. Digests add up over the regions, and two
        models' totals are equal if they lack the same cases. Their counts alone could be equal
        though one lacks January and the other July.
        """
        if self.model_dim not in region:
            return {}
        others = [dim for dim in sizes if dim != self.model_dim]
        digests = {}
        for model, absent in enumerate(gaps.transpose(self.model_dim, *others).values):
            where = [at + region[d].start for d, at in zip(others, absent.nonzero(), strict=True)]
            position = np.ravel_multi_index(where, [sizes[dim] for dim in others])
            scrambled = (position.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
            scrambled = (scrambled ^ (scrambled >> 31)) * np.uint64(0xBF58476D1CE4E5B9)
            digests[str(region[self.model_dim].start + model)] = int((scrambled >> 33).sum())
        return digests


def added(first: Mapping[str, FieldSums], second: Mapping[str, FieldSums]) -> dict[str, FieldSums]:
    return {name: FieldSums(dims, sums + second[name].sums) for name, (dims, sums) in first.items()}


def _warn_of_repeated_cases(frame: Frame, dim: Hashable) -> None:
    """Warn if a date occurs twice along `dim`, with no other label to tell the two apart."""
    if dim not in frame.coords or not holds_dates(frame.coords[dim]):
        return
    if (repeated := pd.Index(frame.coords[dim].values[frame.repeats(dim)])).size:
        warn(
            f"{repeated.size} case(s) along {dim!r} are repeated, such as {repeated[0]}, and "
            "count twice in the mean; give each once"
        )


def _holds_models(frame: Frame, dim: Hashable) -> bool:
    """Whether `dim` is named for models, or is labelled by names that are not those of places."""
    coord = frame.coords.get(dim)
    named = coord is not None and coord.dtype.kind in "OSUT" and role(dim, coord) is None
    return str(dim).lower() in MODEL_NAMES or (named and not is_station_dim(frame, dim))
