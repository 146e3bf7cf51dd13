"""`fastuq fit`: fit calibrated distributions on past forecasts and their observations."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import cast

from fastuq._cli import flags
from fastuq._cli.options import FitOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command

_EXAMPLES = """
    fastuq fit 'history/*.nc' --obs era5.zarr --refits 20 -o t2m.fit.nc
    fastuq fit rain.csv --obs rain.csv --select date=2007:2009 -o rain.fit.nc
    fastuq fit wind.nc --obs stations.csv --truncate 0 none --pool station --offsets -o wind.fit.nc
"""
_SEASONAL = {"auto": "auto", "true": True, "false": False}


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
    add("--dim", **flags.MANY, help="the dimensions of the cases (default: the start time)")
    add("--pool", **flags.MANY, metavar="DIM", help="dimensions whose points share a fit")
    add("--offsets", action="store_true", help="give each pooled point a shrunk shift of its own")
    add("--refits", type=int, metavar="N", help="refits for `predict --uncertainty`, such as 20")
    add(
        "--block",
        type=_block,
        metavar="N",
        help="consecutive cases that share a weight in a refit (default auto: the root of all)",
    )
    add("--seed", type=int, help="fixes the refits' weights (default 0)")
    flags.add_predictors(parser, conformal=False)
    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", type=Path, required=True, metavar="FIT.nc", help="the fit")
    add("--overwrite", action="store_true", help="replace FIT.nc if it exists")
    flags.add_resources(parser)


def run(args: FitOptions) -> Summary:
    from fastuq._cli import fit_archive
    from fastuq.postprocess import Emos

    for flag in ("block", "seed"):
        if getattr(args, flag) is not None and not args.refits:
            raise UsageError(f"--{flag} goes with --refits")
    if args.offsets and not args.pool:
        raise UsageError("--offsets goes with --pool")
    options = {name: getattr(args, name) for name in Emos._OPTIONS}
    options["seasonal"] = _SEASONAL.get(args.seasonal or "")
    new = functools.partial(Emos, **{k: v for k, v in options.items() if v is not None})
    kind = new()._distribution.blueprint.kind
    with fit_archive.open_archive(args, Emos._FORMAT) as archive:
        summary = archive.fit_and_save(new)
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


def _block(text: str) -> int | str:
    return text if text == "auto" else flags.count(text)
