"""What a GRIB message holds, and its labels. ecCodes reads each distinct header once."""

from __future__ import annotations

import contextlib
import hashlib
import math
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from fastuq._io.formats.grib_framing import (
    Framed,
    Spans,
    framed_fields,
    message_at,
    seconds_since_1970,
)
from fastuq._io.formats.grib_grid import Geography, geography_of
from fastuq._io.formats.grib_names import DISTINCTIONS, plain_name
from fastuq._io.lazy_array import Attributes, InputFile
from fastuq._labels.times import add_months

NCEP = "kwbc"
MISSING = 2**31 - 1
"""What ecCodes gives for an integer that a message leaves open."""
_MONTHS_IN_UNIT = {3: 1, 4: 12}
_SECONDS_IN_UNIT: dict[int | None, int | None] = dict(enumerate(GRIB_STEP_UNITS_TO_SECONDS))

# Statistics over one span of time. The others are nested, such as a mean of daily totals.
_STATISTICS = ("accum", "avg", "max", "min", "diff", "rms", "sd", "unspecified")
_MONTHLY_STATISTICS = {"fcmax": "max", "fcmin": "min", "fcstdev": "sd"}
# Edition 1's time range indicator 2 names no statistic, so the parameter's name must.
_NAMED_STATISTICS = {
    "max": r"^max|\bgust",
    "min": r"^min",
    "accum": r"(precipitation|rain|snowfall|runoff)(?!.*\b(rate|index|type)\b)",
}
# By ECMWF's type of data, and by code table 4.7.
_PRODUCTS: dict[object, str] = {
    **dict.fromkeys(["em", "taem", "wem", 0, 1], "ensemble mean"),
    **dict.fromkeys(["es", "taes", "wes", "ses", 2, 4], "ensemble spread"),
    **dict.fromkeys(["ep", "fp", "pd"], "probability"),
    **dict.fromkeys(["cm", 6], "cluster mean"),
    **dict.fromkeys(["ea", "ef"], "derived error estimate"),
    **dict.fromkeys(["efi", "efic", "sot"], "derived index"),
    "4i": "derived increment",
    "cs": "cluster spread",
    3: "normalised ensemble spread",
    5: "large anomaly index",
    7: "ensemble interquartile range",
    8: "ensemble minimum",
    9: "ensemble maximum",
    10: "ensemble variance",
}
_NCEP_PERCENTILES = {193: 10, 194: 50, 195: 90, 201: 5, 202: 25, 203: 75, 204: 95}
# NCEP's extension of edition 1 (Office Note 388) has a type: 1 for a control, 2 and 3 for negative
# and positive perturbations, 4 for a cluster and 5 for the ensemble. The last two have a product.
_NCEP_MEMBER_SIGNS: dict[int | None, int] = {1: 0, 2: -1, 3: 1}
_NCEP_PRODUCTS: dict[int | None, int] = {1: 0, 2: 1, 11: 2, 12: 3}  # To code table 4.7.
# ECMWF's types of data whose `number` counts quantiles: boundaries of categories, and a climate.
_NUMBERED_QUANTILES = ("pb", "cd")
# ECMWF's parameters that name an event, such as tpg1 for a total of at least 1 mm.
_NAMED_EVENTS = (*range(131060, 131078), *range(131082, 131089), *range(131098, 131101))
# Code table 4.3: the error of a forecast, and that of an analysis.
_ERROR_PROCESSES = (6, 7)
# Code table 4.9.
_EVENTS: dict[int | None, str] = {
    0: "<{lower}",
    1: ">{upper}",
    2: ">={lower} and <{upper}",
    3: ">{lower}",
    4: "<{upper}",
}

# MRMS uses no bitmap. By NSSL's user table (v12.1), it marks gaps with -1 and -3, or with -99 and
# less where a parameter can be negative. These are by category, then by number.
_MRMS = 209
_MRMS_SIGNED = {
    2: (7, 8),
    3: (0, 1, *range(48, 59)),
    7: (0, 1),
    8: (8,),
    9: (0, 3, 4),
    10: (0, 2, 4, 5, 6, 7, 9, 10),
    11: (0, 1, 2, 3),
    13: (1,),
}
_MRMS_RAIN_HOURS = {45: 0.25} | {
    first + offset: hours
    for first in (2, 30, 37)
    for offset, hours in enumerate((1, 3, 6, 12, 24, 48, 72))
}


