"""Find the results in a report of `verify`, and draw them as charts and maps."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastuq._base.messages import advice
from fastuq._labels.frame import Frame
from fastuq._labels.roles import TIME_ROLES, VERTICAL_ROLES, names_with_role, role_in
from fastuq._labels.windows import Fields
from fastuq._verify.averaging import is_place
from fastuq._verify.metrics import COST_RATIO
from fastuq._verify.report import MODEL, START, results_by_variable, results_of
from fastuq.plot import _captions, _charts, _maps
from fastuq.plot._arrays import NEVER_POOLED, grouped
from fastuq.plot._charts import Chart, Panel, Scale, Series, draw, guide, looks
from fastuq.plot._diagnostics import histogram_chart
from fastuq.plot._grids import MOST_NAMED_STATIONS, Colouring

ENDS = ("_lower", "_upper")
# How the names of the results of events begin.
_OF_EVENTS = ("brier", "roc", "economic", "hit_rate", "false_alarm", "frequency", "ets", "sedi")
_BIN = "probability_bin"
_CONSISTENCY = 0.9
# The references that are no model have scores of their own, with these colours and dashes.
_BASELINES = {"climatology": ("black", ":"), "persistence": ("#777777", "--")}


def by_variable(report: xr.Dataset) -> dict[str, xr.Dataset]:
    """Each variable's results in order of lead time, less the lead times that have no case."""
    report = results_of(report)
    counts = [field for name, field in report.items() if str(name).split("_")[-1] == "count"]
    for dim in set(names_with_role(report, "lead")) & set(report.dims):
        used = np.any([(n > 0).any(set(n.dims) - {dim}) for n in counts if dim in n.dims], axis=0)
        report = (report.isel({dim: used}) if used.any() else report).sortby(dim)
    return results_by_variable(report)


def full_name(variable: str, metric: str) -> str:
    return f"{variable}_{metric}" if variable else metric


def find(report: xr.Dataset, name: str | None, needed: str = "") -> tuple[xr.Dataset, str]:
    """The first result that fits `name`: all the results of its variable, and its own name.

    `name` is a result, a variable, or both as in "t2m_crps". If only the result `needed` will do,
    such as "brier_count", it goes by its first word.
    """
    variables = by_variable(report)
    for variable, results in variables.items():
        for held in (each for each in map(str, results) if needed in ("", each)):
            word = held.partition("_")[0] if needed else held
            if name in (None, variable, word, full_name(variable, word)):
                return results, held
    names = dict.fromkeys(str(held) for results in variables.values() for held in results)
    if needed and needed not in names:
        metric = advice("the metric ", "--metric ") + needed.partition("_")[0]
        raise ValueError(f"the report has no {needed!r}; verify with {metric}")
    owners = f", for {', '.join(variables)}" * any(variables)
    raise ValueError(f"the report has no {name!r}, only {', '.join(names)}{owners}")


def result(results: xr.Dataset, name: str) -> xr.DataArray:
    """One result, without the vertical levels that only other variables have."""
    array = results[name]
    if "threshold" in array.coords and "comparison" not in array.threshold.attrs:
        array = array.assign_coords(threshold=array.threshold.assign_attrs(comparison=">"))
    if "threshold" not in array.dims and not name.startswith(_OF_EVENTS):
        array = array.drop_vars("threshold", errors="ignore")  # A lone one labels every result.
    for dim in array.dims:
        if role_in(array, dim) in VERTICAL_ROLES and array.notnull().any():
            array = array.dropna(dim, how="all")
    return array.squeeze([dim for dim in array.dims if array.sizes[dim] == 1 and dim != MODEL])


def beside(array: xr.DataArray, results: xr.Dataset, name: str) -> xr.DataArray:
    """Another result on the labels of `array`. It is NaN if the report lacks it."""
    if name not in results:
        return array * np.nan
    other = results[name]
    other = other.sel({dim: array[dim].values for dim in other.indexes if dim in array.coords})
    return array.copy(data=other.squeeze().variable.set_dims(array.sizes))


def is_skill(array: xr.DataArray) -> bool:
    return "reference" in array.attrs and str(array.name).endswith("_skill")


