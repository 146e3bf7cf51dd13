"""Events such as ">=1 mm" or "<p10": what users write, how results show it, and its thresholds.

`Events.parse` reads what the user gave. `Events.placed` turns that into the units of a quantity,
and `PlacedEvents.in_block` into the plain arrays of compute/limits.py.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.member_statistics import member_statistics
from fastuq._labels.arguments import PANDAS, ArrayInput, as_data, is_lazy, is_tensor
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.units import same_units, symbol, units_of
from fastuq._run.bind import Bound
from fastuq._run.job import Operand
from fastuq._run.truth import named_variable, variable_of
from fastuq._scores.compute.limits import BlockEvents, Comparison, Limit
from fastuq._scores.levels import as_decimals, level_dims, stated_levels
from fastuq._scores.rules import Rule

EventsInput: TypeAlias = "str | ArrayInput | Sequence[str | ArrayInput] | Mapping[str, EventsInput]"
Field = xr.DataArray | Array
THRESHOLD = "threshold"
"""The dimension of several events."""

_CONDITION = (
    r"(?i)(?P<comparison>[<>]=?)?\s*"
    r"(?:p(?P<percent>\d+(?:\.\d+)?)"
    r"|(?P<number>[-+]?(?:inf\b|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))"
    r"(?P<units>(?:\s+[^\s<>]|[^\d\s.,<>+-])[^<>]*)?)"
)
_SIGNS = str.maketrans({"≥": ">=", "≤": "<=", "−": "-"})
_T = TypeVar("_T")
_EQUAL_PARTS = {"terciles": 3, "quartiles": 4, "quintiles": 5, "deciles": 10}
_THIRDS = {"33.3": 1 / 3, "66.7": 2 / 3}
_ABSOLUTE_ZERO = {"degC": 273.15, "degF": 459.67}
# A stored climatology's level stands for any this near, as 0.33 does for a third.
_NEAR_LEVEL = 0.004


class Level(NamedTuple):
    """The quantile of the climate at this level, at each point and valid time."""

    level: float


class Condition(NamedTuple):
    """One comparison with a threshold. A number without `units` is in those of the forecast."""

    comparison: Comparison
    threshold: float | Level | Field
    units: str | None = None

    def text(self, units: str | None, unnamed: str) -> str:
        if isinstance(self.threshold, Level):
            percent = {level: text for text, level in _THIRDS.items()}.get(self.threshold.level)
            return f"{self.comparison}p{percent or format(100 * self.threshold.level, 'g')}"
        if isinstance(self.threshold, float):
            return f"{self.comparison}{self.threshold:.12g} {self.units or units or ''}".strip()
        name = self.threshold.name if isinstance(self.threshold, xr.DataArray) else None
        return f"{self.comparison}{name or unnamed}"


class Event(NamedTuple):
    """One condition, or the two ends of a range."""

    conditions: tuple[Condition, ...]
    label: Hashable = None
    """What the user called it, if anything."""


@dataclass(frozen=True)
class Events:
    """The events that are asked for one variable."""

    items: tuple[Event, ...]
    listed: bool
    """Whether results have a dimension for them. A single event that is in no list has none."""

    @classmethod
    def parse(
        cls,
        given: object,
        comparison: Comparison = ">",
        variable: Hashable = None,
        variables: Collection[Hashable] = (),
    ) -> Events:
        """`comparison` is for thresholds that state none. A mapping goes by variable if one of its
        keys is among the forecast's `variables`, and otherwise its keys are labels."""
        given = for_variable(given, variable, variables)
        if isinstance(given, Events):
            return given
        if isinstance(given, xr.DataArray):
            dim = THRESHOLD if THRESHOLD in given.dims else next(iter(level_dims(given)), None)
            if dim is not None:
                labels = enumerate(given[dim].values.tolist())
                given = {label: given.isel({dim: at}, drop=True) for at, label in labels}
        if isinstance(given, Mapping):
            named = [(label, _events_of(entry, comparison)) for label, entry in given.items()]
            if any(len(events) > 1 for _, events in named):
                raise ValueError("each label of a mapping of thresholds is for a single event")
            items, listed = [events[0]._replace(label=label) for label, events in named], True
        else:
            listed = is_list(given)
            entries = cast(Sequence[object], given) if listed else [given]
            items = [event for entry in entries for event in _events_of(entry, comparison)]
        if not items:
            raise ValueError("the list of thresholds is empty")
        return cls(tuple(items), listed or len(items) > 1)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def _conditions(self) -> list[Condition]:
        return [condition for event in self.items for condition in event.conditions]

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantile levels of the climate that are needed."""
        found = (c.threshold.level for c in self._conditions if isinstance(c.threshold, Level))
        return tuple(dict.fromkeys(found))

    @property
    def fields(self) -> dict[str, Field]:
        """The thresholds that vary from point to point, by what messages call them."""
        numbered = enumerate(condition.threshold for condition in self._conditions)
        return {_title(n): each for n, each in numbered if not isinstance(each, float | Level)}

    @property
    def nominal(self) -> Array:
        """Each event's probability in the climate. NaN unless its thresholds are levels."""

        def chance(condition: Condition) -> float:
            level = condition.threshold.level if isinstance(condition.threshold, Level) else np.nan
            return 1 - level if ">" in condition.comparison else level

        sums = [sum(map(chance, e.conditions)) - len(e.conditions) + 1 for e in self.items]
        return np.maximum(sums, 0)

    def texts(self, units: str | None) -> list[str]:
        """Each event as it can be typed, but that a field goes by its name."""
        return [
            " and ".join(
                condition.text(units, f"field {at}" if self.listed else "field")
                for condition in event.conditions
            )
            for at, event in enumerate(self.items)
        ]

    def labels(self, units: str | None) -> xr.Variable:
        """A coordinate for results, with no dimension for a single event.

        Bare numbers with one comparison stay numbers, and have it as an attribute. An event that
        has a label or is a field goes by that name, and the attribute `events` says what each is.
        """
        conditions, texts = self._conditions, self.texts(units)
        attrs: dict[str, str] = {"long_name": THRESHOLD}
        names: list[Hashable] = []
        for event, text in zip(self.items, texts, strict=True):
            is_field = not isinstance(event.conditions[-1].threshold, float | Level)
            plain = text.removeprefix(">") if is_field and text[1] != "=" else text
            names.append(plain if event.label is None else event.label)
        if len(set(comparisons := [condition.comparison for condition in conditions])) == 1:
            attrs["comparison"] = comparisons[0]
        are_bare = all(isinstance(c.threshold, float) and not c.units for c in conditions)
        if are_bare and "comparison" in attrs and names == texts:
            names = [cast(float, condition.threshold) for condition in conditions]
            attrs |= {"units": units} if units else {}
        elif names != texts:
            attrs["events"] = json.dumps(dict(zip(map(str, names), texts, strict=True)))
        labels = xr.Variable(THRESHOLD, np.array(names), attrs)
        return labels if self.listed else labels[0]

    def placed(
        self, quantity: xr.DataArray | None, climatology: xr.DataArray | None = None
    ) -> tuple[PlacedEvents, dict[str, Field]]:
        """The events in the units of `quantity`, and the fields that they need, by title.

        If `climatology` holds quantiles, levels become fields. Otherwise they are left for
        `PlacedEvents.in_block`.
        """
        fields, events, count = {}, [], 0
        for event in self.items:
            events.append(limits := list[tuple[Comparison, float | Level | str]]())
            for comparison, threshold, units in event.conditions:
                if isinstance(threshold, Level) and climatology is not None:
                    threshold = _at_level(climatology, threshold.level)
                if isinstance(threshold, float):
                    limits.append((comparison, in_units_of(quantity, threshold, units)))
                elif isinstance(threshold, Level):
                    limits.append((comparison, threshold))
                else:
                    fields[_title(count)] = _field_in_units_of(quantity, threshold, _title(count))
                    limits.append((comparison, _title(count)))
                count += 1
        zero = _ABSOLUTE_ZERO.get(symbol(units_of(quantity) or ""), 0.0)
        return PlacedEvents(tuple(map(tuple, events)), zero + _packing_offset(quantity)), fields

    def bind(
        self, bound: Bound, climatology: xr.DataArray | None = None
    ) -> tuple[PlacedEvents, dict[str, Operand]]:
        """`placed`, for the points of `bound`, which has its observations already."""
        quantity = bound.quantity if units_of(bound.quantity) else bound.obs_array
        if len(set(labels := self.labels(units_of(quantity)).values.ravel())) < len(self):
            raise ValueError(f"the thresholds must all be different, not {labels.tolist()}")
        placed, fields = self.placed(quantity, climatology)
        if quantity is not bound.obs_array:
            placed = placed._replace(offset=placed.offset + _packing_offset(bound.obs_array))
        return placed, {title: bound.extra(field, title) for title, field in fields.items()}


