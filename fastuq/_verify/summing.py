"""Find each block's statistics, add them up by the cells of the report, and label the sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array, broadcast_box
from fastuq._base.messages import Tally, collect, deliver
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import member_statistics
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Region
from fastuq._labels.roles import is_station_dim, role
from fastuq._labels.times import time_names
from fastuq._run.job import Block, Job, Operand
from fastuq._run.sums import Summand
from fastuq._scores.events import THRESHOLD, PlacedEvents
from fastuq._scores.field_scores import field_scores
from fastuq._scores.forecasts import Samples
from fastuq._scores.rules import Rule, Variogram
from fastuq._verify.averaging import ReportCells, start_name
from fastuq._verify.cases import BlockInputs, EnsembleCases, VerifiedModel, all_or_none, asking
from fastuq._verify.metrics import (
    UNCERTAINTY,
    Metric,
    RuleScore,
    at_points,
    field_scores_among,
    scores_among,
)
from fastuq._verify.models import OBS, is_stated
from fastuq._verify.references import Reference
from fastuq._verify.regions import EVERYWHERE, REGION
from fastuq._verify.report import (
    CASE_TABLES,
    CLIMATOLOGY,
    COUNT,
    LAST_STATED,
    MEMBERS,
    MODEL,
    START,
    START_SUM,
    SUM,
    VERIFIED,
    WEIGHT,
    Method,
)
from fastuq._verify.size_correction import model_statistics, reference_scores

WEIGHTS = "weights"

# A block's temporary arrays should stay in the processor's cache, yet outweigh Python's share.
_BLOCK_BYTES = 24 << 20
_FEWEST_BLOCK_POINTS = 2048


class SumKey(NamedTuple):
    """What one array of sums holds."""

    statistic: str
    model: int | None = None
    """None for what the models share."""
    by_start: bool = False
    own_dims: tuple[str, ...] = ()


@dataclass
class Totals:
    """The sums over some points, each as (*own_dims, [start], *kept, *groups, region)."""

    verified: list[Array]
    """For each of `Verification.case_dims`, where there are cases. Other axes have length 1."""
    sums: dict[SumKey, Array] = field(default_factory=dict)
    left_out: int = 0
    """Observed cases that some forecast has and another lacks."""
    lacking: set[str] = field(default_factory=set)
    """The titles of the forecasts that lack them."""


@dataclass(frozen=True)
class Verification:
    """All that is to be summed for one variable: the `Reduction` that the runner is given.

    Its inputs are named by the forecasts' keys, by the events, and by `OBS` and `WEIGHTS`.
    """

    models: Sequence[VerifiedModel]
    metrics: Sequence[Metric]
    averaging: ReportCells
    references: Sequence[Reference]
    events: PlacedEvents | None
    usual: VerifiedModel | None
    """The forecast whose mean is climatology's, if anomalies are needed."""
    vector_dims: Sequence[Hashable]
    start_dim: Hashable | None
    case_dims: tuple[tuple[Hashable, ...], ...]
    """The dimensions of the times, and those of the stations, whose cases a report records."""
    keeps_series: bool
    """Whether the scores of each start are kept too, for confidence intervals."""
    nan_policy: str
    sum_bytes: tuple[int, int] = (0, 0)
    """For one label of each kept dimension, the size of all sums, and of those of one start."""

    def cut(self, box: Region) -> Verification:
        return replace(self, averaging=self.averaging.cut(box))

    def rehearsed(self, inputs: Mapping[str, Operand]) -> Verification:
        """With its `sum_bytes`, from one made-up point. It raises if a model lacks a metric."""
        axes = len(self.averaging.sizes)
        block = {key: np.ones((1,) * axes + array.shape[axes:]) for key, array in inputs.items()}
        point = self.cut(dict.fromkeys(self.averaging.sizes, slice(0, 1)))
        with collect() as tally, np.errstate(all="ignore"):
            sums = point(Context(1, tally), block).sums
        by_start = sum(each.nbytes for key, each in sums.items() if key.by_start)
        once = sum(each.nbytes for key, each in sums.items() if not key.by_start)
        return replace(self, sum_bytes=(once, by_start))

    def job(self, inputs: Mapping[str, Operand]) -> Job[Totals]:
        point_bytes, sizes = self._point_bytes(), self.averaging.sizes
        # The variogram compares each point with every other of its vector.
        rules = (score.rule._base for score in field_scores_among(self.metrics))
        pairs = math.prod(sizes[dim] for dim in self.vector_dims) / 2
        member_ns = 50 + pairs * any(isinstance(rule, Variogram) for rule in rules)
        return Job(
            self,
            inputs,
            sizes,
            whole=frozenset(self.vector_dims),
            block_points=max(_FEWEST_BLOCK_POINTS, int(_BLOCK_BYTES / point_bytes)),
            scratch_bytes=point_bytes if self.vector_dims else 0,  # Other blocks are small.
            cost_ns=member_ns * sum(max(model.members, 1) for model in self.models),
        )

    def _point_bytes(self) -> float:
        """About how much temporary memory one point of a block takes."""
        cells, events = self.averaging, len(self.events.events) if self.events else 0
        copies = 4 if self.vector_dims else any(each.name == "crps_parts" for each in self.metrics)
        point_bytes = 32.0
        for model in (*self.models, *(each.model for each in self.references)):
            # To correct for an ensemble's size, each group of its members is scored too.
            group_size = model.days_a_year or (bool(model.levels and model.fair))
            scored = 1 + (group_size and model.members // group_size)
            point_bytes += (48 + 16 * events) * scored + 64 * len(model.levels)
            point_bytes += copies * 4 * model.members
        apart = (*cells.kept, self.start_dim)
        places = math.prod(size for dim, size in cells.sizes.items() if dim not in apart)
        regions = cells.atoms.bits.size
        atom_bytes = 8 * sum(self.sum_bytes) / regions + 20 * regions
        return point_bytes + atom_bytes * min(cells.atoms.size / places, 1)

    def empty(self, sizes: Mapping[Hashable, int]) -> Totals:
        shapes = ([n if d in dims else 1 for d, n in sizes.items()] for dims in self.case_dims)
        return Totals([np.zeros(shape, np.bool_) for shape in shapes])

    def nbytes(self, shape: Mapping[Hashable, int]) -> int:
        """The size of the sums over a block of this shape."""
        kept = math.prod(shape[dim] for dim in self.averaging.kept)
        once, for_each_start = self.sum_bytes
        return kept * (once + for_each_start * shape.get(self.start_dim, 1))

    def add(self, totals: Totals, part: Totals, box: Region) -> None:
        """Add to `totals`, which are for all the points, the sums over those in `box`."""
        cells = self.averaging, self.averaging.keeping(self.start_dim)
        with np.errstate(invalid="ignore"):
            for key, sums in part.sums.items():
                own, averaging = sums.shape[: len(key.own_dims)], cells[key.by_start]
                if key not in totals.sums:
                    totals.sums[key] = np.zeros((*own, *averaging.shape))
                place = (*[slice(None)] * len(own), *(box[dim] for dim in averaging.kept))
                totals.sums[key][place] += sums
        for whole, verified in zip(totals.verified, part.verified, strict=True):
            whole[broadcast_box(whole.shape, tuple(box.values()))] |= verified
        totals.left_out += part.left_out
        totals.lacking |= part.lacking

    def __call__(self, context: Context, arrays: Block) -> Totals:
        if self.nan_policy != "omit":
            arrays = arrays | self._complete_ensembles(arrays)
        block, totals = self._block(arrays, Context(1, context.tally)), Totals([])
        by_forecast = self._summands(block)
        weights = _on_common_cases(by_forecast, self.averaging.weights(arrays.get(WEIGHTS)), totals)
        summands = {key: each for found in by_forecast.values() for key, each in found.items()}
        fields, scores = None, {}
        if self.vector_dims:
            fields = WholeFields(self.averaging, self.vector_dims, block, weights)
            scores = self._field_scores(fields)
            if (unscored := fields.lacking(scores.values()) & (weights > 0)).any():
                totals.left_out += int(np.count_nonzero(unscored))
                totals.lacking.add("one model")
                weights = np.where(unscored, 0.0, weights)

        def tables(averaging: ReportCells, names: Collection[str] | None) -> dict[SumKey, Array]:
            cells = averaging.cells(weights)
            sums = {SumKey(COUNT): cells.counts(), SumKey(WEIGHT): cells.weight_totals}
            for key, summand in summands.items():
                if names is None or key.statistic in names:
                    sums[key._replace(own_dims=summand.dims)] = summand.add_up(cells)
            sums = {key: averaging.table(each) for key, each in sums.items()}
            if fields is not None:
                sums |= {key: fields.table(x, averaging, weights) for key, x in scores.items()}
            return sums

        totals.sums = tables(self.averaging, None)
        if self.keeps_series:
            names = self.series_statistics
            series = totals.sums
            if self.averaging.sizes[self.start_dim] > 1:
                series = tables(self.averaging.keeping(self.start_dim), names)
            else:
                series = {key: np.expand_dims(x, len(key.own_dims)) for key, x in series.items()}
            totals.sums |= {k._replace(by_start=True): series[k] for k in series if k[0] in names}
        used = (weights > 0).reshape(block.shape)
        for dims in self.case_dims:
            others = tuple(axis for axis, dim in enumerate(self.averaging.sizes) if dim not in dims)
            totals.verified.append(np.asarray(used.any(others, keepdims=True)))
        return totals

    def _block(self, arrays: Mapping[str, Array], context: Context) -> BlockInputs:
        past, usual = arrays.get(CLIMATOLOGY), self.usual and arrays[self.usual.keys["values"]]
        return BlockInputs(
            arrays,
            context.finite("obs", arrays[OBS]),
            tuple(self.averaging.sizes.values()),
            context,
            None if self.events is None else self.events.in_block(arrays, past),
            None if usual is None else member_statistics(usual, ["mean"], threads=1)["mean"],
        )

    def _complete_ensembles(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The models' arrays, with no members where one is missing. Under "raise", none may be."""
        tally, complete = Tally(), {}
        tally.missing["obs"] = int(np.count_nonzero(np.isnan(arrays[OBS])))
        for model in self.models:
            weights = arrays.get(model.keys.get("weights", ""), np.ones(()))
            for key in (key for name, key in model.keys.items() if name != "weights"):
                missing = np.isnan(arrays[key]) & (weights > 0)
                if model.blueprint is None:  # NaN also stands for a piece that a union lacks.
                    missing = np.asarray(missing.all(-1))
                elif model.has_own_axis:
                    complete[key] = all_or_none(arrays[key], missing)
                tally.missing[model.title] += int(np.count_nonzero(missing))
        if self.nan_policy == "raise":
            deliver(tally, self.nan_policy)
        return complete

    def _summands(self, block: BlockInputs) -> dict[str, dict[SumKey, Summand]]:
        """What each point adds, by the title of the forecast that it comes from."""
        metrics, each, found = at_points(self.metrics), [], dict[str, dict[SumKey, Summand]]()
        for number, model in enumerate(self.models):
            whole = model.cases(block, metrics)
            each.append(whole.at_levels())
            own = model_statistics(model, each[-1], metrics)
            if isinstance(whole, EnsembleCases) and model.is_ensemble:
                own[MEMBERS] = whole.member_counts()
            found[model.title] = {SumKey(name, number): summand for name, summand in own.items()}
        for model, scores in self.references:
            usual = reference_scores(model, block, scores_among(at_points(scores)))
            keyed = {SumKey(f"{model.title}_{name}"): values for name, values in usual.items()}
            found.setdefault(model.title, {}).update(keyed)
        if UNCERTAINTY.name in (metric.name for metric in metrics):
            with asking("the forecast", UNCERTAINTY):
                found["one model"] = {SumKey(n): x for n, x in UNCERTAINTY.across(each).items()}
        return {title: summands for title, summands in found.items() if summands}

    def _field_scores(self, fields: WholeFields) -> dict[SumKey, Array]:
        found = {}
        for score in field_scores_among(self.metrics):
            for number, model in enumerate(self.models):
                found[SumKey(score.statistic, number)] = fields.scores(model, score)
            for model in (each.model for each in self.references if score in each.scores):
                found[SumKey(f"{model.title}_{score.statistic}")] = fields.scores(model, score)
        return found

    @property
    def series_statistics(self) -> list[str]:
        """Those that confidence intervals need start by start."""
        scores = [score.statistic for score in scores_among(self.metrics)]
        prefixes = dict.fromkeys(["", *(f"{each.model.title}_" for each in self.references)])
        return [COUNT, *(prefix + name for prefix in prefixes for name in scores)]


def _on_common_cases(
    by_forecast: Mapping[str, Mapping[SumKey, Summand]], weights: Array, totals: Totals
) -> Array:
    """The weights with 0 wherever a statistic is undefined. `totals` is told who lacks what."""
    lacking = {
        title: _any(summand.lacking for summand in summands.values())
        for title, summands in by_forecast.items()
    }
    if not (some_lack := _any(lacking.values())).any():
        return weights
    left_out = some_lack & ~functools.reduce(np.logical_and, lacking.values()) & (weights > 0)
    totals.left_out = int(np.count_nonzero(left_out))
    totals.lacking = {title for title, lacks in lacking.items() if (lacks & left_out).any()}
    return np.where(some_lack, 0.0, weights)


def _any(masks: Iterable[Array]) -> Array:
    """Only the masks that mark something are joined, which is seldom."""
    return functools.reduce(np.logical_or, (x for x in masks if x.any()), np.zeros((), np.bool_))


class WholeFields:
    """A block as (vector, component), where the components are the points along `dims`.

    Each region's points form one vector. It has those that count in the report, with weights inside
    the norm that add up to 1, so its energy score is on the scale of the RMSE.
    """

    def __init__(
        self, averaging: ReportCells, dims: Sequence[Hashable], block: BlockInputs, weights: Array
    ) -> None:
        self._dims, self._block, self._atoms = dims, block, averaging.atoms
        self._axes = [axis for axis, dim in enumerate(averaging.sizes) if dim in dims]
        self._weights = self._as_vectors(weights.reshape(block.shape))
        self._atom = self._as_vectors(averaging.atoms.of_point)

    def _as_vectors(self, array: Array) -> Array:
        """(*points, *own) as (vector, component, *own)."""
        shape, own = self._block.shape, array.shape[len(self._block.shape) :]
        last = range(len(shape) - len(self._axes), len(shape))
        moved = np.moveaxis(np.broadcast_to(array, (*shape, *own)), self._axes, last)
        return moved.reshape(-1, math.prod(shape[axis] for axis in self._axes), *own)

    def scores(self, model: VerifiedModel, score: RuleScore) -> Array:
        """Each (region, vector)'s score, times the weight of its points."""
        if model.blueprint is None or model.blueprint.type is not Samples:
            raise ValueError(
                f"{model.title} has no members, which the {score.title} of whole fields needs; "
                "leave that metric out, or draw members with `couple`"
            )
        keys = [*model.keys.values(), *(end for end in score.bounds if isinstance(end, str))]
        arrays = {key: self._as_vectors(self._block.arrays[key]) for key in keys}
        obs = self._as_vectors(self._block.obs)
        found = np.zeros((self._atoms.bits.size, len(obs)))
        for region, scores in enumerate(found):
            weights = self._weights * self._atoms.inside(region)[self._atom]
            used, areas = weights.any(axis=0), weights.sum(axis=1)
            if used.any():
                at = (slice(None), slice(None) if used.all() else used)
                part = {key: array[at] for key, array in arrays.items()}
                own = _scored(model, part, obs[at], weights[at], score.rule_on(part))
                np.multiply(areas, own, out=scores, where=areas > 0)
        return found

    def lacking(self, scores: Iterable[Array]) -> Array:
        """The points of the vectors that some forecast cannot score."""
        shape = [1 if axis in self._axes else n for axis, n in enumerate(self._block.shape)]
        is_lacking = np.isnan(np.concatenate(list(scores))).any(axis=0)
        return np.broadcast_to(is_lacking.reshape(shape), self._block.shape).ravel()

    def table(self, scores: Array, averaging: ReportCells, weights: Array) -> Array:
        """`scores` added up by the cells of `averaging`, for the vectors that still have weight."""
        box = {dim: slice(0, 1 if dim in self._dims else n) for dim, n in averaging.sizes.items()}
        vectors = replace(averaging.cut(box), atoms=EVERYWHERE)
        is_used = weights.reshape(self._block.shape).any(tuple(self._axes)).ravel()
        return np.swapaxes(vectors.table(vectors.cells(is_used * 1.0).total(scores)), 0, -1)[0]


def _scored(
    model: VerifiedModel, arrays: Mapping[str, Array], obs: Array, weights: Array, rule: Rule
) -> Array:
    """Each vector's score. Other years' observations are corrected as in `size_correction`."""
    members, days = arrays[model.keys["values"]], model.days_a_year
    by_member = arrays[model.keys["weights"]][:, 0] if "weights" in model.keys else None
    scored = functools.partial(
        field_scores, obs=obs, weights=weights, rule=rule, fair=model.fair, threads=1
    )
    whole = scored(members, member_weights=by_member)
    if not days:
        return whole
    years = np.array([scored(members[..., at : at + days]) for at in range(0, model.members, days)])
    is_complete = ~(np.isnan(members) & (weights[..., None] > 0)).any(axis=1)
    sizes = is_complete.reshape(len(whole), -1, days).sum(axis=-1).T
    squares = (sizes / sizes.sum(axis=0)) ** 2
    within = squares.sum(axis=0)
    excess = np.nansum(squares * (years - whole), axis=0) / (1 - within)
    return np.where(within < 1, whole - excess, np.nan)


def labelled_sums(
    totals: Totals, work: Verification, method: Method, frame: Frame, thresholds: xr.Variable | None
) -> xr.Dataset:
    """The sums under their stored names. `frame` is that of all the points.

    There is no dimension for a lone forecast's model, for absent regions, or for a lone threshold.
    """
    cells = work.averaging
    cell_dims = [*cells.kept, *(each.dim for each in cells.groupings)]
    cell_dims += [REGION] * bool(method.regions)
    by_key: dict[SumKey, dict[int | None, Array]] = {}
    for key, sums in totals.sums.items():
        parts = by_key.setdefault(key._replace(model=None), {})
        parts[key.model] = sums if method.regions else sums[..., 0]
    variables = {}
    for key, parts in by_key.items():
        name = (START_SUM if key.by_start else SUM) + key.statistic
        dims = (*key.own_dims, *[START] * key.by_start, *cell_dims)
        if method.models and None not in parts:
            variables[name] = (MODEL, *dims), _stacked(parts, len(method.models))
        else:
            variables[name] = dims, next(iter(parts.values()))
    table = xr.Dataset(variables)
    start = start_name(frame)
    for name, dims, verified in zip(CASE_TABLES, work.case_dims, totals.verified, strict=False):
        table = table.assign({name: _case_table(verified, dims, work, frame)})
    if start is not None:
        if not frame.coords[start].ndim:  # A lone start is a series of one.
            series = work.series_statistics if method.references and method.confidence else []
            table = table.assign({START_SUM + n: table[SUM + n].expand_dims(START) for n in series})
            table[CASE_TABLES[0]] = table[CASE_TABLES[0]].expand_dims(START)
        dates = xr.Variable(START, frame.coords[start].values.ravel())
        dates.attrs["long_name"] = "starts that have cases"
        used = table[CASE_TABLES[0]].any(set(table[CASE_TABLES[0]].dims) - {START}).values
        order = np.argsort(dates.values, kind="stable")
        table = table.assign_coords({START: dates}).isel({START: order[used[order]]})
    added: dict[Hashable, object] = {each.dim: each.labels for each in cells.groupings}
    added |= {MODEL: method.models} if method.models else {}
    added |= {REGION: list(method.regions)} if method.regions else {}
    if thresholds is not None:
        added[THRESHOLD] = thresholds
        table = table if thresholds.ndim else table.squeeze(THRESHOLD)
    table = table.assign_coords(_kept_labels(frame, cells).assign(added))
    # One run's valid times have been dropped, so its lead times label their dimension.
    lead = time_names(frame).lead
    bare = [d for d in table[lead].dims if d not in table.coords] if lead in table.coords else []
    return table.swap_dims({bare[0]: lead}) if bare and table[lead].ndim == 1 else table


def _case_table(
    verified: Array, dims: tuple[Hashable, ...], work: Verification, frame: Frame
) -> xr.DataArray:
    """1 at the labels along `dims` that have cases. Averaged dimensions get names of their own."""
    table = xr.Variable(tuple(frame.sizes), verified)
    table = table.squeeze([dim for dim in frame.sizes if dim not in dims])
    if work.start_dim in dims and start_name(frame) is None:
        table = table.any(work.start_dim)
    averaged = [dim for dim in table.dims if dim not in (*work.averaging.kept, work.start_dim)]
    names = {dim: f"{VERIFIED}{dim}" for dim in averaged}
    labels = {names[dim]: frame.coords[dim].values for dim in averaged}
    names[work.start_dim] = START
    return xr.DataArray(table.values.astype(np.int8), labels, [names.get(d, d) for d in table.dims])


def _kept_labels(frame: Frame, cells: ReportCells) -> xr.Coordinates:
    """The labels that do not change with the init time, and each station's last stated ones."""
    averaged = [dim for dim in frame.sizes if dim not in cells.kept]
    kept, start = Frame.of(frame, averaged), start_name(frame)
    stations = {dim for dim in cells.kept if is_station_dim(frame, dim)}
    for name, label in frame.coords.items():
        if role(name, label) in ("start", "time"):
            if start is not None and not frame.coords[start].ndim:
                kept.discard(name)
        elif name not in kept.coords and stations & set(label.dims):
            kept.coords[name] = _last_stated(label, [dim for dim in label.dims if dim in averaged])
    kept.discard(MODEL)
    return kept.coordinates()


def _last_stated(label: xr.Variable, along: list[Hashable]) -> xr.Variable:
    label = label.to_base_variable().stack({"(along)": along})
    values = label.values[..., ::-1]
    last = np.take_along_axis(values, is_stated(values).argmax(axis=-1)[..., None], -1)[..., 0]
    return xr.Variable(label.dims[:-1], last, {**label.attrs, "comment": LAST_STATED})


def _stacked(sums: Mapping[int | None, Array], models: int) -> Array:
    """The models' sums side by side, with 0 for the statistics and the bins that one lacks."""
    stacked = np.zeros((models, *map(max, zip(*map(np.shape, sums.values()), strict=True))))
    for model, each in sums.items():
        stacked[(model, *map(slice, each.shape))] = each
    return stacked
