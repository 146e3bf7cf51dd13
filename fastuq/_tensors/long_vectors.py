"""Scores of long vectors and their gradients, in the steps that csrc/tensors/vectors.h explains."""

from __future__ import annotations

import torch
from torch import Tensor

from fastuq._engine.binding import Sizes
from fastuq._tensors import jobs
from fastuq._tensors.jobs import Operands, Task

_VECTORS = ("value", "obs", "value_gradient", "obs_gradient")
_PAIRS_LAST = (0, -1, 0)
_MOST_MEMBERS = 2**15  # The kernels number the pairs in 32 bits.


def run(task: Task, operands: Operands, shape: Sizes) -> None:
    """As `jobs.run`."""
    if shape[-2] > _MOST_MEMBERS:
        raise ValueError(f"long vectors may have {_MOST_MEMBERS} members; score fewer at a time")
    vectors = {name: jobs.laid_out(*operands[name]) for name in _VECTORS if name in operands}
    others = {name: operand for name, operand in operands.items() if name not in vectors}
    dtype = jobs.arithmetic(task, {name: tensor.dtype for name, tensor in vectors.items()})
    distances = _distances(task, vectors, shape, dtype)
    others = {"pairs": (distances, _PAIRS_LAST), **others}
    if task.step == "score":
        jobs.run(task, others, shape)
        return
    pulls = torch.empty_like(distances)
    jobs.run(task, others | {"result": (pulls, _PAIRS_LAST)}, shape)
    # The components become a last axis of points.
    apart: Operands = {name: (tensor, (-3, -2, 0)) for name, tensor in vectors.items()}
    apart["pairs"] = pulls.unsqueeze(-2), _PAIRS_LAST
    jobs.run(task._replace(step="components"), apart, shape)


def _distances(task: Task, vectors: dict[str, Tensor], shape: Sizes, dtype: torch.dtype) -> Tensor:
    """The squared distances, with the axes (*points, pair)."""
    *points, _, members, components = shape
    # Shares of this length have sums that take less memory than the members do.
    length = max(2 * members, 32)
    whole, sums = components // length * length, []
    for start, stop in (0, whole), (whole, components):
        if stop == start:
            continue
        size = min(length, stop - start)
        shares: Operands = {
            name: (vectors[name][..., start:stop].unflatten(-1, (size, -1)), (-4, -3, -2))
            for name in ("value", "obs")
        }
        sizes = (members + 1) * (members + 2) // 2 + 1, *points, (stop - start) // size
        pairs = vectors["value"].new_empty(sizes, dtype=dtype)
        shares["result"] = pairs, (0, -pairs.ndim, 0)
        jobs.run(task._replace(step="distances"), shares, shape)
        sums.append(pairs.sum(-1))
    return sum(sums[1:], sums[0]).movedim(0, -1)
