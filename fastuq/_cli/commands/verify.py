"""`fastuq verify`: from an archive to a table of mean scores, in one pass."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import cast

import xarray as xr

from fastuq._base.files import format_size
from fastuq._cli import flags, opening, verify_output
from fastuq._cli.command_options import VerifyOptions
from fastuq._cli.forecast_inputs import find_forecasts
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary, UsageError
from fastuq._io.paths import resolve_paths
from fastuq._io.reading.dataset import open_fields
from fastuq._io.reading.subset import split_items
from fastuq._io.writing.destination import claim
from fastuq._labels.areas import Weights
from fastuq._labels.attributes import fields_of
from fastuq._run.bind import ForecastArrays
from fastuq._scores.events import EventsInput, for_variable
from fastuq._scores.forecasts import Probabilities
from fastuq._scores.rules import GaussianKernel, Rule, ThresholdWeighted
from fastuq._verify.api import ReportOptions, named_rule
from fastuq._verify.merging import merged_files
from fastuq._verify.metrics import METRICS
from fastuq._verify.models import (
    VariableInputs,
    by_model,
    entry_of,
    intervals_in,
    quantity_of,
    title_of,
)
from fastuq._verify.references import ClimatologyInput, is_series
from fastuq._verify.regions import REGION, Selection, masks_by_name
from fastuq._verify.report import COMPARISON_KEY, as_dataset
from fastuq._verify.variable_run import VariableRun

# All other flags shape a report, and --merge cannot change how the reports were made.
_WITH_MERGE = (
    *("merge", "output", "overwrite", "memory", "threads", "scheduler", "quiet", "json", "debug"),
    *("command", "command_line"),
)

# The sums exist as totals, as a Dataset, and in the arithmetic of the results.
_TABLE_COPIES = 4
_EVERYWHERE = ("all", "globe", "global")
_NEXT_COORDINATE = re.compile(r",(?=\w+=)")


def run(args: VerifyOptions) -> Summary:
    _check_flags(args)
    inputs = [path for pattern in args.merge or () for path in resolve_paths(pattern)]
    inputs = inputs or opening.input_paths(args)
    claimed = args.output and claim(args.output, inputs, overwrite=args.overwrite)
    with claimed or contextlib.nullcontext() as destination:
        files = InputFiles(args)
        table = merged_files(inputs) if args.merge else _verified(args, files)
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
        for name, value in vars(args).items():
            if name not in _WITH_MERGE and value != getattr(VerifyOptions(), name):
                flag = "--" + name.removeprefix("case_").replace("_", "-")
                raise UsageError(
                    "--merge adds up reports as they were made, so it does not go with "
                    + ("a forecast" if name == "files" else flag)
                )


def _verified(args: VerifyOptions, files: InputFiles) -> xr.Dataset:
    """The report of the forecasts and observations that the flags name."""
    opened = files.each()
    models = {name: _variables(args, name, data) for name, data in opened.items()}
    variables = {
        name: {
            model if args.model else None: held[name] if name in held else next(iter(held.values()))
            for model, held in models.items()
        }
        for name in opening.shared_names(models)
    }
    quantities = {name: quantity_of(next(iter(each.values()))) for name, each in variables.items()}
    observed = files.observed(quantities)
    names = tuple(name.partition("=")[0] for name in variables)
    source = opening.source_name(files.observations)
    if places := files.how_places_meet():
        source += f", {places}"
    options, runs = _options(args, files, names, _climatology(args, files, quantities)), {}
    for name, entries, obs in zip(names, variables.values(), observed, strict=True):
        given = VariableInputs(by_model(entries), obs, name, names, source)
        prefix = f"{name}_" if len(names) > 1 else ""
        runs[prefix] = VariableRun(given, options, next(iter(opened.values())))
    works = [run.verification for run in runs.values()]
    held = _TABLE_COPIES * sum(work.nbytes(work.averaging.sizes) for work in works)
    held += sum(work.averaging.atoms.nbytes for work in works)
    if 2 * held > args.memory:
        has_series = any(work.keeps_series for work in works)
        raise ValueError(
            f"the report itself needs --memory {format_size(2.02 * held)}; give that, or average "
            "more with --over"
            + ", or drop the sums of each init time with --confidence none"
            * has_series
        )
    resources = args.resources._replace(memory=args.memory - held)
    return as_dataset({prefix: run.report(resources) for prefix, run in runs.items()})


def _variables(args: VerifyOptions, model: str, data: xr.Dataset) -> dict[str, ForecastArrays]:
    """One model's forecasts, unread, by the names of their variables as --var gives them."""
    if intervals := intervals_in(data):
        named = {name or (args.var or ["intervals"])[0]: each for name, each in intervals.items()}
        return {name: each for name, each in named.items() if name in (args.var or named)}
    title = title_of(model) if args.model else model
    found: dict[str, ForecastArrays] = {}
    for each in find_forecasts(args, {model: data}, points_too=True):
        entry, name = entry_of(each.first, title), each.observed[0]
        if isinstance(each.first, Probabilities) and not args.var:
            name = str(quantity_of(entry).name)  # They meet the observations of their quantity.
        if found.setdefault(name, entry) is not entry:
            raise ValueError(f"{title} holds several forecasts of {name}; choose one with --var")
    return found


