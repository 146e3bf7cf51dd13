"""The verbs for forecasts that the C engine does not take: boxes, threads and missing values.

Each point is answered by its type's closed form if there is one, and otherwise by quadrature.py.
Components count as points here, and measures.py sums over them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, Box, box_shape, boxes, part_of
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Outcome
from fastuq._engine.threads import run_ranges
from fastuq._scores.compute import quadrature
from fastuq._scores.compute.call import Distribution, Inputs, VerbCall, no_joint_form
from fastuq._scores.compute.quadrature import Batch
from fastuq._scores.compute.view import View, wide

_BOX_NS = 2e7
_MOST_VALUES = 2**18
_FLOATS = (np.float32, np.float64)


def point_ns(call: VerbCall, view_type: type[View], models: int) -> float:
    """A rough cost of one point and component."""
    if models == 1 and view_type.has_closed_form(call):
        return view_type.closed_form_ns(call)
    if call.family == "gaussian":
        return 20_000.0 * models * (1 + models / 4)
    return (200.0 if call.family == "squared_error" and not call.clips else 3000.0) * models


def evaluate(call: VerbCall, inputs: Inputs) -> Outcome:
    """With `vector_dims`, the fields have the components as a last axis."""
    _check(call, inputs.parts)
    whole = Batch(*inputs).map(lambda array: array.swapaxes(-1, -2).swapaxes(-2, -3))
    found = _in_boxes(call, whole)
    if call.vector:
        return found
    return found._replace(fields=[field[..., 0] for field in found.fields], occupied=None)


def _check(call: VerbCall, parts: Sequence[Distribution]) -> None:
    blueprints = [part.blueprint for part in parts]
    blueprint, title = next(p.blueprint for p in parts if p.rows(call) is None), call.rule.title
    closed = len(parts) == 1 and blueprint.view_type.has_closed_form(call)
    second_order = [each.kind for each in blueprints if each.view_type.SECOND_ORDER]
    if second_order and call.verb == "divergence":
        raise ValueError(
            f"divergence does not take a {second_order[0]}, which is a distribution over "
            "forecasts: use score, entropy or decompose, or compare Normal forecasts"
        )
    if second_order and (not closed or call.clips):
        raise ValueError(
            f"the {title} of a {blueprint.kind} is not available: draw Samples from it"
        )
    if not closed and call.family not in quadrature.ROUTES:
        raise ValueError(
            f"the {title} of a {blueprint.kind} is not available: use 'crps', 'gaussian', "
            "'squared_error' or 'log', or draw samples from the forecast"
        )
    if call.joint:
        # These rules add up over components that share no members and no second-order draw.
        shared = call.bma or (second_order and call.verb != "decompose")
        adds_up = call.family == "squared_error" or (call.family == "log" and not shared)
        if not adds_up or any(each.view_type.HAS_MEMBERS for each in blueprints):
            raise no_joint_form(f"the joint {title} of a {blueprint.kind}")


def _in_boxes(call: VerbCall, whole: Batch) -> Outcome:
    """The arrays of `whole` have the axes (*points, model, member)."""
    shape = np.broadcast_shapes(*(array.shape[:-2] for array in whole.arrays()))
    occupied = np.ones(shape, np.bool_) if call.vector else None
    first, context = whole.parts[0], Context(call.threads, messages.Tally(), trusted=True)
    view_type = first.blueprint.view_type
    # A compiled closed form takes all the points unchecked. Only boxes where it failed are redone.
    unchecked = view_type.COMPILED and view_type.has_closed_form(call) and not call.clips
    if unchecked := unchecked and all(array.dtype in _FLOATS for array in first.arrays):
        obs = None if whole.obs is None else whole.obs[..., 0]
        (field,) = first.view(context).closed_form(call, obs, None)
        with np.errstate(over="ignore"):
            fields = [field[..., 0].astype(whole.dtype, copy=False)]
        if not context.tally.undefined:
            return Outcome(fields, occupied)
    else:
        fields = [np.empty(shape, whole.dtype) for _ in range(call.field_count)]

    sizes = [part.arrays[0].shape[-2:] for part in whole.parts]
    cost = point_ns(call, view_type, sum(models for models, _ in sizes))
    points = min(_MOST_VALUES // max(sum(map(math.prod, sizes)), 1), max(int(_BOX_NS / cost), 16))
    cut = boxes(shape, box_shape(shape, points))
    pending = [box for box in cut if not (unchecked and np.isfinite(fields[0][box]).all())]

    def run_box(box: Box) -> Outcome:
        own = tuple(at.stop - at.start for at in box)
        batch = whole.map(
            lambda array: _models_first(part_of(array, box[len(box) + 2 - array.ndim :]), own)
        )
        with np.errstate(all="ignore"):
            found = _measure(call, batch)
            for field, values in zip(fields, found.fields, strict=True):
                field[box] = values.reshape(own)
        if occupied is not None and found.occupied is not None:
            occupied[box] = found.occupied.reshape(own)
        return found._replace(fields=[], occupied=None)

    ranges = run_ranges(
        lambda start, stop: [run_box(box) for box in pending[start:stop]],
        len(pending),
        item_ns=cost * min(points, math.prod(shape)),
        threads=call.threads,
    )
    found = [outcome for outcomes in ranges for outcome in outcomes]
    return Outcome(
        fields,
        occupied,
        missing=any(each.missing for each in found),
        invalid=any(each.invalid for each in found),
        undefined=any(each.undefined for each in found),
        too_few=sum(each.too_few for each in found),
    )


def arguments(call: VerbCall, inputs: Inputs) -> Iterator[tuple[int, Parameter, Array]]:
    """Each array that can be invalid, with its forecast's position and its domain in this call."""
    for position, part in enumerate(inputs.parts):
        for parameter, array in zip(part.blueprint.parameters, part.arrays, strict=True):
            yield position, part.blueprint.view_type.domain(parameter, call), array
    if inputs.obs is not None:
        yield len(inputs.parts), Parameter("obs"), inputs.obs


