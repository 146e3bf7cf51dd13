"""A report of `verify` as one HTML page. The layout and all its prose are in `page.html`."""

import base64
import io
import itertools
from collections.abc import Hashable, Iterator, Sequence

import jinja2
import numpy as np
import xarray as xr

from fastuq._labels.roles import names_with_role, role_in
from fastuq._verify.metrics import BINS
from fastuq._verify.report import MODEL, START, facts
from fastuq.plot import _reports, _scorecard
from fastuq.plot._arrays import MOST_PANELS
from fastuq.plot._captions import sentence, span, typeset
from fastuq.plot._charts import Chart
from fastuq.plot._grids import find_grid
from fastuq.plot._reports import ENDS, at_few_leads, is_skill, result, time_dim

_MOST_MAPS = 12


def page(report: xr.Dataset, *, title: str | None = None, coastlines: bool = True) -> str:
    """A report of `verify` as one HTML page, which needs no network and prints well.

    It says what was compared with what, and how. It holds the scorecard, the scores by lead time,
    and all their numbers. Reliability diagrams, ROC curves, economic values, histograms and maps
    are drawn where the report has them, at the first, middle and last lead time. Regions are never
    pooled. Of a report that keeps a grid or over 16 stations, the tables give the median over those
    places, and the diagrams pool their cases.

    A chart shows up to 24 panels, a table 2,000 rows and 100 columns, and the page 12 maps. It
    says where it leaves some out; select a part of the report to see those.

    Args:
        report: The result of `verify` or `merge_reports`, or a selection of it by label.
        title: The heading, by default "Verification report".
        coastlines: As for `field`.

    Returns:
        The page's text. Save it as UTF-8.
    """
    variables, places = _reports.by_variable(report), _reports.many_places(report)
    means = {variable: _means(results, places) for variable, results in variables.items()}
    scores = [
        (variable, result(results, name))
        for variable, results in means.items()
        for name in map(str, results)
        if not name.endswith(ENDS)
    ]
    skills = _scorecard.skills_of(means)
    return _template().render(
        title=title,
        attrs=report.attrs,
        facts=facts(report),
        subjects=[_reports.about("", results) for results in variables.values()],
        leads=[span(report[name].variable) for name in names_with_role(report, "lead")],
        models=np.ravel(report.coords.get(MODEL, [])),
        places=bool(places),
        verdicts=list(_verdicts([each for _, each in _scorecard.skills_of(variables)])),
        cards=_scorecard.cards(skills) if skills else [],
        maps=_maps(list(variables.values()), _reports.period(report), coastlines),
        scores=scores,
        has_times=lambda array: time_dim(array) is not None,
        score_chart=lambda variable, array: _reports.score_chart(means[variable], array.name),
        **_diagrams(list(variables.values()), places, report.sizes.get(START)),
        numbers=_numbers([(variable, each) for variable, each in scores if not is_skill(each)]),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastuq.plot", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (_scorecard.percent, _scorecard.skill_colour, sentence, typeset, _pixels, _path)
    environment.filters |= {each.__name__.lstrip("_"): each for each in helpers}
    environment.globals |= {"mark": _scorecard.mark, "zip": zip}
    return environment.get_template("page.html")


def _means(results: xr.Dataset, places: Sequence[Hashable]) -> xr.Dataset:
    """The results that are no histograms or curves, as their median over any `places`."""
    results = results.drop_dims(BINS, errors="ignore")
    if not places:
        return results
    results = results[[name for name in results if not str(name).endswith(ENDS)]]
    results["count"] = results["count"].where(results["count"] > 0)
    return results.median(places, keep_attrs=True)


def _verdicts(arrays: Sequence[xr.DataArray]) -> Iterator[tuple[str, str, float, int, int, int]]:
    """Each model and reference, the median skill, and how many are gains, losses and tested."""
    labels = [arrays[0][dim].values.tolist() for dim in ("reference", MODEL)] if arrays else [[]]
    for reference, model in itertools.product(*labels):
        chosen = (each.sel({MODEL: model, "reference": reference}).values for each in arrays)
        skill, lower, upper = np.concatenate([each.reshape(3, -1) for each in chosen], axis=1)
        if model != reference and not np.isnan(skill).all():
            better, worse, tested = np.sum([lower > 0, upper < 0, ~np.isnan(lower)], axis=1)
            yield model, reference, float(np.nanmedian(skill)), better, worse, tested


def _diagrams(
    variables: Sequence[xr.Dataset], places: Sequence[Hashable], dates: int | None
) -> dict[str, list[Chart]]:
    """Each variable's reliability diagrams, ROC curves, economic values and histograms."""
    found: dict[str, list[Chart]] = {"reliability": [], "roc": [], "values": [], "histograms": []}
    for results in map(at_few_leads, variables):
        pooled = [*places, *(d for d in results.dims if role_in(results, d) in ("start", "time"))]
        apart = [dim for dim in results.dims if dim not in (MODEL, *pooled, *BINS)]
        if "brier_count" in results:
            found["reliability"].append(_reports.reliability_chart(results, apart, dates))
        if "roc_hit_rate" in results:
            found["roc"].append(_reports.roc_chart(results))
        if "economic_value" in results and not places:
            found["values"].append(_reports.score_chart(results, "economic_value"))
        kinds = [kind for kind in ("rank", "pit") if kind in results]
        found["histograms"] += [_reports.pooled_histograms(results, k, apart) for k in kinds]
    return found


def _maps(variables: Sequence[xr.Dataset], covered: str, coastlines: bool) -> list[str | None]:
    """Each variable's first skill, or else its first score, as PNG in base 64. None if left out."""
    import matplotlib.pyplot as plt

    pictures: list[str | None] = []
    for results in variables:
        name = next((name for name in results if is_skill(results[name])), next(iter(results)))
        array = result(results, str(name))
        if (grid := find_grid(array)) is None or set(array.dims) & set(BINS):
            continue
        array = at_few_leads(array).isel({MODEL: slice(MOST_PANELS)}, missing_dims="ignore")
        dims = [dim for dim in array.dims if dim not in (MODEL, *grid.dims)]
        for number, at in enumerate(np.ndindex(*(array.sizes[dim] for dim in dims))):
            if number >= max(_MOST_MAPS // len(variables), 1):
                pictures.append(None)
                continue
            with plt.ioff(), io.BytesIO() as file:
                part = array.isel(dict(zip(dims, at, strict=True)))
                figure = _reports.report_map(part, covered, coastlines=coastlines)
                figure.savefig(file, format="png", dpi=110, bbox_inches="tight")
                plt.close(figure)
                pictures.append(base64.b64encode(file.getvalue()).decode())
    return pictures


def _numbers(scores: Sequence[tuple[str, xr.DataArray]]) -> _scorecard.ResultTable:
    """Every score, with a column for each lead time, or else for each model."""
    counts = scores[-1][1]
    along = time_dim(counts) or MODEL
    columns = counts[along] if along in counts.dims else xr.DataArray(["forecast"], name=along)
    return _scorecard.table("", scores, columns)


def _pixels(values: np.ndarray, limits: tuple[float, float], ends: tuple[int, int]) -> np.ndarray:
    """Where values lie on an axis that runs between the pixels `ends`."""
    shares = (np.asarray(values, float) - limits[0]) / (limits[1] - limits[0])
    return np.asarray(np.round(ends[0] + shares.clip(-50, 50) * (ends[1] - ends[0]), 1))


def _path(x: np.ndarray, *sides: np.ndarray) -> str:
    """The SVG path of a line, or with two `sides` of the band between them. NaN breaks it."""
    pieces = []
    for run in np.ma.clump_unmasked(np.ma.masked_invalid(x + sum(sides))) if x.size else ():
        points = [np.column_stack([x[run], y[run]])[:: (1, -1)[n]] for n, y in enumerate(sides)]
        pieces.append("M" + " ".join(f"{a:g},{b:g}" for a, b in np.concatenate(points)))
    return "".join(pieces)
