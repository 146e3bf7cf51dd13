"""`--mean-over`: area-weighted means of a job's fields, from sums taken region by region."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from fastuq._labels.areas import named_weights
from fastuq._labels.case_dates import refuse_repeats
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Region
from fastuq._labels.roles import MODEL_NAMES, role, role_in
from fastuq._labels.unread import placeholder
from fastuq._run.sums import Sums


@dataclass(frozen=True)
class Averaging:
    """How the fields of one job are averaged, over its whole grid or over one region of it."""

    dims: tuple[str, ...]
    weights: xr.Variable
    method: str
    counts: Mapping[str, str]
    """For each field, the name of the coordinate that counts the terms of its means."""
    models: tuple[str, ...]
    """The dimensions of models that are compared on their common cases. No region cuts them."""
    kept: Mapping[str, list[Hashable]]
    """For each field, the dimensions of its means."""

    @classmethod
    def of(
        cls,
        fields: xr.Dataset,
        dims: tuple[str, ...],
        source: xr.Dataset | None = None,
        weights: str | None = "area",
        models: tuple[str, ...] = (),
    ) -> Averaging:
        """For `fields` on the whole grid. `source` is the input, which may hold cell bounds."""
        frame = Frame.of(fields)
        refuse_repeats(frame, dims)
        kept = {str(n): [d for d in each.dims if d not in dims] for n, each in fields.items()}
        counts = {name: f"{name}_count" for name in kept}
        if list(counts) == ["score"] and "count" not in {*frame.sizes, *frame.coords}:
            counts = {"score": "count"}
        return cls(dims, *named_weights(weights, frame, dims, source), counts, models, kept)

    def template(self, fields: xr.Dataset) -> xr.Dataset:
        """The labels and attributes of the means and their counts, with placeholders as values."""
        result = xr.Dataset(coords=Frame.of(fields, self.dims).coordinates(), attrs=fields.attrs)
        on_map = not any(role(dim, fields.variables.get(dim)) in ("x", "y") for dim in self.dims)
        for name, count in self.counts.items():
            field = fields.variables[name]
            sizes = {dim: field.sizes[dim] for dim in self.kept[name]}
            attrs = {key: v for key, v in field.attrs.items() if on_map or key != "grid_mapping"}
            attrs["long_name"] = f"mean {attrs['long_name']}"
            attrs |= {"mean_over": " ".join(self.dims), "mean_weights": self.method}
            if self.models:
                attrs["mean_cases"] = f"those common to every {' and '.join(self.models)}"
            result[name] = placeholder(sizes, np.float64, attrs | {"ancillary_variables": count})
            described = {"long_name": f"number of values in the mean of {name}", "units": "1"}
            result.coords[count] = placeholder(sizes, np.int64, described)
        return result

    def cut(self, region: Region) -> Averaging:
        return replace(self, weights=self.weights.isel(region, missing_dims="ignore"))

    def sums(self, fields: Mapping[str, xr.Variable]) -> tuple[dict[str, Sums], int]:
        """Each field's sums, and how many values they leave out because another model has none."""
        found, unshared = {}, 0
        for name, field in fields.items():
            field = field.transpose(*self.kept[name], ...)
            values, weights = field.values, self.weights.set_dims(dict(field.sizes)).values
            if self.models and (absent := np.isnan(values)).any():
                lacking = absent.any(field.get_axis_num(self.models), keepdims=True)
                weights = np.where(lacking, 0.0, weights)
                unshared += int(np.count_nonzero(lacking & ~absent))
            found[name] = Sums.of(values, weights, field.get_axis_num(self.dims))
        return found, unshared

    def finish(self, totals: Mapping[str, Sums]) -> dict[str, xr.Variable]:
        """The means and their counts, by their names in the output."""
        found = {}
        for name, sums in totals.items():
            found[name] = xr.Variable(self.kept[name], sums.mean())
            found[self.counts[name]] = xr.Variable(self.kept[name], sums.count)
        return found


def model_dims(
    frame: Frame, kept: Collection[str], observed: Collection[Hashable] | None
) -> tuple[str, ...]:
    """Those of the `kept` dimensions that hold several forecasts of the same thing.

    They are named for models, or else are no time or place and are not among the dimensions of the
    observations, `observed`.
    """

    def holds_models(dim: str) -> bool:
        shares_obs = observed is not None and dim not in observed and role_in(frame, dim) is None
        return dim.lower() in MODEL_NAMES or shares_obs

    return tuple(dim for dim in kept if frame.sizes[dim] > 1 and holds_models(dim))
