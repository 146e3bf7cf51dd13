"""The argument parser, and the flags that every command has."""

from __future__ import annotations

import argparse
import importlib
import textwrap
from collections.abc import Callable
from typing import Any, NoReturn

from fastuq._version import __version__

_COMMANDS = (
    "demo",
    "info",
    "decompose",
    "score",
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
    fastuq calibrate 'history/*.nc' --obs era5.zarr -o t2m.cal.nc
    fastuq intervals today.nc --calibration t2m.cal.nc -o intervals.nc
"""


class UsageError(ValueError):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviated flags, since a later flag could change what one means."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["allow_abbrev"] = False
        kwargs.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(*args, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fastuq",
        description="Uncertainty fields and calibrated intervals from ensemble forecasts.",
        epilog=_epilog(_EXAMPLES),
    )
    parser.add_argument("--version", action="version", version=f"fastuq {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        importlib.import_module(f"fastuq._cli.{name}").add_parser(subparsers)
    for command in subparsers.choices.values():
        _add_reporting(command)
    return parser


def new_command(
    subparsers: Any,
    name: str,
    *,
    summary: str,
    examples: str,
    run: Callable[[argparse.Namespace], dict[str, Any] | None],
) -> argparse.ArgumentParser:
    """Add a command whose `--help` ends with `examples`."""
    parser = subparsers.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=_epilog(examples),
    )
    parser.set_defaults(run=run)
    return parser


def _epilog(examples: str) -> str:
    return "examples:\n" + textwrap.indent(textwrap.dedent(examples).strip("\n"), "  ")


def _add_reporting(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reporting")
    group.add_argument("-q", "--quiet", action="store_true", help="print nothing but errors")
    group.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    group.add_argument("--debug", action="store_true", help="show the traceback of an error")