def _models_first(array: Array, box: tuple[int, ...]) -> Array:
    """From (*points, model, member), where the points broadcast to `box`, to a `Batch`'s axes."""
    if array.dtype not in _FLOATS:
        array = array.astype(np.float64)
    flat = np.broadcast_to(array, box + array.shape[-2:]).reshape(math.prod(box), *array.shape[-2:])
    return flat.transpose(1, 0, 2)


def _measure(call: VerbCall, batch: Batch) -> Outcome:
    """The fields of one batch, each with one axis of points."""
    given = list(arguments(call, batch))
    if all(parameter.all_valid(array) for _, parameter, array in given):
        present = np.ones((batch.models, 1), np.bool_)
        return _measure_present(call, batch, present, np.ones(1, np.bool_))
    gaps = [np.zeros((), np.bool_)] * (len(batch.parts) + 1)
    missing, invalid = np.zeros((2, batch.points), np.bool_)
    for position, parameter, array in given:
        gaps[position] = gaps[position] | np.isnan(array)
        missing |= gaps[position].any(axis=(0, 2))
        invalid |= parameter.invalid(array).any(axis=(0, 2))
    present = np.concatenate([~gap.all(axis=2) for gap in gaps[:-1]])
    usable = ~invalid & ~(missing if call.nan_policy != "omit" else gaps[-1].reshape(-1))
    return _measure_present(call, batch, present, usable)._replace(
        occupied=np.asarray(present.any(axis=0)),
        missing=bool(missing.any()),
        invalid=bool(invalid.any()),
    )


def _measure_present(call: VerbCall, batch: Batch, present: Array, usable: Array) -> Outcome:
    """`present` marks the models that have values, as (model, point), and `usable` the points
    with nothing else against them. Either may have length 1 for all points."""
    too_few, view_type = 0, batch.parts[0].blueprint.view_type
    if batch.models > 1:
        enough = batch.joined([view.measurable() for view in batch.views()])
        too_few = int(np.count_nonzero(present & ~enough & usable))
        present = present & enough
    if batch.weights is not None:
        present = present & (batch.weights[..., 0] > 0)
    usable = usable & (present.all(axis=0) if call.verb == "divergence" else present.any(axis=0))
    if batch.extras:
        call = call._replace(field_bounds=tuple(wide(bound[..., 0]) for bound in batch.extras))
        usable = usable & ~np.isnan(call.field_bounds).any(axis=(0, 1))

    if batch.models == 1 and view_type.has_closed_form(call):
        obs, gamma = (None if a is None else a[..., 0] for a in (batch.obs, batch.gamma))
        found = batch.views()[0].closed_form(call, obs, gamma)
        fields = [np.broadcast_to(field, (1, batch.points))[0] for field in found]
        if usable.all() and np.isfinite(fields[0]).all():
            return Outcome(fields)
        fields = [np.where(usable, field, np.nan) for field in fields]
    else:
        fields = list(np.full((call.field_count, batch.points), np.nan))

    rest = np.flatnonzero(usable & np.isnan(fields[0]))
    if rest.size and not view_type.SECOND_ORDER:
        present = np.broadcast_to(present, (batch.models, batch.points))
        found = quadrature.evaluate(call, batch.take(rest), present[:, rest])
        for field, values in zip(fields, found, strict=True):
            field[rest] = values
    if call.verb == "decompose" and batch.models > 1:
        usable = usable & (present.sum(axis=0) > 1)
        fields[0], fields[2] = (np.where(usable, fields[k], np.nan) for k in (0, 2))
    return Outcome(
        fields, undefined=bool((usable & ~np.isfinite(fields[0])).any()), too_few=too_few
    )
