"""`fastuq plot`: a picture of a result, or a diagnostic of a forecast."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from fastuq import plot
from fastuq._base.files import writing
from fastuq._cli.command_options import PlotOptions
from fastuq._cli.options import Summary, UsageError
from fastuq._cli.pictures import draw, open_report
from fastuq._io.reading.paths import resolve_paths
from fastuq._io.writing.destination import Destination, claim


def run(args: PlotOptions) -> Summary:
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
