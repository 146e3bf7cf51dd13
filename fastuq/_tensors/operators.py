"""The PyTorch operators fastuq::measure and its backward pass, fastuq::gradients.

Both take a Task, as a list of names and a list of numbers; the `Axes` of all the INPUTS, as one
list; and the INPUTS themselves, each a tensor or None. Their fake kernels only allocate, so that
torch.compile can trace them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Protocol, cast

import torch
from torch import Tensor

from fastuq._engine.binding import Sizes
from fastuq._labels.arguments import broadcast_shape, crossing
from fastuq._tensors import jobs
from fastuq._tensors.jobs import ALL_LAST, NAME_FIELDS, NO_AXES, Operands, Task

INPUTS = ("value", "scale", "weight", "obs", "gamma", "model_weight")
_Names = Sequence[str]
_Numbers = Sequence[float]
_AllAxes = Sequence[int]
_Arguments = tuple[_Names, _Numbers, _AllAxes, *tuple[Tensor | None, ...]]


def arguments(task: Task, inputs: Operands) -> _Arguments:
    """Those of fastuq::measure."""
    names, numbers = cast(_Names, task[:NAME_FIELDS]), cast(_Numbers, task[NAME_FIELDS:])
    axes = [axis for name in INPUTS for axis in (inputs[name][1] if name in inputs else NO_AXES)]
    tensors = [inputs[name][0] if name in inputs else None for name in INPUTS]
    return list(names), list(numbers), axes, *tensors


def measure(task: Task, inputs: Operands, gradient: bool) -> Tensor:
    """The task's field. A decomposition's three lie along a first axis."""
    tensors = [tensor for tensor, _ in inputs.values()]
    result: Tensor
    if _is_plain(tensors):
        call = _Call(task, inputs)
        result = _Score.apply(call, *tensors) if gradient else call.measure(inputs)
    else:
        result = torch.ops.fastuq.measure.default(*arguments(task, inputs))
    return result


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing traces or wraps the tensors. Then the dispatcher can be passed by, which
    takes longer than most kernels do."""
    if torch.compiler.is_compiling() or torch.overrides.has_torch_function(tensors):
        return False
    for tensor in tensors:
        if type(tensor) not in (Tensor, torch.nn.Parameter):
            return False
        if tensor.is_neg() or not tensor.data_ptr():  # PyTorch has yet to write out its values.
            return False
    return True


def _checked_shape(*given: tuple[str, Sizes, jobs.Axes]) -> Sizes:
    """The shape (*points, model, member, component) to which the named shapes broadcast."""
    shapes = {name: jobs.reordered(shape, axes, 1) for name, shape, axes in given}
    others: dict[str, Sizes] = {
        name: shapes.pop(name) for name in ("obs", "gamma") if name in shapes
    }
    shapes = {"forecast": broadcast_shape(shapes), **others}
    if 0 in shapes["forecast"][-3:]:
        raise ValueError("a forecast's model, member and vector dimensions must not be empty")
    points = {name: shape[:-3] for name, shape in shapes.items()}
    broadcast_shape(points, ", once member and model axes are set aside. Check dim and the axes")
    if message := crossing({name: shape for name, shape in points.items() if name != "gamma"}):
        raise ValueError(message)
    return broadcast_shape(shapes)


_cached_shape = functools.lru_cache(maxsize=256)(_checked_shape)


class _Call:
    """A task on inputs of some shapes. It makes the outputs, and fills them unless it is `fake`."""

    def __init__(self, task: Task, inputs: Operands, fake: bool = False) -> None:
        self.task, self.fake = task, fake
        self.forms = [(name, tensor.shape, axes) for name, (tensor, axes) in inputs.items()]
        self.shape = (_checked_shape if fake else _cached_shape)(*self.forms)

    def named(self, tensors: Sequence[Tensor]) -> Operands:
        return {name: (t, axes) for t, (name, _, axes) in zip(tensors, self.forms, strict=True)}

    def _run(self, task: Task, operands: Operands) -> None:
        if not self.fake:
            jobs.run(task, operands, self.shape)

    def measure(self, inputs: Operands) -> Tensor:
        shape, axes = self.shape[:-3], NO_AXES
        if self.task.step == "decompose":
            shape, axes = (3, *shape), (-1 - len(shape), 0, 0)
        result = inputs["value"][0].new_empty(shape, dtype=getattr(torch, self.task.dtype))
        self._run(self.task, {**inputs, "result": (result, axes)})
        return result

    def gradients(self, inputs: Operands, upstream: Tensor, wanted: _Names) -> list[Tensor]:
        """Each is laid out like its input."""
        *points, _, members, components = self.shape
        operands, found, unsummed = {**inputs, "upstream": (upstream, NO_AXES)}, [], []
        for name in wanted:
            given, axes = inputs[name]
            gradient = torch.empty_like(given)
            found.append(gradient)
            own = 1 if name == "obs" else members, 1 if name == "weight" else components
            shape = *points, 1, *own
            if given.numel() != math.prod(shape):  # It broadcasts, so its gradient is a sum.
                total = jobs.laid_out(gradient, axes)
                dtype = torch.promote_types(given.dtype, torch.float32)
                gradient, axes = torch.empty_like(total.expand(shape), dtype=dtype), ALL_LAST
                unsummed.append((total, gradient))
            operands[f"{name}_gradient"] = gradient, axes
        self._run(Task("gradient", *self.task[1:]), operands)
        for total, terms in unsummed:
            total.copy_(terms.sum_to_size(total.shape))
        return found


