"""How much worse an ensemble scores than the distribution that its members were drawn from.

The members come in groups that are independent of each other, though not within themselves:
climatology's days come in years, and in an ordinary ensemble each member is a group.

The squared error, the Brier score and every kernel score are sums over pairs of members. Leaving
out the pairs within a group takes away all the bias. With the groups' shares w of the members,
their own scores s, and the score S of them all, that subtracts Σ w² (s − S) / (1 − Σ w²).

A quantile is no sum over pairs, so its correction is only to first order in 1 / size.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import member_statistics
from fastuq._run.sums import Summand, Values
from fastuq._scores.events import THRESHOLD
from fastuq._scores.forecasts.quantiles import cell_widths
from fastuq._verify.cases import AS_ISSUED, BlockInputs, EnsembleCases, ModelCases, VerifiedModel
from fastuq._verify.metrics import EventScore, Mean, Metric, RuleScore


class GroupedEnsemble:
    """An ensemble on a block, whose members lie group after group, `group_size` to each."""

    def __init__(
        self, model: VerifiedModel, block: BlockInputs, scores: Sequence[Mean], group_size: int = 1
    ) -> None:
        model = model._replace(blueprint=AS_ISSUED, levels=(), has_draws=False)
        # The model's own cases count the invalid values.
        block = block._replace(context=Context(block.context.threads, Tally()))
        arrays = {name: block.arrays[key] for name, key in model.keys.items()}
        self._scores, self._shape, self._size = scores, block.shape, arrays["values"].shape[-1]
        self.whole = EnsembleCases(model, block, arrays, scores)
        groups = self._size // group_size

        def grouped(array: Array) -> Array:
            return np.moveaxis(array.reshape(*array.shape[:-1], groups, group_size), -2, 0)

        by_group = block._replace(
            arrays={key: array[None] for key, array in block.arrays.items()},
            obs=block.obs[None],
            shape=(groups, *block.shape),
        )
        arrays = {name: grouped(array) for name, array in arrays.items()}
        self._groups = EnsembleCases(model, by_group, arrays, scores)
        sizes = self._groups.members_present.reshape(groups, -1)
        if (weights := arrays.get("weights")) is not None:
            weights = np.broadcast_to(weights.mean(-1), by_group.shape)
            sizes = sizes * weights.reshape(groups, -1)
        self._shares = sizes / sizes.sum(axis=0)
        self._pair_weights = self._shares**2
        within = self._pair_weights.sum(axis=0)
        self._pair_weights /= np.where(within < 1, 1 - within, np.nan)

    def _over_groups(self, terms: Array, weights: Array) -> Array:
        """The weighted sum of (..., group, point) terms, whose empty groups become 0."""
        np.copyto(terms, 0, where=self._shares == 0)
        return np.einsum("...gp,gp->...p", terms, weights)

    def excesses_at(self, levels: Sequence[float]) -> dict[str, Array]:
        """By statistic, what the ensemble's size adds to each of the scores.

        With `levels`, the CRPS is the quantile score at those.
        """
        groups, excesses = self._groups.scores(self._scores), {}
        for name, whole in self.whole.scores(self._scores).items():
            score = whole.values[..., None, :]
            own = groups[name].values.reshape(*score.shape[:-2], *self._shares.shape)
            excesses[name] = self._over_groups(own - score, self._pair_weights)
        if levels and "crps_score" in excesses:
            excesses["crps_score"] = self.quantile_score_excess(levels)
        return excesses

    def quantile_score_excess(self, levels: Sequence[float]) -> Array:
        """The same for the quantile score at `levels`. At 0.5 that is the median's absolute error.

        A quantile whose true level is off by e adds e² / density to twice the pinball loss. The
        distance between the neighbouring members gives 1 / density.
        """
        level, step = np.array(levels)[:, None], 1 / (self._size - 1)
        low, high = np.maximum(level - step, 0), np.minimum(level + step, 1)
        asked = np.concatenate([low, level, high]).ravel().tolist()
        found = np.stack([np.broadcast_to(q, self._shape) for q in self.whole.quantiles(asked)])
        lower, middle, upper = found.reshape(3, len(levels), *self._shape)
        count = self.whole.members_present
        true_level = (1 + level * (count - 1)) / (count + 1)
        widths = (high - low) * (count - 1) / (count + 1)
        sparsity = (upper - lower).reshape(len(levels), -1) / widths
        share = self._inverse_size(middle)
        variance = true_level * (1 - true_level) * share / (1 + 2 * share)
        return cell_widths(level.ravel()) @ ((variance + (true_level - level) ** 2) * sparsity)

    def _inverse_size(self, limits: Array) -> Array:
        """1 / the number of independent members that would tell the chance of exceeding each of
        the (limit, *points) as well as these do, as (limit, point)."""
        arrays, shape = self._groups.arrays, (len(limits), *self._shares.shape)
        found = member_statistics(
            arrays["values"], ["chances"], thresholds=list(limits[:, None]), threads=1
        )
        chances = found["chances"].reshape(shape)
        chance = self._over_groups(chances, self._shares)
        noise = self._over_groups((chances - chance[:, None]) ** 2, self._pair_weights)
        return np.where(noise == 0, 0, noise / (noise + chance * (1 - chance)))


def model_statistics(
    model: VerifiedModel, cases: ModelCases, metrics: Sequence[Metric]
) -> dict[str, Summand]:
    """A model's statistics, corrected if they are those of a fair ensemble's quantiles."""
    found = cases.statistics(metrics)
    scores = [each for each in metrics if isinstance(each, RuleScore | EventScore)]
    if not (model.levels and model.fair and scores):
        return found
    plain = cases.scores(scores)
    excesses = GroupedEnsemble(model, cases.block, scores).excesses_at(model.levels)
    return found | {name: _less(plain[name], model.fair * x) for name, x in excesses.items()}


def reference_scores(
    model: VerifiedModel, block: BlockInputs, scores: Sequence[Mean]
) -> dict[str, Values]:
    """A reference's scores. Those of other years' observations are of the climate that they sample.

    Its absolute error is that of its median, which is the best that climatology can do.
    """
    if not model.days_a_year:
        cases = model.cases(block, scores).at_levels()
        brier = next((x for x in scores if isinstance(x, EventScore) and model.own_levels), None)
        found = cases.scores([each for each in scores if each is not brier])
        return found | ({brier.statistic: _brier_of_quantiles(cases, brier)} if brier else {})
    pairwise = [each for each in scores if each.name != "mae"]
    ensemble = GroupedEnsemble(model, block, pairwise, model.days_a_year)
    cases = model.cases(block, pairwise).at_levels() if model.levels else ensemble.whole
    found, excesses = cases.scores(pairwise), ensemble.excesses_at(model.levels)
    if len(pairwise) < len(scores):
        (median,) = ensemble.whole.quantiles([0.5])
        found["absolute_error"] = Values(cases.flat(np.abs(median - block.obs)))
        excesses["absolute_error"] = ensemble.quantile_score_excess([0.5])
    corrected = {name: _less(found[name], excess) for name, excess in excesses.items()}
    if "brier_score" in corrected:
        _score_stated_chances(corrected["brier_score"].values, ensemble.whole, model.stated_chances)
    return corrected


def _brier_of_quantiles(cases: ModelCases, brier: Mean) -> Values:
    """The Brier scores of a climatology that was given as quantiles.

    A lone quantile tells only the chance of passing it. Where several are all equal, as in a dry
    season, they do not tell how likely a higher value is, and the score is NaN.
    """
    block, quantiles = cases.block, cases.arrays["values"]
    stated = np.reshape(cases.model.stated_chances, (-1, *[1] * len(block.shape)))
    if quantiles.shape[-1] == 1 and block.events and not np.isnan(stated).any():
        scores = (stated - block.events.happened(block.obs)) ** 2
        is_unknown = np.isnan(quantiles[..., 0] + block.obs)
    else:
        scores = cases.scores([brier])[brier.statistic].values.reshape(-1, *block.shape)
        is_unknown = np.ptp(quantiles, axis=-1) == 0
    scores = np.broadcast_to(np.where(is_unknown, np.nan, scores), (len(stated), *block.shape))
    return Values(scores.reshape(len(stated), -1), (THRESHOLD,))


def _score_stated_chances(scores: Array, past: EnsembleCases, stated: Sequence[float]) -> None:
    """Climatology's chance of passing its own quantile is `stated` by the level, as a third.

    Only where many members tie at that quantile, as dry days do, their share tells the chance.
    """
    found, chance = past.outcomes, np.array(stated)[:, None]
    is_untied = np.abs(found.chances - chance) <= 2 / past.members_present
    np.copyto(scores, (chance - found.happened) ** 2, where=is_untied & ~np.isnan(scores))


def _less(score: Values, excess: Array) -> Values:
    """What is 0 but for float32 rounding becomes 0, so that no skill is taken against it."""
    rest = score.values - excess
    return Values(np.where(np.abs(rest) < 1e-4 * excess, 0, rest), score.dims)
