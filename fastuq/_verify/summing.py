"""Find each block's statistics, and add them up by the cells of the report."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally, deliver
from fastuq._base.parameters import Context
from fastuq._labels.gather import Region
from fastuq._run.cells import Summand
from fastuq._run.job import Block
from fastuq._verify.averaging import ReportCells
from fastuq._verify.cases import BlockInputs, ModelsTogether, VerifiedModel, all_or_none
from fastuq._verify.climatology import CLIMATOLOGY
from fastuq._verify.metrics import MEMBERS, Metric
from fastuq._verify.size_correction import climatology_scores, fair_at_levels

OBS, WEIGHTS = "obs", "weights"
WEIGHT, COUNT = "weight", "count"

# A block's temporary arrays should stay in the processor's cache, yet outweigh Python's share.
_BLOCK_BYTES = 12 << 20
_FEWEST_BLOCK_POINTS = 2048


class SumKey(NamedTuple):
    """What one array of sums holds."""

    statistic: str
    model: int | None = None
    """None for what the models share."""
    by_start: bool = False
    own_dims: tuple[str, ...] = ()


class Climatology(NamedTuple):
    """The other years' observations as an ensemble, with `days_a_year` members for each year."""

    ensemble: VerifiedModel
    days_a_year: int


@dataclass
class Totals:
    """The sums over some points, each as (*own_dims, [start], *kept, *groups, region)."""

    sums: dict[SumKey, Array] = field(default_factory=dict)
    starts: set[int] = field(default_factory=set)
    """The positions of the starts that have cases."""
    left_out: int = 0
    """Observed cases that some model has and another lacks."""


