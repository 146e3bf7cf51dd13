"""Choose and draw the picture that `fastuq plot` is asked for, within its memory."""

from __future__ import annotations

import math

import dask
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from fastuq import conformal, diagnostics, plot
from fastuq._base.messages import warn
from fastuq._cli import opening
from fastuq._cli.options import PlotOptions
from fastuq._engine.threads import resolve_threads
from fastuq._io.reading.chunking import chunked
from fastuq._io.reading.dataset import pick_variable
from fastuq._io.reading.paths import resolve_paths
from fastuq._io.reading.subset import select
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.conversion import converted
from fastuq._labels.roles import member_dim, member_dims
from fastuq._labels.units import units_of
from fastuq._scores.forecasts import Forecast, Samples
from fastuq._scores.forecasts.stored import from_dataset
from fastuq._scores.verbs.public import entropy, score
from fastuq._verify.merging import is_report, merged_files, read_report
from fastuq._verify.report import results_of
from fastuq.plot._common import compared_dims, stated_alpha
from fastuq.plot._grids import find_grid

_DIAGNOSTICS = ("rank", "pit", "spread-skill", "retention")
_OF_REPORTS = ("scorecard", "scores", "reliability")
_PARTS = ("total", "aleatoric", "epistemic")
_ENDS = ("lower", "upper")
# A chunk gives rise to this many times its size in float64 fields and masks, as for coverage.
_CHUNK_COPIES = 100
_MOST_CHUNK_BYTES = 16 << 20
_MOST_THREADS = 4
# A report of more stations than this is drawn as a map, and not with a row or a panel for each.
_MOST_STATION_PANELS = 16
# What each case takes in the pictures that sort all cases.
_SORTED_CASE_BYTES = 400


