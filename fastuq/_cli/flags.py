"""How a flag is declared, and how the words after it become its value."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from fastuq._labels.units import duration_seconds
from fastuq._scores.events import is_event_text

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([kmgt])(i)?)?(b)?", re.ASCII | re.IGNORECASE)
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
RULES = ("crps", "energy", "gaussian", "squared_error", "log", "variogram")


class Section:
    """A heading of --help, and the flags under it."""

    def __init__(self, title: str) -> None:
        self.title = title

    def flag(self, usage: str, help: str, **settings: object) -> Any:
        """Declare an attribute of a class of options as a flag.

        `usage` is its names and then its values, as in "-o --output OUT" or "--band LOWER UPPER".
        "--dim DIM..." takes one value or more, and may be repeated. A usage without names, such as
        "FILE...", is positional. `settings` go to argparse's `add_argument`, and a flag with
        neither values nor settings is a switch.
        """
        words = usage.removesuffix("...").split()
        names = [word for word in words if word.startswith("-")]
        values = words[len(names) :]
        implied: dict[str, object] = {"help": help}
        if values:
            implied["metavar"] = tuple(values) if values[1:] else values[0]
        if usage.endswith("..."):
            implied |= {"nargs": "+", "action": "extend"}
        elif values[1:]:
            implied["nargs"] = len(values)
        elif not (values or settings):
            implied |= {"action": "store_true", "default": False}
        return Flag(self, names, implied | settings)


class Flag:
    """A declared flag. On options that hold no value for it, it reads as its default."""

    def __init__(self, section: Section, names: list[str], settings: dict[str, Any]) -> None:
        self.section, self.names, self.settings = section, names, settings

    def __get__(self, options: object, owner: type) -> object:
        return self if options is None else self.settings.get("default")


def size(text: str) -> int:
    """Bytes, from 500MB, 2G or 1.5GiB."""
    match = _SIZE.fullmatch(text.strip())
    if not match or not (match[2] or match[4]):
        raise argparse.ArgumentTypeError(f"{text!r} is no size like 500MB or 2GB")
    unit = (1024 if match[3] else 1000) ** _POWERS[(match[2] or "").lower()]
    if not 1 <= (amount := Decimal(match[1]) * unit) < 2**60:
        raise argparse.ArgumentTypeError(f"{text!r} is no size from 1B to 1,000,000TB")
    return int(amount)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 1 up")
    return int(text)


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else count(text)


def count_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def count_or_share(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a share") from None


def number_or_text(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def bound(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor none") from None


def numbers(words: Sequence[str]) -> list[float] | None:
    """The words as numbers, split at commas too, or None if one is a name."""
    try:
        return [float(part) for word in words for part in word.split(",")]
    except ValueError:
        return None


def levels(text: str) -> list[float]:
    if (found := numbers([text])) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no number like 0.1, or list like 0.5,0.1")
    return found


def fairness(text: str) -> bool | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    blend = numbers([text])
    if not blend or len(blend) > 1 or not 0 <= blend[0] <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not true, false or a number from 0 to 1")
    return bool(blend[0]) if blend[0] in (0, 1) else blend[0]


def duration(text: str) -> str:
    """The text itself, if it is a length of time."""
    with contextlib.suppress(ValueError, OverflowError):
        if duration_seconds(text) > 0:
            return text
    raise argparse.ArgumentTypeError(f"{text!r} is no length of time like 6h or 1d")


def names(text: str) -> list[str]:
    return text.split(",")


def rules(text: str) -> list[str]:
    for name in names(text):
        if name not in RULES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(RULES)}")
    return names(text)


def assumption(text: str) -> str:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is no KEY=VALUE, such as units=mm")
    return text


def events_in(word: str) -> list[str]:
    """The events of a word such as `1mm,10mm`, or none if it names a file of thresholds.

    A name such as `10yr.nc` reads as a number with units too, and is a file if that exists.
    """
    is_file = bool(Path(word).suffix) and Path(word).exists()
    return names(word) if not is_file and all(map(is_event_text, names(word))) else []
