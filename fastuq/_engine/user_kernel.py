"""Compile a user's kernel into the innermost pair loop, which the C engine calls."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, ModuleType

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError

from fastuq._engine.jit import Callback, Doubles

KernelFunction = Callable[..., float]
"""Of two numbers, or of two vectors."""

_POINTER = types.CPointer(types.float64)
_KERNEL_VALUES = types.void(_POINTER, _POINTER, _POINTER, types.int64)
_KERNEL_SUM = types.float64(_POINTER, _POINTER, _POINTER, *[types.int64] * 4)


def compiled_loop(function: KernelFunction, vector: bool, components: int) -> Callback:
    """The function's fq_kernel_sum if it takes vectors, and else its fq_kernel_values."""
    kernel, compiled = _compile(function, vector, _captured(function))
    _check_distance_like(kernel, (components,) if vector else ())
    return compiled


def _captured(function: KernelFunction) -> tuple[Hashable, ...]:
    """The outside values that a function reads, which Numba freezes into the compiled code."""
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain):
        return ()
    values = [cell.cell_contents for cell in plain.__closure__ or ()]
    names = tuple(dict.fromkeys(_names(plain.__code__)))
    values += [plain.__globals__.get(name) for name in names]
    return tuple(_snapshot(value, names) for value in [*values, plain.__defaults__])


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _snapshot(value: object, names: tuple[str, ...], within: tuple[object, ...] = ()) -> Hashable:
    """Something that changes whenever `value` does, as a function that uses `names` sees it.

    `within` holds the modules through which it was reached, since modules can import each other.
    """
    if isinstance(value, ModuleType) and value not in within:
        read = [vars(value)[name] for name in names if name in vars(value)]
        return value, *(_snapshot(each, names, (*within, value)) for each in read)
    if isinstance(value, tuple):
        return type(value), *(_snapshot(each, names, within) for each in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    return type(value), value if isinstance(value, Hashable) else id(value)


@functools.lru_cache(maxsize=128)
def _compile(
    function: KernelFunction, vector: bool, captured: tuple[Hashable, ...]
) -> tuple[KernelFunction, Callback]:
    argument = types.Array(types.float64, 1, "C", readonly=True) if vector else types.float64
    plain = getattr(function, "py_func", function)
    taking = "two vectors" if vector else "two numbers"
    if not inspect.isfunction(plain):
        raise TypeError(f"Kernel needs a plain Python function of {taking}, not {function!r}")
    try:
        signature = types.float64(argument, argument)
        kernel = numba.njit(signature, error_model="numpy", boundscheck=True)(_two_arguments(plain))
    except (NumbaError, TypeError) as error:
        raise TypeError(
            f"Numba cannot compile the Kernel's function {plain.__name__!r} as one of {taking} "
            f"that returns a number. Use arithmetic, math and NumPy only. Numba says:\n{error}"
        ) from None
    if vector:
        return kernel, numba.cfunc(_KERNEL_SUM, error_model="numpy")(_vector_loop(kernel))
    return kernel, numba.cfunc(_KERNEL_VALUES, error_model="numpy")(_scalar_loop(kernel))


def _two_arguments(function: Callable[..., float]) -> Callable[..., float]:
    """Let any further parameters take their defaults."""
    if len(inspect.signature(function).parameters) == 2:
        return function
    inner = numba.njit(error_model="numpy", boundscheck=True)(function)
    return lambda x, y: inner(x, y)


def _scalar_loop(kernel: KernelFunction) -> Callable[..., None]:
    """An fq_kernel_values, which LLVM can vectorise. An exception cannot pass through C."""

    @numba.njit
    def guarded(x: float, y: float) -> float:
        try:
            return float(kernel(x, y))
        except Exception:
            return math.nan

    def loop(x: Doubles, y: Doubles, out: Doubles, count: int) -> None:
        for k in range(count):
            out[k] = guarded(x[k], y[k])

    return loop


def _vector_loop(kernel: KernelFunction) -> Callable[..., float]:
    """An fq_kernel_sum. An exception would otherwise read as a sum of 0."""

    def loop(
        x: Doubles, own: Doubles, weight: Doubles, i: int, first: int, last: int, size: int
    ) -> float:
        rows = numba.carray(x, (max(i + 1, last), size))
        total = 0.0
        for j in range(first, last):
            if weight[j] > 0:
                total += weight[j] * (kernel(rows[i], rows[j]) - (own[i] + own[j]) / 2)
        return total

    compiled = numba.njit(loop)

    def guarded(
        x: Doubles, own: Doubles, weight: Doubles, i: int, first: int, last: int, size: int
    ) -> float:
        try:
            return compiled(x, own, weight, i, first, last, size)
        except Exception:
            return math.nan

    return guarded


@functools.lru_cache(maxsize=128)
def _check_distance_like(kernel: KernelFunction, shape: tuple[int, ...]) -> None:
    """Try pairs at several scales. A pair outside the function's domain tells nothing."""
    rng = np.random.default_rng(0)
    signs = set()
    for scale in 10.0 ** np.arange(-6, 7):
        x, y = scale * rng.uniform(0.1, 1, (2, *shape))
        try:
            forth, back, own = kernel(x, y), kernel(y, x), (kernel(x, x) + kernel(y, y)) / 2
        except IndexError:
            raise ValueError(
                f"the Kernel's function reads past the {math.prod(shape)} components of a vector"
            ) from None
        except Exception:
            continue
        noise = 1e-9 * max(abs(forth), abs(own))
        if abs(forth - back) > noise + 1e-12:
            raise ValueError("the Kernel's function must be symmetric: k(x, y) = k(y, x)")
        if abs(forth - own) > noise:
            signs.add(forth > own)
    if signs == {False}:
        raise ValueError(
            "the Kernel's function is a similarity, largest at x = y, but it must grow with "
            "distance: negate it, as in -exp(-(x - y) ** 2)"
        )