class _Context(Protocol):
    """What autograd keeps between the two passes."""

    call: _Call
    lists: tuple[_Names, _Numbers, _AllAxes]
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Score(torch.autograd.Function):
    """fastuq::measure for plain tensors."""

    @staticmethod
    def forward(ctx: _Context, call: _Call, *tensors: Tensor) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        return call.measure(call.named(tensors))

    @staticmethod
    def backward(ctx: _Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.call.named(ctx.saved_tensors), ctx.needs_input_grad[1:]
        wanted = list(itertools.compress(inputs, needed))
        if _is_plain([upstream]) and not torch.is_grad_enabled():
            found = ctx.call.gradients(inputs, upstream, wanted)
        else:
            given = arguments(ctx.call.task, inputs)
            found = torch.ops.fastuq.gradients.default(upstream, wanted, *given)
        return None, *[found.pop(0) if needs else None for needs in needed]


def _parsed(
    names: _Names, numbers: _Numbers, axes: _AllAxes, *tensors: Tensor | None
) -> tuple[Task, Operands]:
    """The reverse of `arguments`."""
    inputs = {
        name: (tensor, (axes[3 * k], axes[3 * k + 1], axes[3 * k + 2]))
        for k, (name, tensor) in enumerate(zip(INPUTS, tensors, strict=True))
        if tensor is not None
    }
    return Task._make([*names, *numbers]), inputs


def _measure(*given: *_Arguments, fake: bool = False) -> Tensor:
    task, inputs = _parsed(*given)
    return _Call(task, inputs, fake).measure(inputs)


def _gradients(
    upstream: Tensor, wanted: _Names, *given: *_Arguments, fake: bool = False
) -> list[Tensor]:
    task, inputs = _parsed(*given)
    return _Call(task, inputs, fake).gradients(inputs, upstream, wanted)


def _keep_inputs(ctx: _Context, inputs: _Arguments, output: Tensor) -> None:
    ctx.lists = inputs[:3]
    ctx.save_for_backward(*inputs[3:])


def _backward(ctx: _Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad[3:]
    wanted = list(itertools.compress(INPUTS, needed))
    found = torch.ops.fastuq.gradients.default(upstream, wanted, *ctx.lists, *ctx.saved_tensors)
    return None, None, None, *[found.pop(0) if needs else None for needs in needed]


def _no_second_derivative(ctx: _Context, upstream: list[Tensor]) -> None:
    raise RuntimeError("fastuq's scores have no second derivative; .detach() their gradients")


_SCHEMA = "str[] names, float[] numbers, int[] axes, " + ", ".join(f"Tensor? {n}" for n in INPUTS)
_library = torch.library.Library("fastuq", "DEF")
_library.define(f"measure({_SCHEMA}) -> Tensor")
_library.define(f"gradients(Tensor upstream, str[] wanted, {_SCHEMA}) -> Tensor[]")
_library.impl("measure", _measure, "CompositeExplicitAutograd")
_library.impl("gradients", _gradients, "CompositeExplicitAutograd")
torch.library.register_fake("fastuq::measure", functools.partial(_measure, fake=True))
torch.library.register_fake("fastuq::gradients", functools.partial(_gradients, fake=True))
torch.library.register_autograd("fastuq::measure", _backward, setup_context=_keep_inputs)
torch.library.register_autograd("fastuq::gradients", _no_second_derivative)