@dataclass(frozen=True)
class Verification:
    """All that is to be summed for one variable: the `Reduction` that the runner is given.

    Its inputs are named by the models' keys, by `thresholds`, and by `OBS` and `WEIGHTS`.
    """

    models: tuple[VerifiedModel, ...]
    metrics: tuple[Metric, ...]
    averaging: ReportCells
    thresholds: tuple[float | str, ...] = ()
    """Numbers, and the keys of fields."""
    climatology: Climatology | None = None
    start_dim: Hashable | None = None
    keeps_series: bool = False
    """Whether the scores of each start are kept too, for confidence intervals."""
    nan_policy: str = "omit"
    sum_bytes: tuple[int, int] = (0, 0)
    """For one label of each kept dimension, the size of all sums, and of those of one start."""

    def cut(self, box: Region) -> Verification:
        return replace(self, averaging=self.averaging.cut(box))

    @property
    def _with_climatology(self) -> tuple[VerifiedModel, ...]:
        return (*self.models, self.climatology.ensemble) if self.climatology else self.models

    @property
    def scratch_bytes(self) -> int:
        """About how much temporary memory one point of a block takes."""
        binned = any("alpha" in metric.needs for metric in self.metrics)
        each = (
            (64 + 56 * len(self.thresholds)) * (1 + self._groups(model))
            + binned * 32 * model.members
            + 64 * len(model.levels)
            for model in self._with_climatology
        )
        return 32 + sum(each)

    def _groups(self, model: VerifiedModel) -> int:
        """How many groups of a model's members are scored, to correct for its size."""
        if self.climatology and model is self.climatology.ensemble:
            return model.members // self.climatology.days_a_year
        return model.members if model.levels and model.fair else 0

    @property
    def block_points(self) -> int:
        return max(_FEWEST_BLOCK_POINTS, _BLOCK_BYTES // self.scratch_bytes)

    def empty(self, sizes: Mapping[Hashable, int]) -> Totals:
        return Totals()

    def nbytes(self, shape: Mapping[Hashable, int]) -> int:
        """The size of the sums over a block of this shape."""
        kept = math.prod(shape[dim] for dim in self.averaging.kept)
        once, for_each_start = self.sum_bytes
        return kept * (once + for_each_start * shape.get(self.start_dim, 1))

    def add(self, totals: Totals, part: Totals, box: Region) -> None:
        """Add to `totals`, which are for all the points, the sums over those in `box`."""
        for key, sums in part.sums.items():
            averaging = self._averaging(key.by_start)
            own = sums.shape[: len(key.own_dims)]
            if key not in totals.sums:
                totals.sums[key] = np.zeros((*own, *averaging.shape))
            place = (*[slice(None)] * len(own), *(box[dim] for dim in averaging.kept))
            with np.errstate(invalid="ignore"):
                totals.sums[key][place] += sums
        first = 0 if self.start_dim is None else box[self.start_dim].start
        totals.starts.update(first + start for start in part.starts)
        totals.left_out += part.left_out

    def _averaging(self, by_start: bool) -> ReportCells:
        return self.averaging.keeping(self.start_dim) if by_start else self.averaging

    def __call__(self, context: Context, block: Block) -> Totals:
        arrays = dict(block)
        if self.nan_policy != "omit":
            arrays |= self._complete_ensembles(arrays)
        given = arrays.get(WEIGHTS)
        weights = self.averaging.weights(given)
        summands = self._summands(arrays, Context(1, context.tally))
        weights, left_out = _on_common_cases(summands, weights)
        sums = self._tables(summands, weights, by_start=False)
        if self.keeps_series:
            kept = {
                key: s for key, s in summands.items() if key.statistic in self.series_statistics
            }
            sums |= self._tables(kept, weights, by_start=True)
        return Totals(sums, self._starts_with_cases(weights), left_out)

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

    def _starts_with_cases(self, weights: Array) -> set[int]:
        sizes = self.averaging.sizes
        others = tuple(axis for axis, dim in enumerate(sizes) if dim != self.start_dim)
        return set(
            np.flatnonzero((weights > 0).reshape(tuple(sizes.values())).any(others)).tolist()
        )

    def _summands(self, arrays: Mapping[str, Array], context: Context) -> dict[SumKey, Summand]:
        limits = [arrays[each] if isinstance(each, str) else each for each in self.thresholds]
        shape = tuple(self.averaging.sizes.values())
        block = BlockInputs(arrays, context.finite("obs", arrays[OBS]), limits, shape, context)
        single = [metric for metric in self.metrics if not metric.across_models]
        together = [metric for metric in self.metrics if metric.across_models]
        each = [model.cases(block, single) for model in self.models]
        found: dict[SumKey, Summand] = {}
        for number, (model, cases) in enumerate(zip(self.models, each, strict=True)):
            own = fair_at_levels(model, block, cases.statistics(single), single)
            if model.is_ensemble:
                own[MEMBERS] = cases.member_counts()
            found |= {SumKey(name, number): summand for name, summand in own.items()}
        shared = ModelsTogether(each).statistics(together)
        if self.climatology is not None and self._scores:
            ensemble, days_a_year = self.climatology
            usual = climatology_scores(ensemble, block, single, days_a_year)
            shared |= {f"{CLIMATOLOGY}_{name}": summand for name, summand in usual.items()}
        return found | {SumKey(name): summand for name, summand in shared.items()}

    @property
    def _scores(self) -> list[str]:
        """The statistics whose means have a skill."""
        return [skill.statistic for metric in self.metrics for skill in metric.skills().values()]

    @property
    def series_statistics(self) -> list[str]:
        """Those that confidence intervals need start by start."""
        usual = [f"{CLIMATOLOGY}_{name}" for name in self._scores if self.climatology]
        return [COUNT, *self._scores, *usual]

    def _tables(
        self, summands: Mapping[SumKey, Summand], weights: Array, *, by_start: bool
    ) -> dict[SumKey, Array]:
        averaging = self._averaging(by_start)
        cells = averaging.cells(weights)
        sums = {SumKey(COUNT, by_start=by_start): cells.counts()}
        if not by_start:
            sums[SumKey(WEIGHT)] = cells.total(weights)
        for key, summand in summands.items():
            sums[key._replace(by_start=by_start, own_dims=summand.dims)] = summand.add_up(cells)
        return {key: averaging.table(each) for key, each in sums.items()}


def _on_common_cases(summands: Mapping[SumKey, Summand], weights: Array) -> tuple[Array, int]:
    """The weights with 0 wherever a statistic is undefined, and how many of those a model has."""
    lacking: dict[int | None, Array] = {}
    for key, summand in summands.items():
        undefined = summand.undefined()
        lacking[key.model] = lacking[key.model] | undefined if key.model in lacking else undefined
    some_lack = functools.reduce(np.logical_or, lacking.values())
    if not some_lack.any():
        return weights, 0
    all_lack = functools.reduce(np.logical_and, lacking.values())
    left_out = np.count_nonzero(some_lack & ~all_lack & (weights > 0))
    return np.where(some_lack, 0.0, weights), int(left_out)
