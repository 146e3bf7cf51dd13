"""`verify`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import xarray as xr
from numpy.typing import ArrayLike

from fastuq._engine.decoding import reuse_heap
from fastuq._engine.threads import resolve_threads
from fastuq._labels.areas import Weights
from fastuq._run.job import Resources
from fastuq._scores.verbs.public import NanPolicy
from fastuq._verify.entries import Verified, inputs_by_variable
from fastuq._verify.groupings import By
from fastuq._verify.regions import Regions
from fastuq._verify.report import as_dataset
from fastuq._verify.report_options import DEFAULT_METRICS, MetricsInput, ReportOptions, Thresholds
from fastuq._verify.variable_run import VariableRun


def verify(
    forecasts: Verified | Mapping[str, Verified],
    obs: xr.DataArray | xr.Dataset | ArrayLike,
    metrics: MetricsInput = DEFAULT_METRICS,
    *,
    over: Hashable | Sequence[Hashable] | None = None,
    regions: Regions | None = None,
    by: By | None = None,
    weights: Weights = "area",
    thresholds: Thresholds | None = None,
    reference: str | None = None,
    confidence: float | None = 0.95,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> xr.Dataset:
    """Mean scores by model, lead, region and group, with skill and its confidence interval.

    The members are read once, however many metrics and regions there are. Models meet on the same
    cases: a case that one of them lacks is left out for all, and a warning says how many.

    They meet on the same terms too, which the report's attribute `comparison` states. Beside a
    forecast that is no ensemble, ensembles are scored as issued unless their `fair` was given.
    Beside `Quantiles`, every forecast is reduced to its quantiles at the shared levels.

    Args:
        forecasts: A forecast of any type, a DataArray as a point forecast, or intervals from
            `predict`. A mapping of those by name adds a dimension `model`. They may hold Datasets,
            and may be lazy.
        obs: The observations, matched as for `score`.
        metrics: Any rule, as a name or an object; "bias", "mae" and "rmse" of the forecast's mean;
            "spread" and "spread_skill"; "crps_parts"; "brier"; the histograms "rank" and "pit";
            and "uncertainty", across the models. Intervals have "coverage", "width" and
            "interval_score", which are their default.
        over: The dimensions to average. The default is the starts and the places.
        regions: A mapping from names to selections, as `{"lat": slice(35, 75)}`, or to masks; or
            masks along a dimension `region`. They may overlap.
        by: Labels by which to group the cases: a coordinate's name, a part of a date such as
            "time.season", an array, or a list of these.
        weights: "area", under which stations weigh alike; None; or an array.
        thresholds: For "brier": a number or a field, or a list or mapping of them.
        reference: A model's name, or "climatology": the other years' observations near the same
            day. Each score then gets `NAME_skill`, which is 1 − score / reference, between
            `NAME_skill_lower` and `NAME_skill_upper`.
        confidence: The level of those intervals, which allow for correlation from start to start.
            None leaves them out, and with them the sums of each start.
        nan_policy: "omit" scores the members that are present, "propagate" leaves out a case that
            lacks one, and "raise" refuses any missing member or observation.
        threads: The most threads to use. The default is every usable CPU, or one in a dask task.

    Returns:
        A Dataset in memory, in float64: the results, `count`, the ensembles' mean number of
        `members`, and the sums that `merge_reports` adds up. For Datasets the names are `t2m_crps`
        and so on.

    Raises:
        ValueError: Labels or units do not fit, a region is empty, the models have no case in
            common, a metric is unknown or cannot be had from a forecast's type, or a prediction is
            compared on starts that its fit has seen.
    """
    resolve_threads(threads)
    options = ReportOptions(
        metrics, over, regions, by, weights, thresholds, reference, confidence, nan_policy
    )
    runs = {
        prefix: VariableRun(each, options)
        for prefix, each in inputs_by_variable(forecasts, obs).items()
    }
    reuse_heap()
    return as_dataset({prefix: run.report(Resources(threads)) for prefix, run in runs.items()})
