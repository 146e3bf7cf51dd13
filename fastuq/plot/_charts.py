"""Figures and their titles, and charts as plain numbers, which the HTML page also writes as SVG.

Users' text is drawn as it is, and never read as a formula.
"""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import matplotlib.dates as mdates
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastuq._base.messages import advice
from fastuq.plot._arrays import MOST_PANELS
from fastuq.plot._captions import DAY, counts_in_days, title_of, values_as_text, with_units

BLUE, RED, GREY = "#2c6fad", "#c8372d", "#5c5c5c"
_LETTERS_PER_INCH = 16  # Of the small print.
# Told apart with every common kind of colour vision.
_COLOURS = (BLUE, "#e08214", "#1b9e77", "#b35fa5", "#56b4e9", "#8c510a", "black", "#999999")
_MOST_NAMES, MOST_DOTS = 40, 60
Kind = Literal["line", "guide", "dots", "bars"]
"""A guide is a thin line that shows the ideal."""


class Series(NamedTuple):
    """One line, set of dots or set of bars."""

    name: str
    x: np.ndarray
    y: np.ndarray
    colour: str = BLUE
    dashes: str = "-"
    """As matplotlib spells them."""
    kind: Kind = "line"
    band: np.ndarray | None = None
    """The (2, point) ends of a shaded band around a line, or of a vertical bar at each dot."""
    counts: np.ndarray | None = None
    """The number of cases at each point, which the dots' areas show."""
    remark: str = ""
    """A figure that sums the series up, such as the area under it."""

    @property
    def dot_areas(self) -> np.ndarray:
        """In square points."""
        if self.counts is not None:
            return np.asarray(8 + 200 * self.counts / max(self.counts.sum(), 1))
        has_dots = self.kind == "dots" or (self.kind == "line" and self.x.size <= MOST_DOTS)
        return np.full(self.x.size, (30 if self.kind == "dots" else 10) * has_dots)


class Scale(NamedTuple):
    """One axis of a chart."""

    title: str
    limits: tuple[float, float]
    ticks: Mapping[float, str] | None = None
    """By default, round numbers."""

    def labelled_ticks(self) -> Mapping[float, str]:
        """The ticks within the limits."""
        ticks = self.ticks or {
            at: f"{at:g}" for at in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*self.limits)
        }
        return {at: text for at, text in ticks.items() if self.limits[0] <= at <= self.limits[1]}


class Panel(NamedTuple):
    name: str
    series: Sequence[Series]
    x: Scale
    y: Scale


class Chart(NamedTuple):
    title: str
    notes: Sequence[str]
    panels: Sequence[Panel]
    is_square: bool = False


def looks() -> Iterator[tuple[str, str]]:
    """A colour and dashes for each series, so that no two of the first 16 look alike."""
    return itertools.cycle([(colour, dashes) for dashes in ("-", "-.") for colour in _COLOURS])


def guide(name: str, x: Sequence[float], y: Sequence[float]) -> Series:
    return Series(name, np.array(x), np.array(y), "black", "--", "guide")


