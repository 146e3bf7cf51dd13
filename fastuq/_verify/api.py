"""`verify`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import xarray as xr
from numpy.typing import ArrayLike

from fastuq._engine.decoding import reuse_heap
from fastuq._engine.threads import resolve_threads
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import Dims
from fastuq._run.job import Resources
from fastuq._scores.events import EventsInput
from fastuq._scores.verbs.public import NanPolicy
from fastuq._verify.averaging import By
from fastuq._verify.entries import Verified, inputs_by_variable
from fastuq._verify.references import ClimatologyInput
from fastuq._verify.regions import Regions
from fastuq._verify.report import as_dataset
from fastuq._verify.report_options import MetricsInput, ReportOptions
from fastuq._verify.variable_run import VariableRun


def verify(
    forecasts: Verified | Mapping[str, Verified],
    obs: xr.DataArray | xr.Dataset | ArrayLike,
    metrics: MetricsInput | None = None,
    *,
    over: Dims = None,
    regions: Regions | None = None,
    by: By | None = None,
    weights: Weights = "area",
    thresholds: EventsInput | None = None,
    reference: str | Sequence[str] | None = None,
    climatology: ClimatologyInput = None,
    vector_dims: Dims = None,
    confidence: float | None = 0.95,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> xr.Dataset:
    """Mean scores by model, lead time, region and group, with skill and its confidence interval.

    The members are read once, however many metrics and regions there are. Models and references
    meet on the same cases: a case that one lacks is left out for all, and a warning says how many.
    A case without its threshold, or without a climatology for "acc", counts as not observed.

    The models meet on the same terms too, which the report's attribute `comparison` states. Beside
    a model that is no ensemble, ensembles are scored as issued unless their `fair` was given.
    Beside `Quantiles`, every model is reduced to its quantiles at the shared levels.

    Args:
        forecasts: A forecast of any type, a DataArray as a point forecast, probabilities of events,
            or intervals from `predict`. A mapping of those by name adds a dimension `model`. They
            may hold Datasets, and may be lazy.
        obs: The observations, matched as for `score`.
        metrics: Any rule, as a name or an object. Of the forecast's mean: "bias", "mae", "rmse",
            "rmse_fair", which endless members would have (NaN where few cases make its square
            negative), and the uncentred anomaly correlation "acc", pooled over the cases. Of
            its spread: "spread", "spread_skill", "crps_parts", and the histograms "rank" and "pit".
            Of events: "brier"; "rps", the sum of their Brier scores; "roc", with the curve and the
            economic value, for which a chance that is no share of members is rounded to a whole
            per cent; and "contingency", of a warning where the chance is a half or more. Across
            the models: "uncertainty". Of intervals: "coverage", "width" and "interval_score",
            which are their default. That of probabilities is "brier" and "roc". Otherwise it is
            "crps", "bias", "rmse", "spread" and "spread_skill", with "brier" for `thresholds` and
            "energy" for `vector_dims`.
        over: The dimensions to average. The default is the init times and the places.
        regions: A mapping from names to selections, as `{"lat": slice(35, 75)}`, or to masks; or
            masks along a dimension `region`. They may overlap.
        by: Labels by which to group the cases: a coordinate of the forecast or of the observed
            stations, a part of a date such as "time.season", an array, or a list of these.
        weights: "area", under which stations weigh alike; None; or an array.
        thresholds: The events, as for `probability`: a number or a field to exceed, text such as
            ">=1mm", "<0degC", ">p90" or "terciles", a list of those, or a mapping by label or by
            variable. Variables whose events differ get the dimensions `t2m_threshold` and so on.
        reference: A model's name, "climatology", "persistence", which is the observation at the
            init time, or a list of these, which adds a dimension `reference`. Each score then gets
            `NAME_skill`, which is 1 − score / reference, between `NAME_skill_lower` and
            `NAME_skill_upper`, and `NAME_climatology` or `NAME_persistence`. Beside climatology,
            every "mae" is that of the median.
        climatology: The source of that reference, of the anomalies for "acc", and of events such
            as "terciles". If none of these is asked for, it is made a reference. By default it is
            the observations of other years, on the 60 nearest days within 15 of the date, with
            scores that are corrected for their number. `slice(1991, 2020)` takes only those years,
            and a dated series of several years takes the place of `obs` for this. Any other
            DataArray or Dataset gives the mean (`t2m`), the quantiles (`t2m_quantile`) or both, by
            any of `hour`, `dayofyear` and `month`. As a reference, a mean alone is a point
            forecast, and quantiles stand for the distribution that is linear between them. Where
            they are all equal, as in a dry season, they give no event's chance, and a report of
            events leaves that case out.
        vector_dims: The dimensions along which each region's points form one vector for "energy",
            "variogram" and "gaussian", which then need members. The weights are inside the norm,
            and add up to 1 over the points that count. A member that lacks one of those is left
            out. In the mean, a field weighs as those points do together.
        confidence: The level of the skill's intervals, which allow for correlation in time. None
            leaves them out, and with them the sums of each init time.
        nan_policy: "omit" scores the members that are present, "propagate" leaves out a case that
            lacks one, and "raise" refuses any missing member or observation.
        threads: The most threads to use. The default is every usable CPU, or one in a dask task.

    Returns:
        A Dataset in memory, in float64: the results, `count`, and the ensembles' mean number of
        `members`. For Datasets the names are `t2m_crps` and so on. It also holds the sums that
        `merge_reports` adds up, whose names have `sum_` in them. Its attributes `pairing`, `period`
        and `comparison` say what was done.

    Raises:
        ValueError: Labels or units do not fit, a region is empty or names a label that is not
            there, the climatology lacks a date, there is no common case, a metric is unknown or
            cannot be had from a forecast's type, or a prediction is compared on init times that
            its fit has seen.
    """
    resolve_threads(threads)
    options = ReportOptions(
        metrics=metrics,
        over=over,
        regions=regions,
        by=by,
        weights=weights,
        thresholds=thresholds,
        reference=reference,
        climatology=climatology,
        vector_dims=vector_dims,
        confidence=confidence,
        nan_policy=nan_policy,
    )
    variables = inputs_by_variable(forecasts, obs)
    runs = {prefix: VariableRun(each, options) for prefix, each in variables.items()}
    reuse_heap()
    return as_dataset({prefix: run.report(Resources(threads)) for prefix, run in runs.items()})
