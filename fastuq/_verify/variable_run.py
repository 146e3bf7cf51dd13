"""One variable's verification, from the options to its sums."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.messages import advice, collect, warn
from fastuq._base.parameters import Context
from fastuq._labels.aliases import resolve_name
from fastuq._labels.areas import area_weights
from fastuq._labels.arguments import Dims, as_dims
from fastuq._labels.attributes import grid_mapping
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.roles import GRID_ROLES, VERTICAL_ROLES, is_station_dim, role
from fastuq._labels.units import units_of
from fastuq._labels.windows import extents, window_of
from fastuq._run.job import Job, Resources
from fastuq._run.reduce_points import reduce_points
from fastuq._scores.events import Events, PlacedEvents, place_bounds
from fastuq._scores.rules import GaussianKernel, Variogram
from fastuq._scores.verbs.bandwidth import pooled_bandwidth
from fastuq._verify.averaging import (
    LAYER_ROLES,
    ReportCells,
    default_over,
    find_groupings,
    is_place,
    start_name,
)
from fastuq._verify.comparison import on_equal_terms
from fastuq._verify.entries import VariableInputs, for_events
from fastuq._verify.labelling import labelled_sums
from fastuq._verify.matching import OBS, Matched
from fastuq._verify.metrics import BINS, MEMBERS, THRESHOLD, MeanScore, Metric
from fastuq._verify.references import Climatology, made_references
from fastuq._verify.regions import REGION, find_atoms
from fastuq._verify.report import (
    CLIMATOLOGY,
    MODEL,
    PERSISTENCE,
    REFERENCE,
    Method,
    VariableReport,
    warn_of_few_starts,
)
from fastuq._verify.report_options import ReportOptions
from fastuq._verify.summing import COUNT, WEIGHTS, SumKey, Totals, Verification


class VariableRun:
    """Checks the whole request without reading a forecast.

    `report` then reads the inputs, once. `cells` is the Dataset that may hold the grid's cell
    bounds.
    """

    def __init__(
        self, given: VariableInputs, options: ReportOptions, cells: xr.Dataset | None = None
    ) -> None:
        events = None
        if options.thresholds is not None:
            events = Events.parse(options.thresholds, ">", given.variable, given.variables)
        given, events = for_events(given, events)
        metrics = options.chosen_metrics(given, has_events=events is not None)
        self._given, self._options, self._matched = given, options, Matched(given)
        self._names = None if None in given.entries else list(map(str, given.entries))
        matched, frame = self._matched, self._matched.frame
        self._event_labels = None if events is None else events.labels(matched.units)
        vector_dims = self._named_dims(options.vector_dims, "vector_dims")
        over = (
            default_over(frame) if options.over is None else self._named_dims(options.over, "over")
        )
        self._over = [dim for dim in frame.sizes if dim in (*over, *vector_dims)]
        self._start = start_name(frame)
        start_dim = self._start_dim(frame)
        averaging, weighting = self._averaging(frame, cells, metrics)
        _check_vectors(vector_dims, start_dim, averaging)

        climatology = Climatology(options.climatology, given, matched, events)
        has_levels, has_acc = bool(events and events.levels), any(m.name == "acc" for m in metrics)
        self._references = self._reference_names(needs_climatology=has_levels or has_acc)
        made = [name for name in self._references if name not in (self._names or ())]
        models = on_equal_terms(matched.models, with_climatology=CLIMATOLOGY in made)
        metrics = [self._with_parameters(metric) for metric in metrics]
        self.verification = Verification(
            models=tuple(models),
            metrics=tuple(metrics),
            averaging=averaging,
            references=made_references(made, metrics, models[0].levels, matched, climatology),
            events=None if events is None else self._placed(events, climatology),
            past=climatology.past if has_levels else None,
            usual=climatology.mean if has_acc else None,
            vector_dims=tuple(vector_dims),
            start_dim=start_dim,
            case_dims=_case_dims(frame, start_dim, averaging.kept),
            keeps_series=bool(self._references and options.confidence) and start_dim in self._over,
            nan_policy=options.nan_policy,
        )
        self.verification = replace(self.verification, sum_bytes=self._rehearse())
        self.table_bytes = self.verification.nbytes(frame.sizes)
        """The size of the sums."""
        self._method = self._describe(weighting, climatology.description)

    def _named_dims(self, names: Dims, argument: str) -> list[Hashable]:
        """The dimensions of the points that an argument names, in their own order.

        One of several variables may lack the vertical levels that the others have.
        """
        frame, found = self._matched.frame, []
        dims = list(frame.sizes)
        for name in dims if names is ... else as_dims(names):
            if isinstance(name, int) and not frame.coords and -len(dims) <= name < len(dims):
                name = dims[name]
            found.append(own := resolve_name(frame, name))
            is_scalar = own in frame.coords and not frame.coords[own].ndim
            is_of_others = len(self._given.variables) > 1 and role(name) in VERTICAL_ROLES
            if not (own in dims or is_scalar or is_of_others):
                flag = advice(f"{argument}=", f"--{argument.replace('_', '-')} ")
                raise ValueError(
                    f"{flag}{name}: the forecast's points have the dimensions "
                    f"{describe_sizes(frame.sizes)}"
                )
        return [dim for dim in dims if dim in found]

    def _averaging(
        self, frame: Frame, cells: xr.Dataset | None, metrics: Sequence[Metric]
    ) -> tuple[ReportCells, str]:
        options, matched = self._options, self._matched
        areas, weighting = xr.Variable((), 1.0), "equal"
        if isinstance(options.weights, str):
            areas, weighting = area_weights(frame, self._over, cells)
        elif options.weights is not None:
            field = matched.field(options.weights, "weights")
            matched.inputs[WEIGHTS], weighting = matched.bound.mean_weights(field, self._over)
        kept = tuple(dim for dim in frame.sizes if dim not in self._over)
        groupings = find_groupings(options.by, matched)
        added = [each.dim for each in groupings] + [REGION] * (options.regions is not None)
        taken = (MODEL, REFERENCE, THRESHOLD, COUNT, MEMBERS, *BINS, *(m.name for m in metrics))
        for dim in added:
            if dim in kept or added.count(dim) > 1:
                raise ValueError(
                    f"the report would have two dimensions {dim!r}; group by it only once"
                )
            if dim in taken:
                raise ValueError(f"the report needs the name {dim!r} itself; rename the groups")
        atoms = find_atoms(options.regions, matched, self._over)
        return ReportCells(dict(frame.sizes), kept, tuple(groupings), atoms, areas), weighting

    def _start_dim(self, frame: Frame) -> Hashable | None:
        """The dimension of init times. Without dates, the first averaged one that is no place."""
        if self._start is None:
            return next((dim for dim in self._over if not is_place(frame, dim)), None)
        starts = pd.Index(frame.coords[self._start].values.ravel())
        if starts.has_duplicates:
            raise ValueError(
                f"the forecast holds the init time {starts[starts.duplicated()][0]} more than "
                "once, and its cases would count twice"
            )
        return next(iter(frame.coords[self._start].dims), None)

    def _reference_names(self, *, needs_climatology: bool) -> list[str]:
        """A climatology that was given, and that nothing else needs, is meant as a reference."""
        given = self._options.reference
        names = [given] if isinstance(given, str) else list(given or ())
        names += [CLIMATOLOGY] * (self._options.climatology is not None and not needs_climatology)
        known = [*(self._names or ()), CLIMATOLOGY, PERSISTENCE]
        if unknown := [name for name in names if name not in known]:
            choices = ", ".join(map(repr, known))
            raise ValueError(f"the reference {unknown[0]!r} is no model; choose among {choices}")
        return list(dict.fromkeys(names))

    def _placed(self, events: Events, climatology: Climatology) -> PlacedEvents:
        for title, field in events.fields.items():
            self._matched.field(field, title)
        is_stored = events.levels and climatology.past is None
        quantiles = climatology.field("quantiles", "the events") if is_stored else None
        placed, fields = events.bind(self._matched.bound, quantiles)
        self._matched.inputs |= fields
        return placed

    def _with_parameters(self, metric: Metric) -> Metric:
        """A rule with its bounds in the forecast's units, and one bandwidth for all blocks."""
        if not (isinstance(metric, MeanScore) and metric.rule):
            return metric
        matched, bounds = self._matched, list[float | str]()
        quantity = matched.leader.quantity if units_of(matched.leader.quantity) else matched.obs
        rule, ends = place_bounds(metric.rule, quantity)
        for name, end in ends.items():
            title = f"the {name} bound of {metric.name}"
            bounds.append(end if isinstance(end, float) else title)
            if not isinstance(end, float):
                matched.inputs[title] = matched.bound.extra(matched.field(end, title), title)
        if isinstance(rule, GaussianKernel) and rule.bandwidth is None:
            rule = GaussianKernel(pooled_bandwidth(matched.inputs[OBS]))
        if rule.uses_bandwidth and (rule.bandwidth is None or np.ndim(rule.bandwidth)):
            raise ValueError(f"the metric {metric.name!r} needs one number as its gamma")
        return replace(metric, rule=rule, bounds=tuple(bounds))

    def _rehearse(self) -> tuple[int, int]:
        """Sum one made-up point, to raise if a model cannot give a metric. Gives `sum_bytes`."""
        sizes = self._matched.frame.sizes
        block = {
            key: np.ones((1,) * len(sizes) + array.shape[len(sizes) :])
            for key, array in self._matched.inputs.items()
        }
        work = self.verification.cut(dict.fromkeys(sizes, slice(0, 1)))
        with collect() as tally, np.errstate(all="ignore"):
            sums = work(Context(1, tally), block).sums
        once, by_start = (
            sum(each.nbytes for key, each in sums.items() if key.by_start == wanted)
            for wanted in (False, True)
        )
        return once, by_start

    def _describe(self, weighting: str, climatology: str) -> Method:
        work, quantity = self.verification, self._matched.leader.quantity
        frame, labels = self._matched.frame, self._event_labels
        has_map = any(is_place(frame, dim) for dim in work.averaging.kept)
        name = quantity.attrs.get("long_name") or quantity.name
        first, references = work.models[0], self._references
        members = [0 if model.levels else model.members for model in work.models]
        return Method(
            quantity=None if name is None else str(name),
            units=self._matched.units,
            metrics=[metric.name for metric in work.metrics],
            rules={
                each.name: (each.title, each.unit_power, each.parameters)
                for each in work.metrics
                if isinstance(each, MeanScore) and each.rule
            },
            models=self._names,
            members=members if any(metric.by_member for metric in work.metrics) else [],
            fair=[model.fair for model in work.models],
            over=[str(dim) for dim in self._over if dim != work.start_dim or self._start is None],
            grid=_describe_grid(frame, self._over),
            weights=weighting,
            regions=work.averaging.atoms.definitions,
            groups={each.dim: each.definition for each in work.averaging.groupings},
            thresholds=[] if labels is None else list(map(str, labels.values.flat)),
            reference=references[0] if len(references) == 1 else references or None,
            confidence=self._options.confidence,
            grid_mapping=grid_mapping(quantity) if has_map else None,
            fields=self._matched.fingerprints | self._unlabelled_terms(),
            levels=[round(level, 6) for level in first.levels or sorted(first.own_levels)],
            whole_ensembles=work.nan_policy == "propagate",
            climatology=climatology,
            vector_dims=list(map(str, work.vector_dims)),
            pairing=self._pairing(),
        )

    def _windows(self) -> str:
        """What each value is a total or a mean over."""
        window = window_of(self._matched.frame)
        window = window_of(self._matched.obs) if window is None else window
        return "" if window is None else ", ".join(np.unique(extents(window).values))

    def _unlabelled_terms(self) -> dict[str, str]:
        """What merging must compare though the report's labels do not show it."""
        window, terms = window_of(self._matched.frame), {}
        if window is not None and set(window.dims) & set(self._over):
            terms["the time window"] = self._windows()
        about = {} if self._event_labels is None else self._event_labels.attrs
        if (events := about.get("events", about.get("comparison", ">"))) != ">":
            terms["the events"] = events
        return terms

    def _pairing(self) -> dict[str, str]:
        given, obs = self._given, self._matched.obs
        names = {model: str(entry.quantity.name or "") for model, entry in given.entries.items()}
        forecasts = set(names.values())
        if len(forecasts) > 1:
            forecasts = {f"{model}: {name or 'no name'}" for model, name in names.items()}
        stated = {
            "Forecast": ", ".join(sorted(forecasts)),
            "Observations": " of ".join(str(each) for each in (obs.name, given.source) if each),
            "Window": self._windows(),
        }
        return {label: text for label, text in stated.items() if text}

    def _refuse_fitted_cases(self, totals: Totals) -> None:
        """Raise if a fit has seen any init time on which the models were compared so far."""
        work, times = self.verification, totals.verified[0]
        is_compared = self._references or len(work.models) > 1
        if is_compared and times.any() and not all(each.across_models for each in work.metrics):
            others = (
                axis for axis, dim in enumerate(work.averaging.sizes) if dim != work.start_dim
            )
            starts = np.flatnonzero(times.any(tuple(others)))
            for fitted in self._matched.fitted:
                fitted.refuse(work.start_dim, starts)

    def _point_ns(self) -> float:
        """Roughly what a point costs. The variogram compares it with every other of its vector."""
        work = self.verification
        rules = (each.rule for each in work.metrics if isinstance(each, MeanScore) and each.rule)
        components = math.prod(work.averaging.sizes[dim] for dim in work.vector_dims)
        pairs = components * any(isinstance(rule._base, Variogram) for rule in rules)
        return (50.0 + pairs / 2) * sum(max(model.members, 1) for model in work.models)

    def report(self, resources: Resources) -> VariableReport:
        """Read and sum the inputs, and label the sums once what was left out has been reported."""
        work, matched = self.verification, self._matched
        job = Job(
            work,
            matched.inputs,
            matched.frame.sizes,
            whole=frozenset(work.vector_dims),
            block_points=work.block_points,
            scratch_bytes=work.point_bytes if work.vector_dims else 0,  # Other blocks are small.
            cost_ns=self._point_ns(),
        )
        # A fit's own cases are refused as soon as they are met, and not after the whole archive.
        totals = reduce_points(job, resources, self._refuse_fitted_cases)
        self._refuse_fitted_cases(totals)
        who = "one model" if matched.unshared else " or ".join(sorted(totals.lacking))
        if not totals.sums[SumKey(COUNT)].any():
            raise ValueError(
                f"there is no case in common: wherever another forecast has a value, {who} has none"
                if totals.left_out
                else "there is no case to verify: no point has an observation, a weight and a "
                "forecast that gives every metric"
            )
        if left_out := totals.left_out + matched.unshared:
            warn(f"{left_out:,} case(s) are left out for every model, since {who} lacks them")
        keeps_stations = any(is_station_dim(matched.frame, dim) for dim in work.averaging.kept)
        frame = matched.with_observed_labels() if keeps_stations else matched.frame
        sums = labelled_sums(totals, work, self._method, frame, self._event_labels)
        report = VariableReport(self._method, sums)
        warn_of_few_starts(report)
        return report


