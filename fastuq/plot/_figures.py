"""Figures and their titles. Users' text is drawn as it is, and never read as a formula."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastuq._base.messages import advice
from fastuq.plot._arrays import MOST_PANELS

BLUE, RED, GREY = "#2c6fad", "#c8372d", "#5c5c5c"
_LETTERS_PER_INCH = 16  # Of the small print.


def new_axes(
    count: int, size: tuple[float, float], given: Axes | None = None, across: int = 4
) -> list[Axes]:
    """The `given` axes, or new ones of `size` inches each, in rows of up to `across`."""
    import matplotlib.pyplot as plt

    check_count(count, "panels", MOST_PANELS if given is None else 1)
    if given is not None:
        return [given]
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    inches = size[0] * columns, size[1] * rows + 0.5 * (count > 1)
    figure = plt.figure(figsize=inches, layout="compressed")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def check_count(count: int, things: str, most: int = MOST_PANELS) -> None:
    if count > most:
        raise ValueError(
            f"the picture would need {count} {things}, and has room for {most}; choose among the "
            f"regions, thresholds or other labels with {advice('.sel', '--select')}"
        )


def label_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def add_titles(
    axes: Sequence[Axes], names: Sequence[str], title: str, notes: Sequence[str] = ()
) -> Figure:
    """Say what a picture is of: `names` for its panels, and in small print `notes` for them all."""
    figure = axes[0].figure.figure  # The whole figure, also for axes in a part of one.
    if len(axes) == 1:
        _panel_title(axes[0], ", ".join(filter(None, [title, *names])), notes)
        return figure
    for ax, name in zip(axes, names, strict=True):
        _panel_title(ax, name, [])
    letters = _LETTERS_PER_INCH * figure.get_figwidth()
    figure.suptitle(textwrap.fill(title, int(0.65 * letters)), parse_math=False)
    note = "\n".join(_small_print(notes, 0.9 * letters))
    figure.supxlabel(note, size="small", color=GREY, parse_math=False)
    return figure


def _panel_title(ax: Axes, title: str, notes: Sequence[str]) -> None:
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    letters = _LETTERS_PER_INCH * max(inches, 3)
    lines = _small_print(notes, letters)
    title = textwrap.fill(title, int(0.8 * letters))
    ax.set_title(title, loc="left", fontsize="medium", pad=7 + 10.5 * len(lines), parse_math=False)
    above_the_corner = (0, 1), (0, 4), "axes fraction", "offset points"
    ax.annotate(
        "\n".join(lines), *above_the_corner, va="bottom", size="small", color=GREY, parse_math=False
    )


def _small_print(notes: Sequence[str], letters: float) -> list[str]:
    """Notes as lines of up to so many letters, which break between notes where they can."""
    lines: list[str] = []
    for note in filter(None, notes):
        if lines and len(lines[-1]) + len(note) < letters:
            lines[-1] += f"; {note}"
        else:
            lines += textwrap.wrap(note, int(letters))
    return lines
