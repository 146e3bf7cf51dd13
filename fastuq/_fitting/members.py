"""The rule on the number of members: a model serves ensembles of about the size of its past ones.

Members that are NaN or have no weight do not count. The *usual* sizes of a fit are those of its
past cases, without the smallest and the largest tenth. An ensemble may have up to a fifth fewer or
more members than that, which costs a 90 % interval up to about 2 % of its coverage.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array, stored_entries
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import count_members
from fastuq._engine.order_statistics import order_statistics
from fastuq._run.fit_points import Columns, FitStep, State
from fastuq._run.job import Block

PointWork = Callable[[Context, Block], Sequence[Array]]
"""Gives some arrays on the points of a block."""
MEMBERS = "members"
"""The name of the column of ensemble sizes, and of the usual sizes in a state and in a file."""


def is_unusual(size: Array | float, fewest: Array | float, most: Array | float) -> Array | bool:
    """Whether a number of members lies over a fifth outside the usual ones."""
    return (size < 4 * fewest / 5) | (size > 6 * most / 5)


class MemberCount(NamedTuple):
    """Counts the members of a forecast at each point, beside other work on its blocks."""

    parameters: Sequence[str]
    """The arrays of a block that hold the members, on their last axis."""
    size: int
    """The length of that axis."""

    def __call__(self, context: Context, block: Block) -> Array:
        first, *others = (block[name] for name in self.parameters)
        # A mixture's weights are part of what it predicts, so its terms count whatever they are.
        if not others and "weights" in block and not stored_entries(block["weights"]).all():
            return np.sum((block["weights"] > 0) & ~np.isnan(first), axis=-1, dtype=float)
        return count_members(context, sum(others, first))

    def smallest(self, context: Context, block: Block) -> float:
        """The size of the block's smallest ensemble that has any member, or else infinity."""
        sizes = stored_entries(self(context, block))
        return float(sizes.min(initial=np.inf, where=sizes > 0))

    def beside_fit(self, step: FitStep, columns: Columns, groups: int) -> tuple[FitStep, Columns]:
        """The same fit, whose state also has `MEMBERS`: (fits, groups, the fewest and the most)."""
        fit = functools.partial(_fit_with_usual_sizes, step.work, columns.names, self.size, groups)
        counting = functools.partial(self._appended, columns.work)
        names = [*columns.names, MEMBERS]
        return step._replace(work=fit), columns._replace(work=counting, names=names)

    def _appended(self, work: PointWork, context: Context, block: Block) -> list[Array]:
        return [*work(context, block), self(context, block)]

    def checked(
        self, work: PointWork, usual: Array | int, cure: str, context: Context, block: Block
    ) -> Sequence[Array]:
        """The predictions of `work`, with NaN where the ensemble's size is unusual for its fit.

        `usual` is as from `beside_fit`, or the one size of all the past ensembles.
        """
        results, everywhere = work(context, block), self(context, block)
        sizes = stored_entries(everywhere)
        if isinstance(usual, int):
            unusual = is_unusual(sizes, usual, usual)
        else:
            index, group = block["index"], block.get("group", 0)
            own = usual[index, np.maximum(group, 0)]
            unusual = is_unusual(sizes, own[..., 0], own[..., 1]) & (index >= 0) & (group >= 0)
        if not (unusual & (sizes > 0)).any():
            return results
        unusual = unusual & (everywhere > 0)
        words = f"forecast(s) have over a fifth fewer or more members than most past ones ({cure})"
        context.tally.left_out[words] += int(unusual.sum())
        return [
            np.where(unusual[..., None] if each.ndim > unusual.ndim else unusual, np.nan, each)
            for each in results
        ]


def _fit_with_usual_sizes(
    fit: Callable[[Block, int | None], State],
    names: Sequence[str],
    size: int,
    groups: int,
    block: Block,
    threads: int | None,
) -> State:
    """Only the rows that the fit can use count. A group without any has NaN."""
    sizes = block.pop(MEMBERS)
    usual = np.full((len(sizes), groups, 2), float(size))
    stored = stored_entries(sizes)
    if ((stored > 0) & (stored < size)).any():
        unused = np.any([sizes == 0, *(np.isnan(block[name]) for name in names)], axis=0)
        rows = np.arange(sizes.shape[1] + 1)
        ranks = np.stack([rows // 10 + 1, rows - rows // 10])
        for group in range(groups):
            own = np.where(unused | (block.get("group", 0) != group), np.nan, sizes)
            usual[:, group] = order_statistics(own, ranks, threads)[0].T
        usual[np.isinf(usual)] = np.nan
    return fit(block, threads) | {MEMBERS: usual}
