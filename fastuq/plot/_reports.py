"""Pictures of a report of `verify`: scores against lead, a scorecard, a reliability diagram."""

import itertools
import math
import textwrap
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fastuq._base.messages import advice
from fastuq._labels.roles import TIME_ROLES, is_grid_mapping, role
from fastuq._verify.climatology import CLIMATOLOGY
from fastuq._verify.report import results_of
from fastuq.plot import _common

_MOST_ROWS, _MOST_COLUMNS = 150, 80


def scores(report: xr.Dataset, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Draw one result against lead: a line for each model, a panel for each region or group.

    `metric` is one of the report's variables, by default the first. A skill gets its interval, and
    a score that of climatology, if that was the reference.
    """
    results = _with_cases(report)
    name = metric or str(next(iter(results.data_vars)))
    along = _along(_result(results, name))
    is_ordered = results[along].dtype.kind in "fiumM"
    if is_ordered and along in results.coords:
        results = results.sortby(along)
    array = _result(results, name)
    lines = [dim for dim in array.dims if dim != along and (dim == "model" or ax is not None)]
    panels = _common.series(array, [dim for dim in array.dims if dim not in (along, *lines)])
    axes = [ax] if ax else _common.new_axes(len(panels), (6.4, 4.2) if len(panels) == 1 else (4, 3))
    title = str(array.attrs.get("long_name", name))
    for each, (heading, panel) in zip(axes, panels, strict=True):
        x, drawn = _common.axis_values(each, array[along]), []
        is_line = is_ordered or x.size > 60
        for (label, line), (colour, dashes) in zip(
            _common.series(array, lines), _looks(), strict=False
        ):
            style = "." * (x.size <= 60) + dashes if is_line else "o" if dashes == "-" else "s"
            values = array.isel(panel | line)
            drawn += each.plot(x, values, style, color=colour, label=label or "forecast")
            if f"{name}_lower" in results:
                lower, upper = (
                    results[f"{name}_{end}"].isel(panel | line, missing_dims="ignore").squeeze()
                    for end in ("lower", "upper")
                )
                if is_line:
                    each.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
                else:
                    each.vlines(x, lower, upper, color=colour, alpha=0.4, linewidth=3)
        if f"{name}_{CLIMATOLOGY}" in results and set(lines) <= {"model"}:
            usual = _result(results, f"{name}_{CLIMATOLOGY}").isel(panel).variable
            usual = usual.set_dims({along: x.size})
            drawn += each.plot(x, usual, "k:" if is_line else "kx", label=CLIMATOLOGY)
        if (lines or len(drawn) > 1) and each is axes[0]:
            _common.legend(each, drawn)
        if each is not axes[0]:
            each.sharey(axes[0])
        each.set_ylabel(_common.with_units(name, array))
        _common.tidy(each, textwrap.fill(heading, 36) or _sentence(title), _single_labels(array))
    figure = _common.figure_of(axes[0])
    if len(panels) > 1:
        figure.suptitle(_sentence(title), parse_math=False)
    return figure


def scorecard(report: xr.Dataset, metrics: Sequence[str] | None = None) -> Figure:
    """Draw each model's skill against the reference: a column for each lead, a row for the rest.

    Blue is better than the reference and red is worse. A triangle marks a real difference, one
    whose confidence interval excludes 0, and a question mark a skill that has no interval.
    `metrics` are scores such as "crps"; by default, all.
    """
    results = _with_cases(report)
    skills = _skills(results, metrics)
    first = next(iter(skills.values()))
    unshared = {dim for dim in first.dims for each in skills.values() if dim not in each.dims}
    along = _along(first.isel(dict.fromkeys(unshared, 0)), required=False)
    reference, level = first.attrs["reference"], first.attrs.get("confidence")
    models = [m for m in results.indexes.get("model", [None]) if m != reference]
    if not models:
        raise ValueError(f"the report has no model besides its reference {reference!r}")
    labels = [_single_labels(each) for each in skills.values()]
    notes = [label for label in labels[0] if all(label in each for each in labels)]
    cards = [
        _card(results if m is None else results.sel(model=m), list(skills), along, notes)
        for m in models
    ]
    names, values = cards[0][0], np.stack([card[1] for card in cards])
    rows, columns = values.shape[-2:]
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS:
        raise ValueError(
            f"a scorecard of {rows} rows and {columns} columns is too large; choose a part with "
            + advice(".sel", "--select")
        )
    finite = np.abs(values[:, 0][np.isfinite(values[:, 0])])
    reach = max(float(np.percentile(finite, 90)), 0.01) if finite.size else 0.1
    width = max(0.36 * columns, 2)
    size = 1.6 + 0.07 * max(map(len, names)) + width, 1.7 + 0.27 * rows
    untested = ~np.isnan(values[:, 0]) & np.isnan(values[:, 1]) & (level is not None)
    axes = _common.new_axes(len(models), size)
    for ax, model, (skill, lower, upper), unknown in zip(
        axes, models, values, untested, strict=True
    ):
        skill = np.where(np.isneginf(skill), -reach, skill)  # imshow takes infinity for missing.
        cells = ax.imshow(skill, "RdBu", Normalize(-reach, reach), aspect="auto")
        cells.set_cmap(cells.get_cmap().with_extremes(bad="0.55"))
        for real, marker, meaning in ((lower > 0, "^", "better"), (upper < 0, "v", "worse")):
            row, column = np.nonzero(real)
            ax.scatter(
                column,
                row,
                22,
                "white",
                marker=marker,
                edgecolors="black",
                linewidths=0.6,
                label=meaning,
            )
        for down, across in np.argwhere(unknown):
            ink = "white" if abs(skill[down, across]) > 0.6 * reach else "black"
            ax.text(across, down, "?", color=ink, size="small", ha="center", va="center")
        _dress_card(ax, names, None if along is None else results[along])
        title = f"{model or 'The forecast'} against {reference}"
        _common.set_titles(ax, textwrap.fill(title, int(16 * width)), notes)
    figure = _common.figure_of(axes[0])
    figure.colorbar(
        cells,
        ax=axes,
        format=PercentFormatter(1, decimals=0 if reach > 0.05 else 1),
        label="skill",
        extend="both",
        aspect=max(rows, 8),
        fraction=0.05,
        pad=0.02,
    )
    note = (
        "no test of the differences was made"
        if level is None
        else f"▲ better, ▼ worse, at {100 * level:g} % confidence; the rest may be chance"
    )
    if untested.any():
        note += "\n?: not tested, for too few starts or an infinite score"
    if np.isnan(values[:, 0]).any():
        note += "\ngrey: no case, a negative score, or a reference score of 0"
    figure.supxlabel(note, fontsize="small", color="0.35")
    return figure


def reliability(report: xr.Dataset, metric: str = "brier", *, ax: Axes | None = None) -> Figure:
    """Draw how often an event happened against its forecast probability. The diagonal is ideal.

    The report needs the metric "brier"; for a Dataset's variable, `metric` is as "t2m_brier". Each
    model has a line, and each threshold a panel. Leads, regions and groups are pooled. A dot's area
    shows its share of the cases.
    """
    results = results_of(report)
    forecast, observed, count = (
        _result(results, f"{metric}_{part}") for part in ("forecast", "observed", "count")
    )
    lines = [dim for dim in count.dims if dim == "model" or (dim == "threshold" and ax is not None)]
    kept = [dim for dim in count.dims if dim in ("model", "threshold")]
    pooled = [dim for dim in count.dims if dim not in kept and dim != "probability_bin"]
    # Ensembles have a bin for each member, which are too many to read.
    tenth = (forecast * 10 + 1e-6).round()  # Rounding must not split 0.75 in two.
    weights = xr.concat([count.where(tenth == step, 0) for step in range(11)], "tenth")
    cases = weights.sum([*pooled, "probability_bin"])
    x, y = (
        (each * weights).sum([*pooled, "probability_bin"]) / cases.where(cases > 0)
        for each in (forecast, observed)
    )
    panels = _common.series(count, [dim for dim in kept if dim not in lines])
    axes = [ax] if ax else _common.new_axes(len(panels), (4.6, 4.5))
    for each, (heading, panel) in zip(axes, panels, strict=True):
        drawn = each.plot([0, 1], [0, 1], "k--", linewidth=1, label="calibrated")
        for (label, line), (colour, dashes) in zip(
            _common.series(count, lines), _looks(), strict=False
        ):
            at = panel | line
            used = cases.isel(at).values > 0
            points = x.isel(at).values[used], y.isel(at).values[used]
            drawn += each.plot(*points, dashes, color=colour, label=label or "forecast")
            each.scatter(
                *points,
                6 + 300 * cases.isel(at).values[used] / max(int(cases.isel(at).sum()), 1),
                colour,
                clip_on=False,
                zorder=3,
            )
        each.set(
            xlim=(0, 1),
            ylim=(0, 1),
            aspect=1,
            xlabel="forecast probability",
            ylabel="observed frequency",
        )
        _common.legend(each, drawn, "upper left")
        notes = [f"pooled over {', '.join(map(str, pooled))}"] if pooled else []
        title = ", ".join(filter(None, ["Reliability", heading]))
        _common.tidy(each, title, [*_single_labels(count), *notes])
    return _common.figure_of(axes[0])


def _with_cases(report: xr.Dataset) -> xr.Dataset:
    """The results, less the leads that some model lacks, at which every line would break."""
    results = results_of(report)
    counts = [field for name, field in results.items() if str(name).split("_")[-1] == "count"]
    for dim in results.dims:
        along = [count for count in counts if dim in count.dims]
        if along and role(dim, results.coords.get(dim)) == "lead":
            used = np.any([(n > 0).any(set(n.dims) - {dim}) for n in along], axis=0)
            results = results.isel({dim: used}) if used.any() else results
    return results


def _single_labels(result: xr.DataArray) -> list[str]:
    """The one lead, region, level and so on that a whole picture is of, and that no axis names."""
    return [
        _common.label(coord.expand_dims("one"), 0)
        for coord in result.coords.values()
        if not coord.ndim and not is_grid_mapping(coord.variable)
    ]


def _looks() -> Iterator[tuple[str, str]]:
    """A colour and a line style for each series, so that no two look alike."""
    return ((colour, dashes) for dashes in ("-", "-.") for colour in _common.SERIES_COLOURS)


def _result(results: xr.Dataset, name: str) -> xr.DataArray:
    if name not in results.data_vars:
        raise ValueError(
            f"the report has no {name!r}, only {', '.join(map(str, results.data_vars))}"
        )
    array = results[name]
    if "brier" not in name and "threshold" not in array.dims:  # A lone one labels every result.
        array = array.drop_vars("threshold", errors="ignore")
    return array.squeeze([dim for dim in array.dims if array.sizes[dim] == 1 and dim != "model"])


def _along(array: xr.DataArray, *, required: bool = True) -> Hashable | None:
    """The dimension for the x axis: the lead, else another time, else the longest but `model`."""
    roles = {dim: role(dim, array.coords.get(dim)) for dim in array.dims}
    timed = [dim for dim in array.dims if roles[dim] in TIME_ROLES]
    others = [dim for dim in array.dims if dim not in ("model", "threshold")] or (
        list(array.dims) if required else []
    )
    found = [dim for dim in timed if roles[dim] == "lead"] or timed or others
    if not found and required:
        raise ValueError(f"{array.name} is a single value, so there is no picture")
    return max(found, key=array.sizes.__getitem__, default=None)


def _skills(results: xr.Dataset, metrics: Sequence[str] | None) -> dict[str, xr.DataArray]:
    offered = [
        str(n).removesuffix("_skill")
        for n, v in results.data_vars.items()
        if "reference" in v.attrs and str(n).endswith("_skill")
    ]
    if not offered:
        raise ValueError(
            f"a scorecard needs skills; verify with {advice('reference=', '--reference')}"
        )
    wanted = (
        offered if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)
    )
    if unknown := [name for name in wanted if name not in offered]:
        raise ValueError(
            f"the report has no skill for {unknown[0]!r}, only for {', '.join(offered)}"
        )
    return {name: _result(results, f"{name}_skill") for name in wanted}


def _card(
    results: xr.Dataset, metrics: Sequence[str], along: Hashable | None, notes: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """One model's row names, and its skill, lower and upper ends as (3, row, column).

    The names leave out the labels that `notes` give for all rows.
    """
    names, blocks = [], []
    for metric in metrics:
        skill = _result(results, f"{metric}_skill")
        ends = (results.get(f"{metric}_skill_{end}", skill * np.nan) for end in ("lower", "upper"))
        rows = [dim for dim in skill.dims if dim != along]
        order = [*rows, *([] if along is None else [along])]
        shape = math.prod(skill.sizes[dim] for dim in rows), -1
        blocks.append(
            [each.transpose(*order, ...).values.reshape(shape) for each in (skill, *ends)]
        )
        if shape[0] <= _MOST_ROWS:
            labels = [
                [_common.label(skill[dim], at) for at in range(skill.sizes[dim])] for dim in rows
            ]
            own = [
                each
                for each in _single_labels(skill.drop_vars("model", errors="ignore"))
                if each not in notes
            ]
            names += [", ".join([metric, *own, *each]) for each in itertools.product(*labels)]
    return names, np.concatenate(blocks, axis=1)


def _dress_card(ax: Axes, rows: Sequence[str], columns: xr.DataArray | None) -> None:
    labels = [""] if columns is None else [_common.label(columns, at) for at in range(columns.size)]
    upright = max(map(len, labels)) <= 4
    ax.set_xticks(range(len(labels)), labels, rotation=0 if upright else 90, parse_math=False)
    ax.set_yticks(range(len(rows)), rows, parse_math=False)
    ax.set_xticks(np.arange(len(labels) + 1) - 0.5, minor=True)
    ax.set_yticks(np.arange(len(rows) + 1) - 0.5, minor=True)
    ax.grid(which="minor", color="white", linewidth=1.5)
    ax.tick_params(which="both", length=0, labelsize="small")
    ax.spines[:].set_visible(False)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
