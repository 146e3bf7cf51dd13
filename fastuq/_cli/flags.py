"""Flags that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from fastuq._labels.time_units import duration_seconds

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([kmgt])(i)?)?(b)?", re.ASCII | re.IGNORECASE)
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
RULES = ("crps", "energy", "gaussian", "squared_error", "log", "variogram")


def add_forecast(
    parser: argparse.ArgumentParser, *, conformal: bool = False, fitted: bool = False
) -> None:
    """The flags of a forecast that is scored, or else calibrated (`conformal`) or `fitted`."""
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="NetCDF, GRIB, Zarr or CSV: paths, globs or URLs"
    )
    group = parser.add_argument_group("the forecast")
    add = group.add_argument
    add("--model", action="append", metavar="NAME=GLOB", help="one model's files; repeatable")
    default = "the only forecast" if conformal or fitted else "every ensemble"
    add(
        "--var",
        **NAMES,
        help=f"a variable (default: {default}); repeatable; t2m=tas gives it two names",
    )
    add("--member-dim", metavar="NAME", help="the dimension of members, where its name is unusual")
    add(
        "--member-weights",
        metavar="W",
        help="weights of the members or mixture terms: a variable's name, or numbers like 2,1,1",
    )
    add("--mu", metavar="NAME", help="a normal forecast's mean")
    add("--sigma", metavar="NAME", help="a normal forecast's standard deviation")
    add("--mixture-dim", metavar="DIM", help="with --mu and --sigma: the terms of a normal mixture")
    add(
        "--evidential",
        nargs=4,
        metavar=("MU", "NU", "ALPHA", "BETA"),
        help="the variables of a normal-inverse-gamma forecast",
    )
    add(
        "--distribution",
        nargs="+",
        metavar=("NAME", "VAR"),
        help="any forecast type, the variables of its parameters, and its settings: "
        "logistic loc scale, or censored-normal mu sigma lower=0",
    )
    if conformal:
        add("--band", nargs=2, metavar=("LOWER", "UPPER"), help="a forecast of two quantiles")
        add("--band-dim", metavar="DIM", help="with --band: an ensemble of bands")
        add("--class-dim", metavar="DIM", help="the variable is class probabilities along DIM")
    if conformal or fitted:
        parser.set_defaults(fair=True)
    else:
        add(
            "--fair",
            type=_fairness,
            metavar="F",
            help="true: the score that endless members would get; false: that of the members as "
            "issued; between 0 and 1: a blend (default: true, but false for quantiles, and in "
            "verify beside other forecasts)",
        )
        add("--no-fair", dest="fair", nargs=0, const=False, help="the same as --fair false")
    add(
        "--select",
        **MANY,
        metavar="NAME=LABELS",
        help="take a part: lat=30:60, time=2024-01:2024-03, level=500,850, step=24h",
    )
    add_table(group)
    add_window(group)


def add_table(parser: argparse._ActionsContainer) -> None:
    """--table and --assume, which say how to read files."""
    parser.add_argument(
        "--table",
        action="append",
        metavar="KEY=VALUE",
        help="how to read CSV tables; repeatable. time=, start=, lead=, station=, latitude=, "
        "longitude=, dims= and variables= name columns; members=A,B or 'P*' or FIRST:LAST; also "
        "units, window, lead_units, missing, date_format, time_zone, separator, decimal, encoding "
        "and skip_rows",
    )
    parser.add_argument(
        "--assume",
        **ASSUMPTIONS,
        help="state what the files do not, or overrule them: units=mm; missing=-999; window=1h, "
        "'window=since start' or 'window=since 00:00'; or any attribute or label, which none "
        "removes. tp.units=mm is for one variable. Nothing is converted",
    )


def add_window(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add(
        "--window",
        type=duration,
        metavar="LENGTH",
        help="make totals over this time, such as 6h, of forecasts and observations alike",
    )
    add(
        "--window-from",
        choices=("start", "previous"),
        help="with --window, for totals that state no window: each is counted from the init time "
        "(start), or from the lead time before (previous)",
    )


def add_sites(parser: argparse._ActionsContainer, whose: str) -> None:
    parser.add_argument(
        "--at-sites",
        nargs="?",
        const="nearest",
        choices=("nearest", "bilinear"),
        help=f"take a gridded forecast at the {whose} stations (default nearest)",
    )
    add_regrid(parser)


def add_regrid(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--regrid",
        nargs="?",
        const="mean",
        choices=("mean", "bilinear"),
        help="put finer latitude-longitude grids on the coarsest (default mean: area-weighted "
        "box means)",
    )


def add_observations(
    parser: argparse.ArgumentParser,
    *,
    required: bool = True,
    sites: bool = True,
    as_climatology: bool = False,
) -> None:
    group = parser.add_argument_group("the observations")
    names, purpose = ["--obs"], "the observations: paths, globs or URLs"
    if as_climatology:
        names = ["--climatology", "--obs"]
        purpose = "for levels of the climate: past observations, or a climatology of quantiles"
    group.add_argument(*names, **MANY, dest="obs", required=required, metavar="FILE", help=purpose)
    group.add_argument(
        "--obs-var", **NAMES, help="the observed variable, once for each forecast variable"
    )
    group.add_argument(
        "--obs-select",
        **MANY,
        metavar="NAME=LABELS",
        help="as --select, for the observations; a single label drops its dimension",
    )
    group.add_argument(
        "--obs-table", action="append", metavar="KEY=VALUE", help="as --table, for the observations"
    )
    group.add_argument("--obs-assume", **ASSUMPTIONS, help="as --assume, for the observations")
    group.add_argument(
        "--convert-units",
        action="store_true",
        help="convert the observations to the forecast's units",
    )
    if sites:
        add_sites(group, "fit's or the observations'" if as_climatology else "observations'")


def add_rule(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the rule")
    add = group.add_argument
    add(
        "--rule",
        action="extend",
        type=_rules,
        metavar="RULE",
        help=f"{', '.join(RULES)} (default crps); several share one reading of the input",
    )
    add("--beta", type=float, help="the energy rule's exponent, between 0 and 2 (default 1)")
    add(
        "--gamma",
        **MANY,
        metavar="G",
        help="the gaussian rule's bandwidth: a number, several for a sweep, or a variable's name "
        "(default: the median heuristic)",
    )
    add("--variogram-p", type=float, metavar="P", help="the variogram's order (default 0.5)")
    for flag, side in (("--threshold-lower", "above"), ("--threshold-upper", "below")):
        purpose = f"weigh only values {side} X: a number, one with units as 10mm, or a file"
        add(flag, type=_number_or_text, metavar="X", help=purpose)
    add("--vector-dims", **MANY, metavar="DIM", help="dimensions that form one vector")
    add("--vector-vars", **MANY, metavar="NAME", help="variables that form one vector, as u v")
    add("--marginal", action="store_true", help="apply the rule to each component, and add up")
    add_nan_policy(group)


def add_nan_policy(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--nan-policy",
        choices=("omit", "propagate", "raise"),
        default="omit",
        help="what a missing value does (default omit)",
    )


def add_predictors(parser: argparse.ArgumentParser, *, conformal: bool = True) -> None:
    noun = "calibration" if conformal else "fit"
    add = parser.add_argument_group(f"what else the {noun} knows").add_argument
    add(
        "--groups",
        metavar="NAME",
        help=f"a {noun} for each label of a variable, a coordinate, or a part of a date such as "
        "time.season",
    )
    whose = " for EPICSCORE" if conformal else ""
    add("--feature", **NAMES, help=f"a variable that is a further predictor{whose}; repeatable")
    add(
        "--features",
        **MANY,
        metavar="FILE",
        help="further files in which to look for --groups and --feature; without those flags, all "
        "their variables are predictors",
    )
    if conformal:
        add(
            "--posterior",
            metavar="NAME",
            help="with --class-dim: a variable of Bayesian class probabilities, for EPICSCORE",
        )


def add_output(parser: argparse.ArgumentParser, *, means: bool = True) -> None:
    add = parser.add_argument_group("the output").add_argument
    add(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="ends in .nc, .zarr or .csv"
    )
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add("--resume", action="store_true", help="finish a .zarr that was interrupted")
    if means:
        add(
            "--mean-over",
            **MANY,
            metavar="DIM",
            help="write means over these dimensions, weighted by area, in place of every field",
        )
        add(
            "--mean-weights",
            choices=("area", "none"),
            help="area (the default; stations weigh alike), or none for equal weights",
        )


def add_resources(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("resources").add_argument
    add(
        "--memory",
        type=size,
        default="2GB",
        metavar="SIZE",
        help="the most data to hold in one process (default 2GB)",
    )
    add("--threads", type=count, metavar="N", help="threads to use (default: every CPU allowed)")
    add("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster")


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


def duration(text: str) -> str:
    """The text itself, if it is a length of time."""
    with contextlib.suppress(ValueError, OverflowError):
        if duration_seconds(text) > 0:
            return text
    raise argparse.ArgumentTypeError(f"{text!r} is no length of time like 6h or 1d")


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


def _number_or_text(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return float(text)
    return text


def _names(text: str) -> list[str]:
    return text.split(",")


def _rules(text: str) -> list[str]:
    for name in _names(text):
        if name not in RULES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(RULES)}")
    return _names(text)


def _fairness(text: str) -> bool | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    blend = numbers([text])
    if not blend or len(blend) > 1 or not 0 <= blend[0] <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not true, false or a number from 0 to 1")
    return bool(blend[0]) if blend[0] in (0, 1) else blend[0]


def _assumption(text: str) -> str:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is no KEY=VALUE, such as units=mm")
    return text


# Arguments of `add_argument` that several flags share.
MANY: Mapping[str, Any] = {"action": "extend", "nargs": "+"}
NAMES: Mapping[str, Any] = {"action": "extend", "type": _names, "metavar": "NAME"}
ASSUMPTIONS: Mapping[str, Any] = {**MANY, "type": _assumption, "metavar": "KEY=VALUE"}
