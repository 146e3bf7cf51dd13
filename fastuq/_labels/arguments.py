"""Turn whatever a user passes into real arrays, axes and names."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeGuard, TypeVar, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array, check_weights
from fastuq._labels.frame import Frame, Labelled, describe_sizes
from fastuq._labels.roles import TIME_ROLES, VALID_TIME_NAMES, names_with_role, role
from fastuq._labels.times import time_names
from fastuq._labels.unread import derived, is_chunked, is_unread, with_values

CheckedArray = Array | xr.DataArray
"""One array of real numbers. A dask array passes for NumPy's, whose methods it has."""
CheckedData = CheckedArray | xr.Dataset
"""What `as_data` gives."""
ArrayInput = ArrayLike | xr.DataArray | xr.Dataset
"""What users may pass as an array. Dask arrays, pandas objects and tensors are `ArrayLike`."""
PlainInput = np.ndarray | np.generic | float | Sequence[Any]
"""Those of them whose results are NumPy arrays."""
Dims = Hashable | Sequence[Hashable] | None
"""No dimension, one or several: names for labelled arrays, and axis numbers for others."""
WeightsInput = ArrayInput | Mapping[Any, float] | None
PandasLabels = tuple[pd.Index, ...]
"""The indexes and columns that pandas arguments came with."""
LABELLED = (xr.DataArray, xr.Dataset)
PANDAS = (pd.Series, pd.DataFrame)
_READABLE = frozenset(np.dtype(code) for code in "fdbhilqBHILQ")


def resolve_name(data: Labelled, name: Hashable) -> Hashable:
    """What `data` calls `name`: `latitude` for `lat`, `prediction_timedelta` for `step`.

    A name that `data` has stands for itself. So does one that nothing, or more than one thing,
    could be meant by, which leaves the caller to report it as the user typed it.
    """
    if name in data.sizes or name in data.coords or (kind := role(name)) is None:
        return name
    frame = Frame.of(data)
    times = time_names(frame)
    found = names_with_role(frame, kind)
    if kind == "start":
        found = [] if times.start is None else [times.start]
    elif name == "valid_time":
        found = [] if times.valid is None else [times.valid]
    elif kind == "time" and times.start in frame.sizes and times.valid not in frame.sizes:
        found = [times.start]
    dims = [each for each in found if each in frame.sizes]
    options = dims or found
    return options[0] if len(options) == 1 else name


# What a forecast was built from, so that type checkers know what its results are.
if TYPE_CHECKING:
    import typing_extensions
    from torch import Tensor

    Held = typing_extensions.TypeVar("Held", covariant=True, default=Any)
else:
    Held = TypeVar("Held", covariant=True)


@overload
def as_data(
    value: xr.DataArray | xr.Variable, name: str, *, halves: bool = False
) -> xr.DataArray: ...
@overload
def as_data(value: object, name: str, *, halves: bool = False) -> CheckedData: ...
def as_data(value: Any, name: str, *, halves: bool = False) -> CheckedData:
    """`value` with a native real dtype and NaN for masked entries. Labels and laziness are kept.

    Raises TypeError or ValueError, naming the argument `name`, if it does not hold real numbers.
    With `halves`, float16 stays as it is: the engine reads it, but NumPy would compute in it.
    """
    if type(value) is np.ndarray and value.dtype in _READABLE:
        return value
    if halves and type(value) in (np.ndarray, xr.DataArray) and value.dtype == np.float16:
        return value
    if type(value) in (float, int):
        return np.array(value, np.float64)
    if is_tensor(value):
        return as_data(_from_tensor(value, name, halves), name, halves=halves)
    if isinstance(value, xr.Dataset):
        return value
    if isinstance(value, xr.Variable):
        value = xr.DataArray(value)
    if isinstance(value, xr.DataArray):
        if value.dtype in _READABLE:
            return value
        if is_unread(value.variable):
            real = _real(np.empty(0, value.dtype), name).dtype
            unread = derived(functools.partial(_real, name=name), [value.variable], real)
            return with_values(value, unread, value.coords)
        return value.copy(deep=False, data=as_data(value.data, name))
    if is_lazy(value):
        empty = _real(np.empty(0, value.dtype), name)
        if value.dtype in _READABLE and not np.ma.isMaskedArray(value._meta):
            return value
        dtype = _masked_dtype(value.dtype)
        return value.map_blocks(_block_as, name, dtype, meta=empty.astype(dtype))
    return _real(_as_numpy(value, name), name)


def is_labelled(data: object) -> bool:
    """Whether `data` is a DataArray or a Dataset. Checking for those is slow, so NumPy is first."""
    return type(data) is not np.ndarray and isinstance(data, LABELLED)


def is_tensor(value: object) -> TypeGuard[Tensor]:
    """Whether `value` is PyTorch's. It cannot be unless someone else has imported PyTorch."""
    if type(value) is np.ndarray or "torch" not in sys.modules:
        return False
    return isinstance(value, sys.modules["torch"].Tensor)


def wants_gradient(tensors: Sequence[Tensor]) -> bool:
    return True in [t.requires_grad for t in tensors] and sys.modules["torch"].is_grad_enabled()


