"""Turn a command line into the options of one command."""

from __future__ import annotations

import argparse
import re
import shlex
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, NoReturn

from fastuq._cli.command_options import COMMANDS
from fastuq._cli.flags import Flag
from fastuq._cli.options import REPORTING, Options, UsageError
from fastuq._version import __version__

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


def build_parser(commands: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """The parser, with these commands only, since each takes time to add."""
    about = "Uncertainty fields and calibrated intervals from ensemble forecasts."
    parser: argparse.ArgumentParser = _Parser("fastuq", about, _epilog(_EXAMPLES))
    parser.add_argument("--version", action="version", version=f"fastuq {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in commands:
        summary, epilog = COMMANDS[name].SUMMARY, _epilog(COMMANDS[name].EXAMPLES)
        sentence = f"{summary[0].upper()}{summary[1:]}."
        command = subparsers.add_parser(name, help=summary, description=sentence, epilog=epilog)
        _add_flags(command, COMMANDS[name])
    return parser


def _add_flags(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    parser.register("type", None, _unshielded)
    members = {name: each for base in options.__mro__[::-1] for name, each in vars(base).items()}
    for section in (*options.SECTIONS, REPORTING):
        group = parser.add_argument_group(section.title)
        for name, flag in members.items():
            if isinstance(flag, Flag) and flag.section is section:
                group.add_argument(*flag.names, **{"dest": name, **flag.settings})


def _epilog(examples: str) -> str:
    return "examples:\n" + textwrap.indent(textwrap.dedent(examples).strip("\n"), "  ")


class Invocation(NamedTuple):
    """A parsed command line."""

    options: Options
    warnings: list[str]


def parse(words: Sequence[str]) -> Invocation:
    """Raises UsageError, or SystemExit after --help and --version."""
    parser = build_parser(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    values = vars(parser.parse_args([*map(shielded, words)] or ["--help"]))
    warnings = _overridden_flags(values.pop("repeated", {}))
    line = shlex.join(["fastuq", *words])
    return Invocation(COMMANDS[values["command"]](**values, command_line=line), warnings)