@dataclass(frozen=True, eq=False)
class Quantity:
    """What the messages of one variable share. Equal quantities are the same object."""

    attrs: Attributes
    about: Attributes
    """The producer, as the dataset's attributes."""
    statistic: str | None
    """What was done over each time window: accum, avg, max and so on."""
    grid: str
    """A digest of the grid's description."""
    least: float = -math.inf
    """Values below this are missing."""
    hours: float | None = None
    """The length of its windows, where the parameter states that and the messages do not."""


class Labels(NamedTuple):
    """Where a message lies in its variable. Those before `bottom` may become dimensions.

    None is a label that it does not state.
    """

    number: int | None
    time: int | None
    """The init time, in seconds since 1970."""
    step: float | None
    """In hours, to the end of any window."""
    level: float | None
    directionNumber: int | None
    frequencyNumber: int | None
    quantile: float | None
    threshold: str | None
    """The event whose probability the message holds, such as ">1 kg m-2"."""
    bottom: float | None
    """The other side of a layer."""
    window: float | None
    """Its length, in hours."""
    month: int | None
    """For a monthly statistic, the month's first moment, in seconds since 1970."""
    nominal_time: int | None
    """The init time under which the members of a lagged seasonal forecast are issued."""
    has_two_ends: bool
    """Whether the date on which its window ends contradicts its step range."""


class Entry(NamedTuple):
    quantity: Quantity
    labels: Labels
    spans: Spans


_quantities: weakref.WeakValueDictionary[str, Quantity] = weakref.WeakValueDictionary()
_described: dict[bytes, tuple[Quantity, Labels]] = {}
_geographies: dict[str, Geography] = {}
_MOST_REMEMBERED, _MOST_GEOGRAPHIES = 100_000, 4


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
    described = _with_stated_event(message)
    quantity, event = _quantity_in(described)
    labels, follows_calendar = _labels(message, quantity, event)
    if described is not message:  # The conversion states the level too, but can move the steps.
        labels = labels._replace(level=real(described, "level"))
    # Labels are remembered only if the same header would give them at any other init time too.
    depends_on_start = follows_calendar or (_stated_end(message) and not framed.has_relative_end)
    if labels == _relabelled(labels, framed) and not depends_on_start:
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


def stated(message: Message, key: str) -> object:
    """A key's value, or None. `key` may end in :int or :float."""
    if not eccodes.codes_is_defined(message.codes_id, key.partition(":")[0]):
        return None
    try:
        return message[key]
    except (KeyError, eccodes.CodesInternalError):
        return None


def integer(message: Message, key: str) -> int | None:
    return value if isinstance(value := stated(message, f"{key}:int"), int) else None


def real(message: Message, key: str) -> float | None:
    return value if isinstance(value := stated(message, f"{key}:float"), float) else None


def _with_stated_event(message: Message) -> Message:
    """One of ECMWF's named events in edition 2, where ecCodes knows its limit and its units."""
    if message["edition"] == 1 and message["paramId"] in _NAMED_EVENTS:
        with contextlib.suppress(eccodes.CodesInternalError):
            converted = Message.from_message(message)
            eccodes.codes_set(converted.codes_id, "edition", 2)
            return converted
    return message


