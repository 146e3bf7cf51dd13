"""What a NetCDF or Zarr variable's attributes say about its packing and its missing values."""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr
from xarray.conventions import decode_cf_variables

from fastuq._engine.decoding import Packing
from fastuq._io.lazy_array import Attributes, Contents, UnreadableError
from fastuq._labels.preparing.assumptions import Assumptions
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.units import seconds_in

_RANGE = ("valid_range", "valid_min", "valid_max")
_ENCODING = ("_FillValue", "missing_value", "_Unsigned", "scale_factor", "add_offset")
_UNLIMITED = (-math.inf, math.inf)
_LONGEST_DIMENSION = 10**9


def is_number(dtype: object) -> bool:
    """Whether a stored type is one that `packing_of` takes."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu" and dtype.itemsize <= 8


def is_packed(attrs: Attributes) -> bool:
    return "scale_factor" in attrs or "add_offset" in attrs


def check_variable(where: str, shape: Sequence[int], attrs: Attributes, most: int) -> None:
    """Refuse a variable that cannot be unpacked, or claims more than `most` values."""
    if math.prod(shape) > most or max(shape, default=0) > _LONGEST_DIMENSION:
        raise UnreadableError(
            f"{where} claims the shape {tuple(shape)}, so it may be corrupt; the limits are "
            f"{most:.2g} values here, and {_LONGEST_DIMENSION:.0e} along one dimension"
        )
    if not math.isfinite(sum(_scale_and_offset(attrs))):
        raise UnreadableError(f"{where} has a scale_factor or add_offset that is no number")


def packing_of(
    dtype: np.dtype,
    attrs: Attributes,
    *,
    unwritten: object = None,
    is_axis: bool = False,
    markers: Sequence[float] = (),
) -> Packing:
    """How numbers stored as `dtype` become values. Every route of reading asks here.

    `unwritten` is one more stored number that means "missing", and `markers` are values that do.
    An axis keeps labels outside its valid range, which is often that of another convention.
    """
    sign = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower(), dtype.kind)
    stored = dtype if dtype.kind == "f" else np.dtype(dtype.str.replace(dtype.kind, sign))
    stated = [attrs.get("_FillValue"), attrs.get("missing_value"), unwritten]
    fills = {fill for value in stated for fill in _numbers(value, stored) if not math.isnan(fill)}
    scale, offset = _scale_and_offset(attrs)
    lower, upper = _UNLIMITED if is_axis else _valid_range(attrs, stored)
    marked = _as_stored(markers, stored, scale, offset)
    can_be_missing = bool(fills or marked) or (lower, upper) != _UNLIMITED
    if stored.kind == "f" and stored.itemsize == 2:  # `unpacked` widens these for the engine.
        stored = np.dtype(np.float32)
    result = _value_type(stored, attrs, can_be_missing)
    return Packing(
        stored, result, (*sorted(fills), *sorted(marked - fills)), lower, upper, scale, offset
    )


def _scale_and_offset(attrs: Attributes) -> tuple[float, float]:
    if not is_packed(attrs):
        return 1, 0
    scale, offset = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
    return _number(scale, np.dtype(float)), _number(offset, np.dtype(float))


def missing_marks(
    name: str, attrs: Attributes, assume: Assumptions
) -> tuple[Attributes, tuple[float, ...]]:
    """A field's attributes less the marks of gaps that the user removes, and the usual markers that
    it cannot have as real values. `missing=none` removes all but the `_FillValue`."""
    own = {key.removeprefix(f"{name}."): value for key, value in assume.items()}
    denied = {key for key, value in own.items() if str(value).lower() == "none"}
    removed = {*_RANGE, "missing_value"} if "missing" in denied else denied.intersection(_RANGE)
    units = str((attrs | own).get("units"))
    is_time = " since " in units or seconds_in(units)
    markers = () if is_time or "missing" in denied else quantity_of(attrs | own).markers
    return {key: value for key, value in attrs.items() if key not in removed}, markers


def _as_stored(
    markers: Sequence[float], stored: np.dtype, scale: float, offset: float
) -> set[float]:
    """The stored numbers that stand for the markers. Packing with an offset keeps none exact."""
    if not markers or offset or not scale or not math.isfinite(scale):
        return set()
    numbers = np.array(markers) / scale
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            rounded = np.concatenate([numbers, numbers.astype(np.float32)]).astype(stored)
        return set(rounded[np.isfinite(rounded)].tolist())
    whole, limits = np.round(numbers), np.iinfo(stored)
    is_exact = np.isclose(numbers, whole, rtol=1e-7, atol=0)
    return set(whole[is_exact & (whole >= limits.min) & (whole <= limits.max)].tolist())


def _number(value: object, stored: np.dtype) -> float:
    return next(iter(_numbers(value, stored)), math.nan)


def _numbers(value: object, stored: np.dtype) -> list[float]:
    """An attribute's numbers as `stored` holds them.

    A float32 1e20 does not equal a float64 1e20, nor the text "1e20". An unsigned variable's
    attributes may be written as signed, so that -1 is its greatest number, and the reverse.
    """
    if value is None:
        return []
    try:
        numbers = np.ravel(np.asarray(value, np.float64))
    except ValueError:
        return [math.nan]
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return numbers.astype(stored).tolist()
    span = 256.0**stored.itemsize
    if stored.kind == "u" and np.asarray(value).dtype.kind == "i":
        numbers = np.where((numbers < 0) & (numbers >= -span / 2), numbers + span, numbers)
    elif stored.kind == "i" and np.asarray(value).dtype == f"u{stored.itemsize}":
        numbers = np.where(numbers >= span / 2, numbers - span, numbers)
    return numbers.tolist()


def _valid_range(attrs: Attributes, stored: np.dtype) -> tuple[float, float]:
    """The limits of the stored numbers, infinite where they exclude none.

    A valid range outlives arithmetic, which leaves floats with a fill value. So it counts only if
    it is given in the stored integers, or if nothing else can mark an unpacked variable's gaps.
    """
    if attrs.keys().isdisjoint(_RANGE):
        return _UNLIMITED
    stated = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])
    if not isinstance(stated, list | np.ndarray) or len(stated) != 2:
        return _UNLIMITED
    in_integers = stored.kind != "f" and all(np.asarray(x).dtype.kind != "f" for x in stated)
    if not in_integers and (is_packed(attrs) or "_FillValue" in attrs or "missing_value" in attrs):
        return _UNLIMITED
    lower, upper = (_number(limit, stored) for limit in stated)  # NaN if it is not stated.
    held = np.finfo(stored) if stored.kind == "f" else np.iinfo(stored)
    return lower if lower > held.min else -math.inf, upper if upper < held.max else math.inf


def _value_type(stored: np.dtype, attrs: Attributes, can_be_missing: bool) -> np.dtype:
    """xarray's choice: packed numbers become float32 only if the packing's own type is that."""
    if is_packed(attrs):
        stated = [attrs[key] for key in ("scale_factor", "add_offset") if key in attrs]
        is_single = all(np.asarray(value).dtype == np.float32 for value in stated)
        is_wide = stored.kind != "f" and stored.itemsize == 4 and "add_offset" in attrs
        return np.dtype("f4" if is_single and "scale_factor" in attrs and not is_wide else "f8")
    native = stored.newbyteorder("=")
    return np.promote_types(native, np.float32) if can_be_missing else native


def unpacked(packing: Packing, numbers: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The values of numbers that a format's library has read. It is the plain route's last step."""
    out = np.empty(numbers.shape, packing.dtype) if out is None else out
    packing.unpack(numbers.astype(packing.stored, order="C", copy=False), out)
    return out


