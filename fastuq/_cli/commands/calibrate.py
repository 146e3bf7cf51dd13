"""`fastuq calibrate`: fit conformal intervals on past forecasts and their observations."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fastuq._cli import flags
from fastuq._cli.options import CalibrateOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command

if TYPE_CHECKING:
    from fastuq._fitting.points import Points
    from fastuq.conformal._calibrator import Calibrator

_EXAMPLES = """
    fastuq calibrate 'history/*.nc' --obs era5.zarr -o t2m.cal.nc
    fastuq calibrate flow.nc --obs obs.nc --score cqr --bounds 0 none -o flow.cal.nc
    fastuq calibrate past.nc --obs obs.nc --score-model gp --pool lat lon --features u.nc -o c.nc
    fastuq calibrate flow.nc --obs gauges.nc --alpha 0.5,0.1 --joint step -o joint.cal.nc
    fastuq calibrate 'history/*.nc' --obs era5.zarr --method adaptive -o daily.cal.nc
"""
_EPIC_FLAGS = (
    "score_model",
    "holdout",
    "no_default_features",
    "seed",
    "feature",
    "posterior",
    "no_own_mass",
)


@dataclass
class _Offered:
    """Names from `fastuq.conformal`, read when they are needed: it is slow to import."""

    attribute: str
    also: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[str]:
        from fastuq import conformal

        return iter((*self.also, *getattr(conformal, self.attribute)))


def add_parser(subparsers: Commands) -> None:
    parser = new_command(
        subparsers,
        "calibrate",
        summary="calibrate intervals on past forecasts and their observations",
        examples=_EXAMPLES,
        run=run,
        options=CalibrateOptions,
    )
    flags.add_forecast(parser, conformal=True)
    flags.add_observations(parser)
    add = parser.add_argument_group("the calibration").add_argument
    add(
        "--method",
        choices=("split", "epicscore", "adaptive"),
        help="default: split for an ensemble or distribution, else epicscore if cases suffice",
    )
    add(
        "--alpha",
        action="extend",
        type=_levels,
        metavar="ALPHA",
        help="the share of misses to allow (default 0.1); repeat it, or write 0.5,0.1, for several",
    )
    add(
        "--score",
        choices=_Offered("SCORES", ("auto",)),
        metavar="SCORE",
        help="%(choices)s (default auto)",
    )
    add("--dim", **flags.MANY, help="the dimensions of the cases (default: the init time)")
    add("--pool", **flags.MANY, metavar="DIM", help="dimensions whose points share a calibration")
    add("--joint", **flags.MANY, metavar="DIM", help="dimensions to cover at once, such as step")
    add(
        "--bounds",
        nargs=2,
        type=flags.bound,
        metavar=("LOW", "HIGH"),
        help="physical limits, such as 0 none; none none for no limits (default: the variable's)",
    )
    add(
        "--score-model",
        choices=_Offered("MODELS"),
        metavar="MODEL",
        help="epicscore's model of the score: %(choices)s (default linear)",
    )
    add("--holdout", type=_holdout, metavar="N", help="epicscore: the cases, or share, to hold out")
    add(
        "--no-default-features", action="store_true", default=None, help="epicscore: only --feature"
    )
    add("--seed", type=int, help="epicscore: fixes the split and the fit (default 0)")
    add(
        "--no-own-mass",
        action="store_true",
        default=None,
        help="with --posterior: leave each class's own probability out of its score, so that no "
        "set is empty",
    )
    add("--step", type=float, help="adaptive: how fast thresholds move (default 0.1)")
    flags.add_predictors(parser)
    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", type=Path, required=True, metavar="CAL.nc", help="the calibration")
    add("--overwrite", action="store_true", help="replace CAL.nc if it exists")
    flags.add_resources(parser)


def run(args: CalibrateOptions) -> Summary:
    from fastuq._cli import fit_archive, opening
    from fastuq.conformal import Split

    if args.no_own_mass and not args.posterior:
        raise UsageError("--no-own-mass goes with --posterior")
    with fit_archive.open_archive(args, Split._FORMAT) as archive:
        args = replace(args, feature=archive.args.feature)  # --features alone gives them all.
        method, reason = _method(args, archive.cases, archive.histories[0].points)
        for forecast in (history.forecast for history in archive.histories):
            joint = opening.dimensions(args.joint or (), forecast.frame, "--joint", forecast.where)
        new = functools.partial(_calibrator, method, args)
        summary = archive.fit_and_save(new, together=joint, joint=joint)
    chosen, alpha = cast("dict[str, dict[str, str]]", summary["chosen"]), new().alpha
    scores = (each["score"] for each in chosen.values() if "score" in each)
    score = ", ".join(dict.fromkeys(scores)) or args.score
    levels = opening.listed(alpha) if isinstance(alpha, tuple) else alpha
    jointly = f", jointly along {opening.listed(joint)}" if joint else ""
    print(
        f"wrote {args.output}: {method}{reason}, {score} score, alpha {levels}{jointly}; "
        f"{archive.extent}"
    )
    for name, each in chosen.items():
        print(f"chosen for {name}: {each['description']}")
    return (
        summary | archive.files.print_pairs() | {"method": method, "score": score, "alpha": alpha}
    )


def _method(args: CalibrateOptions, cases: int, points: Points) -> tuple[str, str]:
    """The method, and why, if the user left it open."""
    from fastuq.conformal import EpicScore

    epic = [flag for flag in _EPIC_FLAGS if getattr(args, flag) is not None]
    if epic and args.method not in (None, "epicscore"):
        raise UsageError(f"--{epic[0].replace('_', '-')} goes with --method epicscore")
    if args.step is not None and args.method != "adaptive":
        raise UsageError("--step goes with --method adaptive")
    if args.method or epic:
        return args.method or "epicscore", ""
    if args.score in (None, "auto") and points.blueprint and not points.has_classes:
        return "split", ""  # Its own score follows the spread, and is the steadier on wet days.
    if cases >= EpicScore.MIN_CASES:
        return "epicscore", " (the cases suffice)"
    return "split", f" (epicscore needs {EpicScore.MIN_CASES} cases)"


def _calibrator(method: str, args: CalibrateOptions) -> Calibrator:
    from fastuq import conformal

    alphas = list(dict.fromkeys(args.alpha or [0.1]))
    options = {
        "score": args.score,
        "alpha": alphas if len(alphas) > 1 else alphas[0],
        "own_mass": False if args.no_own_mass else None,
        "bounds": args.bounds and tuple(args.bounds),
        "model": args.score_model,
        "holdout": args.holdout,
        "default_features": False if args.no_default_features else None,
        "seed": args.seed,
        "step": args.step,
    }
    kinds = {
        "split": conformal.Split,
        "epicscore": conformal.EpicScore,
        "adaptive": conformal.Adaptive,
    }
    return kinds[method](**{name: value for name, value in options.items() if value is not None})


def _levels(text: str) -> list[float]:
    if (levels := flags.numbers([text])) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no number like 0.1, or list like 0.5,0.1")
    return levels


def _holdout(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a share") from None
