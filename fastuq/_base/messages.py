"""Warnings and errors: counts of missing and invalid inputs, and cures in the caller's terms."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

# One switch for the process, since a command's worker threads must see it too.
_command_is_running = False


def advice(python: str, command: str) -> str:
    """The text that suits the reader: `advice("pass dim=", "give --member-dim")`."""
    return command if _command_is_running else python


@contextmanager
def advising_flags() -> Iterator[None]:
    """Make `advice` speak of flags. The command line wraps each command in this."""
    global _command_is_running
    before, _command_is_running = _command_is_running, True
    try:
        yield
    finally:
        _command_is_running = before


_REQUIREMENTS = {"sigma": "finite and not negative (positive for the log rule)"}


@dataclass
class Tally:
    """Counts of input entries by argument name, and of the cases that deserve a warning."""

    missing: Counter[str] = field(default_factory=Counter)
    invalid: Counter[str] = field(default_factory=Counter)
    too_few: int = 0
    """(Model, point) pairs left out because one sample is too few for the fair estimator."""
    undefined: bool = False
    """Whether valid inputs gave a result that is not finite."""
    requirements: dict[str, str] = field(default_factory=dict)
    """What the arguments in `invalid` must be, where that is more than finite."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Values that a model took as missing, by the words that say which, after their number."""

    def add(self, other: Tally) -> None:
        self.requirements.update(other.requirements)
        self.missing.update(other.missing)
        self.invalid.update(other.invalid)
        self.left_out.update(other.left_out)
        self.too_few += other.too_few
        self.undefined |= other.undefined

    def messages(self) -> list[str]:
        """The warnings that these counts call for."""
        found = [f"{n} {which}, and are taken as missing" for which, n in self.left_out.items()]
        if self.invalid.total():
            found.append(f"{_describe_invalid(self)}; the result is NaN at those points")
        if self.too_few:
            found.append(
                f"in {self.too_few} case(s) a model has one sample at a point, too few for the "
                "fair estimator, and is left out there; "
                + advice("fair=False keeps it", "--no-fair keeps it")
            )
        if self.undefined:
            found.append(
                "some results are not finite though their inputs are: they overflow the dtype, "
                "the forecast gives what happened no probability, or a Kernel's function failed"
            )
        return found


_collector: ContextVar[Tally | None] = ContextVar("fastuq_tally", default=None)


@contextmanager
def collect() -> Iterator[Tally]:
    """Add up the tallies of this thread's calls, in place of warning about each."""
    total = Tally()
    token = _collector.set(total)
    try:
        yield total
    finally:
        _collector.reset(token)


def collecting() -> bool:
    return _collector.get() is not None


def deliver(tally: Tally, nan_policy: str) -> None:
    """Raise under `nan_policy="raise"`; otherwise warn, or add to the enclosing `collect`."""
    if nan_policy == "raise":
        policy = advice("nan_policy", "--nan-policy")
        if tally.invalid.total():
            raise ValueError(f"{_describe_invalid(tally)}, and {policy} is 'raise'")
        if tally.missing.total():
            counts = ", ".join(f"{name} has {n}" for name, n in tally.missing.items() if n)
            raise ValueError(
                f"{counts} missing value(s), and {policy} is 'raise'; 'omit' leaves them out"
            )
    total = _collector.get()
    if total is not None:
        total.add(tally)
        return
    for message in tally.messages():
        warn(message)


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn at the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _INTERNAL:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


_INTERNAL = {"fastuq", "xarray", "contextlib"}


def _describe_invalid(tally: Tally) -> str:
    def requirement(name: str) -> str:
        return tally.requirements.get(name) or _REQUIREMENTS.get(name.rpartition(".")[2], "finite")

    return ", ".join(
        f"{name} has {n} invalid value(s) (must be {requirement(name)})"
        for name, n in tally.invalid.items()
        if n
    )
