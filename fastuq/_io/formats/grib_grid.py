"""A GRIB field's grid: where its points lie, and how the stored order becomes rows and columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import xarray as xr
from cfgrib import Message
from cfgrib.dataset import (
    COORD_ATTRS,
    GRID_TYPES_2D_NON_DIMENSION_COORDS,
    GRID_TYPES_DIMENSION_COORDS,
)

from fastuq._io.lazy_array import MOST_LABELS

# ecCodes lays these out eastwards and northwards from the first point, whatever the message says.
_CONES = ("lambert", "polar_stereographic")
_STAGGERING = 0x0F


class ScanOrder(NamedTuple):
    """The order in which a message stores its points."""

    rows: int
    columns: int
    by_column: bool = False
    alternates: bool = False
    """Every other row, or column, runs backwards."""

    @property
    def is_in_rows(self) -> bool:
        """Whether `in_rows` has nothing to move."""
        return not (self.by_column or self.alternates)

    def in_rows(self, stored: np.ndarray) -> np.ndarray:
        """A message's values as (rows, columns), all rows running one way. It changes `stored`."""
        lines = stored.reshape(self.columns if self.by_column else self.rows, -1)
        if self.alternates:
            lines[1::2] = lines[1::2, ::-1].copy()
        return lines.T if self.by_column else lines


class Geography(NamedTuple):
    sizes: dict[str, int]
    coords: dict[str, xr.Variable]
    order: ScanOrder


def geography_of(message: Message) -> Geography:
    """cfgrib's dimensions and coordinates, placed as the GRIB tables define the scanning mode."""
    if (kind := message.get("gridType")) is None:
        raise ValueError("ecCodes does not know its grid")
    count = message["numberOfPoints"]
    if count > MOST_LABELS:
        raise ValueError(f"its grid claims {count:,} points, and the limit is {MOST_LABELS:,}")
    rows, columns = message.get("Ny", 0), message.get("Nx", 0)
    by_column = bool(message.get("jPointsAreConsecutive"))
    alternates = bool(message.get("alternativeRowScanning"))
    is_rectangle = rows * columns == count
    if message["edition"] == 2 and message.get("scanningMode", 0) & _STAGGERING:
        raise ValueError("its scanning mode staggers the rows, and ecCodes cannot place them")
    if not is_rectangle and (alternates or kind in GRID_TYPES_DIMENSION_COORDS):
        raise ValueError(f"its {count:,} points are not the rows that its grid describes")
    order = ScanOrder(rows, columns, by_column, alternates) if is_rectangle else ScanOrder(1, count)
    positions = _positions(Message.from_message(message), order)
    if kind in GRID_TYPES_DIMENSION_COORDS:
        sizes = {"latitude": rows, "longitude": columns}
        north, east = positions["latitude"][:, 0].copy(), positions["longitude"][0].copy()
        direction = {"stored_direction": "decreasing"} if north[0] > north[-1] else {}
        coords = {
            "latitude": xr.Variable("latitude", north, COORD_ATTRS["latitude"] | direction),
            "longitude": xr.Variable("longitude", east, COORD_ATTRS["longitude"]),
        }
        return Geography(sizes, coords, order)
    is_map = kind in GRID_TYPES_2D_NON_DIMENSION_COORDS
    sizes = {"y": rows, "x": columns} if is_map else {"values": count}
    coords = {
        name: xr.Variable(tuple(sizes), degrees.reshape(*sizes.values()), COORD_ATTRS[name])
        for name, degrees in positions.items()
    }
    return Geography(sizes, coords, order)