def _quantity_in(message: Message) -> tuple[Quantity, str | None]:
    """A message's quantity, and the event if its values are probabilities of one."""
    form = _EVENTS.get(integer(message, "probabilityType"), "")
    sides = [side for side in ("lower", "upper") if side in form]
    has_limits = message["edition"] == 2 and all(
        integer(message, f"scaledValueOf{side.title()}Limit") != MISSING for side in sides
    )
    # The limits of a standardised anomaly, for example, are not in the parameter's units.
    if not (form and has_limits and message["stepType"] in ("instant", *_STATISTICS)):
        return _quantity(message, is_probability=False), None
    # ecCodes names some probabilities as parameters of their own, such as ECMWF's tpg1. Without
    # its limits, the message has the name and the units of the quantity that they apply to.
    plain = Message.from_message(message)
    is_interval = integer(message, "numberOfTimeRange") is not None
    plain["productDefinitionTemplateNumber"] = 8 if is_interval else 0
    # For a parameter that it cannot name, ecCodes may still have the units in the WMO's table.
    spelt = (str(stated(plain, key)).replace("**", "") for key in ("units", "parameterUnits"))
    units = next((u for u in spelt if u not in ("unknown", "None") and not u.isdecimal()), "")
    limits = {side: f"{real(message, f'{side}Limit') or 0:.10g} {units}".strip() for side in sides}
    event = form.format_map(limits)
    if "at least" in message["name"]:
        event = event.replace(">", ">=")
    return _quantity(plain, is_probability=True), event


def _member_number(message: Message) -> int | None:
    """A member's label. In NCEP's edition 1, negative perturbations get negative numbers."""
    if (number := integer(message, "identificationNumber")) is not None:
        sign = _NCEP_MEMBER_SIGNS.get(integer(message, "type"))
        return None if sign is None else sign * number
    return integer(message, "number") if _quantile_level(message) is None else None


def _quantile_level(message: Message) -> float | None:
    """The probability, from 0 to 1, below the values of a message that holds a quantile."""
    if count := integer(message, "totalNumberOfQuantiles"):
        return (integer(message, "quantileValue") or 0) / count
    is_numbered = stated(message, "marsType") in _NUMBERED_QUANTILES
    if is_numbered and (count := integer(message, "totalNumber")):
        return (integer(message, "number") or 0) / count
    percent = integer(message, "percentileValue")
    if percent is None and stated(message, "centre") == NCEP:
        percent = _NCEP_PERCENTILES.get(integer(message, "derivedForecast") or 0)
    return None if percent is None else percent / 100


def _attributes(message: Message, keys: list[str]) -> Attributes:
    return {f"GRIB_{key}": value for key in keys if (value := stated(message, key)) is not None}


def _quantity(message: Message, *, is_probability: bool) -> Quantity:
    attrs = _attributes(message, DATA_ATTRIBUTES_KEYS)
    about = _attributes(message, GLOBAL_ATTRIBUTES_KEYS)
    attrs["GRIB_stepUnits"] = 1  # Steps are always given in hours.
    attrs |= _distinctions(message, attrs)
    if message["edition"] == 1 and integer(message, "timeRangeIndicator") == 2:
        name = message["name"].lower()
        named = (kind for kind, words in _NAMED_STATISTICS.items() if re.search(words, name))
        attrs["GRIB_stepType"] = next(named, "unspecified")
    attrs, about = ({k: v for k, v in a.items() if v != "unknown"} for a in (attrs, about))
    grid, statistic = str(stated(message, "md5GridSection")), _statistic(message, attrs)
    identity = repr((attrs, about, grid, statistic, stated(message, "totalNumber"), is_probability))
    if known := _quantities.get(identity):
        return known
    grid_keys = GRID_TYPE_MAP.get(str(attrs.get("GRIB_gridType")), [])
    attrs |= _attributes(message, sorted(EXTRA_DATA_ATTRIBUTES_KEYS + grid_keys))
    attrs["long_name"] = attrs.get("GRIB_name", f"original GRIB paramId: {attrs['GRIB_paramId']}")
    attrs["units"] = attrs.get("GRIB_units", "1")
    if attrs.get("GRIB_cfName", "unknown") != "unknown":
        attrs["standard_name"] = attrs["GRIB_cfName"]
    _state_product(attrs, message["edition"], is_probability=is_probability)
    about["Conventions"] = "CF-1.7"
    if "GRIB_centreDescription" in about:
        about["institution"] = about["GRIB_centreDescription"]
    quantity = Quantity(attrs, about, statistic, grid)
    if integer(message, "discipline") == _MRMS:
        quantity = _from_mrms(quantity, message["parameterCategory"], message["parameterNumber"])
    return _quantities.setdefault(identity, quantity)


