"""A GRIB message's description, which ecCodes gives and which is remembered, and its values."""

from __future__ import annotations

import contextlib
import hashlib
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import eccodes
import numpy as np
from cfgrib import Message
from cfgrib.cfmessage import GRIB_STEP_UNITS_TO_SECONDS
from cfgrib.dataset import (
    DATA_ATTRIBUTES_KEYS,
    EXTRA_DATA_ATTRIBUTES_KEYS,
    GLOBAL_ATTRIBUTES_KEYS,
    GRID_TYPE_MAP,
)

from fastuq._base.netcdf_lock import file_lock
from fastuq._engine.decoding import empty
from fastuq._engine.unpack import unpack_grib, unpack_grib_part
from fastuq._io.formats.grib_framing import (
    Framed,
    Spans,
    framed_fields,
    message_at,
    seconds_since_1970,
)
from fastuq._io.formats.grib_grid import Geography, geography_of
from fastuq._io.formats.grib_names import DISTINCTIONS
from fastuq._io.reading.lazy_array import Attributes, InputFile
from fastuq._labels.dates import add_months

# Statistics over one span of time. The others are nested, such as a mean of daily totals.
_STATISTICS = ("accum", "avg", "max", "min", "diff", "rms", "sd")
_MONTHS_IN_UNIT = {3: 1, 4: 12}
_PROBABILITIES = {
    0: "below_{0}",
    1: "above_{1}",
    2: "from_{0}_to_{1}",
    3: "above_{0}",
    4: "below_{1}",
}
_MOST_REMEMBERED = 100_000

_has_threads = "THREADS" in eccodes.codes_get_features(eccodes.CODES_FEATURES_ENABLED)
_turn = contextlib.nullcontext if _has_threads else file_lock


@dataclass(frozen=True, eq=False)
class Quantity:
    """What the messages of one variable share. Equal quantities are the same object."""

    attrs: Attributes
    about: Attributes
    """The producer, as the dataset's attributes."""
    grid: str
    """A digest of the grid's description."""
    statistic: str | None
    """What was done over each time window: accum, avg, max and so on."""


class Labels(NamedTuple):
    """Where a message lies in its variable. None is a label that it does not state."""

    number: int | None
    time: int | None
    """The start, in seconds since 1970."""
    step: float | None
    """In hours, to the end of any window."""
    level: float | None
    directionNumber: int | None
    frequencyNumber: int | None
    bottom: float | None
    """The other side of a layer."""
    window: float | None
    """Its length, in hours."""
    month: int | None = None
    """For a monthly statistic, the month's first moment, in seconds since 1970."""
    nominal_time: int | None = None
    """The start under which the members of a lagged seasonal forecast are issued."""


class Entry(NamedTuple):
    quantity: Quantity
    labels: Labels
    spans: Spans


_described: dict[bytes, tuple[Quantity, Labels]] = {}
_quantities: weakref.WeakValueDictionary[str, Quantity] = weakref.WeakValueDictionary()
_geographies: dict[str, Geography] = {}
_MOST_GEOGRAPHIES = 4


def scan(file: InputFile) -> Iterator[Entry]:
    """Describe each field of a file. Call it under `file.unchanged`."""
    for framed in framed_fields(file):
        key = hashlib.blake2b(framed.header, digest_size=16).digest()
        if known := _described.get(key):
            quantity, labels = known[0], _relabelled(known[1], framed)
        else:
            # One thread at a time: the others would describe the same members of their own files.
            with file_lock():
                quantity, labels = _describe(file, framed, key)
        yield Entry(quantity, labels, framed.spans)


def _relabelled(labels: Labels, framed: Framed) -> Labels:
    number = labels.number if framed.member is None else framed.member
    return Labels(number, framed.start, *labels[2:])


def _describe(file: InputFile, framed: Framed, key: bytes) -> tuple[Quantity, Labels]:
    message = _parsed(file, framed.spans)
    quantity = _quantity(message)
    labels, follows_calendar = _labels(message, quantity)
    if labels == _relabelled(labels, framed) and not follows_calendar:
        if len(_described) >= _MOST_REMEMBERED:
            _described.clear()
        _described[key] = quantity, labels
    return quantity, labels


def _parsed(file: InputFile, spans: Spans) -> Message:
    handle = eccodes.codes_new_from_message(message_at(file, spans).tobytes())
    return Message(handle, errors="raise")


def geography(file: InputFile, entry: Entry) -> Geography:
    """The grid of a message. Call it under `file.unchanged`, and leave the result as it is."""
    with file_lock():
        if entry.quantity.grid not in _geographies:
            if len(_geographies) >= _MOST_GEOGRAPHIES:
                del _geographies[next(iter(_geographies))]
            _geographies[entry.quantity.grid] = geography_of(_parsed(file, entry.spans))
        return _geographies[entry.quantity.grid]


