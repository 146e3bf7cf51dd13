"""One model's forecasts on a block of points, beside the observations: what metrics ask of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple, get_args

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import collect
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import MOST_COUNTED
from fastuq._run.sums import (
    Cells,
    Derived,
    Summand,
    Values,
    range_histogram,
    rank_code_histogram,
    rank_codes,
)
from fastuq._scores.compute.limits import BlockEvents
from fastuq._scores.compute.view import Setting, View
from fastuq._scores.events import THRESHOLD
from fastuq._scores.forecasts import Blueprint, Forecast, Quantiles, Samples
from fastuq._scores.forecasts.samples import SamplesView
from fastuq._scores.rules import Rule
from fastuq._scores.verbs.public import score
from fastuq._verify.metrics import Mean, Metric

AS_ISSUED = Blueprint(Samples, (("fair", False),))
"""Members that are themselves the distribution. A point forecast is one such member."""
_EventSums = Literal["cases", "weight", "chance"]


class BlockInputs(NamedTuple):
    """The inputs on a box of points. Each array has an axis for each axis of `shape`, of length 1
    where it does not vary, and a forecast with members has them on one more, last axis."""

    arrays: Mapping[str, Array]
    obs: Array
    shape: tuple[int, ...]
    context: Context
    events: BlockEvents | None = None
    usual: Array | None = None
    """Climatology's mean."""


class VerifiedModel(NamedTuple):
    """One of the models or references that are verified, without its arrays."""

    title: str
    """What messages call it."""
    blueprint: Blueprint | None
    """None for intervals, whose arrays are lower, upper and perhaps alpha."""
    keys: Mapping[str, str]
    """For each parameter, and for any member "weights", the key of its input."""
    has_own_axis: bool
    """Whether its arrays have a last axis of members, terms or pieces."""
    members: int
    """How many members of equal weight it has; 0 if it is no such ensemble."""
    fair_is_stated: bool = False
    levels: tuple[float, ...] = ()
    """The levels of the quantiles by which it is compared, or none if it is scored whole."""
    tail_bounds: tuple[tuple[str, Setting], ...] = ()
    """With `levels`, the settings that say where the curve through those quantiles stops."""
    by_median: bool = False
    """Whether its absolute error is that of its median, and not of its mean."""
    has_draws: bool = False
    """Whether it has several members that are random draws, and not quantiles."""
    days_a_year: int = 0
    """For the observations of other years, how many of the members each year has."""
    stated_chances: tuple[float, ...] = ()
    """For those too: each event's chance in the climate if its level states it, and else NaN."""

    @property
    def is_ensemble(self) -> bool:
        return self.blueprint is not None and self.blueprint.type is Samples and self.members != 1

    @property
    def own_levels(self) -> tuple[float, ...]:
        """The levels at which it was issued, if it is `Quantiles`."""
        levels = () if self.blueprint is None else dict(self.blueprint.settings).get("levels")
        return levels if isinstance(levels, tuple) else ()

    @property
    def fair(self) -> float:
        """An ensemble's choice of estimator, and 0 for other forecasts."""
        fair = 0.0 if self.blueprint is None else dict(self.blueprint.settings).get("fair", 0.0)
        return 0.0 if isinstance(fair, tuple) else float(fair)

    def cases(self, block: BlockInputs, metrics: Sequence[Metric]) -> ModelCases:
        """Its whole forecasts on a block. The statistics of `metrics` will be asked of them."""
        arrays = {name: block.arrays[key] for name, key in self.keys.items()}
        if self.blueprint is None or self.blueprint.type is not Samples:
            return ModelCases(self, block, arrays)
        return EnsembleCases(self, block, arrays, () if self.levels else metrics)


