"""`fastuq plot`: a picture of a result, or a diagnostic of a forecast."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastuq._cli.flags import MANY
from fastuq._cli.parser import new_command

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_EXAMPLES = """
    fastuq plot uncertainty.nc -o maps.png
    fastuq plot crps.nc --select step=48h -o crps.png
    fastuq plot intervals.nc -o width.png
    fastuq plot intervals.nc --obs obs.nc -o coverage.png
    fastuq plot intervals.nc --obs obs.nc --select station=Oslo -o plume.png
    fastuq plot forecast.nc --obs obs.nc --kind rank -o ranks.png
"""
_DIAGNOSTICS = ("rank", "pit", "spread-skill", "retention")
_KINDS = ("uncertainty", "map", "width", "coverage", "plume", *_DIAGNOSTICS)
_PARTS = ("total", "aleatoric", "epistemic")
_ENDS = ("lower", "upper")


def add_parser(subparsers: Any) -> None:
    summary = "draw a result, or a diagnostic of a forecast"
    parser = new_command(subparsers, "plot", summary=summary, examples=_EXAMPLES, run=run)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a command's output, or a forecast")
    add("-o", "--output", type=Path, required=True, metavar="PICTURE", help=".png, .pdf or .svg")
    add("--overwrite", action="store_true", help="replace PICTURE if it exists")
    add("--kind", choices=_KINDS, help="default: what suits the file and the other flags")
    add("--var", metavar="NAME", help="a variable, or the prefix of a result such as t2m_crps")
    add("--member-dim", metavar="NAME", help="the dimension of members, where its name is unusual")
    add("--select", **MANY, metavar="NAME=LABELS", help="take a part; the rest is averaged")
    add("--obs", **MANY, metavar="FILE", help="observations, for coverage, plumes and diagnostics")
    add("--obs-var", metavar="NAME", help="the observed variable")
    add("--alpha", type=float, help="the intervals' miscoverage, if the file does not state it")
    add("--log", action="store_true", help="with --kind map: a logarithmic colour scale")
    add("--title", help="a title above the picture")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from fastuq._archive.destination import check_destination
    from fastuq._reading import open_forecast, pick_variable, resolve_paths
    from fastuq._reading.subset import select

    check_destination(args.output, resolve_paths([*args.files, *(args.obs or [])]), args.overwrite)
    prepare_drawing(args.output)
    data = select(open_forecast(args.files, member_dim=args.member_dim), args.select or [])
    obs = None
    if args.obs:
        observed = open_forecast(args.obs, var=args.obs_var)
        obs = observed[pick_variable(observed, "--obs-var")]
    data = _chosen(data, args.var, args.files[0])
    kind = args.kind or _default_kind(data, obs is not None)
    figure = _draw(kind, data, obs, args)
    if args.title:
        figure.suptitle(args.title)
    save(figure, args.output)
    print(f"wrote {args.output} ({kind})")
    return {"output": str(args.output), "kind": kind}


def prepare_drawing(path: Path) -> None:
    """Draw without a window, and refuse a format that matplotlib cannot write."""
    import matplotlib
    from matplotlib.backend_bases import FigureCanvasBase

    matplotlib.use("agg")
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a picture's name must end in a format such as .png or .pdf")


def save(figure: Figure, path: Path, dpi: int = 130, **options: Any) -> None:
    """Write a picture whole or not at all, and free the figure."""
    import matplotlib.pyplot as plt

    from fastuq._files import atomic_file, writing

    with atomic_file(path) as partial, writing(path):
        figure.savefig(partial, format=path.suffix[1:], dpi=dpi, bbox_inches="tight", **options)
    plt.close(figure)


def _chosen(data: xr.Dataset, var: str | None, path: str) -> xr.Dataset:
    """One variable, or one result with its prefix taken off."""
    names = [str(name) for name in data.data_vars]
    if var in names:
        return data[[var]]
    results = {
        name.removesuffix(ends[0]).rstrip("_"): ends
        for ends in (_PARTS, _ENDS)
        for name in names
        if name.endswith(ends[0]) and name.removesuffix(ends[0]) + ends[1] in names
    }
    if var is None and len(results) < 2:
        var = next(iter(results), "")
    if var == "":
        return data
    if var not in results:
        problem = "holds several results" if var is None else f"has no variable {var!r}"
        choices = ", ".join(filter(None, [*results, *names]))
        raise ValueError(f"{path} {problem}; --var must be one of {choices}")
    renames = {f"{var}_{end}": end for end in results[var]}
    return data[list(renames)].rename(renames)


def _default_kind(data: xr.Dataset, has_obs: bool) -> str:
    from fastuq.plot._grids import find_grid

    if all(name in data for name in _PARTS):
        return "uncertainty"
    if all(name in data for name in _ENDS):
        return "plume" if find_grid(data.lower) is None else "coverage" if has_obs else "width"
    if "coverage" in data:
        return "coverage"
    return "rank" if has_obs else "map"


def _draw(kind: str, data: xr.Dataset, obs: xr.DataArray | None, args: Any) -> Figure:
    from fastuq import plot
    from fastuq._reading import pick_variable

    needs_obs = kind in _DIAGNOSTICS or (kind == "coverage" and "coverage" not in data)
    if needs_obs and obs is None:
        raise ValueError(f"--kind {kind} needs observations: add --obs FILE")
    if obs is not None and not needs_obs and kind != "plume":
        raise ValueError(f"--kind {kind} uses no observations: leave out --obs")
    if kind == "uncertainty":
        return plot.uncertainty(data)
    if kind == "plume":
        return plot.plume(data, obs)
    if kind in ("width", "coverage"):
        if kind not in data and not all(name in data for name in _ENDS):
            raise ValueError(f"{args.files[0]} holds no intervals, which --kind {kind} needs")
        return plot.width(data) if kind == "width" else _coverage(data, obs, args.alpha)
    array = data[pick_variable(data)]
    return plot.field(array, log=args.log) if obs is None else _diagnostic(kind, array, obs)


def _coverage(data: xr.Dataset, obs: xr.DataArray | None, alpha: float | None) -> Figure:
    from fastuq import conformal, plot

    if alpha is None:
        stated = [item.attrs["alpha"] for item in (*data.values(), data) if "alpha" in item.attrs]
        if not stated:
            raise ValueError("the file does not state its intervals' level: add --alpha")
        alpha = float(stated[0])
    result = data if obs is None else conformal.evaluate(data, obs, alpha=alpha, dim=())
    return plot.coverage(result, alpha=alpha)


def _diagnostic(kind: str, members: xr.DataArray, obs: xr.DataArray) -> Figure:
    import fastuq as fq
    from fastuq._labels.roles import member_dim

    forecast = fq.Samples(members, member_dim(members, cure="name it with --member-dim"))
    if kind == "rank":
        return fq.plot.rank_histogram(fq.diagnostics.rank_histogram(forecast, obs))
    if kind == "pit":
        return fq.plot.pit_histogram(fq.diagnostics.pit_histogram(forecast, obs))
    if kind == "spread-skill":
        return fq.plot.spread_skill(fq.diagnostics.spread_skill(forecast, obs, bins=10))
    curve = fq.diagnostics.retention_curve(fq.score(forecast, obs), fq.entropy(forecast))
    return fq.plot.retention_curve(curve)
