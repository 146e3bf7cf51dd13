"""`fastuq plot`: a picture of a result, or a diagnostic of a forecast."""

import math
from collections.abc import Hashable, Mapping
from pathlib import Path

import dask
import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from fastuq import conformal, diagnostics, plot
from fastuq._base.files import writing
from fastuq._base.messages import warn
from fastuq._cli.command_options import PlotOptions
from fastuq._cli.input_files import InputFiles
from fastuq._cli.opening import listed, source_name
from fastuq._cli.options import Summary, UsageError
from fastuq._engine.threads import resolve_threads
from fastuq._io.paths import resolve_paths
from fastuq._io.reading.chunking import chunked
from fastuq._io.reading.subset import select
from fastuq._io.writing.destination import Destination, claim
from fastuq._labels.roles import member_dim, member_dims
from fastuq._scores.forecasts import Forecast, Samples
from fastuq._scores.forecasts.stored import from_dataset
from fastuq._scores.verbs.public import entropy, score
from fastuq._verify.merging import is_report, merged_files, read_report
from fastuq.plot import _reports
from fastuq.plot._arrays import NEVER_POOLED, stated_alpha
from fastuq.plot._charts import draw as draw_chart
from fastuq.plot._grids import find_grid

_DIAGNOSTICS = ("rank", "pit", "spread-skill", "retention")
_OF_REPORTS = ("scorecard", "scores", "reliability", "roc")
_PARTS = ("total", "aleatoric", "epistemic")
_ENDS = ("lower", "upper")
# A chunk gives rise to this many times its size in float64 fields and masks, as for coverage.
_CHUNK_COPIES = 100
_MOST_CHUNK_BYTES = 16 << 20
_MOST_THREADS = 4
# What each case takes in the pictures that sort all cases.
_SORTED_CASE_BYTES = 400


def run(args: PlotOptions) -> Summary:
    is_page = args.output.suffix.lower() == ".html"
    if is_page and (args.kind or args.field or args.log or args.limits):
        raise UsageError("a page holds the whole report: leave out --kind, --var, --log, --limits")
    inputs = resolve_paths([*args.files, *(args.obs or [])])
    with claim(args.output, inputs, overwrite=args.overwrite) as destination:
        prepare_drawing(args.output)
        if is_page:
            report, kind = _open_report(args, "an HTML page"), "page"
            text = plot.page(report, title=args.title, coastlines=not args.no_coastlines)
            with destination.replacing() as partial, writing(args.output):
                partial.write_text(text, encoding="utf-8")
        else:
            figure, kind = draw(args)
            if args.title:
                figure.suptitle(f"{args.title}\n{figure.get_suptitle()}".strip(), parse_math=False)
            save(figure, destination)
    print(f"wrote {args.output} ({kind})")
    return {"output": str(args.output), "kind": kind}


def prepare_drawing(path: Path) -> None:
    """Draw without a window, and refuse a format that matplotlib cannot write."""
    plt.switch_backend("agg")
    if path.suffix[1:].lower() not in ("html", *FigureCanvasBase.get_supported_filetypes()):
        raise ValueError(f"{path}: a picture's name must end in a format such as .png or .pdf")


def save(figure: Figure, output: Destination, dpi: int = 130, title: str | None = None) -> None:
    """Write a picture, and free its figure."""
    metadata = None if title is None else {"Title": title}
    suffix = output.path.suffix[1:]
    with output.replacing() as partial, writing(output.path):
        figure.savefig(partial, format=suffix, dpi=dpi, bbox_inches="tight", metadata=metadata)
    plt.close(figure)


def _open_report(args: PlotOptions, purpose: str) -> xr.Dataset:
    """The selected part of the report that the files add up to."""
    paths = resolve_paths(args.files)
    if not is_report(paths[0]):
        raise ValueError(f"{purpose} needs a .nc report of `fastuq verify`, not {paths[0]}")
    if args.obs:
        raise ValueError(f"{paths[0]} is a report, which needs no observations: leave out --obs")
    return select(merged_files(paths) if paths[1:] else read_report(paths[0]), args.select or [])