@contextlib.contextmanager
def asking(title: str, metric: Metric) -> Iterator[None]:
    """Name the forecast and the metric in any error."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{title} cannot give the metric {metric.name!r}: {error}") from error


class ModelCases:
    """Any forecast type, through its view. All results have the points, flattened, on their last
    axis, and are NaN where the forecast or the observation is missing."""

    def __init__(self, model: VerifiedModel, block: BlockInputs, arrays: dict[str, Array]) -> None:
        self.model, self.block, self.arrays, self.members = model, block, arrays, model.members

    def statistics(self, metrics: Sequence[Metric]) -> dict[str, Summand]:
        """The statistics of all the metrics, by name."""
        found: dict[str, Summand] = {}
        for metric in metrics:
            with asking(self.model.title, metric):
                found.update(metric.statistics(self))
        return found

    def scores(self, scores: Sequence[Mean]) -> dict[str, Values]:
        """Only each score's own statistic, with a value at each point."""
        found = {}
        for each in scores:
            with asking(self.model.title, each):
                found[each.statistic] = each.values(self)
        return found

    def at_levels(self) -> ModelCases:
        """The forecasts reduced to their quantiles at the model's `levels`, if it has any."""
        model = self.model
        if not model.levels:
            return self
        if model.own_levels and all(has_level(model.own_levels, each) for each in model.levels):
            nearest = np.abs(np.subtract.outer(model.own_levels, model.levels)).argmin(axis=0)
            values = self.arrays["values"][..., nearest]
        else:
            try:
                values = np.stack(np.broadcast_arrays(*self.quantiles(model.levels)), axis=-1)
            except TypeError as error:
                raise ValueError(f"{model.title} cannot meet Quantiles: {error}") from error
            if all(x.dtype == np.float32 for key, x in self.arrays.items() if key != "weights"):
                values = values.astype(np.float32)  # A threshold takes the data's precision.
        blueprint = Blueprint(Quantiles, (("levels", model.levels), *model.tail_bounds))
        reduced = model._replace(blueprint=blueprint, has_own_axis=True, members=0)
        # A case that lacks a level would be scored at other levels than the other models are.
        return ModelCases(reduced, self.block, {"values": all_or_none(values, np.isnan(values))})

    def equal_members(self, problem: str) -> EnsembleCases:
        """These cases, if they are of members of equal weight. Otherwise `problem` is raised."""
        if not (isinstance(self, EnsembleCases) and self.members):
            raise TypeError(problem)
        return self

    def flat(self, values: Array) -> Array:
        """Values that broadcast to the points, with one entry for each point."""
        return np.broadcast_to(values, self.block.shape).ravel()

    def where_observed(self, values: Array) -> Array:
        """The same, with NaN where the observation is missing."""
        missing = np.isnan(self.block.obs)
        return self.flat(np.where(missing, np.nan, values) if missing.any() else values)

    @property
    def _blueprint(self) -> Blueprint:
        if self.model.blueprint is None:
            raise TypeError("intervals have only coverage, width and interval_score")
        return self.model.blueprint

    @cached_property
    def _view(self) -> View:
        return self._blueprint.view(self.block.context, self.arrays)

    def forecast(self) -> Forecast:
        """The forecast on the block, for the verbs."""
        arrays = [self.arrays[parameter.name] for parameter in self._blueprint.parameters]
        dim = -1 if self.model.has_own_axis else None
        return self._blueprint.build(arrays, dim, self.arrays.get("weights"))

    def score(self, rule: Rule) -> Array:
        with collect() as tally:
            scores = score(self.forecast(), self.block.obs, rule, threads=1)
        whole = self.block.context.tally
        whole.invalid |= tally.invalid  # The view, and other rules, meet the same values.
        whole.too_few = max(whole.too_few, tally.too_few)
        whole.undefined |= tally.undefined
        return self.flat(scores)

    def quantiles(self, levels: Sequence[float]) -> Sequence[Array]:
        """The quantile at each level, in the shape of the forecast's points."""
        return self._view.quantiles(levels)

    @cached_property
    def error(self) -> Array:
        """The forecast's mean less the observation."""
        return self.flat(self._view.moments[0] - self.block.obs)

    @property
    def absolute_error(self) -> Array:
        if not self.model.by_median:
            return np.abs(self.error)
        return self.flat(np.abs(self.quantiles([0.5])[0] - self.block.obs))

    @cached_property
    def squared_error(self) -> Array:
        return self.error * self.error

    @property
    def fair_squared_error(self) -> Array:
        """Less what comes of taking the mean of a few members only."""
        return self.squared_error

    @property
    def observed_anomaly(self) -> Array:
        assert self.block.usual is not None
        return self.flat(self.block.obs - self.block.usual)

    @cached_property
    def variance(self) -> Array:
        """The squared error that the forecast expects of its mean."""
        return self.where_observed(self._view.expected_error()[1])

    def pit(self, bins: int, dim: str) -> Summand:
        low, high = map(self.flat, self._view.pit(self.block.obs.astype(np.float64)))
        add_up = partial(range_histogram, low=low, high=high, bins=bins)
        return Derived(add_up, (dim,), np.isnan(low))

    @cached_property
    def outcomes(self) -> Outcomes:
        """Each event's chance, and whether it happened."""
        events, obs = self.block.events, self.block.obs
        assert events is not None
        chances, happened = map(self._flat_rows, (events.chances(self._view), events.happened(obs)))
        lacking = np.isnan(chances).any(axis=0) | self.flat(np.isnan(obs))
        return Outcomes(chances, happened, lacking, self._brier_excess())

    def _flat_rows(self, rows: Array) -> Array:
        shape = (len(rows), *self.block.shape)
        rows = rows if rows.shape == shape else np.broadcast_to(rows, shape)
        return rows.reshape(len(rows), -1)

    def _brier_excess(self) -> Array:
        return np.zeros(())

    @cached_property
    def interval_outcomes(self) -> Mapping[str, Array]:
        """By the metric's name, for intervals or unions of them, as a calibration predicts them."""
        if self.model.blueprint is not None:
            raise TypeError("it is for intervals, as a calibration predicts them")
        from fastuq.conformal._prediction_sets import outcomes

        covered, width, gap = outcomes(self.block.context, {**self.arrays, "obs": self.block.obs})
        found = {"coverage": covered, "width": width}
        if "alpha" in self.arrays:
            found["interval_score"] = width + 2 / self.arrays["alpha"][..., 0] * np.abs(gap)
        return {name: self.flat(values) for name, values in found.items()}


