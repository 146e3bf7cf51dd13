"""Open what `fastuq verify` names, and sum it region by region."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import xarray as xr

from fastuq._base.files import format_size
from fastuq._cli import flags, opening
from fastuq._cli.forecast_inputs import find_forecasts
from fastuq._cli.options import VerifyOptions
from fastuq._cli.parser import UsageError
from fastuq._io.reading.dataset import open_fields
from fastuq._io.reading.paths import resolve_paths
from fastuq._io.reading.subset import split_items
from fastuq._labels.areas import Weights
from fastuq._labels.attributes import fields_of
from fastuq._labels.preparing.conversion import converted
from fastuq._labels.units import units_of
from fastuq._run.bind import ForecastArrays
from fastuq._scores.rules import GaussianKernel, Rule
from fastuq._verify.entries import (
    VariableInputs,
    by_model,
    check_one_quantity,
    entry_of,
    interval_prefixes,
    intervals_entry,
    shared_variables,
    title_of,
)
from fastuq._verify.regions import REGION, Selection, masks_by_name
from fastuq._verify.report import as_dataset
from fastuq._verify.report_options import DEFAULT_METRICS, ReportOptions, Threshold
from fastuq._verify.variable_run import VariableRun

# The sums exist as totals, as a Dataset, and in the arithmetic of the results.
_TABLE_COPIES = 4
_EVERYWHERE = ("all", "globe", "global")
_NEXT_COORDINATE = re.compile(r",(?=\w+=)")


def input_paths(args: VerifyOptions) -> list[str]:
    """Every file that the command reads."""
    if args.merge:
        return [path for pattern in args.merge for path in resolve_paths(pattern)]
    fields: dict[str, Collection[str | None]] = {
        "--threshold takes numbers or files": [
            word for word in args.threshold or () if flags.numbers([word]) is None
        ],
        "--by takes labels or files": [word for word in args.by or () if _is_file(word)],
        "--regions takes a file of masks, and --region a selection": [args.regions],
        "--weights takes area, none or a file": {args.case_weights} - {"area", "none"},
    }
    paths = opening.input_paths(args)
    for usage, words in fields.items():
        try:
            paths += [path for word in words if word for path in resolve_paths(word)]
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{error}; {usage}") from error
    return paths


def verified(args: VerifyOptions) -> xr.Dataset:
    """The report of the forecasts and observations that the flags name."""
    options, opened = _options(args), opening.open_each(args)
    models = {name: _variables(args, name, data) for name, data in opened.items()}
    variables, runs = _paired(args, models), {}
    # The observations may go by the variable's name in any model.
    observed = opening.observed_variables(args, ["=".join(dict.fromkeys(n)) for n in variables])
    for names, obs in zip(variables, observed, strict=True):
        entries = {
            model if args.model else None: models[model][name]
            for model, name in zip(models, names, strict=True)
        }
        if args.convert_units:
            obs = converted(obs, units_of(next(iter(entries.values())).quantity))
        prefix = f"{names[0].partition('=')[0]}_" if len(variables) > 1 else ""
        runs[prefix] = VariableRun(
            VariableInputs(by_model(entries), obs), options, next(iter(opened.values()))
        )
    held = _TABLE_COPIES * sum(run.table_bytes for run in runs.values())
    if 2 * held > args.memory:
        has_series = any(run.verification.keeps_series for run in runs.values())
        raise ValueError(
            f"the report itself needs --memory {format_size(2.02 * held)}; give that, or average "
            "more with --over"
            + ", or drop the sums of each start with --confidence none"
            * has_series
        )
    resources = args.resources._replace(memory=args.memory - held)
    return as_dataset({prefix: run.report(resources) for prefix, run in runs.items()})


def _variables(args: VerifyOptions, model: str, data: xr.Dataset) -> dict[str, ForecastArrays]:
    """One model's forecasts, unread, by the names of their variables as --var gives them."""
    if prefixes := interval_prefixes(data):
        named = {
            prefix.rstrip("_") or (args.var or ["intervals"])[0]: prefix for prefix in prefixes
        }
        return {
            name: intervals_entry(data, named[name])
            for name in named
            if name in (args.var or named)
        }
    title = title_of(model) if args.model else model
    return {
        each.observed[0]: entry_of(each.first, title)
        for each in find_forecasts(args, {model: data}, points_too=True)
    }


def _paired(
    args: VerifyOptions, models: Mapping[str, Mapping[str, ForecastArrays]]
) -> list[list[str]]:
    """For each variable to verify, its name in every model."""
    if common := shared_variables(list(models.values())):
        return [[name] * len(models) for name in common]
    if all(len(each) == 1 for each in models.values()):
        names = [name for each in models.values() for name in each]
        if not args.obs_var:
            check_one_quantity(names, opening.open_observations(args))
        return [names]
    held = "; ".join(f"{model} has {opening.listed(each)}" for model, each in models.items())
    raise ValueError(f"the models share no variable ({held}); pair them with --var NAME=OTHER")


def _options(args: VerifyOptions) -> ReportOptions:
    names = _listed(args.metric or ())
    if args.threshold and not names:
        names = [*DEFAULT_METRICS, "brier"]
    if args.gamma is not None and "gaussian" not in names:
        raise UsageError("--gamma goes with --metric gaussian")
    metrics: list[str | Rule] = [
        GaussianKernel(args.gamma) if name == "gaussian" else name for name in names
    ]
    return ReportOptions(
        metrics or DEFAULT_METRICS,
        args.over and _listed(args.over),
        _regions(args) or None,
        _groups(args.by or ()),
        _weights(args.case_weights or "area"),
        _thresholds(args.threshold) if args.threshold else None,
        args.reference,
        _confidence(args.confidence or "0.95"),
        args.nan_policy,
    )


def _listed(words: Sequence[str]) -> list[str]:
    return [name for word in words for name in word.split(",")]


def _is_file(word: str) -> bool:
    """Whether --by names a file. A bare word is a coordinate, even beside a folder of that name."""
    return "://" in word or (bool(Path(word).suffix) and Path(word).exists())


def _groups(words: Sequence[str]) -> list[str | xr.DataArray]:
    found: list[str | xr.DataArray] = []
    for word in words:
        found += [_only_field(word, "--by")] if _is_file(word) else _listed([word])
    return found


def _confidence(text: str) -> float | None:
    if text.lower() == "none":
        return None
    if (level := flags.numbers([text])) is None or len(level) > 1:
        raise UsageError(f"--confidence {text}: give a level such as 0.95, or none")
    return level[0]


def _weights(word: str) -> Weights:
    return "area" if word == "area" else None if word == "none" else _only_field(word, "--weights")


def _thresholds(words: Sequence[str]) -> list[Threshold] | xr.DataArray:
    if len(words) == 1 and flags.numbers(list(words)) is None:
        return _only_field(words[0], "--threshold")
    found: list[Threshold] = []
    for word in words:
        listed = flags.numbers([word])
        found += [_only_field(word, "--threshold")] if listed is None else listed
    return found


def _only_field(path: str, flag: str) -> xr.DataArray:
    fields = fields_of(open_fields(path))
    if len(fields) != 1:
        raise ValueError(
            f"{flag} {path}: the file must hold one variable, not {opening.listed(fields)}"
        )
    return next(iter(fields.values()))


def _regions(args: VerifyOptions) -> dict[str, Selection | xr.DataArray]:
    named: list[tuple[str, Selection | xr.DataArray]] = list(map(_region, args.region or ()))
    if args.regions:
        for name, masks in fields_of(open_fields(args.regions)).items():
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