def _distinctions(message: Message, attrs: Attributes) -> Attributes:
    """The attributes that tell apart what ecCodes calls by one name, or by none."""
    found: Attributes = {key: integer(message, key) for key in DISTINCTIONS}
    is_first_edition = message["edition"] == 1
    if not attrs.setdefault("GRIB_paramId", 0):
        codes = ["discipline", "parameterCategory", "parameterNumber"]
        codes = ["table2Version", "indicatorOfParameter"] if is_first_edition else codes
        found["parameterCode"] = "_".join(str(integer(message, key)) for key in codes)
    if attrs.get("GRIB_typeOfLevel") == "unknown":
        code = "indicatorOfTypeOfLevel" if is_first_edition else "typeOfFirstFixedSurface"
        found["surfaceCode"] = integer(message, code)
    if (kind := integer(message, "probabilityType")) is not None:  # One that is no threshold.
        lower, upper = (
            real(message, f"{side}Limit") or real(message, f"{side}Threshold") or 0
            for side in ("lower", "upper")
        )
        found["probability"] = f"event{kind}_{lower:.10g}_{upper:.10g}"
    elif (kind := integer(message, "productIdentifier")) and _member_number(message) is None:
        found["derivedForecast"] = _NCEP_PRODUCTS.get(kind, 255)
    if integer(message, "typeOfGeneratingProcess") in _ERROR_PROCESSES:
        found["error"] = 1
    if _quantile_level(message) is not None:
        found |= {"quantiles": 1, "derivedForecast": None}
    return {f"GRIB_{key}": value for key, value in found.items() if value is not None}


def _state_product(attrs: Attributes, edition: int, *, is_probability: bool) -> None:
    """Say what values are, if they are not the parameter itself."""
    derived = attrs.get("GRIB_derivedForecast")
    if "GRIB_probability" in attrs and edition == 1:
        attrs["product"] = "probability"  # Neither its units nor those of its limits are defined.
    elif is_probability or "GRIB_probability" in attrs:
        attrs |= {"product": "probability", "probability_of": plain_name(attrs), "units": "%"}
        attrs["long_name"] = f"probability of {attrs['long_name']}"
        if "standard_name" in attrs:
            attrs["probability_of_standard_name"] = attrs.pop("standard_name")
    elif "GRIB_error" in attrs:
        attrs["product"] = _PRODUCTS["ea"]
    elif derived is not None:
        attrs["product"] = _PRODUCTS.get(derived, f"derived forecast {derived}")
    elif attrs.get("GRIB_dataType") in _PRODUCTS and "GRIB_quantiles" not in attrs:
        attrs["product"] = _PRODUCTS[attrs["GRIB_dataType"]]
    if attrs.get("product") == "probability":
        # The other attributes go on to describe the quantity that is observed.
        attrs.pop("GRIB_dataType", None)


def _statistic(message: Message, attrs: Attributes) -> str | None:
    step_type = attrs.get("GRIB_stepType")
    if step_type in _STATISTICS:
        return str(step_type)
    if integer(message, "verifyingMonth"):
        return _MONTHLY_STATISTICS.get(str(attrs.get("GRIB_dataType")), "avg")
    # In edition 1, ECMWF marks its totals since the init time as instants.
    is_total = step_type == "instant" and stated(message, "stepTypeForConversion") == "accum"
    return "accum" if is_total else None


def _from_mrms(quantity: Quantity, category: int, number: int) -> Quantity:
    """ecCodes does not know MRMS's parameters, whose messages all claim to be instants."""
    quantity = replace(quantity, least=-98.5 if number in _MRMS_SIGNED.get(category, ()) else -0.5)
    if (category, number) == (6, 1):
        quantity.attrs.update(units="mm h-1", long_name="radar precipitation rate")
    elif category == 6 and (number in _MRMS_RAIN_HOURS or number == 46):
        quantity.attrs.update(units="mm", long_name="precipitation", GRIB_stepType="accum")
        # Number 46 is the total since 12 UTC, which gets no window.
        hours = _MRMS_RAIN_HOURS.get(number)
        return replace(quantity, statistic="accum" if hours else None, hours=hours)
    return quantity