class EnsembleCases(ModelCases):
    """Samples. Their members are read once, in C, for all the metrics together."""

    def __init__(
        self,
        model: VerifiedModel,
        block: BlockInputs,
        arrays: dict[str, Array],
        metrics: Sequence[Metric],
    ) -> None:
        super().__init__(model, block, arrays)
        view, wanted = self._view, [need for metric in metrics for need in metric.needs]
        assert isinstance(view, SamplesView)
        self._samples = view
        if "overlap" not in wanted or not model.members:
            wanted.append("count")
        events = block.events.limits if block.events and "passing" in wanted else ()
        are_counted = 0 < model.members <= MOST_COUNTED and all(len(ends) == 1 for ends in events)
        self._limits = [ends[0] for ends in events] if are_counted else []
        wanted = [name for name in wanted if self._limits or name != "passing"]
        self._found = view.read_once(wanted, block.obs, self._limits)
        may_be_alone = self._found.missing or view.values.shape[-1] == 1
        if view.fair and may_be_alone and "overlap" in wanted:
            block.context.tally.too_few += int(np.count_nonzero(self._found["overlap"] == 1))

    def score(self, rule: Rule) -> Array:
        return self.flat(self._found["crps"]) if rule.name == "crps" else super().score(rule)

    @cached_property
    def members_present(self) -> Array:
        """How many members each point has."""
        if "count" in self._found:
            return self.flat(self._found["count"])
        return np.fmax(np.round(1 / self.flat(self._found["overlap"])), 0)

    def member_counts(self) -> Summand:
        """The same, to be added up."""
        if self.members and not self._found.missing:
            return Derived(lambda cells: self.members * cells.weight_totals)
        return Values(self.members_present)

    @property
    def rows(self) -> Array:
        """The values as (member, point)."""
        return self._flat_rows(np.moveaxis(self.arrays["values"], -1, 0))

    @cached_property
    def error(self) -> Array:
        return self.flat(self._found["error"])

    @cached_property
    def variance(self) -> Array:
        return self.where_observed(self._samples.expected_square(self._found))

    @property
    def fair_squared_error(self) -> Array:
        if not self.model.has_draws:
            return self.squared_error
        overlap = self._found["overlap"]
        noise = np.where(overlap < 1, self._found["variance"] * overlap, np.nan)
        return self.squared_error - self.flat(noise)

    @cached_property
    def outcomes(self) -> Outcomes:
        """Where each point has all its members or none, they were counted in the one read."""
        found, obs, size = self._found, self.block.obs, self.arrays["values"].shape[-1]
        if not self._limits or found.infinite:
            return super().outcomes
        lacking = np.isnan(obs)
        if found.missing:
            empty = np.isnan(found["overlap"])
            if found.missing != size * np.count_nonzero(empty):
                return super().outcomes
            lacking = lacking | empty
        for field in (limit.threshold for limit in self._limits if limit.threshold.ndim):
            lacking = lacking | np.isnan(field)
        assert self.block.events is not None
        counts, happened = map(self._flat_rows, (found["passing"], self.block.events.happened(obs)))
        excess = self._excess_of(np.asarray(1 / size))
        return Outcomes(counts, happened, self.flat(lacking), excess, out_of=size)

    def _brier_excess(self) -> Array:
        if self._found.missing or not self.members:
            return self._excess_of(self.flat(self._found["overlap"]))
        return self._excess_of(np.asarray(1 / self.members))

    def _excess_of(self, overlap: Array) -> Array:
        """p (1 − p) / (M − 1) estimates the variance of a share of M members. NaN for one."""
        if not self.model.fair:
            return np.zeros(())
        return np.where(overlap < 1, self.model.fair * overlap / (1 - overlap), np.nan)

    @cached_property
    def _rank_codes(self) -> Array:
        return self.flat(rank_codes(self._found, self.members))

    def pit(self, bins: int, dim: str) -> Summand:
        return self.ranks(self.model.fair, bins, dim) if self.members else super().pit(bins, dim)

    def ranks(self, fair: float, bins: int, dim: str) -> Summand:
        """The histogram of the observation's place among members of equal weight."""
        codes, members = self._rank_codes, self.members
        add_up = partial(rank_code_histogram, codes=codes, members=members, fair=fair, bins=bins)
        return Derived(add_up, (dim,), np.isnan(codes))