class PlacedEvents(NamedTuple):
    """Events in the forecast's units. A threshold that is text is the key of a block's array."""

    events: tuple[tuple[tuple[Comparison, float | Level | str], ...], ...]
    offset: float

    def in_block(self, arrays: Mapping[str, Array], past: Array | None = None) -> BlockEvents:
        """`past` holds past observations along a last axis, whose quantiles the levels are."""
        known: dict[float | Level | str, Array] = {key: arrays[key] for key in arrays}
        thresholds = dict.fromkeys(threshold for event in self.events for _, threshold in event)
        if levels := [threshold for threshold in thresholds if isinstance(threshold, Level)]:
            assert past is not None
            wanted = [each.level for each in levels]
            found = member_statistics(past, ["quantiles"], levels=wanted, threads=1)["quantiles"]
            found = found.astype(np.float32) if past.dtype == np.float32 else found
            known |= dict(zip(levels, found, strict=True))
        return BlockEvents(
            [
                [Limit(how, np.asarray(known.get(at, at)), self.offset) for how, at in event]
                for event in self.events
            ]
        )


def place_bounds(
    rule: Rule,
    quantity: xr.DataArray | None,
    variable: Hashable = None,
    variables: Collection[Hashable] = (),
) -> tuple[Rule, dict[str, object]]:
    """The rule with its bounds as numbers in the units of `quantity`.

    If either is a field, the rule is left with infinite bounds, and both come second, by name.
    `variable` and `variables` choose within a Dataset.
    """
    if rule.given_bounds is None:
        return rule, {}
    bounds: dict[str, object] = {}
    for name, bound in zip(("lower", "upper"), rule.given_bounds, strict=True):
        bound = variable_of(bound, variable, f"the {name} bound", variables)
        if isinstance(bound, str):
            _, number, units = parse_condition(bound)
            if not isinstance(number, float) or not set(bound).isdisjoint("<>≤≥"):
                raise ValueError(f"{name} takes a value such as '10mm', or a field, not {bound!r}")
            bound = in_units_of(quantity, number, units)
        elif isinstance(bound, float):
            bound = in_units_of(quantity, bound, None)
        bounds[name] = _field_in_units_of(quantity, bound, f"the {name} bound")
    if all(isinstance(bound, float) for bound in bounds.values()):
        return rule.with_bounds(*cast(Sequence[float], bounds.values())), {}
    return rule.with_bounds(-math.inf, math.inf), bounds


