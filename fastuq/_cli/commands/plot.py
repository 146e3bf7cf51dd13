"""`fastuq plot`: a picture of a result, or a diagnostic of a forecast."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from fastuq._cli import flags
from fastuq._cli.options import PlotOptions
from fastuq._cli.parser import Commands, Summary, UsageError, new_command

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fastuq._io.writing.destination import Destination

_EXAMPLES = """
    fastuq plot uncertainty.nc -o maps.png
    fastuq plot crps.nc --select step=48h -o crps.png
    fastuq plot report.nc -o report.html
    fastuq plot report.nc -o scorecard.png
    fastuq plot report.nc --var rmse --select region=europe -o rmse.png
    fastuq plot predicted.nc -o probabilities.png
    fastuq plot intervals.nc --obs obs.nc -o coverage.png
    fastuq plot intervals.nc predicted.nc --obs obs.nc --select station=Oslo -o plume.png
    fastuq plot forecast.nc --obs obs.nc --kind rank -o ranks.png
"""
_KINDS = (
    *("uncertainty", "map", "probability", "width", "coverage", "plume"),
    *("rank", "pit", "spread-skill", "retention", "scorecard", "scores", "reliability", "roc"),
)


def add_parser(subparsers: Commands) -> None:
    summary = "draw a result, or a diagnostic of a forecast"
    parser = new_command(
        subparsers, "plot", summary=summary, examples=_EXAMPLES, run=run, options=PlotOptions
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a command's output, or a forecast")
    formats = ".png, .pdf or .svg; or .html, for a whole report as one page"
    add("-o", "--output", type=Path, required=True, metavar="PICTURE", help=formats)
    add("--overwrite", action="store_true", help="replace PICTURE if it exists")
    add("--kind", choices=_KINDS, help="default: what suits the file and the other flags")
    add(
        "--var",
        dest="field",
        metavar="NAME",
        help="a variable, or the prefix of a result such as t2m_crps",
    )
    add("--member-dim", metavar="NAME", help="the dimension of members, where its name is unusual")
    add("--select", **flags.MANY, metavar="NAME=LABELS", help="take a part; the rest is averaged")
    flags.add_table(parser)
    flags.add_window(parser)
    add("--alpha", type=float, help="the intervals' miscoverage, if the file does not state it")
    add("--log", action="store_true", help="with --kind map: a logarithmic colour scale")
    ends = "with --kind map: the ends of the colour scale, so that two pictures can share it"
    add("--limits", type=float, nargs=2, metavar=("LOW", "HIGH"), help=ends)
    add("--no-coastlines", action="store_true", help="draw none, though cartopy is installed")
    add("--title", help="a title above the picture")
    add(
        "--memory",
        type=flags.size,
        default="2GB",
        metavar="SIZE",
        help="the most data to hold at once (default 2GB)",
    )
    flags.add_observations(parser, required=False)


def run(args: PlotOptions) -> Summary:
    from fastuq import plot
    from fastuq._base.files import writing
    from fastuq._cli.pictures import draw, open_report
    from fastuq._io.reading.paths import resolve_paths
    from fastuq._io.writing.destination import claim

    is_page = args.output.suffix.lower() == ".html"
    if is_page and (args.kind or args.field or args.log or args.limits):
        raise UsageError("a page holds the whole report: leave out --kind, --var, --log, --limits")
    inputs = resolve_paths([*args.files, *(args.obs or [])])
    with claim(args.output, inputs, overwrite=args.overwrite) as destination:
        prepare_drawing(args.output)
        if is_page:
            report, kind = open_report(args, "an HTML page"), "page"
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
    import matplotlib
    from matplotlib.backend_bases import FigureCanvasBase

    matplotlib.use("agg")
    if path.suffix[1:].lower() not in ("html", *FigureCanvasBase.get_supported_filetypes()):
        raise ValueError(f"{path}: a picture's name must end in a format such as .png or .pdf")


def save(figure: Figure, output: Destination, dpi: int = 130, title: str | None = None) -> None:
    """Write a picture, and free its figure."""
    import matplotlib.pyplot as plt

    from fastuq._base.files import writing

    metadata = None if title is None else {"Title": title}
    suffix = output.path.suffix[1:]
    with output.replacing() as partial, writing(output.path):
        figure.savefig(partial, format=suffix, dpi=dpi, bbox_inches="tight", metadata=metadata)
    plt.close(figure)
