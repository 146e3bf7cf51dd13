"""Find each block's statistics, and add them up by the cells of the report."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.boxes import broadcast_box
from fastuq._base.messages import Tally, deliver
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import member_statistics
from fastuq._labels.gather import Region
from fastuq._run.cells import Summand
from fastuq._run.job import Block
from fastuq._scores.events import PlacedEvents
from fastuq._verify.averaging import ReportCells
from fastuq._verify.cases import BlockInputs, ModelsTogether, VerifiedModel, all_or_none
from fastuq._verify.matching import OBS
from fastuq._verify.metrics import MEMBERS, Metric
from fastuq._verify.references import Reference
from fastuq._verify.size_correction import model_statistics, reference_statistics
from fastuq._verify.whole_fields import FieldScore, WholeFields

WEIGHTS, WEIGHT, COUNT = "weights", "weight", "count"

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

    models: tuple[VerifiedModel, ...]
    metrics: tuple[Metric, ...]
    averaging: ReportCells
    references: tuple[Reference, ...]
    events: PlacedEvents | None
    past: VerifiedModel | None
    """The observations of other years, if the events' thresholds are their quantiles."""
    usual: VerifiedModel | None
    """The forecast whose mean is climatology's, if anomalies are needed."""
    vector_dims: tuple[Hashable, ...]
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

    @property
    def block_points(self) -> int:
        return max(_FEWEST_BLOCK_POINTS, int(_BLOCK_BYTES / self.point_bytes))

    @property
    def point_bytes(self) -> float:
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
            scores = {key: fields.scores(*asked) for key, asked in self._field_scores().items()}
            wanted, weights = weights, fields.weights_where_defined(scores.values())
            totals.left_out += int(np.count_nonzero(wanted != weights))
            totals.lacking |= {"one model"} if (wanted != weights).any() else set()

        def tables(averaging: ReportCells, names: Collection[str] | None) -> dict[SumKey, Array]:
            cells = averaging.cells(weights)
            sums = {SumKey(COUNT): cells.counts(), SumKey(WEIGHT): cells.weight_totals}
            for key, summand in summands.items():
                if names is None or key.statistic in names:
                    sums[key._replace(own_dims=summand.dims)] = summand.add_up(cells)
            sums = {key: averaging.table(each) for key, each in sums.items()}
            return sums | {key: fields.table(x, averaging) for key, x in scores.items() if fields}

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
        past, usual = (each and arrays[each.keys["values"]] for each in (self.past, self.usual))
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
                elif model.own:
                    complete[key] = all_or_none(arrays[key], missing)
                tally.missing[model.title] += int(np.count_nonzero(missing))
        if self.nan_policy == "raise":
            deliver(tally, self.nan_policy)
        return complete

    def _summands(self, block: BlockInputs) -> dict[str, dict[SumKey, Summand]]:
        """What each point adds, by the title of the forecast that it comes from."""
        single = [metric.at_points for metric in self.metrics if not metric.across_models]
        each = [model.cases(block, single) for model in self.models]
        found: dict[str, dict[SumKey, Summand]] = defaultdict(dict)
        for number, (model, cases) in enumerate(zip(self.models, each, strict=True)):
            own = model_statistics(model, cases, single)
            if model.is_ensemble:
                own[MEMBERS] = cases.member_counts()
            found[model.title] = {SumKey(name, number): summand for name, summand in own.items()}
        for model, scores in self.references:
            usual = reference_statistics(model, block, [score.at_points for score in scores])
            found[model.title] |= {SumKey(f"{model.title}_{n}"): x for n, x in usual.items()}
        shared = ModelsTogether(each).statistics([m for m in self.metrics if m.across_models])
        found["one model"] = {SumKey(name): summand for name, summand in shared.items()}
        return {title: summands for title, summands in found.items() if summands}

    def _field_scores(self) -> dict[SumKey, tuple[VerifiedModel, FieldScore]]:
        """Each score of whole fields that is to be taken, and of which forecast."""
        found = {}
        for score in (metric for metric in self.metrics if isinstance(metric, FieldScore)):
            for number, model in enumerate(self.models):
                found[SumKey(score.statistic, number)] = model, score
            for model in (each.model for each in self.references if score in each.scores):
                found[SumKey(f"{model.title}_{score.statistic}")] = model, score
        return found

    @property
    def series_statistics(self) -> list[str]:
        """Those that confidence intervals need start by start."""
        scores = dict.fromkeys(metric.skill.statistic for metric in self.metrics if metric.skill)
        prefixes = dict.fromkeys(["", *(f"{each.model.title}_" for each in self.references)])
        return [COUNT, *(prefix + name for prefix in prefixes for name in scores)]


def _on_common_cases(
    by_forecast: Mapping[str, Mapping[SumKey, Summand]], weights: Array, totals: Totals
) -> Array:
    """The weights with 0 wherever a statistic is undefined. `totals` is told who lacks what."""
    lacking = {
        title: _any(summand.undefined() for summand in summands.values())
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
