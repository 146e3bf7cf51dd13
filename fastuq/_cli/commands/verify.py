"""`fastuq verify`: from an archive to a table of mean scores, in one pass."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fastuq._cli import flags
from fastuq._cli.options import Options, Words
from fastuq._cli.parser import Commands, Summary, UsageError, new_command, parse
from fastuq._scores.events import is_event_text

_EXAMPLES = """
    fastuq verify 'runs/*.grib' --obs era5.zarr
    fastuq verify --model ifs='ifs/*.grib' --model ai=ai.zarr --obs era5.zarr --reference ifs
    fastuq verify ai.zarr --obs era5.zarr --region europe:lat=35:75,lon=-12.5:42.5 -o report.nc
    fastuq verify rain.nc --obs gauges.csv --threshold '>=1mm' 10mm --by time.season
    fastuq verify ai.zarr --obs era5.zarr --metric acc,rps --event terciles --climatology clim.zarr
    fastuq verify flow.nc --obs gauges.nc --reference persistence --reference climatology -o r.html
    fastuq verify --merge jan.nc feb.nc -o winter.nc
"""
_METRICS = (
    "a rule such as crps; bias, mae, rmse, rmse_fair, acc, spread, spread_skill, crps_parts, rank, "
    "pit or uncertainty; of events brier, rps, roc or contingency; of whole fields energy, "
    "variogram or gaussian; of intervals coverage, width or interval_score "
    "(default: crps,bias,rmse,spread,spread_skill)"
)
# All other flags shape a report, and --merge cannot change how the reports were made.
_WITH_MERGE = (
    *("merge", "output", "overwrite", "memory", "threads", "scheduler", "quiet", "json", "debug"),
    *("command", "command_line"),
)


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(Options):
    output: Path | None
    overwrite: bool
    metric: Words
    over: Words
    region: Words
    regions: str | None
    by: Words
    case_weights: str | None
    threshold: Words
    threshold_lower: str | None
    threshold_upper: str | None
    vector_dims: Words
    gamma: float | None
    reference: Words
    climatology: str | None
    confidence: str | None
    nan_policy: Literal["omit", "propagate", "raise"]
    merge: Words

    @property
    def events(self) -> list[tuple[str | None, str]]:
        """Each word of --threshold, after the variable that it is for, if it names one."""
        found = []
        for text in self.threshold or ():
            named = None if Path(text).exists() else re.fullmatch(r"(\w+)=(.*)", text)
            variable, words = named.groups() if named else (None, text)
            are_events = all(map(is_event_text, words.split(",")))
            found += [(variable, word) for word in (words.split(",") if are_events else [words])]
        return found

    @property
    def base_period(self) -> slice | None:
        """The years that --climatology names, unless it names a file."""
        years = re.fullmatch(r"(\d*):(\d*)", self.climatology or "")
        return slice(years[1] or None, years[2] or None) if years else None

    @property
    def group_files(self) -> list[str]:
        """Those of --by. A bare word is a coordinate, even beside a folder of that name."""
        words = self.by or ()
        return [w for w in words if "://" in w or (Path(w).suffix and Path(w).exists())]

    @property
    def further_inputs(self) -> list[str]:
        from fastuq._io.reading.paths import resolve_paths

        limits = (*(word for _, word in self.events), self.threshold_lower, self.threshold_upper)
        by_usage: dict[str, Iterable[str | None]] = {
            "a threshold is a file, or is written as 10, 1mm, '<0degC', '>p90' or terciles": (
                word for word in limits if word and not is_event_text(word)
            ),
            "--regions takes a file of masks, and --region a selection": [self.regions],
            "--weights takes area, none or a file": {self.case_weights} - {"area", "none"},
            "--climatology takes a file, or years as 1991:2020": [
                None if self.base_period else self.climatology
            ],
        }
        paths = self.group_files
        for usage, words in by_usage.items():
            try:
                paths += [path for word in words if word for path in resolve_paths(word)]
            except FileNotFoundError as error:
                raise FileNotFoundError(f"{error}; {usage}") from error
        return paths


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
    add("--over", **flags.MANY, metavar="DIM", help="what to average (default: init times, places)")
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
        "--event",
        **flags.MANY,
        metavar="EVENT",
        help="a value or a file of values to exceed, or as '>=1mm', '<0degC', '>p90' or terciles; "
        "t2m=EVENT is for one variable",
    )
    for end, side in (("lower", "above"), ("upper", "below")):
        words = f"weigh only values {side} X in the rules: a value, or a file of values"
        add(f"--threshold-{end}", metavar="X", help=words)
    add("--vector-dims", **flags.MANY, metavar="DIM", help="those of a whole field, as lat lon")
    add("--gamma", type=float, help="the gaussian rule's bandwidth (default: the median heuristic)")
    add(
        "--reference",
        action="append",
        metavar="NAME",
        help="a model, climatology or persistence: adds each score's skill; repeatable",
    )
    add(
        "--climatology",
        metavar="FILE|YEARS",
        help="a mean or quantiles by hour, dayofyear or month; past observations; or the years of "
        "--obs to make it from, as 1991:2020 (default: all other years)",
    )
    add(
        "--confidence",
        metavar="LEVEL",
        help="of the skill's interval (default 0.95); none saves memory for each init time",
    )
    flags.add_nan_policy(group)
    add("--merge", **flags.MANY, metavar="REPORT", help="add up earlier reports, and read no more")
    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", type=Path, metavar="OUT", help=".nc, which merges, .html or .csv")
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    flags.add_resources(parser)


def run(args: VerifyOptions) -> Summary:
    from fastuq._cli import opening, verify_inputs, verify_output
    from fastuq._cli.input_files import InputFiles
    from fastuq._io.reading.paths import resolve_paths
    from fastuq._io.writing.destination import claim
    from fastuq._verify.merging import merged_files
    from fastuq._verify.report import COMPARISON_KEY

    _check_flags(args)
    inputs = [path for pattern in args.merge or () for path in resolve_paths(pattern)]
    inputs = inputs or opening.input_paths(args)
    claimed = args.output and claim(args.output, inputs, overwrite=args.overwrite)
    with claimed or contextlib.nullcontext() as destination:
        files = InputFiles(args)
        table = merged_files(inputs) if args.merge else verify_inputs.verified(args, files)
        if destination is not None:
            verify_output.write(table, destination, args.command_line)
    summary = files.print_pairs()
    if not (args.quiet or args.json):
        print(verify_output.as_text(table))
    if args.output:
        print(f"wrote {args.output}")
    results = verify_output.as_records(table) if args.json else None
    output = args.output and str(args.output)
    stated = {key: table.attrs[key] for key in ("period", COMPARISON_KEY)}
    return {"output": output, **summary, **stated, "results": results}


def _check_flags(args: VerifyOptions) -> None:
    if args.output and args.output.suffix not in (".nc", ".html", ".csv"):
        raise ValueError(f"{args.output}: a report's name must end in .nc, .html or .csv")
    if not args.merge and not args.obs:
        raise UsageError("give the observations with --obs, or reports with --merge")
    if args.confidence and not (args.reference or args.climatology or args.merge):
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
