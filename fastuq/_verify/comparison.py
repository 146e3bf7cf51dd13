"""Compare models fairly: one estimator, one set of quantile levels, and no case of a fit."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._labels.case_dates import fitted_cases, refuse_fitted_cases
from fastuq._labels.matcher import Matcher
from fastuq._scores.forecasts import Blueprint, Samples
from fastuq._verify.cases import VerifiedModel, has_level


def on_equal_terms(
    models: Sequence[VerifiedModel], *, with_climatology: bool
) -> list[VerifiedModel]:
    """The models as they are to be scored.

    The fair estimator scores an ensemble as if it had endless members, which flatters it beside a
    forecast that is scored as issued. So an ensemble whose `fair` was not stated is only as fair
    as the least fair of the models.

    The quantile score at a few levels is not the CRPS. So if some forecasts are `Quantiles`, every
    forecast is reduced to its quantiles at the levels that those share.

    Climatology's absolute error is that of its median, so beside it every model's is.
    """
    models = [model._replace(by_median=with_climatology) for model in models]
    least = Blueprint(Samples, (("fair", min(model.fair for model in models)),))
    models = [
        model._replace(blueprint=least) if model.fair and not model.fair_is_stated else model
        for model in models
    ]
    stated = {model.title: model.own_levels for model in models if model.own_levels}
    if not stated or not (len(models) > 1 or with_climatology):
        return models
    levels = _shared_levels(stated, inner_only=with_climatology or len(stated) < len(models))
    issued = next(model.blueprint for model in models if model.blueprint and model.own_levels)
    bounds = tuple(setting for setting in issued.settings if setting[0] != "levels")
    return [model._replace(levels=levels, tail_bounds=bounds) for model in models]


def _shared_levels(stated: Mapping[str, Sequence[float]], *, inner_only: bool) -> tuple[float, ...]:
    """`inner_only` leaves out 0 and 1, where the quantiles of a distribution may be infinite."""
    first, *others = stated.values()
    shared = [
        level
        for level in sorted(first)
        if all(has_level(each, level) for each in others) and (0 < level < 1 or not inner_only)
    ]
    if not shared:
        held = "; ".join(f"{title} has {list(levels)}" for title, levels in stated.items())
        raise ValueError(
            f"the models share no quantile level between 0 and 1 ({held}), so their scores do not "
            "compare; take them at the same levels with fastuq.quantile, or verify each alone"
        )
    return tuple(shared)


class FittedModel(NamedTuple):
    """A prediction whose fit has seen some of its dates. They need not be among those verified."""

    title: str
    field: xr.DataArray
    """One of its arrays, on its own labels."""
    dims: tuple[Hashable, ...]
    """The dimensions of that array's dates."""
    positions: xr.Variable
    """At the verified points, the flat position among those dates, or NaN."""

    @classmethod
    def of(cls, title: str, field: xr.DataArray, matched: Matcher | None) -> FittedModel | None:
        """None if no date was seen. `matched` puts the field on the points, unless it has them."""
        if (seen := fitted_cases(field)) is None:
            return None
        positions = seen.copy(data=np.arange(float(seen.size)).reshape(seen.shape))
        if matched is not None:
            positions = matched.apply(positions).take()
        return cls(title, field, seen.dims, positions)

    def refuse(self, start_dim: Hashable | None, starts: Collection[int]) -> None:
        """Raise a ValueError if the fit has seen a case of the init times at these positions."""
        used = self.positions.isel({start_dim: list(starts)}, missing_dims="ignore").values
        used = np.unique(used[~np.isnan(used)]).astype(np.intp)
        field = self.field
        if self.dims:
            index = np.unravel_index(used, [field.sizes[dim] for dim in self.dims])
            field = field.isel({d: np.unique(at) for d, at in zip(self.dims, index, strict=True)})
        refuse_fitted_cases(field, self.title)
