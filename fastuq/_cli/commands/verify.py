"""`fastuq verify`: from an archive to a table of mean scores, in one pass."""

from __future__ import annotations

import contextlib
from pathlib import Path

from fastuq._cli import flags
from fastuq._cli.options import VerifyOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command, parse

_EXAMPLES = """
    fastuq verify 'runs/*.grib' --obs era5.zarr
    fastuq verify --model ifs='ifs/*.grib' --model ai=ai.zarr --obs era5.zarr --reference ifs
    fastuq verify ai.zarr --obs era5.zarr --region europe:lat=35:75,lon=-12.5:42.5 -o report.nc
    fastuq verify rain.nc --obs gauges.csv --metric crps,brier --threshold 1 10 --by time.season
    fastuq verify --merge jan.nc feb.nc -o winter.nc
"""
_METRICS = (
    "a rule such as crps; bias, mae, rmse, spread, spread_skill, crps_parts, brier, rank, pit or "
    "uncertainty; for intervals coverage, width or interval_score "
    "(default: crps,bias,rmse,spread,spread_skill)"
)
# All other flags shape a report, and --merge cannot change how the reports were made.
_WITH_MERGE = (
    *("merge", "output", "overwrite", "memory", "threads", "scheduler", "quiet", "json", "debug"),
    *("command", "command_line"),
)


def add_parser(subparsers: Commands) -> None:
    summary = "report mean scores by model, lead, region and season, with skill"
    parser = new_command(
        subparsers, "verify", summary=summary, examples=_EXAMPLES, run=run, options=VerifyOptions
    )
    flags.add_forecast(parser)
    flags.add_observations(parser, required=False)
    group = parser.add_argument_group("the report")
    add = group.add_argument
    add("--metric", "--metrics", **flags.MANY, metavar="NAME", help=_METRICS)
    add("--over", **flags.MANY, metavar="DIM", help="what to average (default: starts and places)")
    add(
        "--region",
        action="append",
        metavar="NAME:LABELS",
        help="as europe:lat=35:75,lon=-12.5:42.5, or `all` or `globe` for all points; repeatable",
    )
    add(
        "--regions",
        metavar="FILE",
        help="masks: a variable for each region, or one along a dimension `region`",
    )
    add(
        "--by",
        **flags.MANY,
        metavar="LABEL",
        help="groups: as time.season, or a file of labels",
    )
    add(
        "--weights",
        dest="case_weights",
        metavar="W",
        help="area (the default; stations weigh alike), none, or a file of weights",
    )
    add(
        "--threshold",
        "--thresholds",
        **flags.MANY,
        metavar="X",
        help="for brier: numbers, or files of fields",
    )
    add("--gamma", type=float, help="the gaussian rule's bandwidth (default: the median heuristic)")
    add("--reference", metavar="NAME", help="a model, or climatology: adds each score's skill")
    add(
        "--confidence",
        metavar="LEVEL",
        help="of the skill's interval (default 0.95); none saves the memory for each start's sums",
    )
    flags.add_nan_policy(group)
    add("--merge", **flags.MANY, metavar="REPORT", help="add up earlier reports, and read no more")
    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", type=Path, metavar="OUT", help=".nc, which merges and plots, or .csv")
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    flags.add_resources(parser)


def run(args: VerifyOptions) -> Summary:
    from fastuq._cli import verify_inputs, verify_output
    from fastuq._io.writing.destination import claim
    from fastuq._verify.merging import merged_files
    from fastuq._verify.report import COMPARISON_KEY

    _check_flags(args)
    inputs = verify_inputs.input_paths(args)
    claimed = args.output and claim(args.output, inputs, overwrite=args.overwrite)
    with claimed or contextlib.nullcontext() as destination:
        table = merged_files(inputs) if args.merge else verify_inputs.verified(args)
        if destination is not None:
            verify_output.write(table, destination, args.command_line)
    if not (args.quiet or args.json):
        print(verify_output.as_text(table))
    if args.output:
        print(f"wrote {args.output}")
    results = verify_output.as_records(table) if args.json else None
    output = args.output and str(args.output)
    return {"output": output, COMPARISON_KEY: table.attrs[COMPARISON_KEY], "results": results}


def _check_flags(args: VerifyOptions) -> None:
    if args.output and args.output.suffix not in (".nc", ".csv"):
        raise ValueError(f"{args.output}: a report's name must end in .nc or .csv")
    if not args.merge and not args.obs:
        raise UsageError("give the observations with --obs, or reports with --merge")
    if args.confidence and not (args.reference or args.merge):
        raise UsageError("--confidence is that of the skill's interval, so it needs --reference")
    if args.merge:
        defaults = vars(parse(["verify"]).options)
        for name, value in vars(args).items():
            if name not in _WITH_MERGE and value != defaults.get(name):
                flag = "--" + name.removeprefix("case_").replace("_", "-")
                raise UsageError(
                    "--merge adds up reports as they were made, so it does not go with "
                    + ("a forecast" if name == "files" else flag)
                )
