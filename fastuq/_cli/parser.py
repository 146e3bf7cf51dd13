"""The argument parser, and the flags that every command has."""

from __future__ import annotations

import argparse
import importlib
import re
import shlex
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

from fastuq._cli.options import Reporting
from fastuq._version import __version__

_Options = TypeVar("_Options", bound=Reporting)

Summary = dict[str, object]
"""What a command reports under --json."""

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
"""What `add_parser` of each command's module is given."""

_COMMANDS = (
    "demo",
    "info",
    "decompose",
    "score",
    "verify",
    "fit",
    "predict",
    "calibrate",
    "intervals",
    "update",
    "plot",
    "bench",
)

_EXAMPLES = """
    fastuq demo
    fastuq info forecast.grib
    fastuq decompose ecmwf.nc gefs.nc --dim model -o uncertainty.nc
    fastuq score 'runs/*.nc' --obs era5.zarr --mean-over time -o crps.nc
    fastuq verify 'runs/*.nc' --obs era5.zarr --reference persistence -o report.html
    fastuq fit 'history/*.nc' --obs era5.zarr -o t2m.fit.nc
    fastuq predict today.nc --fit t2m.fit.nc --event '<0degC' -o frost.nc
    fastuq calibrate 'history/*.nc' --obs era5.zarr -o t2m.cal.nc
    fastuq intervals today.nc --calibration t2m.cal.nc -o intervals.nc
"""

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+(?:e[-+]?\d+)?|inf|infinity)"
_NEGATIVE = re.compile(rf"(?=-)(?!-\d*\.?\d+$){_NUMBER}(?:[,:](?:{_NUMBER})?)*", re.IGNORECASE)


class UsageError(ValueError):
    """The command line itself is wrong."""


class _StoreOne(argparse.Action):
    """Stores a flag's one value. A repeat wins, as in a script that overrides its own defaults.

    `repeated` in the namespace gathers the values that each flag was given, for a warning.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        value = self.const if self.nargs == 0 else values
        setattr(namespace, self.dest, value)
        given = vars(namespace).setdefault("repeated", {}).setdefault(self.dest, [])
        given.append((option_string, value))


def _overridden_flags(repeated: Mapping[str, list[tuple[str, object]]]) -> list[str]:
    """A warning for each flag that takes one value and was given several."""
    messages = []
    for given in repeated.values():
        values = list(dict.fromkeys(str(value) for _, value in given))
        if len(values) > 1:
            flag, last = given[-1]
            messages.append(
                f"{flag} takes one value but was given {' and '.join(values)}; only {last} is used"
            )
    return messages


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviated flags, since a later flag could change what one means."""

    def __init__(
        self, prog: str, description: str | None = None, epilog: str | None = None, **_: object
    ) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=epilog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for name in (None, "store"):
            self.register("action", name, _StoreOne)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def shielded(word: str) -> str:
    """A word that argparse will take for a value, if it is a negative number or a list of numbers.

    By itself it knows -1 and -0.5, but takes -1e-3, -inf and -1,2 for flags.
    """
    return f" {word}" if _NEGATIVE.fullmatch(word) else word


def _unshielded(word: str) -> str:
    return word[1:] if word[:1] == " " and _NEGATIVE.fullmatch(word[1:]) else word


def build_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="fastuq",
        description="Uncertainty fields and calibrated intervals from ensemble forecasts.",
        epilog=_epilog(_EXAMPLES),
    )
    parser.add_argument("--version", action="version", version=f"fastuq {__version__}")
    subparsers: Commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        importlib.import_module(f"fastuq._cli.commands.{name}").add_parser(subparsers)
    for command in subparsers.choices.values():
        _add_reporting(command)
        command.register("type", None, _unshielded)
    return parser


class Invocation(NamedTuple):
    """A parsed command line."""

    run: Callable[[Any], Mapping[str, object] | None]
    options: Reporting
    warnings: list[str]


def parse(words: Sequence[str]) -> Invocation:
    """Raises UsageError, or SystemExit after --help and --version."""
    flags = vars(build_parser().parse_args([*map(shielded, words)] or ["--help"]))
    run, options, repeated = flags.pop("run"), flags.pop("options"), flags.pop("repeated", {})
    line = shlex.join(["fastuq", *words])
    return Invocation(run, options(**flags, command_line=line), _overridden_flags(repeated))


def new_command(
    subparsers: Commands,
    name: str,
    *,
    summary: str,
    examples: str,
    run: Callable[[_Options], Mapping[str, object] | None],
    options: type[_Options],
) -> argparse.ArgumentParser:
    """Add a command whose `--help` ends with `examples`. `run` gets its flags as `options`."""
    parser = subparsers.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=_epilog(examples),
    )
    parser.set_defaults(run=run, options=options)
    return parser


def _epilog(examples: str) -> str:
    return "examples:\n" + textwrap.indent(textwrap.dedent(examples).strip("\n"), "  ")


def _add_reporting(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reporting")
    group.add_argument("-q", "--quiet", action="store_true", help="print nothing but errors")
    group.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    group.add_argument("--debug", action="store_true", help="show the traceback of an error")
