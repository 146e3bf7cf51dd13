"""One variable's verification, from the options to its sums."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice, collect, warn
from fastuq._base.parameters import Context
from fastuq._labels.aliases import resolve_name
from fastuq._labels.areas import area_weights
from fastuq._labels.attributes import grid_mapping
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.roles import GRID_ROLES, is_station_dim, role
from fastuq._labels.units import units_of
from fastuq._labels.windows import extents, window_of
from fastuq._run.job import Job, Resources
from fastuq._run.reduce_points import reduce_points
from fastuq._scores.rules import GaussianKernel
from fastuq._scores.verbs.bandwidth import pooled_bandwidth
from fastuq._verify.averaging import ReportCells, default_over, is_place, start_name
from fastuq._verify.climatology import CLIMATOLOGY
from fastuq._verify.comparison import on_equal_terms
from fastuq._verify.entries import VariableInputs
from fastuq._verify.groupings import find_groupings
from fastuq._verify.labelling import labelled_sums
from fastuq._verify.matching import Matched
from fastuq._verify.metrics import BINS, INTERVAL_METRICS, MEMBERS, THRESHOLD, MeanScore, Metric
from fastuq._verify.regions import REGION, find_atoms
from fastuq._verify.report import MODEL, Method, VariableReport, warn_of_few_starts
from fastuq._verify.report_options import DEFAULT_METRICS, ReportOptions
from fastuq._verify.summing import COUNT, OBS, WEIGHTS, SumKey, Totals, Verification


class VariableRun:
    """Checks the whole request without reading a forecast.

    `report` then reads the inputs, once. `cells` is the Dataset that may hold the grid's cell
    bounds.
    """

    def __init__(
        self, given: VariableInputs, options: ReportOptions, cells: xr.Dataset | None = None
    ) -> None:
        self._options, self._matched = options, Matched(given)
        self._names = None if None in given.entries else list(map(str, given.entries))
        self._inputs, frame = self._matched.inputs, self._matched.frame
        self._over = _averaged_dims(options.over, frame)
        self._start = start_name(frame)
        averaging, weighting = self._averaging(frame, cells)
        limits, self._threshold_labels = options.labelled_thresholds()
        metrics = map(self._with_bandwidth, _metrics(options, given))
        start_dim = self._start_dim(frame)
        wants_series = options.reference is not None and options.confidence is not None
        with_climatology = self._wants_climatology()
        models = on_equal_terms(self._matched.models, with_climatology=with_climatology)
        self.verification = Verification(
            tuple(models),
            tuple(metrics),
            averaging,
            tuple(self._threshold(number, limit) for number, limit in enumerate(limits)),
            self._matched.add_climatology(models[0].levels) if with_climatology else None,
            start_dim,
            wants_series and start_dim in self._over,
            options.nan_policy,
        )
        self.verification = replace(self.verification, sum_bytes=self._rehearse())
        self.table_bytes = self.verification.nbytes(frame.sizes)
        """The size of the sums."""
        self._method = self._describe(weighting)
        are_numbers = all(isinstance(limit, float) for limit in limits)
        if self._threshold_labels is not None and self._method.units and are_numbers:
            self._threshold_labels.attrs["units"] = self._method.units

    def _averaging(self, frame: Frame, cells: xr.Dataset | None) -> tuple[ReportCells, str]:
        options = self._options
        areas, weighting = xr.Variable((), 1.0), "equal"
        if isinstance(options.weights, str):
            areas, weighting = area_weights(frame, self._over, cells)
        elif options.weights is not None:
            field = self._matched.lookup.field(options.weights, "weights")
            self._inputs[WEIGHTS], weighting = self._matched.bound.mean_weights(field, self._over)
        kept = tuple(dim for dim in frame.sizes if dim not in self._over)
        groupings = find_groupings(options.by, self._matched.lookup)
        added = [each.dim for each in groupings] + [REGION] * (options.regions is not None)
        taken = (
            MODEL,
            THRESHOLD,
            COUNT,
            MEMBERS,
            *BINS,
            *(m.name for m in options.chosen_metrics()),
        )
        for dim in added:
            if dim in kept or added.count(dim) > 1:
                raise ValueError(
                    f"the report would have two dimensions {dim!r}; group by it only once"
                )
            if dim in taken:
                raise ValueError(f"the report needs the name {dim!r} itself; rename the groups")
        atoms = find_atoms(options.regions, self._matched.lookup, self._over)
        return ReportCells(dict(frame.sizes), kept, tuple(groupings), atoms, areas), weighting

    def _start_dim(self, frame: Frame) -> Hashable | None:
        """The dimension of starts. Without dates, it is the first averaged one that is no place."""
        if self._start is None:
            return next((dim for dim in self._over if not is_place(frame, dim)), None)
        starts = pd.Index(frame.coords[self._start].values.ravel())
        if starts.has_duplicates:
            raise ValueError(
                f"the forecast holds the start {starts[starts.duplicated()][0]} more than once, "
                "and its cases would count twice"
            )
        return next(iter(frame.coords[self._start].dims), None)

    def _threshold(self, number: int, limit: float | xr.DataArray) -> float | str:
        if isinstance(limit, float):
            return limit
        key = f"threshold {number}"
        title = f"threshold {number + 1}" if number else "the threshold"
        self._matched.add_threshold(key, limit, title)
        return key

    def _wants_climatology(self) -> bool:
        reference, names = self._options.reference, self._names or []
        if reference is None or reference in names:
            return False
        if reference != CLIMATOLOGY:
            choices = ", ".join(map(repr, [*names, CLIMATOLOGY]))
            raise ValueError(f"the reference {reference!r} is no model; choose among {choices}")
        return True

    def _with_bandwidth(self, metric: Metric) -> Metric:
        """A Gaussian rule needs one bandwidth for all blocks: that of the pooled observations."""
        if not (isinstance(metric, MeanScore) and metric.rule and metric.rule.uses_bandwidth):
            return metric
        if isinstance(metric.rule, GaussianKernel) and metric.rule.bandwidth is None:
            return replace(metric, rule=GaussianKernel(pooled_bandwidth(self._inputs[OBS])))
        if metric.rule.bandwidth is None or np.ndim(metric.rule.bandwidth):
            raise ValueError(f"the metric {metric.name!r} needs one number as its gamma")
        return metric

    def _rehearse(self) -> tuple[int, int]:
        """Sum one made-up point, to raise if a model cannot give a metric. Gives `sum_bytes`."""
        sizes = self._matched.frame.sizes
        block = {
            key: np.ones((1,) * len(sizes) + array.shape[len(sizes) :])
            for key, array in self._inputs.items()
        }
        work = self.verification.cut(dict.fromkeys(sizes, slice(0, 1)))
        with collect() as tally, np.errstate(all="ignore"):
            sums = work(Context(1, tally), block).sums
        once, by_start = (
            sum(each.nbytes for key, each in sums.items() if key.by_start == wanted)
            for wanted in (False, True)
        )
        return once, by_start

    def _describe(self, weighting: str) -> Method:
        work, quantity = self.verification, self._matched.leader.quantity
        frame, labels = self._matched.frame, self._threshold_labels
        has_map = any(is_place(frame, dim) for dim in work.averaging.kept)
        name = quantity.attrs.get("long_name") or quantity.name
        first = work.models[0]
        return Method(
            quantity=None if name is None else str(name),
            units=units_of(quantity) or units_of(self._matched.obs),
            metrics=[metric.name for metric in work.metrics],
            rules={
                each.name: (each.title, each.unit_power, str(each.rule.parameters()))
                for each in work.metrics
                if isinstance(each, MeanScore) and each.rule
            },
            models=self._names,
            members=[
                m.members for m in work.models if any(each.by_member for each in work.metrics)
            ],
            fair=[model.fair for model in work.models],
            over=[str(dim) for dim in self._over if dim != work.start_dim or self._start is None],
            grid=_describe_grid(frame, self._over),
            weights=weighting,
            regions=work.averaging.atoms.definitions,
            groups={each.dim: each.definition for each in work.averaging.groupings},
            thresholds=[] if labels is None else list(map(str, labels.values.flat)),
            reference=self._options.reference,
            confidence=self._options.confidence,
            grid_mapping=grid_mapping(quantity) if has_map else None,
            fields=self._matched.lookup.fingerprints | self._averaged_windows(),
            levels=[round(level, 6) for level in first.levels or sorted(first.own_levels)],
            whole_ensembles=work.nan_policy == "propagate",
        )

    def _averaged_windows(self) -> dict[str, str]:
        """What each value is a total or mean over, if the report's labels will not say so."""
        window = window_of(self._matched.frame)
        if window is None or not set(window.dims) & set(self._over):
            return {}
        return {"the time window": ", ".join(np.unique(extents(window).values))}

    def _refuse_fitted_cases(self, totals: Totals) -> None:
        """Raise if models are compared on starts that a fit has seen, among those summed so far."""
        work = self.verification
        is_compared = self._options.reference is not None or len(work.models) > 1
        if is_compared and totals.starts and not all(each.across_models for each in work.metrics):
            for fitted in self._matched.fitted:
                fitted.refuse(work.start_dim, totals.starts)

    def report(self, resources: Resources) -> VariableReport:
        """Read and sum the inputs, and label the sums once what was left out has been reported."""
        work, frame = self.verification, self._matched.frame
        cost_ns = 50.0 * sum(max(model.members, 1) for model in work.models)
        job = Job(work, self._inputs, frame.sizes, block_points=work.block_points, cost_ns=cost_ns)
        # A fit's own cases are refused as soon as they are met, and not after the whole archive.
        totals = reduce_points(job, resources, self._refuse_fitted_cases)
        self._refuse_fitted_cases(totals)
        left_out = totals.left_out + self._matched.unshared
        several = len(self.verification.models) > 1 or self.verification.climatology
        if not totals.sums[SumKey(COUNT)].any():
            raise ValueError(
                "the models have no case in common: wherever one has a value, another has none"
                if several and totals.left_out
                else "there is no case to verify: no point has an observation, a weight and a "
                "forecast that gives every metric"
            )
        if left_out:
            warn(f"{left_out:,} case(s) are left out for every model, since one model lacks them")
        sums = labelled_sums(totals, work, self._method, frame, self._threshold_labels)
        report = VariableReport(self._method, sums)
        warn_of_few_starts(report)
        return report


