"""One variable's verification, from the options to its sums."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._labels.areas import named_weights
from fastuq._labels.arguments import Dims, as_dims, resolve_name
from fastuq._labels.attributes import grid_mapping
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.roles import GRID_ROLES, VERTICAL_ROLES, is_station_dim, role
from fastuq._labels.units import units_of
from fastuq._labels.windows import extents, window_of
from fastuq._run.job import Resources
from fastuq._run.reduce_points import reduce_points
from fastuq._scores.events import THRESHOLD, Events, PlacedEvents, place_bounds
from fastuq._scores.rules import GaussianKernel
from fastuq._scores.verbs.bandwidth import pooled_bandwidth
from fastuq._verify.averaging import (
    ReportCells,
    case_dims,
    default_over,
    find_groupings,
    is_place,
    lead_grouping,
    start_dim,
    start_name,
)
from fastuq._verify.metrics import BINS, Metric, RuleScore, scores_among
from fastuq._verify.models import (
    OBS,
    Matched,
    VariableInputs,
    for_events,
    on_equal_terms,
    quantity_of,
)
from fastuq._verify.references import Climatology, persistence
from fastuq._verify.regions import REGION, find_atoms
from fastuq._verify.report import (
    CLIMATOLOGY,
    COUNT,
    MEMBERS,
    MODEL,
    PERSISTENCE,
    REFERENCE,
    Method,
    VariableReport,
)
from fastuq._verify.summing import WEIGHTS, SumKey, Totals, Verification, labelled_sums

if TYPE_CHECKING:
    from fastuq._verify.api import ReportOptions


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
        self._options, self._matched = options, Matched(given)
        self._names = None if None in given.models else list(map(str, given.models))
        matched, frame = self._matched, self._matched.frame
        self._event_labels = None if events is None else events.labels(matched.units)

        vector_dims = self._named_dims(options.vector_dims, "vector_dims")
        over = (
            default_over(frame) if options.over is None else self._named_dims(options.over, "over")
        )
        self._over = [dim for dim in frame.sizes if dim in (*over, *vector_dims)]
        starts = start_dim(frame, self._over)
        averaging, weighting = self._averaging(cells, metrics)
        _check_vectors(vector_dims, starts, averaging)

        climatology = Climatology(options.climatology, matched, events)
        has_levels, has_acc = bool(events and events.levels), any(m.name == "acc" for m in metrics)
        self._references = self._reference_names(needs_climatology=has_levels or has_acc)
        made = [name for name in self._references if name not in (self._names or ())]
        models = on_equal_terms(matched.models, with_climatology=CLIMATOLOGY in made)
        metrics = [self._with_parameters(x) if isinstance(x, RuleScore) else x for x in metrics]
        scores, references = scores_among(metrics), []
        if PERSISTENCE in made and scores:
            references.append(persistence(matched, scores, models[0].levels))
        if CLIMATOLOGY in made:
            references += climatology.references(scores, models[0].levels)

        self.verification = Verification(
            models=models,
            metrics=metrics,
            averaging=averaging,
            references=references,
            events=None if events is None else self._placed(events, climatology),
            usual=climatology.mean if has_acc else None,
            vector_dims=vector_dims,
            start_dim=starts,
            case_dims=case_dims(frame, starts, averaging.kept),
            keeps_series=bool(self._references and options.confidence) and starts in self._over,
            nan_policy=options.nan_policy,
        ).rehearsed(matched.inputs)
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
            is_of_others = len(self._matched.given.variables) > 1 and role(name) in VERTICAL_ROLES
            if not (own in dims or is_scalar or is_of_others):
                flag = advice(f"{argument}=", f"--{argument.replace('_', '-')} ")
                raise ValueError(
                    f"{flag}{name}: the forecast's points have the dimensions "
                    f"{describe_sizes(frame.sizes)}"
                )
        return [dim for dim in dims if dim in found]

    def _averaging(
        self, cells: xr.Dataset | None, metrics: Sequence[Metric]
    ) -> tuple[ReportCells, str]:
        """The report's cells, and the words that describe its weights."""
        options, matched, frame = self._options, self._matched, self._matched.frame
        if options.weights is None or isinstance(options.weights, str):
            areas, weighting = named_weights(options.weights, frame, self._over, cells)
        else:
            areas, field = xr.Variable((), 1.0), matched.field(options.weights, "weights")
            matched.inputs[WEIGHTS], weighting = matched.bound.mean_weights(field, self._over)
        kept = tuple(dim for dim in frame.sizes if dim not in self._over)
        groupings = find_groupings(options.by, matched)
        if options.over is None:
            named = {each.dim for each in groupings}
            groupings += [each for each in lead_grouping(matched) if each.dim not in named]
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
        laid_out = matched.bound.laid_out(areas)
        return ReportCells(dict(frame.sizes), kept, tuple(groupings), atoms, laid_out), weighting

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
        # Levels come from the given quantiles, or else in each block from the past observations.
        is_stored = events.levels and climatology.past is None
        quantiles = climatology.field("quantiles", "the events") if is_stored else None
        placed, fields = events.bind(self._matched.bound, quantiles)
        self._matched.inputs |= fields
        return placed

    def _with_parameters(self, metric: RuleScore) -> RuleScore:
        """A rule with its bounds in the forecast's units, and one bandwidth for all blocks."""
        matched, bounds = self._matched, list[float | str]()
        quantity = matched.quantity if units_of(matched.quantity) else matched.obs
        rule, ends = place_bounds(
            metric.rule, quantity, matched.given.variable, matched.given.variables
        )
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

    def _describe(self, weighting: str, climatology: str) -> Method:
        work, quantity = self.verification, self._matched.quantity
        frame, labels = self._matched.frame, self._event_labels
        has_map = any(is_place(frame, dim) for dim in work.averaging.kept)
        is_dated = start_name(frame) is not None
        name = quantity.attrs.get("long_name") or quantity.name
        first, references = work.models[0], self._references
        members = [0 if model.levels else model.members for model in work.models]
        return Method(
            quantity=None if name is None else str(name),
            units=self._matched.units,
            metrics=[metric.name for metric in work.metrics],
            rules={each.name: each.stored for each in work.metrics if isinstance(each, RuleScore)},
            models=self._names,
            members=members if any(metric.by_member for metric in work.metrics) else [],
            fair=[model.fair for model in work.models],
            over=[str(dim) for dim in self._over if dim != work.start_dim or not is_dated],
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
        given, obs = self._matched.given, self._matched.obs
        names = {model: str(quantity_of(entry).name or "") for model, entry in given.models.items()}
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
        """Raise if a fit has seen any date on which the models were compared so far."""
        work = self.verification
        if (self._references or work.models[1:]) and self._method.metrics != ["uncertainty"]:
            self._matched.refuse_fitted_cases(totals.verified[0])

    def report(self, resources: Resources) -> VariableReport:
        """Read and sum the inputs, and label the sums once what was left out has been reported."""
        work, matched = self.verification, self._matched
        # A fit's own cases are refused as soon as they are met, and not after the whole archive.
        totals = reduce_points(work.job(matched.inputs), resources, self._refuse_fitted_cases)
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
        return VariableReport(self._method, sums)


def _check_vectors(dims: Sequence[Hashable], starts: Hashable, cells: ReportCells) -> None:
    if starts in dims:
        raise ValueError(f"{starts!r} holds the cases, so it cannot be a part of their vectors")
    for grouping in cells.groupings:
        lengths = dict(zip(cells.sizes, grouping.position.shape, strict=True))
        if along := [dim for dim in dims if lengths[dim] > 1]:
            raise ValueError(
                f"the groups {grouping.dim!r} vary along {along.pop()!r}, and would cut the "
                "vectors apart; give them as regions"
            )


def _describe_grid(frame: Frame, over: Sequence[Hashable]) -> list[str]:
    """The extent of each averaged axis of a grid. Stations may come and go, and have none."""
    return sorted(
        f"{role(dim, axis)}: {axis.size} from {axis.values.min():.3f} to {axis.values.max():.3f}"
        for dim, axis in frame.coords.items()
        if dim in over and role(dim, axis) in GRID_ROLES and not is_station_dim(frame, dim)
    )
