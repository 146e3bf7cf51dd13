"""A report's numbers as tables, and its skills as a scorecard."""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from fastuq._base.messages import advice
from fastuq._verify.report import MODEL
from fastuq.plot import _captions, _reports
from fastuq.plot._arrays import grouped
from fastuq.plot._charts import GREY, add_titles, check_count, new_axes
from fastuq.plot._maps import SKILL_EDGES, SKILLS
from fastuq.plot._reports import ENDS, by_variable, full_name, is_skill, period, time_dim

_MOST_ROWS, _MOST_COLUMNS = 150, 80
_NO_SKILL = "#bbbbbb"


class Row(NamedTuple):
    variable: str
    metric: str
    units: str
    labels: str
    values: np.ndarray
    """One for each column. A skill has three: itself, and the ends of its confidence interval."""

    @property
    def title(self) -> str:
        score = f"{self.variable} {_captions.metric_title(self.metric)}".strip()
        return f"{score}, {self.labels}" if self.labels else score


class ResultTable(NamedTuple):
    title: str
    notes: list[str]
    """The labels that all rows share."""
    column_title: str
    columns: list[str]
    rows: list[Row]


def table(
    title: str, arrays: Sequence[tuple[str, xr.DataArray]], columns: xr.DataArray
) -> ResultTable:
    """A row for each variable's result, at each combination of its labels besides `columns`."""
    along, rows = columns.name, []
    fixed = [_captions.fixed_labels(_captions.without_dims(array)) for _, array in arrays]
    notes = [label for label in fixed[0] if all(label in each for each in fixed)]
    for (variable, array), own in zip(arrays, fixed, strict=True):
        array = array if along in array.dims else array.expand_dims({along: columns.size})
        dims = [dim for dim in array.dims if dim not in (along, MODEL, "end")]
        dims += [MODEL] * (MODEL in array.dims and along != MODEL)
        values = grouped(array, dims, [along], ["end"] * ("end" in array.dims))
        for name, row in zip(_captions.combinations(array, dims), values, strict=True):
            labels = ", ".join(each for each in [*own, name] if each not in ("", *notes))
            rows.append(Row(variable, str(array.name), array.attrs.get("units", "1"), labels, row))
    heads = _captions.title_of(columns), _captions.values_as_text(columns)
    return ResultTable(title, notes, *heads, rows)


def cards(skills: Sequence[tuple[str, xr.DataArray]]) -> list[ResultTable]:
    """For each reference and model, the skills by lead time; with no lead times, by model."""
    first, found = skills[0][1], []
    along = time_dim(first)
    for reference in first.reference.values.tolist():
        models = [model for model in first[MODEL].values.tolist() if model != reference]
        for chosen in models if along else [models] if models else []:
            title = f"{chosen} against {reference}" if along else f"against {reference}"
            place = {MODEL: chosen, "reference": reference}
            arrays = [(variable, each.sel(place, drop=True)) for variable, each in skills]
            found.append(table(title, arrays, arrays[0][1][along or MODEL]))
    return found


def skills_of(variables: Mapping[str, xr.Dataset]) -> list[tuple[str, xr.DataArray]]:
    """Each variable's skills, under the names of their scores, with their intervals along `end`.

    They always have dimensions of models and of references.
    """
    return [
        (variable, _with_ends(results, str(name)))
        for variable, results in variables.items()
        for name in results
        if is_skill(results[name])
    ]


def _with_ends(results: xr.Dataset, name: str) -> xr.DataArray:
    skill = _reports.result(results, name)
    ends = (_reports.beside(skill, results, name + end) for end in ENDS)
    skill = xr.concat([skill, *ends], "end")
    for dim, label in ((MODEL, "forecast"), ("reference", skill.attrs["reference"])):
        if dim not in skill.dims:
            skill = skill.expand_dims(dim if dim in skill.coords else {dim: [label]})
    return skill.rename(name.removesuffix("_skill"))


def skill_colour(skill: float) -> tuple[str, str]:
    """The colours of a cell and of its text."""
    if np.isnan(skill):
        return _NO_SKILL, "black"
    step = bisect.bisect(SKILL_EDGES[1:-1], skill)
    return to_hex(SKILLS["cmap"](step)), "white" if not -0.25 <= skill < 0.25 else "black"