def draw(args: PlotOptions) -> tuple[Figure, str]:
    """The picture, and its kind."""
    if args.kind in _OF_REPORTS or is_report(resolve_paths(args.files)[0]):
        report = _open_report(args, f"--kind {args.kind}")
        kind = args.kind or _default_for_report(report, args.field)
        return _of_report(kind, report, args), kind
    threads = min(resolve_threads(), _MOST_THREADS)
    chunk_bytes = min(args.memory // (_CHUNK_COPIES * threads), _MOST_CHUNK_BYTES)
    files, obs = InputFiles(args), None
    (data,) = files.together().values()
    data = _chosen(chunked(data, chunk_bytes=chunk_bytes), args)
    if args.obs:
        quantities = {name: each._quantity() for name, each in from_dataset(data).items()}
        fields = {str(name): each for name, each in data.items()}
        held = quantities or {n: each for n, each in fields.items() if member_dims(each)} or fields
        (obs,) = files.observed({args.field or "=".join(held): next(iter(held.values()))})
        obs = chunked(obs.to_dataset(), chunk_bytes=chunk_bytes)[obs.name]
    kind = args.kind or _default_kind(data, obs is not None)
    with dask.config.set({"num_workers": threads, "array.chunk-size": chunk_bytes}):
        return _of_fields(kind, data, obs, args), kind


def _default_for_report(report: xr.Dataset, field: str | None) -> str:
    if field and "," in field:
        return "scorecard"
    results, name = _reports.find(report, field)
    if name in ("rank", "pit"):
        return name
    grid = find_grid(results[name])
    if grid and (grid.kind != "stations" or _reports.many_places(results)):
        return "map"
    return "scorecard" if not field and any(map(_reports.is_skill, report.values())) else "scores"


def _of_report(kind: str, report: xr.Dataset, args: PlotOptions) -> Figure:
    covered = _reports.period(report)
    match kind:
        case "scorecard":
            return plot.scorecard(report, args.field.split(",") if args.field else None)
        case "scores":
            return plot.scores(report, args.field)
        case "reliability":
            return plot.reliability(report, args.field or "brier")
        case "roc":
            return plot.roc(report, args.field or "roc")
        case "rank" | "pit":
            results, _ = _reports.find(report, args.field, kind)
            return draw_chart(_reports.pooled_histograms(results, kind, NEVER_POOLED), note=covered)
        case "map":
            array = _reports.result(*_reports.find(report, args.field))
            return _reports.report_map(
                array, covered, args.log, _limits(args), not args.no_coastlines
            )
    raise ValueError(f"--kind {kind} is not for a report; leave it out to draw what suits")


def _limits(args: PlotOptions) -> tuple[float, float] | None:
    return (args.limits[0], args.limits[1]) if args.limits else None


def _chosen(data: xr.Dataset, args: PlotOptions) -> xr.Dataset:
    """One variable, or one result with its prefix taken off, beside any stored distribution."""
    names, var = [str(name) for name in data.data_vars], args.field
    if var in names:
        return data[[var]]
    results = {
        name.removesuffix(ends[0]).rstrip("_"): ends
        for ends in (_PARTS, _ENDS)
        for name in names
        if name.endswith(ends[0]) and name.removesuffix(ends[0]) + ends[1] in names
    }
    chances = [name for name in _probabilities(data) if var is None or name.startswith(f"{var}_")]
    if chances and not args.obs and (args.kind == "probability" or not (args.kind or results)):
        subjects = {name.rpartition("_probability")[0] for name in chances}
        return data[chances[:1] if len(subjects) == 1 else chances]
    if var is None and len(results) < 2:
        var = next(iter(results), "")
    if var == "" or (var not in results and var in from_dataset(data)):
        return data
    if var not in results:
        problem = "holds several results" if var is None else f"has no variable {var!r}"
        choices = ", ".join(filter(None, [*results, *names]))
        raise ValueError(f"{args.files[0]} {problem}; --var must be one of {choices}")
    return data.rename({f"{var}_{end}": end for end in results[var]})


def _probabilities(data: xr.Dataset) -> list[str]:
    """The variables of probabilities that `fastuq predict` writes."""
    endings = ("probability", "_probability_above", "_probability_below")
    return [name for name in map(str, data.data_vars) if name.endswith(endings)]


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
    coasts, has_intervals = not args.no_coastlines, all(name in data for name in _ENDS)
    needs_obs = kind in _DIAGNOSTICS or (kind == "coverage" and "coverage" not in data)
    if kind in ("width", "coverage") and kind not in data and not has_intervals:
        raise ValueError(f"{args.files[0]} holds no intervals, which --kind {kind} needs")
    if needs_obs and obs is None:
        raise ValueError(f"--kind {kind} needs observations: add --obs FILE")
    if obs is not None and not needs_obs and kind != "plume":
        raise ValueError(f"--kind {kind} uses no observations: leave out --obs")
    match kind:
        case "uncertainty":
            return plot.uncertainty(data, coastlines=coasts)
        case "plume" if has_intervals:
            has_forecast = from_dataset(data) or member_dims(data)
            return plot.plume(data, obs, forecast=_forecast(data, args) if has_forecast else None)
        case "plume":
            return plot.plume(_forecast(data, args), obs)
        case "width":
            return plot.width(data, coastlines=coasts)
        case "coverage":
            return _coverage(data, obs, args)
        case "probability":
            return plot.probability(_only_field(data), coastlines=coasts)
    if obs is not None:
        return _diagnostic(kind, data, obs, args)
    return plot.field(_only_field(data), log=args.log, limits=_limits(args), coastlines=coasts)


def _only_field(data: xr.Dataset) -> xr.DataArray:
    """The only variable, or the only one with members."""
    fields = list(data.data_vars.values())
    for candidates in (fields, [field for field in fields if member_dims(field)]):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(f"{source_name(data)} holds {listed(data)}; choose one with --var")


def _coverage(data: xr.Dataset, obs: xr.DataArray | None, args: PlotOptions) -> Figure:
    data = data[[*_ENDS] if obs is not None else ["coverage"]]
    if args.alpha is not None and "alpha" in data.dims:
        data = select(data, [f"alpha={args.alpha}"])
    alpha = args.alpha or stated_alpha(data, next(iter(data.values())))
    if alpha is None:
        problem = "has several levels" if "alpha" in data.dims else "does not state its level"
        raise ValueError(f"the file of intervals {problem}: add --alpha")
    data = data.squeeze("alpha") if "alpha" in data.dims else data
    result = data if obs is None else conformal.evaluate(data, obs, alpha=alpha, dim=())
    return plot.coverage(result, alpha=alpha, coastlines=not args.no_coastlines)


def _forecast(data: xr.Dataset, args: PlotOptions) -> Forecast:
    """The distribution that `fastuq predict` wrote, or else the members."""
    if stored := from_dataset(data):
        if args.field not in stored and len(stored) > 1:
            raise ValueError(f"the file forecasts {', '.join(stored)}; choose one with --var")
        return stored.get(str(args.field), next(iter(stored.values())))
    members = _only_field(data)
    return Samples(members, member_dim(members))


def _diagnostic(kind: str, data: xr.Dataset, obs: xr.DataArray, args: PlotOptions) -> Figure:
    forecast = _forecast(data, args)
    if kind == "rank":
        return plot.rank_histogram(diagnostics.rank_histogram(forecast, obs))  # type: ignore[call-overload]
    if kind == "pit":
        return plot.pit_histogram(diagnostics.pit_histogram(forecast, obs))
    cases = {dim: size for dim, size in forecast._sizes.items() if dim != forecast.dim}
    forecast = _forecast(data.isel(_thinning(cases, args.memory // _SORTED_CASE_BYTES)), args)
    if kind == "spread-skill":
        return plot.spread_skill(diagnostics.spread_skill(forecast, obs, bins=10))
    losses = score(forecast, obs)
    return plot.retention_curve(diagnostics.retention_curve(losses, entropy(forecast)))


def _thinning(sizes: Mapping[Hashable, int], most: int) -> dict[Hashable, slice]:
    """Slices that leave at most `most` evenly spaced cases, for the pictures that sort them all."""
    steps = dict.fromkeys(sizes, 1)

    def kept(dim: Hashable) -> int:
        return math.ceil(sizes[dim] / steps[dim])

    while (count := math.prod(map(kept, sizes))) > max(most, 1):
        steps[max(sizes, key=kept)] += 1
    if count < (total := math.prod(sizes.values())):
        warn(
            f"the picture is of {count:,} evenly spaced cases among {total:,}, since it sorts "
            "them; a larger --memory takes more"
        )
    return {dim: slice(None, None, step) for dim, step in steps.items()}