def _positions(message: Message, order: ScanOrder) -> dict[str, np.ndarray]:
    """Latitudes and longitudes as (rows, columns), if ecCodes has them. It changes `message`."""
    kind = message["gridType"]
    westwards, northwards = message.get("iScansNegatively"), message.get("jScansPositively")
    if order.alternates:
        _end_opposite_the_start(message, order)
        message["alternativeRowScanning"] = 0
    if order.by_column:
        message["jPointsAreConsecutive"] = 0
    turned = [axis for axis, is_so in enumerate([not northwards, westwards]) if is_so]
    if kind in _CONES and turned:
        return _on_cone(message, -1 if westwards else 1, 1 if northwards else -1)
    for axis in turned if kind == "mercator" else ():
        ends = [f"{('latitude', 'longitude')[axis]}Of{end}GridPoint" for end in ("First", "Last")]
        message[ends[0]], message[ends[1]] = message[ends[1]], message[ends[0]]
    try:
        found = {name: np.array(message[f"{name}s"]) for name in ("latitude", "longitude")}
    except KeyError:
        return {}
    flips = tuple(turned) if kind == "mercator" else ()
    return {name: np.flip(at.reshape(order.rows, -1), flips) for name, at in found.items()}


def _end_opposite_the_start(message: Message, order: ScanOrder) -> None:
    """After an even number of alternating lines, the last point is back beside the first."""
    name, step, count, sign = (
        ("latitude", "j", order.rows, 1 if message["jScansPositively"] else -1)
        if order.by_column
        else ("longitude", "i", order.columns, -1 if message["iScansNegatively"] else 1)
    )
    first, last = (f"{name}Of{end}GridPointInDegrees" for end in ("First", "Last"))
    increment = message.get(f"{step}DirectionIncrementInDegrees")
    if increment is not None and message[first] == message.get(last):
        message[last] = message[first] + sign * (count - 1) * increment


def _on_cone(message: Message, east: int, north: int) -> dict[str, np.ndarray]:
    """The points of a Lambert conformal grid, or of its limit, the polar stereographic one.

    From the first point, columns step by `east` × Dx and rows by `north` × Dy. A parallel lies at
    radius × t(latitude) ** cone from the apex, and a meridian at cone × its longitude.
    """
    if message["earthIsOblate"]:
        major = message["earthMajorAxisInMetres"]
        eccentricity = np.sqrt(1 - (message["earthMinorAxisInMetres"] / major) ** 2)
    else:
        major, eccentricity = message["radius"], 0.0

    def stretch(latitude: np.ndarray) -> np.ndarray:
        sine = eccentricity * np.sin(latitude)
        return ((1 + sine) / (1 - sine)) ** (eccentricity / 2)

    def t(latitude: np.ndarray) -> np.ndarray:
        return np.tan(np.pi / 4 - latitude / 2) * stretch(latitude)

    def girth(latitude: np.ndarray) -> np.ndarray:
        return np.cos(latitude) / np.sqrt(1 - (eccentricity * np.sin(latitude)) ** 2)

    if message["gridType"] == "lambert":
        centre = message["LoVInDegrees"]
        true, second = np.radians([message["Latin1InDegrees"], message["Latin2InDegrees"]])
        cone = np.sin(true)
        if true != second:
            cone = np.log(girth(true) / girth(second)) / np.log(t(true) / t(second))
    else:
        centre = message["orientationOfTheGridInDegrees"]
        cone = -1.0 if message["southPoleOnProjectionPlane"] else 1.0
        true = cone * np.radians(min(abs(message["LaDInDegrees"]), 90 - 1e-6))  # Not 0 / 0.
    radius = major * girth(true) / (cone * t(true) ** cone)
    distance = radius * t(np.radians(message["latitudeOfFirstGridPointInDegrees"])) ** cone
    turn = (message["longitudeOfFirstGridPointInDegrees"] - centre + 180) % 360 - 180
    angle = cone * np.radians(turn)
    x = distance * np.sin(angle) + east * message["DxInMetres"] * np.arange(message["Nx"])
    y = distance * np.cos(angle) - north * message["DyInMetres"] * np.arange(message["Ny"])
    x, y = np.meshgrid(x / radius, y / radius)
    with np.errstate(divide="ignore"):
        target = np.hypot(x, y) ** (1 / cone)
    latitude = np.zeros_like(target)
    for _ in range(6):  # Each round gains two digits on the Earth's ellipsoid.
        latitude = np.pi / 2 - 2 * np.arctan(target / stretch(latitude))
    longitude = (centre + np.degrees(np.arctan2(x, y) / cone)) % 360
    return {"latitude": np.degrees(latitude), "longitude": longitude}