def percent(skill: float) -> str:
    """A skill as a signed percentage, with a decimal near 0 and near 100."""
    text = (
        f"{100 * skill:+z.{int(abs(skill) < 0.0995 or 0.995 <= skill < 1)}f}"
        if skill > -9.995
        else "<-999"
    )
    return "" if np.isnan(skill) else text.replace("-", "−")


def mark(lower: float, upper: float) -> str:
    """Whether a confidence interval shows a real difference, and in which direction."""
    return "▲" if lower > 0 else "▼" if upper < 0 else ""


def scorecard(report: xr.Dataset, metrics: Sequence[str] | None = None) -> Figure:
    """Draw each model's skill against each reference, in per cent, by lead time.

    Without lead times, the columns are the models. Blue is better than the reference and red is
    worse, in steps that are the same for every report. A triangle marks a real difference, one
    whose confidence interval excludes 0, and a question mark a skill that has no interval.
    `metrics` are scores such as "crps"; by default, all.
    """
    skills = _chosen_skills(report, [metrics] if isinstance(metrics, str) else metrics)
    if not (tables := cards(skills)):
        raise ValueError("the report has no model besides its reference")
    rows, columns = tables[0].rows, max(len(each.columns) for each in tables)
    check_count(len(rows), "rows", _MOST_ROWS)
    check_count(columns, "columns", _MOST_COLUMNS)
    level = skills[0][1].attrs.get("confidence")
    margin = 0.07 * max(len(row.title) for row in rows)
    size = margin + max(0.62 * columns, 3), 1.3 + 0.3 * len(rows)
    axes = new_axes(len(tables), size, across=max(1, int(14 // size[0])))
    for ax, card in zip(axes, tables, strict=True):
        _draw_card(ax, card, is_tested=level is not None)
    values = np.concatenate([row.values for card in tables for row in card.rows])
    no_skill, no_interval, _ = np.isnan(values).T
    key = ["no test of the differences was made"]
    if level is not None:
        key = [f"▲ better, ▼ worse, at {100 * level:g} % confidence", "the rest may be chance"]
    if level is not None and (no_interval & ~no_skill).any():
        key.append("? not tested, for too few init times or an infinite score")
    if no_skill.any():
        key.append("grey: no case, a negative score, or a reference score of 0")
    times = [] if time_dim(skills[0][1]) else _captions.times(skills[0][1])
    notes = [*tables[0].notes, period(report), *times, *key]
    titles = [each.title for each in tables]
    return add_titles(axes, titles, "Skill in per cent", notes)


def _chosen_skills(
    report: xr.Dataset, metrics: Sequence[str] | None
) -> list[tuple[str, xr.DataArray]]:
    offered = {
        full_name(v, str(each.name)): (v, each) for v, each in skills_of(by_variable(report))
    }
    if not offered:
        raise ValueError(
            f"a scorecard needs skills; verify with {advice('reference=', '--reference')}"
        )
    if unknown := [name for name in metrics or () if name not in offered]:
        raise ValueError(
            f"the report has no skill for {unknown[0]!r}, only for {', '.join(offered)}"
        )
    return [offered[name] for name in metrics or offered]


def _draw_card(ax: Axes, card: ResultTable, *, is_tested: bool) -> None:
    values = np.array([row.values for row in card.rows])
    skills, cmap = values[..., 0].clip(-1), SKILLS["cmap"].with_extremes(bad=_NO_SKILL)
    ax.pcolormesh(skills, cmap=cmap, norm=SKILLS["norm"], edgecolors="white", linewidth=1)
    for row, column in np.argwhere(~np.isnan(skills)):
        skill, lower, upper = values[row, column]
        text = percent(skill) + ("?" if is_tested and np.isnan(lower) else mark(lower, upper))
        ink = skill_colour(skill)[1]
        ax.text(column + 0.5, row + 0.5, text, color=ink, size="small", ha="center", va="center")
    names = [row.title for row in card.rows]
    turn = 90 * (max(map(len, card.columns)) > 8 and len(card.columns) > 3)
    ax.set_xticks(np.arange(len(card.columns)) + 0.5, card.columns, rotation=turn, parse_math=False)
    ax.set_yticks(np.arange(len(names)) + 0.5, names, parse_math=False)
    ax.set_xlabel(card.column_title, color=GREY, parse_math=False)
    ax.tick_params(length=0, labelsize="small")
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