def draw(args: PlotOptions) -> tuple[Figure, str]:
    """The picture, and its kind."""
    paths = resolve_paths(args.files)
    if is_report(paths[0]):
        if args.obs:
            raise ValueError(
                f"{paths[0]} is a report, which needs no observations: leave out --obs"
            )
        report = select(
            results_of(merged_files(paths) if paths[1:] else read_report(paths[0])),
            args.select or [],
        )
        return _of_report(report, args)
    if args.kind in _OF_REPORTS:
        raise ValueError(
            f"--kind {args.kind} needs a .nc report of `fastuq verify`, not {paths[0]}"
        )
    threads = min(resolve_threads(), _MOST_THREADS)
    chunk_bytes = min(args.memory // (_CHUNK_COPIES * threads), _MOST_CHUNK_BYTES)
    (data,) = opening.open_together(args).values()
    data = _chosen(chunked(data, chunk_bytes=chunk_bytes), args)
    obs = _observations(data, args, chunk_bytes) if args.obs else None
    kind = args.kind or _default_kind(data, obs is not None)
    with dask.config.set({"num_workers": threads, "array.chunk-size": chunk_bytes}):
        return _of_fields(kind, data, obs, args), kind


def _observations(data: xr.Dataset, args: PlotOptions, chunk_bytes: int) -> xr.DataArray:
    stored = from_dataset(data)
    ensembles = [name for name, field in data.items() if member_dims(field)]
    names = [args.field] if args.field else [*stored] or ensembles or [*data]
    (obs,) = opening.observed_variables(args, ["=".join(map(str, names))])
    if args.convert_units:
        quantities = [each._quantity() for each in stored.values()] or data.values()
        obs = converted(obs, next(filter(None, map(units_of, quantities)), None))
    return chunked(obs.to_dataset(), chunk_bytes=chunk_bytes)[obs.name]


def _of_report(report: xr.Dataset, args: PlotOptions) -> tuple[Figure, str]:
    name = args.field or str(next(iter(report.data_vars)))
    kind = args.kind or _default_for_report(
        report, name, chosen=bool(args.field) and "," not in name
    )
    if kind == "scorecard":
        return plot.scorecard(report, args.field and args.field.split(",")), kind
    if kind == "scores":
        return plot.scores(report, name), kind
    if kind == "reliability":
        return plot.reliability(report, args.field or "brier"), kind
    name = name if kind == "map" else args.field or kind
    if name not in report or (kind != "map" and f"{kind}_bin" not in report[name].dims):
        raise ValueError(
            f"this report cannot give --kind {kind} of {name!r}; --var chooses among "
            f"{opening.listed(report.data_vars)}"
        )
    values = report[name]
    if kind != "map":
        # The picture averages leads and groups, and one of few cases must not weigh like the rest.
        count = report[name.removesuffix(kind) + "count"].where(values.notnull())
        pooled = set(values.dims) - {*compared_dims(values), f"{kind}_bin"}
        values = values * (count / count.mean(pooled))
        return (plot.rank_histogram if kind == "rank" else plot.pit_histogram)(values), kind
    coasts, is_skill = not args.no_coastlines, "reference" in values.attrs
    if args.log or not (is_skill or name.split("_")[-1] == "bias") or not find_grid(values):
        return plot.field(values, log=args.log, coastlines=coasts), kind
    if is_skill and values.sizes.get("model", 1) > 1:
        values = values.drop_sel(model=values.attrs["reference"], errors="ignore")
        if values.sizes["model"] == 1:
            values = values.assign_attrs(long_name=f"{values.model.item()}: {values.long_name}")
    # The sign matters, so 0 is white, and blue is better or too low.
    reach = float(abs(values).where(np.isfinite(values)).fillna(0).quantile(0.98)) or 1.0
    colours = "RdBu" if is_skill else "RdBu_r"
    return plot.field(values, limits=(-reach, reach), cmap=colours, coastlines=coasts), kind


def _default_for_report(report: xr.Dataset, name: str, *, chosen: bool) -> str:
    if name in report:
        for kind in ("rank", "pit"):
            if f"{kind}_bin" in report[name].dims:
                return kind
        grid = find_grid(report[name])
        if grid and (grid.kind != "stations" or grid.x.size > _MOST_STATION_PANELS):
            return "map"
    has_skill = any("reference" in field.attrs for field in report.values())
    return "scorecard" if has_skill and not chosen else "scores"


def _chosen(data: xr.Dataset, args: PlotOptions) -> xr.Dataset:
    """One variable, or one result with its prefix taken off."""
    names, var = [str(name) for name in data.data_vars], args.field
    if var in names:
        return data[[var]]
    chances = [name for name in _probabilities(data) if var is None or name.startswith(f"{var}_")]
    if chances and args.kind in (None, "probability") and not args.obs:
        return data[
            chances[:1] if len({name.rpartition("_")[0] for name in chances}) == 1 else chances
        ]
    results = {
        name.removesuffix(ends[0]).rstrip("_"): ends
        for ends in (_PARTS, _ENDS)
        for name in names
        if name.endswith(ends[0]) and name.removesuffix(ends[0]) + ends[1] in names
    }
    if args.obs and from_dataset(data):
        return data
    if var is None and len(results) < 2:
        var = next(iter(results), "")
    if var == "":
        return data
    if var not in results:
        problem = "holds several results" if var is None else f"has no variable {var!r}"
        choices = ", ".join(filter(None, [*results, *names]))
        raise ValueError(f"{args.files[0]} {problem}; --var must be one of {choices}")
    renames = {f"{var}_{end}": end for end in results[var]}
    return data[list(renames)].rename(renames)


def _probabilities(data: xr.Dataset) -> list[str]:
    """The variables of exceedance probabilities that `fastuq predict` writes."""
    names = map(str, data.data_vars)
    return [name for name in names if name.endswith(("_probability_above", "_probability_below"))]


def _default_kind(data: xr.Dataset, has_obs: bool) -> str:
    if all(name in data for name in _PARTS):
        return "uncertainty"
    if all(name in data for name in _ENDS):
        return "plume" if find_grid(data.lower) is None else "coverage" if has_obs else "width"
    if "coverage" in data:
        return "coverage"
    if has_obs:
        return "pit" if from_dataset(data) else "rank"
    return "probability" if len(_probabilities(data)) == len(data) else "map"


def _of_fields(kind: str, data: xr.Dataset, obs: xr.DataArray | None, args: PlotOptions) -> Figure:
    coasts = not args.no_coastlines
    needs_obs = kind in _DIAGNOSTICS or (kind == "coverage" and "coverage" not in data)
    if needs_obs and obs is None:
        raise ValueError(f"--kind {kind} needs observations: add --obs FILE")
    if obs is not None and not needs_obs and kind != "plume":
        raise ValueError(f"--kind {kind} uses no observations: leave out --obs")
    if kind == "uncertainty":
        return plot.uncertainty(data, coastlines=coasts)
    if kind == "plume":
        return plot.plume(data, obs)
    if kind in ("width", "coverage"):
        if kind not in data and not all(name in data for name in _ENDS):
            raise ValueError(f"{args.files[0]} holds no intervals, which --kind {kind} needs")
        return (
            plot.width(data, coastlines=coasts) if kind == "width" else _coverage(data, obs, args)
        )
    if obs is not None:
        return _diagnostic(kind, _forecast(data, args.field), obs, args.memory)
    if kind == "probability":
        return plot.probability(data[pick_variable(data)], coastlines=coasts)
    return plot.field(data[pick_variable(data)], log=args.log, coastlines=coasts)


def _coverage(data: xr.Dataset, obs: xr.DataArray | None, args: PlotOptions) -> Figure:
    if args.alpha is not None and "alpha" in data.dims:
        data = select(data, [f"alpha={args.alpha}"])
    stated = (stated_alpha(data, field) for field in data.values())
    alpha = args.alpha or next(filter(None, stated), None)
    if alpha is None:
        problem = "has several levels" if "alpha" in data.dims else "does not state its level"
        raise ValueError(f"the file of intervals {problem}: add --alpha")
    data = data.squeeze("alpha") if "alpha" in data.dims else data
    result = data if obs is None else conformal.evaluate(data, obs, alpha=alpha, dim=())
    return plot.coverage(result, alpha=alpha, coastlines=not args.no_coastlines)


def _forecast(data: xr.Dataset, var: str | None) -> Forecast:
    """The distribution that `fastuq predict` wrote, or else the members."""
    if stored := from_dataset(data):
        if var not in stored and (var is not None or len(stored) > 1):
            raise ValueError(f"the file forecasts {', '.join(stored)}; choose one with --var")
        return stored[var or next(iter(stored))]
    members = data[pick_variable(data)]
    return Samples(members, member_dim(members, cure="name it with --member-dim"))


def _diagnostic(kind: str, forecast: Forecast, obs: xr.DataArray, memory: int) -> Figure:
    if kind == "rank":
        return plot.rank_histogram(diagnostics.rank_histogram(forecast, obs))  # type: ignore[call-overload]
    if kind == "pit":
        return plot.pit_histogram(diagnostics.pit_histogram(forecast, obs))
    forecast = _thinned(forecast, memory // _SORTED_CASE_BYTES)
    if kind == "spread-skill":
        return plot.spread_skill(diagnostics.spread_skill(forecast, obs, bins=10))
    return plot.retention_curve(
        diagnostics.retention_curve(score(forecast, obs), entropy(forecast))
    )


def _thinned(forecast: Forecast, most: int) -> Forecast:
    """The forecast at no more than `most` evenly spaced cases, for pictures that sort them all."""
    sizes = Frame.of(forecast._frame(), [forecast.dim]).sizes
    steps = dict.fromkeys(sizes, 1)

    def kept(dim: object) -> int:
        return math.ceil(sizes[dim] / steps[dim])

    while math.prod(map(kept, sizes)) > max(most, 1):
        steps[max(sizes, key=kept)] += 1
    if set(steps.values()) <= {1}:
        return forecast
    warn(
        f"the picture is of {math.prod(map(kept, sizes)):,} evenly spaced cases among "
        f"{math.prod(sizes.values()):,}, since it sorts them; a larger --memory takes more"
    )
    every = {dim: slice(None, None, step) for dim, step in steps.items()}
    arrays = [array.isel(every, missing_dims="ignore") for array in forecast._arrays()]
    weights = (
        None if forecast.weights is None else forecast.weights.isel(every, missing_dims="ignore")
    )
    return forecast._blueprint.build(arrays, forecast.dim, weights)