def _check_vectors(dims: Sequence[Hashable], start_dim: Hashable, cells: ReportCells) -> None:
    if start_dim in dims:
        raise ValueError(f"{start_dim!r} holds the cases, so it cannot be a part of their vectors")
    for grouping in cells.groupings:
        if along := set(dims) & set(grouping.position.dims):
            raise ValueError(
                f"the groups {grouping.dim!r} vary along {along.pop()!r}, and would cut the "
                "vectors apart; give them as regions"
            )


def _case_dims(
    frame: Frame, start_dim: Hashable, kept: Sequence[Hashable]
) -> tuple[tuple[Hashable, ...], ...]:
    """The dimensions of the init times, leads and levels; and that of any stations with names."""
    named = [d for d in frame.sizes if d in frame.indexes and frame.coords[d].to_index().is_unique]
    layers = [dim for dim in named if role(dim, frame.coords[dim]) in LAYER_ROLES]
    times = (start_dim, *layers, *(dim for dim in kept if not is_place(frame, dim)))
    stations = tuple(dim for dim in named if dim != start_dim and is_station_dim(frame, dim))
    return (times, stations[:1]) if stations else (times,)


def _describe_grid(frame: Frame, over: Sequence[Hashable]) -> list[str]:
    """The extent of each averaged axis of a grid. Stations may come and go, and have none."""
    return sorted(
        f"{role(dim, axis)}: {axis.size} from {axis.values.min():.3f} to {axis.values.max():.3f}"
        for dim, axis in frame.coords.items()
        if dim in over and role(dim, axis) in GRID_ROLES and not is_station_dim(frame, dim)
    )
