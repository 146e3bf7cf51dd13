"""One model's forecasts on a block of points, beside the observations: what metrics ask of them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import collect
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import MOST_COUNTED
from fastuq._run.cells import Cells, Derived, Ranges, Ranks, Summand, Values, rank_codes
from fastuq._scores.compute.limits import BlockEvents
from fastuq._scores.compute.view import Setting, View
from fastuq._scores.forecasts import Blueprint, Forecast, Quantiles, Samples
from fastuq._scores.forecasts.samples import SamplesView
from fastuq._scores.rules import Rule
from fastuq._scores.verbs.public import decompose, score
from fastuq._verify.event_metrics import Outcomes
from fastuq._verify.metrics import Metric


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
    """One of the forecasts that are verified, without its arrays."""

    title: str
    """What messages call it."""
    blueprint: Blueprint | None
    """None for intervals, whose arrays are lower, upper and perhaps alpha."""
    keys: Mapping[str, str]
    """For each parameter, and for any member "weights", the key of its input."""
    own: tuple[Hashable, ...]
    """The dimension of its members, terms or pieces, if it has one."""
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
        """Its cases on a block, of which the statistics of `metrics` will be asked."""
        if self.blueprint is None:
            return IntervalCases(self, block)
        if self.blueprint.type is Samples:
            cases: ModelCases = EnsembleCases(self, block, () if self.levels else metrics)
        else:
            cases = ModelCases(self, block)
        return QuantileCases(cases) if self.levels else cases


class ModelCases:
    """Any forecast type, through its view. All results have the points, flattened, on their last
    axis, and are NaN where the forecast or the observation is missing."""

    def __init__(self, model: VerifiedModel, block: BlockInputs) -> None:
        self.model, self.block, self.members = model, block, model.members
        self.arrays = {name: block.arrays[key] for name, key in model.keys.items()}

    def statistics(self, metrics: Sequence[Metric]) -> dict[str, Summand]:
        """The statistics of all the metrics, by name."""
        found: dict[str, Summand] = {}
        for metric in metrics:
            try:
                found.update(metric.statistics(self))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"{self.model.title} cannot give the metric {metric.name!r}: {error}"
                ) from error
        return found

    def _flat(self, values: Array) -> Array:
        return np.broadcast_to(values, self.block.shape).ravel()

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
        return self._blueprint.build(
            arrays, -1 if self.model.own else None, self.arrays.get("weights")
        )

    def score(self, rule: Rule) -> Array:
        with collect() as tally:
            scores = score(self.forecast(), self.block.obs, rule, threads=1)
        whole = self.block.context.tally
        whole.invalid |= tally.invalid  # The view, and other rules, meet the same values.
        whole.too_few = max(whole.too_few, tally.too_few)
        whole.undefined |= tally.undefined
        return self._flat(scores)

    def quantiles(self, levels: Sequence[float]) -> Sequence[Array]:
        """The quantile at each level, in the shape of the forecast's points."""
        return self._view.quantiles(levels)

    @property
    def members_present(self) -> Array:
        """How many members each point has."""
        raise TypeError("it is no ensemble")

    def member_counts(self) -> Summand:
        """The same, to be added up."""
        return Values(self.members_present)

    @cached_property
    def error(self) -> Array:
        """The forecast's mean less the observation."""
        return self._flat(self._view.moments[0] - self.block.obs)

    @property
    def absolute_error(self) -> Array:
        if not self.model.by_median:
            return np.abs(self.error)
        return self._flat(np.abs(self.quantiles([0.5])[0] - self.block.obs))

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
        return self._flat(self.block.obs - self.block.usual)

    @cached_property
    def variance(self) -> Array:
        """The squared error that the forecast expects of its mean."""
        return self._flat(self._where_observed(self._view.expected_error()[1]))

    def _where_observed(self, values: Array) -> Array:
        missing = np.isnan(self.block.obs)
        return np.where(missing, np.nan, values) if missing.any() else values

    def pit(self, bins: int, dim: str) -> Summand:
        low, high = self._view.pit(self.block.obs.astype(np.float64))
        return Ranges(self._flat(low), self._flat(high), bins, (dim,))

    @cached_property
    def outcomes(self) -> Outcomes:
        """Each event's chance, and whether it happened."""
        events, obs = self.block.events, self.block.obs
        assert events is not None
        chances, happened = map(self._flat_rows, (events.chances(self._view), events.happened(obs)))
        lacking = np.isnan(chances).any(axis=0) | self._flat(np.isnan(obs))
        return Outcomes(chances, happened, lacking, self._brier_excess())

    def _flat_rows(self, rows: Array) -> Array:
        shape = (len(rows), *self.block.shape)
        rows = rows if rows.shape == shape else np.broadcast_to(rows, shape)
        return rows.reshape(len(rows), -1)

    def _brier_excess(self) -> Array:
        return np.zeros(())

    def ranks(self, dim: str) -> Summand:
        raise TypeError("ranks need Samples of equal weight; 'pit' takes any distribution")

    def crps_bins(self) -> Derived:
        """What `CellRuns.crps_bin_sums` gives."""
        raise TypeError("the parts of the CRPS need Samples of equal weight")

    def interval_outcome(self, name: str) -> Array:
        raise TypeError("it is for intervals, as a calibration predicts them")

    def uncertainty(self) -> Sequence[Array]:
        raise TypeError("it describes several models together")


