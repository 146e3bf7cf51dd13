"""The verbs for forecasts that the C engine does not take: boxes, threads and missing values.

Each point is answered by its type's closed form if there is one, and otherwise by quadrature.py.
Components count as points here, and measures.py sums over them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.boxes import Box, box_shape, boxes, part_of
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Outcome
from fastuq._engine.threads import run_ranges
from fastuq._scores.compute import quadrature
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.quadrature import Batch
from fastuq._scores.compute.view import Settings, VerbCall, View, wide

_BOX_NS = 2e7
_MOST_VALUES = 2**18
_FLOATS = (np.float32, np.float64)
_OBS = Parameter("obs")


def point_ns(call: VerbCall, forecasts: Sequence[tuple[type[View], int]]) -> float:
    """A rough cost of one point and component, from each forecast's view type and its models."""
    view_type, models = forecasts[0][0], sum(models for _, models in forecasts)
    if models == 1 and (call.verb, call.family) in view_type.CLOSED_FORMS:
        return float(view_type.closed_form_ns(call))
    return quadrature.point_ns(call, models)


def evaluate(
    call: VerbCall,
    parts: Sequence[Distribution],
    obs: Array | None,
    weights: Array | None,
    bounds: Sequence[Array],
    settings: Settings,
) -> Outcome:
    """Fields with the axes (*points, component). `obs` has those too, and `weights`, which are
    the models', (*points, model)."""
    parts = [part.map(lambda array: np.moveaxis(array, -1, -3)) for part in parts]
    gamma = None if settings.gamma is None else settings.gamma[..., None, None, None]
    weights = None if weights is None else weights[..., None, :, None]
    ends = np.concatenate(np.broadcast_arrays(*bounds), -2) if bounds else None
    ends = None if ends is None else np.moveaxis(ends, -1, -3)
    whole = Batch(parts, None if obs is None else obs[..., None, None], gamma, weights, ends)
    shape = np.broadcast_shapes(*(array.shape[:-2] for array in whole.arrays()))
    occupied = np.ones(shape, np.bool_) if settings.vector else None
    context = Context(settings.threads, messages.Tally(), trusted=True)
    fields = _all_at_once(call, whole, context, settings)
    if fields and not context.tally.undefined:
        return Outcome(fields, occupied, False, False, False, 0)
    attempted, wanted = bool(fields), 3 if call.verb == "decompose" else 1
    fields = fields or [np.empty(shape, settings.dtype) for _ in range(wanted)]

    sizes = [part.arrays[0].shape[-2:] for part in parts]
    cost = point_ns(
        call, [(p.blueprint.view_type, n[0]) for p, n in zip(parts, sizes, strict=True)]
    )
    points = min(_MOST_VALUES // max(sum(map(math.prod, sizes)), 1), max(int(_BOX_NS / cost), 16))
    cut = boxes(shape, box_shape(shape, points))
    pending = [box for box in cut if not (attempted and np.isfinite(fields[0][box]).all())]

    def run_box(box: Box) -> Outcome:
        own = tuple(at.stop - at.start for at in box)
        batch = whole.map(
            lambda array: _models_first(part_of(array, box[len(box) + 2 - array.ndim :]), own)
        )
        with np.errstate(all="ignore"):
            found = _measure(call, batch, settings.nan_policy)
            for field, values in zip(fields, found.fields, strict=True):
                field[box] = values.reshape(own)
        if occupied is not None and found.occupied is not None:
            occupied[box] = found.occupied.reshape(own)
        return found._replace(fields=[], occupied=None)

    ranges = run_ranges(
        lambda start, stop: [run_box(box) for box in pending[start:stop]],
        len(pending),
        item_ns=cost * min(points, math.prod(shape)),
        threads=settings.threads,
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


def arguments(
    call: VerbCall, parts: Sequence[Distribution], obs: Array | None
) -> Iterator[tuple[int, Parameter, Array]]:
    """Each array that can be invalid, with its forecast's position and its domain in this call."""
    for position, part in enumerate(parts):
        for parameter, array in zip(part.blueprint.parameters, part.arrays, strict=True):
            yield position, part.blueprint.view_type.domain(parameter, call), array
    if obs is not None:
        yield len(parts), _OBS, obs


def _all_at_once(call: VerbCall, whole: Batch, context: Context, settings: Settings) -> list[Array]:
    """The field from a compiled closed form with no check before it, or no field if there is none.

    `whole` has the axes (*points, model, member).
    """
    part = whole.parts[0]
    view_type = part.blueprint.view_type
    closed_form = view_type.CLOSED_FORMS.get((call.verb, call.family))
    if closed_form is None or not view_type.COMPILED or call.clips:
        return []
    if any(array.dtype not in _FLOATS for array in part.arrays):
        return []
    view = part.view(context)
    (field,) = closed_form(view, call, None if whole.obs is None else whole.obs[..., 0], None)
    with np.errstate(over="ignore"):
        return [field[..., 0].astype(settings.dtype, copy=False)]


def _models_first(array: Array, box: tuple[int, ...]) -> Array:
    """From (*points, model, member), where the points broadcast to `box`, to a `Batch`'s axes."""
    if array.dtype not in _FLOATS:
        array = array.astype(np.float64)
    flat = np.broadcast_to(array, box + array.shape[-2:]).reshape(math.prod(box), *array.shape[-2:])
    return flat.transpose(1, 0, 2)


def _measure(call: VerbCall, batch: Batch, nan_policy: str) -> Outcome:
    """The fields of one batch, each with one axis of points."""
    given = list(arguments(call, batch.parts, batch.obs))
    if all(parameter.all_valid(array) for _, parameter, array in given):
        present = np.ones((batch.models, 1), np.bool_)
        return _measure_present(call, batch, present, np.ones(1, np.bool_))
    gaps = [np.zeros((), np.bool_)] * (len(batch.parts) + 1)
    invalid = np.zeros(batch.points, np.bool_)
    for position, parameter, array in given:
        gaps[position] = gaps[position] | np.isnan(array)
        invalid |= parameter.invalid(array).any(axis=(0, 2))
    missing = np.zeros(batch.points, np.bool_)
    for gap in gaps[: len(batch.parts) + (batch.obs is not None)]:
        missing |= gap.any(axis=(0, 2))
    present = np.concatenate([~gap.all(axis=2) for gap in gaps[:-1]])
    usable = ~invalid & ~(missing if nan_policy != "omit" else gaps[-1].reshape(-1))
    found = _measure_present(call, batch, present, usable)
    return found._replace(
        occupied=np.asarray(present.any(axis=0)),
        missing=bool(missing.any()),
        invalid=bool(invalid.any()),
    )


def _measure_present(call: VerbCall, batch: Batch, present: Array, usable: Array) -> Outcome:
    """`present` marks the models that have values, as (model, point), and `usable` the points
    with nothing else against them. Either may have length 1 for all points."""
    context = Context(1, messages.Tally(), trusted=True)
    too_few = 0
    if batch.models > 1:
        enough = quadrature.joined([part.view(context).measurable() for part in batch.parts], batch)
        too_few = int(np.count_nonzero(present & ~enough & usable))
        present = present & enough
    if batch.weights is not None:
        present = present & (batch.weights[..., 0] > 0)
    usable = usable & (present.all(axis=0) if call.verb == "divergence" else present.any(axis=0))
    if batch.bounds is not None:
        lower, upper = wide(batch.bounds[..., 0]), wide(batch.bounds[..., 1])
        call = call._replace(bounds=(lower, upper))
        usable = usable & ~np.isnan(batch.bounds[0]).any(axis=-1)

    view_type = batch.parts[0].blueprint.view_type
    closed_form = (
        view_type.CLOSED_FORMS.get((call.verb, call.family)) if batch.models == 1 else None
    )
    if closed_form is None:
        fields = list(np.full((3 if call.verb == "decompose" else 1, batch.points), np.nan))
    else:
        obs, gamma = (None if a is None else a[..., 0] for a in (batch.obs, batch.gamma))
        found = closed_form(batch.parts[0].view(context), call, obs, gamma)
        fields = [np.broadcast_to(field, (1, batch.points))[0] for field in found]
        if usable.all() and np.isfinite(fields[0]).all():
            return Outcome(fields, None, False, False, False, 0)
        fields = [np.where(usable, field, np.nan) for field in fields]

    rest = np.flatnonzero(usable & np.isnan(fields[0]))
    if rest.size and not view_type.SECOND_ORDER:
        present = np.broadcast_to(present, (batch.models, batch.points))
        found = quadrature.evaluate(call, batch.take(rest), present[:, rest])
        for field, values in zip(fields, found, strict=True):
            field[rest] = values
    if call.verb == "decompose" and batch.models > 1:
        usable = usable & (present.sum(axis=0) > 1)
        fields[0], fields[2] = (np.where(usable, fields[k], np.nan) for k in (0, 2))
    undefined = (usable & ~np.isfinite(fields[0])).any()
    return Outcome(fields, None, False, False, bool(undefined), too_few)