def for_variable(given: _T, variable: Hashable, variables: Collection[Hashable]) -> _T:
    """The thresholds of one of the forecast's `variables`: all, unless they go by variable."""
    title = "the argument of thresholds"
    given = variable_of(given, variable, title, variables)
    if isinstance(given, Mapping) and not given.keys().isdisjoint({variable, *variables}):
        return cast(_T, named_variable(given, variable, title, variables))
    return given


def is_list(given: object) -> bool:
    """Whether an argument holds several thresholds or levels, and is not one number or field."""
    return row_shape(given) is not None or isinstance(given, list | tuple | range | pd.Index)


def row_shape(given: object) -> tuple[int, ...] | None:
    """The shape of a NumPy array or a tensor that has one axis."""
    if (isinstance(given, np.ndarray) or is_tensor(given)) and given.ndim == 1:
        return tuple(given.shape)
    return None


def is_event_text(text: str) -> bool:
    """Whether a word of a command is written as an event, and so needs to be no file's name."""
    words = text.translate(_SIGNS).strip()
    return words.lower() in _EQUAL_PARTS or bool(re.fullmatch(_CONDITION, words.split(" and ")[0]))


def parse_condition(text: str, comparison: Comparison = ">") -> Condition:
    found = re.fullmatch(_CONDITION, text.translate(_SIGNS).strip())
    if found is None or float(found["percent"] or 0) > 100:
        raise ValueError(
            f"cannot read the threshold {text!r}; write a number with an optional comparison and "
            "units, as in '1mm', '<0 degC' or '>=1mm and <10mm', or a level of the climate, as in "
            "'>p90' or 'terciles'"
        )
    comparison = cast(Comparison, found["comparison"] or comparison)
    if percent := found["percent"]:
        return Condition(comparison, Level(_THIRDS.get(percent, float(percent) / 100)))
    return Condition(comparison, float(found["number"]), (found["units"] or "").strip() or None)


def between(first: Event, second: Event) -> Event:
    """The event that both happen."""
    conditions = (*first.conditions, *second.conditions)
    if sorted(condition.comparison[0] for condition in conditions) != ["<", ">"]:
        raise ValueError("a range has one lower and one upper end, as in '>=1mm and <10mm'")
    return Event(conditions, second.label if first.label is None else first.label)