def value_scale(title: str, *values: np.ndarray | float) -> Scale:
    """An axis that holds all the finite values, with a margin."""
    finite = np.concatenate([np.ravel(each) for each in values]).astype(float)
    finite = finite[np.isfinite(finite)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    margin = (high - low or abs(low) or 1) / 20
    return Scale(title, (low - margin, high + margin))


def coordinate_scale(coord: xr.DataArray) -> tuple[np.ndarray, Scale]:
    """Where a coordinate's labels lie on an x axis, and that axis. Every date has its year."""
    x, title, ticks = coord.values, with_units(title_of(coord), coord), None
    if x.dtype.kind == "M":
        x = mdates.date2num(x)
        first, last = mdates.num2date(value_scale("", x).limits)
        at = mdates.AutoDateLocator(minticks=3, maxticks=7).tick_values(first, last)
        form = "%d %b\n%Y" if (at % 1 == 0).all() else "%H:%M\n%d %b\n%Y"
        ticks = {day: mdates.num2date(day).strftime(form) for day in at}
    elif x.dtype.kind == "m" and counts_in_days(x):
        x, title = x / DAY, f"{title} (days)"
    elif x.dtype.kind == "m":
        x, title = x / np.timedelta64(1, "h"), f"{title} (h)"
        hours = MaxNLocator(7, steps=[1, 1.2, 2.4, 4.8, 6, 10], integer=True)
        ticks = {at: f"{at:g}" for at in hours.tick_values(*value_scale("", x).limits)}
    elif x.dtype.kind not in "fiu":  # Names, or dates of a calendar that matplotlib lacks.
        shown = 5 if x.size > _MOST_NAMES or hasattr(x[0], "calendar") else x.size
        at = np.unique(np.linspace(0, x.size - 1, shown).round().astype(int))
        names = dict(zip(at, values_as_text(coord[at]), strict=True))
        return np.arange(x.size), Scale(title, (-0.5, x.size - 0.5), names)
    return x, value_scale(title, x)._replace(ticks=ticks)


def draw(chart: Chart, ax: Axes | None = None, note: str = "") -> Figure:
    """Draw a chart in a new figure, or its only panel on `ax`. `note` joins its small print."""
    single = len(chart.panels) == 1
    size = (4.8, 4.8) if chart.is_square else (6.4, 4.2) if single else (4.4, 3.3)
    axes = new_axes(len(chart.panels), size, ax)
    for each, panel in zip(axes, chart.panels, strict=True):
        check_count(sum(series.kind == "line" for series in panel.series), "lines")
        set_scales(each, panel.x, panel.y)
        for series in panel.series:
            _draw_series(each, series)
        if chart.is_square:
            each.set_aspect(1)
        if each is axes[0] or any(series.remark for series in panel.series):
            _add_legend(each)
    names = [panel.name for panel in chart.panels]
    return add_titles(axes, names, chart.title, [*chart.notes, note])


def set_scales(ax: Axes, x: Scale, y: Scale) -> None:
    """Dress empty axes, or widen those that hold an earlier chart."""
    limits = np.array([x.limits, y.limits])
    if ax.has_data():
        limits = np.sort(np.hstack([limits, [ax.get_xlim(), ax.get_ylim()]]))[:, [0, -1]]
    if x.ticks is not None:
        is_crowded = sum(len(text.partition("\n")[0]) + 2 for text in x.ticks.values()) > 90
        ax.set_xticks([*x.ticks], [*x.ticks.values()], rotation=90 * is_crowded, parse_math=False)
    if y.ticks is not None:
        ax.set_yticks([*y.ticks], [*y.ticks.values()])
    ax.set(xlim=limits[0], ylim=limits[1], axisbelow=True)
    ax.tick_params(labelsize="small")
    ax.grid(axis="y", color="0.92")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(x.title, parse_math=False)
    ax.set_ylabel(y.title, parse_math=False)


def _add_legend(ax: Axes) -> None:
    """A legend that shows every name as it is, even one that starts with an underscore."""
    if lines := [line for line in ax.lines if not str(line.get_label()).startswith("_child")]:
        box = ax.legend(lines, ["-"] * len(lines), fontsize="small", edgecolor="0.9")
        for text, line in zip(box.get_texts(), lines, strict=True):
            text.set(text=line.get_label(), parse_math=False)


def _draw_series(ax: Axes, series: Series) -> None:
    name, x, y, colour, dashes, kind, band, _, remark = series
    if kind == "bars":
        ax.bar(x, y, 0.9 * (x[1] - x[0] if x.size > 1 else 1), color=colour)
        return
    if band is not None and kind == "dots":
        ax.vlines(x, *band, color=colour, alpha=0.2, linewidth=3)
    elif band is not None:
        ax.fill_between(x, *band, color=colour, alpha=0.18, linewidth=0)
    ax.scatter(x, y, series.dot_areas, colour, lw=0, zorder=3, clip_on=series.counts is None)
    style, width = "o" if kind == "dots" else dashes, 0.8 if kind == "guide" else 1.5
    ax.plot(x, y, style, color=colour, lw=width, markersize=3, label=f"{name} {remark}".strip())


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