def read_values(file: InputFile, spans: Spans, out: np.ndarray) -> None:
    """Fill a contiguous float32 array with a message's values in their stored order.

    Missing values are NaN. Call it under `file.unchanged`.
    """
    message = message_at(file, spans)
    try:
        if not unpack_grib(message, out):
            out[...] = _unpacked_by_eccodes(message.tobytes()).reshape(out.shape)
    except (ValueError, eccodes.CodesInternalError) as error:
        raise ValueError(f"the GRIB message at byte {spans[0][0]:,}: {error}") from error


def read_rows(file: InputFile, spans: Spans, shape: tuple[int, ...], rows: range) -> np.ndarray:
    """Some of a message's values, taken as an array of `shape`. Call it under `file.unchanged`."""
    (offset, size), dtype = spans[0], np.dtype(np.float32)
    if len(spans) == 1 and len(rows) < shape[0]:
        part, first = empty((len(rows), *shape[1:]), dtype), rows.start * math.prod(shape[1:])
        if unpack_grib_part(
            lambda at, count: file.read(offset + at, count), size, math.prod(shape), first, part
        ):
            return part
    whole = empty(shape, dtype)
    read_values(file, spans, whole)
    return whole[rows.start : rows.stop]


def _unpacked_by_eccodes(message: bytes) -> np.ndarray:
    with _turn():
        handle = eccodes.codes_new_from_message(message)
        try:
            eccodes.codes_set_double(handle, "missingValue", np.nan)
            return eccodes.codes_get_double_array(handle, "values")
        finally:
            eccodes.codes_release(handle)


def _get(message: Message, key: str) -> object:
    """A key's value, or None. `key` may end in :int or :float."""
    if not eccodes.codes_is_defined(message.codes_id, key.partition(":")[0]):
        return None
    try:
        return message[key]
    except (KeyError, eccodes.CodesInternalError):
        return None


def _integer(message: Message, key: str) -> int | None:
    return value if isinstance(value := _get(message, f"{key}:int"), int) else None


def _real(message: Message, key: str) -> float | None:
    return value if isinstance(value := _get(message, f"{key}:float"), float) else None


def _stated(message: Message, keys: list[str]) -> Attributes:
    return {f"GRIB_{key}": value for key in keys if (value := _get(message, key)) is not None}


def _quantity(message: Message) -> Quantity:
    attrs, about = _stated(message, DATA_ATTRIBUTES_KEYS), _stated(message, GLOBAL_ATTRIBUTES_KEYS)
    attrs["GRIB_stepUnits"] = 1  # Steps are always given in hours.
    attrs |= _distinctions(message, attrs)
    attrs, about = ({k: v for k, v in a.items() if v != "unknown"} for a in (attrs, about))
    grid, statistic = str(_get(message, "md5GridSection")), _statistic(message, attrs)
    identity = repr((attrs, about, grid, statistic, _get(message, "totalNumber")))
    if known := _quantities.get(identity):
        return known
    grid_keys = GRID_TYPE_MAP.get(str(attrs.get("GRIB_gridType")), [])
    attrs |= _stated(message, sorted(EXTRA_DATA_ATTRIBUTES_KEYS + grid_keys))
    attrs["long_name"] = attrs.get("GRIB_name", f"original GRIB paramId: {attrs['GRIB_paramId']}")
    attrs["units"] = attrs.get("GRIB_units", "1")
    if attrs.get("GRIB_cfName", "unknown") != "unknown":
        attrs["standard_name"] = attrs["GRIB_cfName"]
    about["Conventions"] = "CF-1.7"
    if "GRIB_centreDescription" in about:
        about["institution"] = about["GRIB_centreDescription"]
    return _quantities.setdefault(identity, Quantity(attrs, about, grid, statistic))


def _distinctions(message: Message, attrs: Attributes) -> Attributes:
    """The attributes that tell apart what ecCodes calls by one name, or by none."""
    found: Attributes = {key: _integer(message, key) for key in DISTINCTIONS}
    is_first_edition = message["edition"] == 1
    if not attrs.setdefault("GRIB_paramId", 0):
        codes = ["discipline", "parameterCategory", "parameterNumber"]
        codes = ["table2Version", "indicatorOfParameter"] if is_first_edition else codes
        found["parameterCode"] = "_".join(str(_integer(message, key)) for key in codes)
    if attrs.get("GRIB_typeOfLevel") == "unknown":
        code = "indicatorOfTypeOfLevel" if is_first_edition else "typeOfFirstFixedSurface"
        found["surfaceCode"] = _integer(message, code)
    if (kind := _integer(message, "probabilityType")) is not None:
        limits = [
            (_integer(message, f"scaledValueOf{side}Limit") or 0)
            * 0.1 ** (_integer(message, f"scaleFactorOf{side}Limit") or 0)
            for side in ("Lower", "Upper")
        ]
        form = _PROBABILITIES.get(kind, f"event{kind}_{{0}}_{{1}}")
        found["probability"] = form.format(*(f"{limit:g}" for limit in limits))
    return {f"GRIB_{key}": value for key, value in found.items() if value is not None}