def time_dim(array: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The dimension of lead times, or else of other times, if there are several."""
    timed = [d for d in array.dims if role_in(array, d) in TIME_ROLES and array.sizes[d] > 1]
    return min(timed, key=lambda dim: role_in(array, dim) != "lead", default=None)


def many_places(results: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The dimensions of a grid or of stations, if there are too many to show each by its name."""
    frame = Frame.of(results)
    places = [dim for dim in results.dims if is_place(frame, dim)]
    return places if math.prod(results.sizes[dim] for dim in places) > MOST_NAMED_STATIONS else []


def at_few_leads(array: Fields) -> Fields:
    """The first, middle and last lead times."""
    if (dim := time_dim(array)) is None or role_in(array, dim) != "lead":
        return array
    return array.isel({dim: sorted({0, (array.sizes[dim] - 1) // 2, array.sizes[dim] - 1})})


def period(report: xr.Dataset) -> str:
    """The init times that a report covers, or its dates if it has no lead time."""
    if START not in report.coords:
        return ""
    kind = "init time" if names_with_role(report, "lead") else "period"
    return f"{kind} {_captions.span(report[START].variable)}"


def scores(report: xr.Dataset, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Draw one result against lead time: a line for each model, a panel for each region or group.

    `metric` is one of the report's variables, by default the first. A skill gets its confidence
    interval, and is cut off at −100 %. A score gets those of climatology and persistence, if they
    were references. Panels share their scale, unless they differ in vertical level or threshold.
    "economic_value" is drawn against the cost ratio, at the first, middle and last lead time.
    """
    return draw(score_chart(*find(report, metric), one_panel=ax is not None), ax, period(report))


def score_chart(results: xr.Dataset, name: str, *, one_panel: bool = False) -> Chart:
    array = result(results, name)
    others = [dim for dim in array.dims if dim not in (MODEL, "threshold", "reference")]
    along = time_dim(array) or max(others or array.dims, key=array.sizes.__getitem__, default=None)
    if COST_RATIO in array.dims:
        along, array = COST_RATIO, at_few_leads(array)
    if along is None:
        raise ValueError(f"{name} is a single value, so there is no picture")
    is_ordered = array[along].dtype.kind in "fiumM"
    array = array.sortby(along) if is_ordered else array
    line_dims = [dim for dim in array.dims if dim != along and (dim == MODEL or one_panel)]
    panel_dims = [dim for dim in array.dims if dim not in (along, *line_dims)]
    styles = dict(zip(_line_names(array, line_dims), looks(), strict=False))

    def laid_out(suffix: str) -> np.ndarray:
        return grouped(beside(array, results, name + suffix), panel_dims, line_dims, [along])

    values = laid_out("")
    for baseline, look in _BASELINES.items():
        if f"{name}_{baseline}" in results and set(line_dims) <= {MODEL}:
            styles[baseline] = look
            values = np.concatenate([values, laid_out(f"_{baseline}")[:, :1]], axis=1)
    bands = np.stack([laid_out(end) for end in ENDS], axis=2) if is_skill(array) else None
    x, x_scale = _charts.coordinate_scale(array[along])
    kind: _charts.Kind = "line" if is_ordered or x.size > _charts.MOST_DOTS else "dots"
    scales = _scale_numbers(array, panel_dims)
    axis_name = _captions.with_units(_captions.metric_title(name), array)
    panels = []
    for at, heading in enumerate(_captions.combinations(array, panel_dims)):
        series = [
            Series(line, x, values[at, n], *look, kind, None if bands is None else bands[at, n])
            for n, (line, look) in enumerate(styles.items())
        ]
        shared = scales == scales[at]
        y_scale = _charts.value_scale(axis_name, values[shared])
        if bands is not None:
            series.append(guide("", x_scale.limits, [0, 0]))
            y_scale = _skill_scale(values[shared], bands[shared])
        panels.append(Panel(heading, series, x_scale, y_scale))
    title = _captions.sentence(array.attrs.get("long_name", name))
    return Chart(title, _notes(array, along), panels)


def _scale_numbers(array: xr.DataArray, panel_dims: Sequence[Hashable]) -> np.ndarray:
    """A number for each panel, which is the same for those whose values are comparable."""
    own = [d for d in panel_dims if d == "threshold" or role_in(array, d) in VERTICAL_ROLES]
    shape = [array.sizes[dim] if dim in own else 1 for dim in panel_dims]
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return np.broadcast_to(numbers, [array.sizes[dim] for dim in panel_dims]).ravel()


def _skill_scale(values: np.ndarray, bands: np.ndarray) -> Scale:
    scale = _charts.value_scale("skill", values.clip(-1), bands.clip(-1), 0)
    return scale._replace(ticks={at: f"{100 * at:g} %" for at in scale.labelled_ticks()})


def reliability(report: xr.Dataset, metric: str = "brier", *, ax: Axes | None = None) -> Figure:
    """Draw how often an event happened against its forecast probability. The diagonal is ideal.

    The report needs the metric "brier"; for a Dataset's variable, `metric` is as "t2m_brier". Each
    model has a line, and each threshold and region a panel. Lead times, places and groups are
    pooled by their counts, and probabilities into tenths. A dot's area shows its count.

    A reliable forecast stays within the dark vertical bars 9 times in 10, if the cases are
    independent. Neighbouring places and lead times are not, so the pale bars count at most one
    case for each init time.
    """
    results, _ = find(report, metric, "brier_count")
    chart = reliability_chart(
        results, NEVER_POOLED, report.sizes.get(START), one_panel=ax is not None
    )
    return draw(chart, ax, period(report))


def reliability_chart(
    results: xr.Dataset, apart: Sequence[Hashable], dates: int | None, *, one_panel: bool = False
) -> Chart:
    """Reliability diagrams of so many `dates`. The dimensions `apart` are not pooled."""
    from scipy.stats import binom

    array = result(results, "brier_forecast")
    kept = [dim for dim in array.dims if dim == MODEL or dim in apart]
    line_dims = [dim for dim in kept if dim == MODEL or one_panel]
    panel_dims = [dim for dim in kept if dim not in line_dims]
    pooled = [dim for dim in array.dims if dim not in (*kept, _BIN)]
    forecast, observed, count = (
        grouped(beside(array, results, f"brier_{part}"), panel_dims, line_dims, [*pooled, _BIN])
        for part in ("forecast", "observed", "count")
    )
    panels = []
    for at, heading in enumerate(_captions.combinations(array, panel_dims)):
        series = [guide("ideal", [0, 1], [0, 1])]
        for n, (line, look) in enumerate(zip(_line_names(array, line_dims), looks(), strict=False)):
            cases, x, y = _in_tenths(count[at, n], forecast[at, n], observed[at, n])
            for independent in (cases, np.minimum(cases, dates or np.inf)):  # Dark where both are.
                bars = np.array(binom.interval(_CONSISTENCY, independent, x.clip(0, 1)))
                series.append(Series("", x, x * np.nan, *look, "dots", bars / independent))
            series.append(Series(line, x, y, *look, counts=cases))
        scales = Scale("forecast probability", (0, 1)), Scale("observed frequency", (0, 1))
        panels.append(Panel(heading, series, *scales))
    notes = [_pooled_note(array, pooled), *_notes(array)]
    return Chart(about("Reliability", results), notes, panels, is_square=True)


def _in_tenths(count: np.ndarray, *means: np.ndarray) -> list[np.ndarray]:
    """Counts and means, pooled by the nearest tenth of the first. A bin per member is too many."""
    used = (count > 0) & ~np.isnan(means[0])
    # By twentieths first, so that the bin around 0.75 goes the same way in every part.
    tenth = np.unique(np.ceil(np.round(20 * means[0][used]) / 2), return_inverse=True)[1]
    cases = np.bincount(tenth, count[used])
    return [cases, *(np.bincount(tenth, (count * each)[used]) / cases for each in means)]


def roc(report: xr.Dataset, metric: str = "roc", *, ax: Axes | None = None) -> Figure:
    """Draw the hit rate against the false alarm rate, for every probability at which one could act.

    The report needs the metric "roc"; for a Dataset's variable, `metric` is as "t2m_roc". Each
    model has a line. Each threshold, region and group has a panel at the first, middle and last
    lead time. A grid, or over 16 stations, is pooled by the counts of cases.
    """
    return draw(roc_chart(find(report, metric, "roc_area")[0]), ax, period(report))


def roc_chart(results: xr.Dataset) -> Chart:
    results, places = at_few_leads(results), many_places(results)
    notes = [_pooled_note(results["count"], places)]
    results = _pooled_roc(results, places) if places else results
    hits = result(results, "roc_hit_rate")
    line_dims = [dim for dim in hits.dims if dim == MODEL]
    panel_dims = [dim for dim in hits.dims if dim not in (MODEL, "roc_point")]
    x, y = (
        grouped(beside(hits, results, f"roc_{part}"), panel_dims, line_dims, ["roc_point"])
        for part in ("false_alarm_rate", "hit_rate")
    )
    area = -np.trapezoid(y, x)
    panels = []
    for at, heading in enumerate(_captions.combinations(hits, panel_dims)):
        series = [guide("no skill", [0, 1], [0, 1])]
        for n, (line, look) in enumerate(zip(_line_names(hits, line_dims), looks(), strict=False)):
            remark = "(undefined)" if np.isnan(area[at, n]) else f"{area[at, n]:z.2f}"
            series.append(Series(line, x[at, n], y[at, n], *look, remark=remark))
        scales = Scale("false alarm rate", (-0.02, 1.02)), Scale("hit rate", (0, 1.02))
        panels.append(Panel(heading, series, *scales))
    title = about("ROC curve and its area", results)
    return Chart(title, [*notes, *_notes(hits)], panels, is_square=True)


def _pooled_roc(results: xr.Dataset, places: Sequence[Hashable]) -> xr.Dataset:
    """The curves of all the places' cases together."""
    events = (results["count"] * results["roc_base_rate"]).fillna(0)
    cases = {"roc_hit_rate": events, "roc_false_alarm_rate": results["count"] - events}
    return results.assign({n: results[n].weighted(each).mean(places) for n, each in cases.items()})


def pooled_histograms(results: xr.Dataset, kind: str, apart: Sequence[Hashable]) -> Chart:
    """A report's `rank` or `pit`. All but the dimensions `apart` are pooled by their counts."""
    array = result(results, kind)
    panel_dims = [dim for dim in array.dims if dim == MODEL or dim in apart]
    pooled = [dim for dim in array.dims if dim not in (*panel_dims, f"{kind}_bin")]
    count = beside(array, results, "count")
    chart = histogram_chart(array.weighted(count.fillna(0)).mean(pooled), kind, panel_dims)
    notes = [_pooled_note(array, pooled), *_notes(array)]
    return Chart(about(chart.title, results), notes, chart.panels)


def report_map(
    array: xr.DataArray,
    covered: str,
    log: bool = False,
    limits: tuple[float, float] | None = None,
    coastlines: bool = True,
) -> Figure:
    """Map a result over the period `covered`. Skill and bias are white at 0."""
    if is_skill(array) and array.sizes.get(MODEL, 1) > 1:
        reference = np.ravel(array.coords.get("reference", array.attrs["reference"]))
        array = array.drop_sel({MODEL: reference if reference.size == 1 else []}, errors="ignore")
    is_bias = array.name == "bias" and not log
    colours: str | Colouring = "RdBu_r" if is_bias else "viridis"
    if is_skill(array):
        colours = "RdBu" if log or limits else _maps.SKILLS
    return _maps.draw_field(
        array, colours, log=log, limits=limits, centred=is_bias, note=covered, coastlines=coastlines
    )


def _line_names(array: xr.DataArray, dims: Sequence[Hashable]) -> list[str]:
    return [name or "forecast" for name in _captions.combinations(array, dims)]


def _pooled_note(array: xr.DataArray, dims: Sequence[Hashable]) -> str:
    return f"pooled over {_captions.listed(array, dims)}" if dims else ""


def _notes(array: xr.DataArray, along: Hashable = None) -> list[str]:
    """The labels that the whole chart is of, and that no axis, line or panel names."""
    single = _captions.without_dims(array)
    is_timed = along is not None and along == time_dim(array)
    return [*_captions.fixed_labels(single), *([] if is_timed else _captions.times(single))]


def about(title: str, results: xr.Dataset) -> str:
    """A title with the quantity that was verified."""
    counted = results["count"].attrs.get("long_name", "") if "count" in results else ""
    return ": ".join(filter(None, [title, counted.partition("cases of ")[2]]))