def _options(
    args: VerifyOptions, files: InputFiles, variables: Sequence[str], climatology: ClimatologyInput
) -> ReportOptions:
    return ReportOptions(
        metrics=_metrics(args, files),
        over=args.over and _listed(args.over),
        regions=_regions(args, files) or None,
        by=_groups(args, files),
        weights=_weights(args.case_weights or "area", files),
        thresholds=_thresholds(args, files, variables),
        reference=_listed(args.reference or ()),
        climatology=climatology,
        vector_dims=args.vector_dims and _listed(args.vector_dims),
        confidence=_confidence(args.confidence or "0.95"),
        nan_policy=args.nan_policy,
    )


def _metrics(args: VerifyOptions, files: InputFiles) -> list[str | Rule] | None:
    ends = {"lower": args.threshold_lower, "upper": args.threshold_upper}
    bounds = {end: files.threshold(word) for end, word in ends.items() if word}
    names = _listed(args.metric or ["crps"] * bool(bounds))
    if args.gamma is not None and "gaussian" not in names:
        raise UsageError("--gamma goes with --metric gaussian")
    if bounds and set(names) <= METRICS.keys():
        raise UsageError("--threshold-lower and --threshold-upper go with a rule, as --metric crps")

    def rule(name: str) -> Rule:
        plain = GaussianKernel(args.gamma) if name == "gaussian" else named_rule(name)
        return ThresholdWeighted(plain, **bounds) if bounds else plain

    return [name if name in METRICS else rule(name) for name in names] or None


def _listed(words: Sequence[str]) -> list[str]:
    return [name for word in words for name in word.split(",")]


def _groups(args: VerifyOptions, files: InputFiles) -> list[str | xr.DataArray]:
    found: list[str | xr.DataArray] = []
    for word in args.by or ():
        is_file = word in args.group_files
        found += [_only_field(files.labels(word))] if is_file else _listed([word])
    return found


def _confidence(text: str) -> float | None:
    if text.lower() == "none":
        return None
    if (level := flags.numbers([text])) is None or len(level) > 1:
        raise UsageError(f"--confidence {text}: give a level such as 0.95, or none")
    return level[0]


def _weights(word: str, files: InputFiles) -> Weights:
    if word in ("area", "none"):
        return "area" if word == "area" else None
    return _only_field(files.on_grid(open_fields(word)))


def _thresholds(
    args: VerifyOptions, files: InputFiles, variables: Sequence[str]
) -> EventsInput | None:
    """By variable: the events that name it, and those that name none."""
    events = [(variable, files.threshold(word)) for variable, word in args.events]
    if unknown := {variable for variable, _ in events} - {None, *variables}:
        raise UsageError(
            f"the events name {opening.listed(unknown)}, and the variables are "
            f"{opening.listed(variables)}"
        )
    found = {}
    for name in variables if events else ():
        own = [
            for_variable(each, name, variables) for which, each in events if which in (None, name)
        ]
        if not own:
            raise UsageError(f"{name} has no event; give --threshold {name}=EVENT, or use --var")
        # A lone file may hold several thresholds, and has no dimension for just one.
        found[name] = own[0] if len(own) == 1 and not isinstance(own[0], str) else own
    return cast(EventsInput, found) if found else None


def _climatology(
    args: VerifyOptions, files: InputFiles, quantities: Mapping[str, xr.DataArray]
) -> ClimatologyInput:
    """A series of past observations is read and prepared as those of --obs are."""
    if args.climatology is None or args.base_period:
        return args.base_period
    stored = open_fields(args.climatology)
    if not any(map(is_series, fields_of(stored).values())):
        return files.on_grid(stored)
    past = files.with_observations(args.climatology)
    names = (name.partition("=")[0] for name in quantities)
    return xr.Dataset(dict(zip(names, past.observed(quantities), strict=True)))


def _only_field(data: xr.Dataset) -> xr.DataArray:
    if len(fields := fields_of(data)) != 1:
        raise ValueError(
            f"{opening.source_name(data)} must hold one variable, not {opening.listed(fields)}"
        )
    return next(iter(fields.values()))


def _regions(args: VerifyOptions, files: InputFiles) -> dict[str, Selection | xr.DataArray]:
    named: list[tuple[str, Selection | xr.DataArray]] = list(map(_region, args.region or ()))
    if args.regions:
        for name, masks in fields_of(files.labels(args.regions)).items():
            named += masks_by_name(masks).items() if REGION in masks.dims else [(str(name), masks)]
    if len(dict(named)) < len(named):
        raise UsageError(
            f"two regions have the same name, among {opening.listed(n for n, _ in named)}"
        )
    return dict(named)


def _region(text: str) -> tuple[str, Selection]:
    name, colon, labels = text.partition(":")
    parts = [part.partition("=") for part in _NEXT_COORDINATE.split(labels) if labels]
    if not name or "=" in name or not all(key and wanted for key, _, wanted in parts):
        raise UsageError(f"--region {text}: write NAME:COORDINATE=LABELS, as in north:lat=20:90")
    if not colon and name.lower() not in _EVERYWHERE:
        raise UsageError(
            f"--region {text}: fastuq knows no region by name; write {name}:lat=LOW:HIGH,lon=WEST:"
            f"EAST, or {name}: for all points"
        )
    if len({key for key, _, _ in parts}) < len(parts):
        raise UsageError(f"--region {text}: name each coordinate once, as in lat=0:10,50:60")
    return name, {key: split_items(wanted) for key, _, wanted in parts}