def without_packing(
    attrs: Attributes, encoding: Attributes, packing: Packing
) -> tuple[Attributes, Attributes]:
    """The attributes of a variable once it is unpacked, and the encoding that packs it again."""
    kept = {key: value for key, value in attrs.items() if key not in (*_RANGE, *_ENCODING)}
    encoding = encoding | {key: attrs[key] for key in _ENCODING if key in attrs}
    if "scale_factor" in attrs and packing.stored.kind != "f":
        encoding["packing_step"] = abs(packing.scale)  # Unlike the others, it survives a join.
    if "_FillValue" not in attrs and "missing_value" not in attrs and packing.stored.kind != "f":
        invalid = [
            limit for limit in (packing.lower - 1, packing.upper + 1) if math.isfinite(limit)
        ]
        fills = [*packing.fills, *invalid]
        encoding |= {"_FillValue": fills[0]} if fills else {}
    return kept, encoding


def contents(variables: Mapping[Hashable, xr.Variable], attrs: Attributes) -> Contents:
    """A file's unpacked variables, with characters joined into text and coordinates marked."""
    if any(v.dtype.kind not in "fiu" or v.attrs.get("dtype") == "bool" for v in variables.values()):
        options = {"decode_times": False, "decode_timedelta": False, "decode_coords": False}
        variables = decode_cf_variables(variables, {}, **options)[0]  # type: ignore[arg-type]
    coords = set(str(attrs.pop("coordinates", "")).split())
    for variable in variables.values():
        if "coordinates" in variable.attrs:
            variable.encoding["coordinates"] = variable.attrs.pop("coordinates")
            coords.update(str(variable.encoding["coordinates"]).split())
    marked = [name for name, v in variables.items() if name in coords or v.dims == (name,)]
    return Contents(variables, marked, attrs)