class Outcomes:
    """The (event, point) chances of one model's block, and whether each event happened.

    `amounts` are the chances or, if `out_of` is given, how many of that many members forecast the
    event. A fair Brier score is less than the plain one by `excess` × p (1 − p).
    """

    def __init__(
        self, amounts: Array, happened: Array, lacking: Array, excess: Array, out_of: int = 0
    ) -> None:
        self._amounts, self._out_of, self._excess = amounts, out_of, excess
        self.happened, self.lacking = happened, lacking | np.isnan(excess)
        self._tables: dict[tuple[Cells, int], dict[str, Array]] = {}

    @cached_property
    def chances(self) -> Array:
        return self._amounts / self._out_of if self._out_of else self._amounts

    def scores(self, *, fair: bool = True) -> Values:
        """The Brier score of each case."""
        if self._out_of:
            codes = 2 * self._amounts.astype(np.intp)
            codes += self.happened
            scores = self._scores_of_shares(fair).T.take(codes, mode="clip")
        else:
            scores = _brier(self.chances, self.happened, self._excess * fair)
        if self.lacking.any():
            scores[:, self.lacking] = np.nan
        return Values(scores, (THRESHOLD,))

    def _scores_of_shares(self, fair: bool) -> Array:
        """Shares of M members take few values, which are each scored once, as (outcome, share)."""
        shares = np.arange(self._out_of + 1) / self._out_of
        return _brier(shares, np.array([[0], [1]]), self._excess * fair)

    def summed_scores(self, *, fair: bool) -> Summand:
        """`scores`, which are taken from the table if that is smaller than the block."""

        def add_up(cells: Cells) -> Array:
            members = self._out_of
            if not members or cells.size * members > cells.index.size:
                return self.scores(fair=fair).add_up(cells)
            scores = self._scores_of_shares(fair)
            return np.einsum("oebc,ob->ec", self._table(cells, members)["weight"], scores)

        return Derived(add_up, (THRESHOLD,))

    def _table(self, cells: Cells, steps: int) -> dict[str, Array]:
        """Each of `_EventSums` as (outcome, event, bin, cell), for chances in `steps` steps."""
        if (cells, steps) not in self._tables:
            amounts = self._amounts if steps == self._out_of else self.chances
            sums = cells.runs.event_sums(amounts, self.happened, cells.weights, steps)
            self._tables[cells, steps] = dict(zip(get_args(_EventSums), sums, strict=True))
        return self._tables[cells, steps]

    def binned(
        self, steps: int, dim: str, sums: _EventSums, outcomes: Sequence[int] = (0, 1)
    ) -> Summand:
        """Sums over the cases of some outcomes, by the bin of their chance along `dim`."""
        return Derived(
            lambda cells: self._table(cells, steps)[sums][list(outcomes)].sum(axis=0),
            (THRESHOLD, dim),
            self.lacking,
        )

    def by_outcome(self, prefix: str, steps: int, dim: str) -> dict[str, Summand]:
        """As two statistics, each bin's weight of the cases without the event, and with it."""
        return {
            f"{prefix}_non_events": self.binned(steps, dim, "weight", outcomes=[0]),
            f"{prefix}_events": self.binned(steps, dim, "weight", outcomes=[1]),
        }

    def as_warnings(self) -> Outcomes:
        """With a chance of 1 where this one is a half or more, and else of 0."""
        least = (self._out_of + 1) // 2 or 0.5 - 1e-12  # Weighted shares are rounded.
        return Outcomes(self._amounts >= least, self.happened, self.lacking, np.zeros(()), out_of=1)


def _brier(chances: Array, happened: Array, excess: Array) -> Array:
    scores = (chances - happened) ** 2
    if excess.any():
        scores -= excess * chances * (1 - chances)
        scores[np.abs(scores) < 1e-15] = 0  # One wrong member scores 0, whatever the rounding.
    return scores


def has_level(levels: Sequence[float], level: float) -> bool:
    """To rounding: 0.3333 is a third, but 0.9995 is not 0.999."""
    return bool(np.abs(np.subtract(levels, level)).min() <= 1e-7 + 1e-3 * min(level, 1 - level))


def all_or_none(values: Array, missing: Array) -> Array:
    """The values, with NaN all along the last axis wherever one of them is `missing`."""
    return np.where(missing.any(-1, keepdims=True), np.nan, values) if missing.any() else values