def _metrics(options: ReportOptions, given: VariableInputs) -> Sequence[Metric]:
    """Those asked for. The default for intervals is all of their own that they can give."""
    entries = given.entries.values()
    if options.metrics is not DEFAULT_METRICS or any(entry.blueprint for entry in entries):
        return options.chosen_metrics()
    has_alpha = all("alpha" in entry.arrays for entry in entries)
    return [each for each in INTERVAL_METRICS if has_alpha or each.name != "interval_score"]


def _averaged_dims(over: Hashable | Sequence[Hashable] | None, frame: Frame) -> list[Hashable]:
    if over is None:
        return default_over(frame)
    dims = list(frame.sizes)
    if over is ...:
        return dims
    found = []
    for name in over if isinstance(over, Sequence) and not isinstance(over, str) else [over]:
        if isinstance(name, int) and not frame.coords and -len(dims) <= name < len(dims):
            name = dims[name]
        found.append(resolve_name(frame, name))
        is_scalar = found[-1] in frame.coords and not frame.coords[found[-1]].ndim
        if found[-1] not in dims and not is_scalar:
            raise ValueError(
                f"{advice('over=', '--over ')}{name}: the forecast's points have the dimensions "
                f"{describe_sizes(frame.sizes)}"
            )
    return [dim for dim in dims if dim in found]


def _describe_grid(frame: Frame, over: Sequence[Hashable]) -> list[str]:
    """The extent of each averaged axis of a grid. Stations may come and go, and have none."""
    return sorted(
        f"{role(dim, axis)}: {axis.size} from {axis.values.min():.3f} to {axis.values.max():.3f}"
        for dim, axis in frame.coords.items()
        if dim in over and role(dim, axis) in GRID_ROLES and not is_station_dim(frame, dim)
    )