class EnsembleCases(ModelCases):
    """Samples. Their members are read once, in C, for all the metrics together."""

    def __init__(self, model: VerifiedModel, block: BlockInputs, metrics: Sequence[Metric]) -> None:
        super().__init__(model, block)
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
        return self._flat(self._found["crps"]) if rule.name == "crps" else super().score(rule)

    @cached_property
    def members_present(self) -> Array:
        if "count" in self._found:
            return self._flat(self._found["count"])
        return np.fmax(np.round(1 / self._flat(self._found["overlap"])), 0)

    def member_counts(self) -> Summand:
        if self.members and not self._found.missing:
            return Derived(lambda cells: self.members * cells.weight_totals)
        return super().member_counts()

    @cached_property
    def error(self) -> Array:
        return self._flat(self._found["error"])

    @cached_property
    def variance(self) -> Array:
        return self._flat(self._where_observed(self._samples.expected_square(self._found)))

    @property
    def fair_squared_error(self) -> Array:
        if not self.model.has_draws:
            return self.squared_error
        overlap = self._found["overlap"]
        noise = np.where(overlap < 1, self._found["variance"] * overlap, np.nan)
        return self.squared_error - self._flat(noise)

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
        return Outcomes(counts, happened, self._flat(lacking), excess, out_of=size)

    def _brier_excess(self) -> Array:
        if self._found.missing or not self.members:
            return self._excess_of(self._flat(self._found["overlap"]))
        return self._excess_of(np.asarray(1 / self.members))

    def _excess_of(self, overlap: Array) -> Array:
        """p (1 − p) / (M − 1) estimates the variance of a share of M members. NaN for one."""
        if not self.model.fair:
            return np.zeros(())
        return np.where(overlap < 1, self.model.fair * overlap / (1 - overlap), np.nan)

    @cached_property
    def _rank_codes(self) -> Array:
        return self._flat(rank_codes(self._found, self.members))

    def pit(self, bins: int, dim: str) -> Summand:
        if not self.members:
            return super().pit(bins, dim)
        return Ranks(self._rank_codes, self.members, self.model.fair, bins, (dim,))

    def ranks(self, dim: str) -> Summand:
        if not self.members:
            return super().ranks(dim)
        return Ranks(self._rank_codes, self.members, 1.0, self.members + 1, (dim,))

    def crps_bins(self) -> Derived:
        if not self.members:
            return super().crps_bins()
        members = self._flat_rows(np.moveaxis(self.arrays["values"], -1, 0))
        obs = self._flat(self.block.obs)

        def add_up(cells: Cells) -> Array:
            return cells.runs.crps_bin_sums(members, obs, cells.weights)

        return Derived(cache(add_up), lacking=np.isnan(self.error))


class QuantileCases(ModelCases):
    """A forecast of any type, reduced to its quantiles at the model's `levels`."""

    def __init__(self, whole: ModelCases) -> None:
        model, self.block, self._whole = whole.model, whole.block, whole
        blueprint = Blueprint(Quantiles, (("levels", model.levels), *model.tail_bounds))
        self.model, self.members = model._replace(blueprint=blueprint, own=("level",)), 0
        if model.own_levels and all(has_level(model.own_levels, each) for each in model.levels):
            nearest = np.abs(np.subtract.outer(model.own_levels, model.levels)).argmin(axis=0)
            values = whole.arrays["values"][..., nearest]
        else:
            try:
                values = np.stack(np.broadcast_arrays(*whole.quantiles(model.levels)), axis=-1)
            except TypeError as error:
                raise ValueError(f"{model.title} cannot meet Quantiles: {error}") from error
            if all(x.dtype == np.float32 for key, x in whole.arrays.items() if key != "weights"):
                values = values.astype(np.float32)  # A threshold takes the data's precision.
        # A case that lacks a level would be scored at other levels than the other models are.
        self.arrays = {"values": all_or_none(values, np.isnan(values))}

    @property
    def members_present(self) -> Array:
        return self._whole.members_present


def has_level(levels: Sequence[float], level: float) -> bool:
    """To rounding: 0.3333 is a third, but 0.9995 is not 0.999."""
    return bool(np.abs(np.subtract(levels, level)).min() <= 1e-7 + 1e-3 * min(level, 1 - level))


def all_or_none(values: Array, missing: Array) -> Array:
    """The values, with NaN all along the last axis wherever one of them is `missing`."""
    return np.where(missing.any(-1, keepdims=True), np.nan, values) if missing.any() else values


class IntervalCases(ModelCases):
    """Intervals, or unions of them, as a calibration predicts them."""

    def interval_outcome(self, name: str) -> Array:
        if name not in self._interval_outcomes:
            raise TypeError("its intervals do not state their alpha")
        return self._interval_outcomes[name]

    @cached_property
    def _interval_outcomes(self) -> Mapping[str, Array]:
        from fastuq.conformal._prediction_sets import outcomes

        covered, width, gap = outcomes(self.block.context, {**self.arrays, "obs": self.block.obs})
        found = {"coverage": covered, "width": width}
        if "alpha" in self.arrays:
            found["interval_score"] = width + 2 / self.arrays["alpha"][..., 0] * np.abs(gap)
        return {name: self._flat(values) for name, values in found.items()}


class ModelsTogether(ModelCases):
    """All the models' cases, for what is measured across them."""

    def __init__(self, each: Sequence[ModelCases]) -> None:
        self.model, self.block = each[0].model._replace(title="the forecast"), each[0].block
        self._each = each

    def uncertainty(self) -> Sequence[Array]:
        """Total, aleatoric and epistemic uncertainty under the CRPS."""
        models = [cases.forecast() for cases in self._each]
        if len(models) == 1 and models[0].KIND != "NormalInverseGamma":
            raise TypeError("one model alone has no epistemic part; verify several together")
        with collect():  # Each model's own statistics count its invalid values.
            parts = decompose(models if len(models) > 1 else models[0], threads=1)
        return [self._flat(self._where_observed(part)) for part in parts]
