"""`fastuq predict`: turn a new raw forecast into calibrated distributions, by a stored fit."""

from __future__ import annotations

import math
from pathlib import Path

from fastuq._cli import flags
from fastuq._cli.options import PredictCommandOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command

_EXAMPLES = """
    fastuq predict today.grib --fit rain.fit.nc --quantiles 0.1 0.5 0.9 --above 1 10 -o rain.nc
    fastuq predict today.grib --fit t2m.fit.nc --below 273.15 --uncertainty --members -o t2m.nc
    fastuq predict 'runs/*.nc' --fit t2m.fit.nc -o calibrated.zarr --resume
"""


def add_parser(subparsers: Commands) -> None:
    parser = new_command(
        subparsers,
        "predict",
        summary="give calibrated distributions for a new forecast",
        examples=_EXAMPLES,
        run=run,
        options=PredictCommandOptions,
    )
    flags.add_forecast(parser, fitted=True)
    flags.add_sites(parser)
    parser.add_argument(
        "--fit",
        type=Path,
        required=True,
        metavar="FIT.nc",
        help="from `fit`, whose forecast flags it remembers",
    )
    flags.add_predictors(parser, conformal=False)
    add = parser.add_argument_group("what to write besides the parameters").add_argument
    add("--quantiles", **flags.MANY, metavar="P", help="quantiles at these levels, as 0.1 0.5 0.9")
    add("--above", **flags.MANY, metavar="X", help="the probabilities of more than these values")
    add("--below", **flags.MANY, metavar="X", help="the probabilities of less than these values")
    add(
        "--uncertainty",
        action="store_true",
        help="the total, aleatoric and epistemic CRPS uncertainty, from the fit's refits",
    )
    add("--members", action="store_true", help="calibrated members in the raw members' rank order")
    add("--seed", type=int, help="with --members: breaks ties among raw members (default 0)")
    add(
        "--each-refit",
        action="store_true",
        help="write each refit's parameters in place of the fit's, for `decompose` under any "
        "rule; with --estimator bma --unbiased that gives what --uncertainty does",
    )
    flags.add_output(parser, means=False)
    flags.add_resources(parser)


def run(args: PredictCommandOptions) -> Summary:
    from fastuq._cli.applying import apply_saved
    from fastuq.postprocess import load
    from fastuq.postprocess._products import Products

    if args.seed is not None and not args.members:
        raise UsageError("--seed goes with --members")
    products = Products(
        levels=_numbers(args.quantiles, "--quantiles"),
        above=_numbers(args.above, "--above"),
        below=_numbers(args.below, "--below"),
        uncertainty=args.uncertainty,
        members=args.members,
        seed=args.seed or 0,
        each_refit=args.each_refit,
    )
    if outside := [level for level in products.levels if not 0 < level < 1]:
        raise UsageError(f"--quantiles takes levels between 0 and 1, as 0.9, not {outside[0]:g}")
    return apply_saved(
        args,
        args.fit,
        load,
        products,
        title="Calibrated forecast distributions",
        scratch_bytes=products.scratch_bytes,
        names_fields=True,
    )


def _numbers(words: list[str] | None, flag: str) -> tuple[float, ...]:
    """The distinct values, in rising order."""
    values = flags.numbers(words or [])
    if values is None or not all(map(math.isfinite, values)):
        raise UsageError(f"{flag} takes finite numbers, not {' '.join(words or [])}")
    return tuple(sorted(set(values)))
