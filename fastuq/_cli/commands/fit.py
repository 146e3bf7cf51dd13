"""`fastuq fit`: fit calibrated distributions on past forecasts and their observations."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fastuq._base.files import scratch_file
from fastuq._cli import flags
from fastuq._cli.commands.predict import PredictOptions, write_predictions
from fastuq._cli.options import FittingOptions, Limits, OutputOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command

if TYPE_CHECKING:
    from fastuq.postprocess import Emos

_EXAMPLES = """
    fastuq fit 'history/*.nc' --obs era5.zarr --refits 20 -o t2m.fit.nc
    fastuq fit rain.csv --obs rain.csv --select date=2007:2009 -o rain.fit.nc
    fastuq fit wind.nc --obs stations.csv --truncate 0 none --pool station --offsets -o wind.fit.nc
    fastuq fit past.nc --obs obs.nc --cross-validate time.year --hindcast hindcast.nc
"""
_SEASONAL = {"auto": "auto", "true": True, "false": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FitOptions(FittingOptions):
    family: str | None
    censor: Limits
    truncate: Limits
    transform: str | None
    loss: str | None
    seasonal: str | None
    offsets: bool
    refits: int | None
    block: int | str | None
    cross_validate: int | str | None
    hindcast: Path | None


def add_parser(subparsers: Commands) -> None:
    parser = new_command(
        subparsers,
        "fit",
        summary="fit calibrated distributions on past forecasts and their observations",
        examples=_EXAMPLES,
        run=run,
        options=FitOptions,
    )
    flags.add_forecast(parser, fitted=True)
    flags.add_observations(parser)
    group = parser.add_argument_group("the distribution")
    add = group.add_argument
    add(
        "--family",
        choices=("auto", "normal", "logistic"),
        help="default auto: chosen with the bounds and the transform, unless one of those is named",
    )
    bounded = group.add_mutually_exclusive_group()
    for flag, effect in (
        ("--censor", "tails become point masses, as for rain"),
        ("--truncate", "tails are cut off, as for wind speed"),
    ):
        bounded.add_argument(
            flag, nargs=2, type=flags.bound, metavar=("LOW", "HIGH"), help=f"{effect}: 0 none"
        )
    add("--transform", choices=("sqrt",), help="fit on square roots")
    add = parser.add_argument_group("the fit").add_argument
    add("--loss", choices=("crps", "log"), help="the score to minimise (default crps)")
    add(
        "--seasonal",
        nargs="?",
        const="true",
        type=str.lower,
        choices=_SEASONAL,
        help="use the day of year (default auto: where the cases span a year)",
    )
    add("--no-seasonal", dest="seasonal", nargs=0, const="false", help="--seasonal false")
    add("--dim", **flags.MANY, help="the dimensions of the cases (default: the init time)")
    add("--pool", **flags.MANY, metavar="DIM", help="dimensions whose points share a fit")
    add("--offsets", action="store_true", help="give each pooled point a shrunk shift of its own")
    add("--refits", type=int, metavar="N", help="refits for `predict --uncertainty`, such as 20")
    add(
        "--block",
        type=_block,
        metavar="N",
        help="consecutive cases that share a weight in a refit (default auto: the square root "
        "of their number)",
    )
    add("--seed", type=int, help="fixes the refits' weights (default 0)")
    flags.add_predictors(parser, conformal=False)
    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", type=Path, metavar="FIT.nc", help="the fit on all the cases")
    add(
        "--hindcast",
        type=Path,
        metavar="OUT",
        help="write each past case as predicted by a fit that left its fold out, to verify or to "
        "calibrate on; ends in .nc, .zarr or .csv",
    )
    add(
        "--cross-validate",
        nargs="?",
        const=5,
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="FOLDS",
        help="the folds of --hindcast: a number of blocks of consecutive cases (default 5), or a "
        "label for each case, such as time.year",
    )
    add("--overwrite", action="store_true", help="replace the outputs if they exist")
    flags.add_resources(parser)


def run(args: FitOptions) -> Summary:
    from fastuq._cli import fit_archive
    from fastuq.postprocess import Emos

    for flag in ("block", "seed"):
        if getattr(args, flag) is not None and not args.refits:
            raise UsageError(f"--{flag} goes with --refits")
    if args.offsets and not args.pool:
        raise UsageError("--offsets goes with --pool")
    if args.cross_validate is not None and not args.hindcast:
        raise UsageError("--cross-validate goes with --hindcast OUT")
    if not (args.output or args.hindcast) or args.output == args.hindcast:
        raise UsageError("give -o FIT.nc, or --hindcast OUT, or both with different names")
    if args.refits and not args.output:
        raise UsageError("--refits are kept in the fit, so they go with -o")
    options = {name: getattr(args, name) for name in Emos._OPTIONS}
    options["seasonal"] = _SEASONAL.get(args.seasonal or "")
    new = functools.partial(Emos, **{k: v for k, v in options.items() if v is not None})
    kind = new()._distribution.blueprint.kind
    opened = args.output and fit_archive.open_archive(args, Emos._FORMAT)
    with opened or contextlib.nullcontext() as archive:
        hindcast = _write_hindcast(args, args.hindcast, new()) if args.hindcast else {}
        if archive is None:
            return hindcast
        summary = hindcast | archive.fit_and_save(new)
    chosen = cast("dict[str, dict[str, str]]", summary["chosen"])
    kind = ", ".join(dict.fromkeys(each["distribution"] for each in chosen.values())) or kind
    refits = f", {args.refits} refits" if args.refits else ""
    print(f"wrote {args.output}: {kind}{refits}; {archive.extent}")
    for name, each in chosen.items():
        further = ", with the log of the mean as a predictor" if each["log_mean"] else ""
        print(f"chosen for {name}: {each['options']}{further}")
    return (
        summary | archive.files.print_pairs() | {"distribution": kind, "refits": args.refits or 0}
    )


def _write_hindcast(args: FitOptions, path: Path, model: Emos) -> Summary:
    """Fit without each fold into a temporary file, and `predict` the same forecast from that."""
    from fastuq._cli import fit_archive, running

    folds = 5 if args.cross_validate is None else args.cross_validate
    shared = {field.name: getattr(args, field.name) for field in dataclasses.fields(OutputOptions)}
    predicting = dataclasses.replace(PredictOptions(**shared), output=path)
    with running.claimed_output(predicting) as output, scratch_file(path) as folder:
        folder.mkdir()
        fitting = dataclasses.replace(args, output=folder / "folds.nc")
        with fit_archive.open_archive(fitting, model._FORMAT) as archive:
            archive.fit_and_save(functools.partial(model._cross_validated, folds))
        output.destination.watch(fitting.output)
        predicting = dataclasses.replace(predicting, fit=fitting.output, obs=None)
        summary: Summary = {"hindcast": write_predictions(predicting, output), "folds": folds}
    return summary if args.output else summary | archive.files.print_pairs()


def _block(text: str) -> int | str:
    return text if text == "auto" else flags.count(text)