def numpy_cure(tensors: Sequence[Tensor]) -> str:
    """The methods that would let NumPy stand for these tensors. It is empty if NumPy can."""
    return ".detach()" * wants_gradient(tensors) + ".cpu()" * (False in [t.is_cpu for t in tensors])


def needs_kernels(tensors: Sequence[Tensor]) -> bool:
    """Whether these tensors are for fastuq._tensors, because NumPy views of them would not do."""
    return bool(numpy_cure(tensors)) or sys.modules["torch"].compiler.is_compiling()


def is_lazy(data: object) -> bool:
    """Whether `data` is, or holds, a dask array."""
    if isinstance(data, xr.DataArray | xr.Variable):
        return is_chunked(data if isinstance(data, xr.Variable) else data.variable)
    return type(data) is not np.ndarray and hasattr(data, "dask") and hasattr(data, "map_blocks")


def checked_weights(weights: Array) -> Array:
    """The weights, once `check_weights` has passed them."""
    check_weights(weights)
    return weights


def precision(original: object, converted: object) -> bool | None:
    """True for float32 and for tensors of narrower floats, False for other dtypes, and None for a
    Python number, which has no say."""
    if type(original) is not np.ndarray:
        if is_tensor(original):
            return original.is_floating_point() and original.itemsize < 8
        if type(original) in (float, int, bool) or isinstance(converted, xr.Dataset):
            return None
    return bool(converted.dtype.char == "f")  # type: ignore[attr-defined]


def joint_precision(*precisions: bool | None) -> bool | None:
    """The precision of a result: float32 if one input is, and no other has a wider say."""
    return False if False in precisions else True if True in precisions else None


def pandas_labels(value: object, earlier: PandasLabels, name: str) -> PandasLabels:
    """The labels of the `earlier` arguments, with the index and columns of a pandas `value`.

    Plain arrays are paired by position, so a label in another place than before is a ValueError.
    That holds too for the labels of a DataArray or a Frame that meets them.
    """
    if earlier and isinstance(value, xr.DataArray | Frame):
        axes = (
            coord.to_index() for dim, coord in Frame.of(value).coords.items() if dim in value.sizes
        )
        joint_labels(
            tuple(axis for axis in axes if not axis.equals(pd.RangeIndex(len(axis)))), earlier, name
        )
    if not isinstance(value, PANDAS):
        return earlier
    return joint_labels(tuple(axis for axis in value.axes if not _is_default(axis)), earlier, name)


def joint_labels(own: PandasLabels, earlier: PandasLabels, name: str) -> PandasLabels:
    """`pandas_labels`, for labels that have been taken from their argument."""
    for axis in own:
        if not any(map(axis.equals, earlier)) and any(displaced(axis, e) for e in earlier):
            raise ValueError(
                f"{name} shares labels with an earlier argument but has them in another order, and "
                "pandas inputs are paired by position; use .reindex, or .to_numpy() if the order "
                "is right"
            )
    return (*earlier, *own)


def _is_default(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)


def displaced(first: pd.Index, second: pd.Index) -> bool:
    """Whether two indexes of one length hold some label in different places."""
    if len(first) != len(second) or first.nlevels != second.nlevels:
        return False
    shared = first.isin(second) & first.to_flat_index().notna()
    return bool((first[shared].to_numpy(object) != second[shared].to_numpy(object)).any())


def as_axis(axis: object, ndim: int, name: str) -> int:
    """An axis number counted from 0."""
    if type(axis) is not int:
        if isinstance(axis, bool) or not isinstance(axis, SupportsIndex):
            raise TypeError(
                f"{name} must be an axis number for arrays without labels, not {axis!r}; pass a "
                "DataArray to use names"
            )
        axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name}={axis} is out of range for an array with {ndim} axes")
    return int(axis % ndim)


def as_dim(dim: object, sizes: Mapping[Hashable, int], name: str) -> Hashable:
    """`dim`, checked to be one of the named dimensions."""
    if not isinstance(dim, Hashable) or dim not in sizes:
        raise ValueError(f"{name}={dim!r} is not one of the dimensions {describe_sizes(sizes)}")
    return dim


def as_dims(dims: object) -> tuple[Hashable, ...]:
    """None, one dimension or several, as a tuple."""
    if dims is None:
        return ()
    if isinstance(dims, int | tuple | list):  # Without NumPy, which torch.compile cannot trace.
        return (dims,) if isinstance(dims, int) else tuple(dims)
    return tuple(dims) if np.iterable(dims) and not isinstance(dims, str) else (dims,)


def broadcast_shape(shapes: Mapping[str, Sequence[int]], advice: str = "") -> tuple[int, ...]:
    """The shape to which these broadcast. Unlike NumPy's function, torch.compile can trace it."""
    whole: list[int] = []
    for shape in shapes.values():
        whole = [1] * (len(shape) - len(whole)) + whole
        for axis, size in enumerate(shape, len(whole) - len(shape)):
            if whole[axis] == 1:
                whole[axis] = size
            elif size != 1 and size != whole[axis]:
                listed = ", ".join([f"{name} {tuple(each)}" for name, each in shapes.items()])
                raise ValueError(f"the shapes do not broadcast together: {listed}{advice}")
    return tuple(whole)