def _events_of(entry: object, comparison: Comparison) -> list[Event]:
    if isinstance(entry, str):
        if parts := _EQUAL_PARTS.get(entry.strip().lower()):
            return [
                Event((Condition("<" if 2 * k < parts else ">", Level(k / parts)),))
                for k in range(1, parts)
            ]
        ends = [Event((parse_condition(end, comparison),)) for end in entry.split(" and ", 1)]
        return [between(*ends)] if len(ends) == 2 else ends
    data = as_data(entry, "a threshold")
    if isinstance(data, xr.Dataset):
        raise TypeError("a Dataset of thresholds cannot be in a list; select its variables")
    if data.ndim or isinstance(data, xr.DataArray) or is_lazy(data):
        return [Event((Condition(comparison, entry if isinstance(entry, PANDAS) else data),))]
    if np.isnan(data):
        raise ValueError("a threshold must be a number, not NaN")
    return [Event((Condition(comparison, float(as_decimals(data))),))]


def _packing_offset(field: xr.DataArray | None) -> float:
    return 0.0 if field is None else float(np.abs(field.encoding.get("add_offset", 0)).max())


def _title(number: int) -> str:
    return f"threshold {number + 1}" if number else "the threshold"


def _at_level(climatology: xr.DataArray, level: float) -> xr.DataArray:
    dims = level_dims(climatology)
    if len(dims) != 1:
        raise ValueError(
            "a level of the climate needs a climatology of quantiles, along a dimension named "
            "quantile or percentile, or else past observations with their dates"
        )
    stated = stated_levels(climatology, dim := dims.pop())
    nearest = int(np.abs(stated - level).argmin())
    if abs(stated[nearest] - level) > _NEAR_LEVEL * min(1, 10 * level, 10 - 10 * level) + 1e-9:
        raise ValueError(
            f"the climatology has no quantile at the level {level:g}, only at "
            f"{stated.round(4).tolist()}; choose among those, or give past observations"
        )
    return climatology.isel({dim: nearest}, drop=True)


def in_units_of(quantity: xr.DataArray | None, number: float, units: str | None) -> float:
    """A threshold in the units of `quantity`. Without `units`, it must be plausible in those."""
    own = units_of(quantity)
    if quantity is None or own is None:
        if units is None:
            return number
        raise ValueError(
            f"the threshold {number:g} {units} has units, but the forecast states none; give the "
            f"bare number, or {advice('set its attribute units', 'give --assume units=UNITS')}"
        )
    is_difference = _is_difference(quantity)
    if units is None:
        if math.isfinite(number) and not is_difference and _is_ruled_out(number, quantity, own):
            raise ValueError(
                f"the threshold {number:g} has no units, so it would be {number:g} {own}, which is "
                f"not plausible for {quantity.name or 'this quantity'}; give its units, as in "
                f"'1mm', '0degC' or, if that is meant, '{number:g} {own}'"
            )
        return number
    from fastuq._labels.preparing.conversion import converted_number

    try:
        value = converted_number(number, units, own, difference=is_difference)
    except ValueError as error:
        raise ValueError(
            f"the threshold {number:g} {units} does not suit {quantity.name or 'the forecast'}: "
            f"{error}; give it in {own!r} or in units of the same kind"
        ) from None
    # The offset between temperature scales leaves a rounding error, as of 32 degF in degC.
    return round(value, 10) if symbol(own) in _ABSOLUTE_ZERO else value


def _field_in_units_of(quantity: xr.DataArray | None, field: _T, title: str) -> _T | xr.DataArray:
    """A field of thresholds, converted if it and `quantity` state different units."""
    if quantity is None or not isinstance(field, xr.DataArray):
        return field
    own, units = units_of(quantity), units_of(field)
    if own is None or units is None or same_units(own, units):
        return field
    from fastuq._labels.preparing.conversion import converted

    kind = {"units_metadata": "temperature: difference"} if _is_difference(quantity) else {}
    try:
        return converted(field.assign_attrs(kind), own)
    except ValueError as error:
        raise ValueError(
            f"{title} does not suit {quantity.name or 'the forecast'}: {error}; give it in {own!r} "
            "or in units of the same kind"
        ) from None


def _is_difference(quantity: xr.DataArray) -> bool:
    about = f"{quantity.attrs.get('units_metadata')} {quantity.attrs.get('standard_name')}"
    return "difference" in about or "anomaly" in about


def _is_ruled_out(number: float, quantity: xr.DataArray, units: str) -> bool:
    kind = quantity_of(quantity.attrs)
    if kind.upper is not None and not kind.is_likely and number > kind.upper:
        return True
    ranges = kind.plausible
    return any(same_units(units, own) and not low < number < high for own, low, high in ranges)