def _statistic(message: Message, attrs: Attributes) -> str | None:
    step_type = attrs.get("GRIB_stepType")
    if step_type in _STATISTICS:
        return str(step_type)
    if _month(message) is not None:
        return {"fcmean": "avg", "fcmax": "max", "fcmin": "min", "fcstdev": "sd"}.get(
            str(attrs.get("GRIB_dataType")), "avg"
        )
    # In edition 1, ECMWF marks its totals since the start as instants.
    is_total = step_type == "instant" and _get(message, "stepTypeForConversion") == "accum"
    return "accum" if is_total else None


def _date(message: Message, date_key: str, time_key: str) -> int | None:
    date, time = _integer(message, date_key) or 0, _integer(message, time_key) or 0
    return seconds_since_1970(date // 10000, date // 100 % 100, date % 100, *divmod(time, 100))


def _month(message: Message) -> int | None:
    return seconds_since_1970(*divmod(_integer(message, "verifyingMonth") or 0, 100), 1, 0, 0)


def _labels(message: Message, quantity: Quantity) -> tuple[Labels, bool]:
    """A message's labels, and whether its step or month would be another at another start."""
    time, month = _date(message, "dataDate", "dataTime"), _month(message)
    begin, end = _hours(message, "startStep"), _hours(message, "endStep")
    if span := time is not None and _calendar_span(message, time):
        begin, end = ((moment - time) / 3600 for moment in span)
        first = datetime.fromtimestamp(span[0], UTC)
        is_month = first.day == 1 and span[0] % 86400 == 0 and 28 * 24 <= end - begin <= 31 * 24
        month = span[0] if is_month and quantity.statistic else month
    if quantity.statistic == "accum" and quantity.attrs.get("GRIB_stepType") == "instant":
        begin = 0
    window = None
    # A statistic of no length, later than the start, has left its window out.
    if quantity.statistic and begin is not None and end is not None and (begin < end or not end):
        window = end - begin
    level, bottom = _real(message, "level"), _real(message, "bottomLevel")
    if level == bottom and str(quantity.attrs.get("GRIB_typeOfLevel")).endswith("Layer"):
        bottom = _real(message, "topLevel")  # ECMWF's soil layers go by their bottoms.
    labels = Labels(
        _integer(message, "number"),
        time,
        end,
        level,
        _integer(message, "directionNumber"),
        _integer(message, "frequencyNumber"),
        bottom,
        window,
        month,
        None if month is None else _date(message, "indexingDate", "indexingTime"),
    )
    return labels, bool(span) or time is None


def _hours(message: Message, key: str) -> float | None:
    steps, unit = _integer(message, key), _integer(message, "stepUnits")
    seconds = dict(enumerate(GRIB_STEP_UNITS_TO_SECONDS)).get(-1 if unit is None else unit)
    return None if steps is None or seconds is None else steps * seconds / 3600


def _calendar_span(message: Message, time: int) -> tuple[int, int] | None:
    """The begin and end of a step range in months or years, which ecCodes counts as 30 days."""
    if message["edition"] == 1:
        unit = _integer(message, "unitOfTimeRange")
        first, last = _integer(message, "P1") or 0, _integer(message, "P2") or 0
        is_range = _integer(message, "timeRangeIndicator") in (2, 3, 4, 5)
        if _integer(message, "timeRangeIndicator") == 10:
            first = 256 * first + last
        steps = [(unit, first), (unit, last - first if is_range else 0)]
    else:
        keys = [
            ("indicatorOfUnitOfTimeRange", "forecastTime"),
            ("indicatorOfUnitForTimeRange", "lengthOfTimeRange"),
        ]
        steps = [(_integer(message, unit), _integer(message, count) or 0) for unit, count in keys]
    if not any(unit in _MONTHS_IN_UNIT for unit, _ in steps):
        return None
    moments = [time]
    for unit, count in steps:
        if unit in _MONTHS_IN_UNIT:
            months = np.array([count * _MONTHS_IN_UNIT[unit]])
            later = add_months(np.array([moments[-1]], "M8[s]"), months, "step")
            moments.append(int(later.astype("M8[s]").astype(np.int64)[0]))
        else:
            seconds = dict(enumerate(GRIB_STEP_UNITS_TO_SECONDS)).get(unit or 0) or 0
            moments.append(moments[-1] + count * seconds)
    return moments[1], moments[2]