def crossing(shapes: Mapping[str, tuple[int, ...]]) -> str | None:
    """A message if two plain arrays have an axis of one length in different places, so that
    broadcasting pairs each entry of one with every entry of the other."""
    for (first, one), (second, other) in itertools.combinations(list(shapes.items()), 2):
        pairs = list(itertools.zip_longest(one[::-1], other[::-1], fillvalue=1))
        crossed = [n for n, m in pairs if m == 1 and n > 1 and (1, n) in pairs]
        if crossed:
            return (
                f"{first} has points of shape {one} and {second} of shape {other}, so each of the "
                f"{max(crossed)} entries of one meets all those of the other. To pair them one to "
                "one, squeeze out the axis of length 1; if all pairs are meant, broadcast first"
            )
    return None


def refuse_crossed(shapes: Mapping[str, tuple[int, ...]]) -> None:
    if message := crossing(shapes):
        raise ValueError(message)


def labelled_like(
    value: object, sizes: Mapping[Hashable, int], name: str, *, halves: bool = False
) -> xr.DataArray:
    """`value` beside labelled arrays: a DataArray, a number, or an array of exactly their shape.

    A mapping or a pandas object brings its own labels, if `_dims_of` can place it.
    """
    if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
        value = pd.Series(value)
    data = as_data(value, name, halves=halves)
    if isinstance(data, xr.DataArray):
        return data
    if isinstance(data, xr.Dataset):
        raise TypeError(f"{name} is a Dataset; select one of its variables")
    if isinstance(value, PANDAS) and (dims := _dims_of(value.axes, sizes)):
        axes = zip(dims, value.axes, strict=True)
        coords = {d: i.to_numpy() for d, i in axes if not isinstance(i, pd.RangeIndex)}
        return xr.DataArray(data, dims=dims, coords=coords)
    if data.ndim and data.shape != tuple(sizes.values()):
        raise ValueError(
            f"{name} has shape {data.shape} and no labels, so it cannot be matched to "
            f"{describe_sizes(sizes)}; pass a DataArray, a number, or an array of that very shape"
        )
    labelled = xr.DataArray(data, dims=tuple(sizes)[: data.ndim])
    labelled.name = None  # Or it would take the name of a dask array.
    return labelled


def _dims_of(axes: Sequence[pd.Index], sizes: Mapping[Hashable, int]) -> list[Hashable]:
    """The dimensions of a pandas object among `sizes`: by name, else by position, else none."""
    names = [axis.name for axis in axes]
    if len(sizes.keys() & names) == len(axes):
        return names
    if len(axes) == len(sizes):
        pairs = zip(names, sizes, strict=True)
        return [n if n in VALID_TIME_NAMES and role(d) in TIME_ROLES else d for n, d in pairs]
    return [names[0] or "time"] if len(axes) == 1 and isinstance(axes[0], pd.DatetimeIndex) else []


def _as_numpy(value: object, name: str) -> Array:
    if value is None or isinstance(value, Mapping | set):
        raise TypeError(f"{name} must be an array of numbers, not {type(value).__name__}")
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
        array = value.to_numpy()
        return np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
    if is_tensor(value):
        return _from_tensor(value, name)
    if isinstance(value, list | tuple) and any(hasattr(item, "shape") for item in value):
        value = [_real(_as_numpy(item, name), name) for item in value]  # Keeps their masks.
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{name} is not a rectangular array; pad short rows with NaN, or for models of "
            "different sizes pass decompose a list of Samples"
        ) from error


def _from_tensor(tensor: Tensor, name: str, halves: bool = False) -> Array:
    if cure := numpy_cure([tensor]):
        raise TypeError(
            f"{name} is a tensor on a GPU or with a gradient, and NumPy, which this call uses, has "
            f"neither; pass tensor{cure}"
        )
    tensor = tensor.detach()
    readable = halves and str(tensor.dtype) == "torch.float16"
    if tensor.is_floating_point() and tensor.itemsize < 4 and not readable:
        tensor = tensor.float()
    return tensor.resolve_conj().resolve_neg().numpy()


def _masked_dtype(dtype: np.dtype[np.generic]) -> type[np.floating]:
    return np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64


def _block_as(block: Array, name: str, dtype: type[np.floating]) -> Array:
    return _real(block, name).astype(dtype, copy=False)


def _real(array: Array, name: str) -> Array:
    if np.ma.is_masked(array):
        filled = _real(np.ma.filled(array, 0), name).astype(_masked_dtype(array.dtype), copy=False)
        filled[np.ma.getmaskarray(array)] = np.nan
        return filled
    array = np.asarray(array)
    kind = array.dtype.kind
    if array.dtype in _READABLE:
        return array
    if kind == "b":
        return array.view(np.uint8)
    if kind in "iuf":
        return array.astype(_masked_dtype(array.dtype))
    if kind not in "OUST":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        if kind == "O":
            array = np.where(pd.isna(array), np.nan, array)
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers, but {error}") from None
