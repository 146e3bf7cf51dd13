"""Probabilities of events, as a forecast of their own kind.

Their attributes are a stored format: add to them, and change none.

    product                       probability
    probability_of                the name of the quantity's variable, such as tp
    probability_of_standard_name  its standard name, if it has one
    units                         1 or %
    event                         for a single event, its text, such as ">=1 mm"
    threshold_units               the units of numbers that variables in different units share

Several events lie along a dimension with "threshold" in its name, whose coordinate is as
`Events.labels` makes it.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Hashable, Sequence
from typing import NoReturn

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._labels.arguments import Held
from fastuq._labels.attributes import field_attributes, fields_of
from fastuq._labels.units import same_units, units_of
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import View, wide
from fastuq._scores.events import THRESHOLD, Event, Events, EventsInput, for_variable, in_units_of
from fastuq._scores.forecasts.forecast import Forecast

_OF, _OF_STANDARD_NAME = "probability_of", "probability_of_standard_name"
_OWN_ATTRIBUTES = ("product", _OF, _OF_STANDARD_NAME, "units", "event", "long_name")
# Packing can take a certain event this far beyond 0 or 1.
_PACKING_NOISE = 1e-3


def is_probability(field: xr.DataArray | xr.Variable) -> bool:
    return bool(field.attrs.get("product") == "probability")


def probability_attributes(quantity: xr.DataArray | None, title: str) -> dict[str, object]:
    """Those of a field of probabilities, but for its events."""
    attrs = field_attributes(quantity, title, unit_power=0, on_scale=True, product="probability")
    if quantity is not None and quantity.name is not None:
        attrs[_OF] = str(quantity.name)
    if quantity is not None and "standard_name" in quantity.attrs:
        attrs[_OF_STANDARD_NAME] = quantity.attrs["standard_name"]
    return attrs


class ProbabilitiesView(View):
    """The last axis holds the events."""

    HAS_MEMBERS = True

    def __init__(self, context: Context, values: Array, certain: float = 1.0) -> None:
        shares = wide(values) / certain
        invalid = context.invalid("values", np.abs(shares - 0.5) > 0.5 + _PACKING_NOISE)
        context.tally.requirements["values"] = f"probabilities from 0 to {certain:g}"
        self.shares = np.where(invalid, np.nan, np.clip(shares, 0, 1))

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        """`Probabilities.at` has put the events in the order of the limits."""
        return np.moveaxis(self.shares, -1, 0).astype(dtype, order="C")

    def _lacks(self, what: str) -> NoReturn:
        raise TypeError(
            f"probabilities of events have no {what}; verify takes them, for brier and roc"
        )


class Probabilities(Forecast[Held]):
    """Probabilities of events, for the metrics "brier", "rps", "roc" and "contingency".

    They have no distribution, so that no other score or fit can use them.

    Args:
        values: A DataArray or a Dataset, as `probability` and `predict` make it, or as
            `open_forecast` reads a producer's. An impossible value is NaN, with a warning.
        event: The event, or one for each entry of the dimension `threshold`, written as for
            `probability`. It is needed only for values that do not state their events.
        certain: The value of a certain event. By default it is 100 for the units "%", and else 1.
    """

    KIND = "Probabilities"
    PARAMETERS = (Parameter("values"),)
    _VIEW = ProbabilitiesView
    SETTINGS = ("certain",)
    _OPTIONS = ("event",)
    values: xr.DataArray

    def __init__(
        self, values: Held, event: EventsInput | None = None, *, certain: float | None = None
    ) -> None:
        if not isinstance(values, xr.DataArray | xr.Dataset):
            raise TypeError("Probabilities takes a DataArray or a Dataset, to match it by label")
        self.event, self.certain = event, certain
        if isinstance(values, xr.Dataset):
            self._hold(values)
            fields = {
                n: f for n, f in fields_of(values).items() if event is not None or is_probability(f)
            }
            self._variables = {}
            for name, field in fields.items():
                own = Probabilities(field, for_variable(event, name, fields), certain=certain)
                if self._variables.setdefault(field.attrs.get(_OF, name), own) is not own:
                    raise ValueError(
                        f"several variables hold probabilities of {field.attrs[_OF]!r}, one of "
                        f"them {name!r}; select one"
                    )
            if not fields:
                raise ValueError("no variable says that it holds probabilities; pass event=")
            return
        units = units_of(values) or "1"
        if certain is None and not (same_units(units, "1") or same_units(units, "%")):
            raise ValueError(f"probabilities have the units '1' or '%', and these have {units!r}")
        self.certain = certain or (100.0 if same_units(units, "%") else 1.0)
        names = (name for name in (*values.dims, *values.coords) if THRESHOLD in str(name))
        self.dim = next(names, THRESHOLD)
        self._listed = self.dim in values.dims
        self._hold(values if self._listed else values.expand_dims(self.dim))
        self._given = None if event is None else Events.parse(event)
        self._texts = _stated(self.values, self.dim) if event is None else self.events.texts(None)
        if len(self._texts) != self._sizes[self.dim]:
            raise ValueError(
                f"event holds {len(self._texts)} event(s), and there are probabilities of "
                f"{self._sizes[self.dim]} along {self.dim!r}"
            )

    @property
    def events(self) -> Events:
        """The events of which these are the probabilities."""
        try:
            return self._given or Events(Events.parse(self._texts).items, self._listed)
        except ValueError:
            raise ValueError(
                f"the probabilities are of {self._texts}, which the file does not hold; give "
                "those fields as the thresholds, under the same names"
            ) from None

    def at(self, events: Events, units: str | None = None) -> Probabilities[xr.DataArray]:
        """The probabilities of just these events, whose bare numbers are in `units`."""
        positions = []
        for event, text in zip(events.items, events.texts(units), strict=True):
            same = [own == text or _is_same(own, event, units) for own in self._texts]
            if not any(same):
                raise ValueError(
                    f"the forecast has no probability of {text!r}, only of {self._texts}; choose "
                    "among those, or leave the thresholds out"
                )
            positions.append(same.index(True))
        return Probabilities(self.values.isel({self.dim: positions}), events, certain=self.certain)  # type: ignore[arg-type]

    def _quantity(self) -> xr.DataArray:
        """Each event has its own units, so the quantity states none."""
        attrs, quantity = self.values.attrs, self.values.copy(deep=False)
        quantity.name = attrs.get(_OF, self.values.name)
        quantity.attrs = {key: value for key, value in attrs.items() if key not in _OWN_ATTRIBUTES}
        if _OF_STANDARD_NAME in attrs:
            quantity.attrs["standard_name"] = attrs[_OF_STANDARD_NAME]
        return quantity


def _stated(values: xr.DataArray, dim: Hashable) -> list[str]:
    """The text of each event."""
    if "event" in values.attrs:
        return [str(values.attrs["event"])]
    coord = values.coords.variables.get(dim)
    if coord is not None and "events" in coord.attrs:
        return [
            json.loads(coord.attrs["events"]).get(str(n), str(n)) for n in coord.values.tolist()
        ]
    if coord is not None and coord.dtype.kind not in "fiu":
        return list(map(str, coord.values))
    if coord is None or "comparison" not in coord.attrs:
        raise ValueError("the probabilities do not state their events; pass event=, as '>=1mm'")
    units = values.attrs.get("threshold_units", units_of(coord))
    return Events.parse(coord.values, coord.attrs["comparison"]).texts(units)


def _is_same(text: str, event: Event, units: str | None) -> bool:
    """Whether a stated event is `event` in other units."""
    with contextlib.suppress(ValueError):
        (stated,) = Events.parse(text).items
        for own, other in zip(stated.conditions, event.conditions, strict=True):
            if not (isinstance(own.threshold, float) and isinstance(other.threshold, float)):
                return False
            like = xr.DataArray(attrs={"units": own.units or other.units or units or "1"})
            wanted = in_units_of(like, other.threshold, other.units or units or like.units)
            if own.comparison != other.comparison or not np.isclose(wanted, own.threshold, 1e-6, 0):
                return False
        return True
    return False