def _date(message: Message, date_key: str, time_key: str) -> int | None:
    date, time = integer(message, date_key) or 0, integer(message, time_key) or 0
    return seconds_since_1970(date // 10000, date // 100 % 100, date % 100, *divmod(time, 100))


def _stated_end(message: Message) -> int | None:
    """The date on which edition 2 says that a plain time window ends."""
    if integer(message, "numberOfTimeRange") != 1:
        return None
    parts = ("year", "month", "day", "hour", "minute")
    return seconds_since_1970(
        *(integer(message, f"{p}OfEndOfOverallTimeInterval") or 0 for p in parts)
    )


def _labels(message: Message, quantity: Quantity, event: str | None) -> tuple[Labels, bool]:
    """A message's labels, and whether its step or month depends on the init time."""
    time = _date(message, "dataDate", "dataTime")
    month = seconds_since_1970(*divmod(integer(message, "verifyingMonth") or 0, 100), 1, 0, 0)
    begin, end = _hours(message, "startStep"), _hours(message, "endStep")
    last, has_two_ends = _stated_end(message), False
    if span := time is not None and _calendar_span(message, time):
        begin, end = ((moment - time) / 3600 for moment in span)
        first = datetime.fromtimestamp(span[0], UTC)
        is_month = first.day == 1 and span[0] % 86400 == 0 and 28 * 24 <= end - begin <= 31 * 24
        month = span[0] if is_month and quantity.statistic else month
    elif time is not None and last is not None and last > time and end is not None:
        # NDFD's steps can be up to a window off. An end not after the init time was never set.
        length, dated_end = end - (begin or 0), (last - time) / 3600
        has_two_ends = abs(dated_end - end) > max(length, 1)
        begin, end = dated_end - length, dated_end
    if quantity.statistic == "accum" and quantity.attrs.get("GRIB_stepType") == "instant":
        begin = 0
    window = quantity.hours
    # A statistic of no length, later than the init time, has left its window out.
    if quantity.statistic and begin is not None and end is not None and (begin < end or not end):
        window = window or round(end - begin, 9)
    level, bottom = real(message, "level"), real(message, "bottomLevel")
    if level == bottom and str(quantity.attrs.get("GRIB_typeOfLevel")).endswith("Layer"):
        bottom = real(message, "topLevel")  # ECMWF's soil layers go by their bottoms.
    labels = Labels(
        _member_number(message),
        time,
        end,
        level,
        integer(message, "directionNumber"),
        integer(message, "frequencyNumber"),
        _quantile_level(message),
        event,
        bottom,
        window,
        month,
        None if month is None else _date(message, "indexingDate", "indexingTime"),
        has_two_ends,
    )
    return labels, bool(span) or time is None


def _hours(message: Message, key: str) -> float | None:
    steps, seconds = integer(message, key), _SECONDS_IN_UNIT.get(integer(message, "stepUnits"))
    return None if steps is None or seconds is None else steps * seconds / 3600


def _calendar_span(message: Message, time: int) -> tuple[int, int] | None:
    """The begin and end of a step range in months or years, which ecCodes counts as 30 days."""
    if message["edition"] == 1:
        unit = integer(message, "unitOfTimeRange")
        first, last = integer(message, "P1") or 0, integer(message, "P2") or 0
        is_range = integer(message, "timeRangeIndicator") in (2, 3, 4, 5)
        if integer(message, "timeRangeIndicator") == 10:
            first = 256 * first + last
        steps = [(unit, first), (unit, last - first if is_range else 0)]
    else:
        keys = [
            ("indicatorOfUnitOfTimeRange", "forecastTime"),
            ("indicatorOfUnitForTimeRange", "lengthOfTimeRange"),
        ]
        steps = [(integer(message, unit), integer(message, count) or 0) for unit, count in keys]
    if not any(unit in _MONTHS_IN_UNIT for unit, _ in steps):
        return None
    moments = [time]
    for unit, count in steps:
        if unit in _MONTHS_IN_UNIT:
            months = np.array([count * _MONTHS_IN_UNIT[unit]])
            later = add_months(np.array([moments[-1]], "M8[s]"), months, "step")
            moments.append(int(later.astype("M8[s]").astype(np.int64)[0]))
        else:
            moments.append(moments[-1] + count * (_SECONDS_IN_UNIT.get(unit) or 0))
    return moments[1], moments[2]
