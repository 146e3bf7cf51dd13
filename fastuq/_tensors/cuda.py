"""Compile csrc/tensors/cuda.c with NVRTC when a form of it is first needed, and launch it."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeVar

import torch

from fastuq._engine.binding import CData, ffi, lib

_T = TypeVar("_T")
_BLOCK = 128
# The fast mode makes float32's divisions and roots approximate, to 2 units in the last place, and
# flushes its subnormals. It reorders nothing, and keeps NaN and infinity.
_OPTIONS = (
    "-std=c++20",
    "--device-as-default-execution-space",
    "--use_fast_math",
    "--fmad=false",
    "--disable-warnings",
)


class KernelForm(NamedTuple):
    """The fields of an fq_tensor_form, in their order."""

    bits: int
    step: int
    kind: int
    rule: int
    propagate: int
    clips: int
    ndim: int
    models: int
    members: int
    components: int
    type: tuple[int, ...]


def source(form: KernelForm) -> str:
    """The kernel's whole text."""
    initializer = str(tuple(form)).replace("(", "{").replace(")", "}")
    macros = {
        "BITS": form.bits,
        "FORM": initializer,
        "TILE": _tile(form),
        "WIRES": 4 * math.ceil(form.members / 4),
    }
    lines = [f"#define FQ_{name} {value}" for name, value in macros.items()]
    return "\n".join([*lines, ffi.string(lib.fq_cuda_source()).decode()])


def _tile(form: KernelForm) -> int:
    """How many rows a thread holds in registers. Large tiles spare loads, and need longer code."""
    normals = form.kind == lib.FQ_KIND_NORMALS
    rows = form.models if normals and form.step == lib.FQ_STEP_DECOMPOSE else form.members
    most = 16 if form.kind == lib.FQ_KIND_SAMPLES else 10
    if form.rule == lib.FQ_RULE_ENERGY or (form.bits == 64 and form.kind != lib.FQ_KIND_SAMPLES):
        most = 1 if normals else 4
    # The last tile is filled up with rows of no weight, and each tile costs about one row more.
    return min(range(1, most + 1), key=lambda size: math.ceil(rows / size) * (size + 1))


def compiled(form: KernelForm, architecture: str) -> bytes:
    """The machine code for an architecture such as "sm_90". Making it needs no card."""
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise ImportError(
            "scoring CUDA tensors needs the cuda extra: pip install 'fastuq[cuda]', or move the "
            "tensors with .cpu()"
        ) from error
    options = [word.encode() for word in (f"--gpu-architecture={architecture}", *_OPTIONS)]
    (program,) = _checked(*nvrtc.nvrtcCreateProgram(source(form).encode(), b"cuda.c", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytes(*_checked(*nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC could not compile for {architecture}: {log[:-1].decode()}")
        code = bytes(*_checked(*nvrtc.nvrtcGetCUBINSize(program)))
        _checked(*nvrtc.nvrtcGetCUBIN(program, code))
        return code
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(status: IntEnum, *results: _T) -> tuple[_T, ...]:
    """The results of a call to NVRTC or the driver, which come after its status."""
    if status:
        raise RuntimeError(f"CUDA could not run fastuq's kernel: {status.name}")
    return results


def launch(job: CData, form: KernelForm, device: int) -> None:
    """Queue the job on PyTorch's current stream for that card."""
    _launcher(form, device)(job)


@functools.cache
def _launcher(form: KernelForm, device: int) -> Callable[[CData], None]:
    code = compiled(form, "sm_{}{}".format(*torch.cuda.get_device_capability(device)))
    from cuda.bindings import driver

    (card,) = _checked(*driver.cuDeviceGet(device))
    (context,) = _checked(*driver.cuDevicePrimaryCtxRetain(card))  # The one that PyTorch uses.
    (library,) = _checked(*driver.cuLibraryLoadData(code, [], [], 0, [], [], 0))
    (kernel,) = _checked(*driver.cuLibraryGetKernel(library, b"fq_kernel"))

    # A thread for each square of pairs: see write_distances.
    parts = min(form.members // 4 + 1, 255) ** 2 if form.step == lib.FQ_STEP_DISTANCES else 1

    def queue(job: CData) -> None:
        stream = torch._C._cuda_getCurrentRawStream(device)  # The public way takes far longer.
        grid = ((job.points + _BLOCK - 1) // _BLOCK, parts, 1, _BLOCK, 1, 1)
        argument = ctypes.c_void_p(int(ffi.cast("uintptr_t", job)))
        # This thread may have no context, as in a backward pass, or that of another card.
        _checked(*driver.cuCtxPushCurrent(context))
        try:
            _checked(
                *driver.cuLaunchKernel(kernel, *grid, 0, stream, ctypes.addressof(argument), 0)
            )
        finally:
            driver.cuCtxPopCurrent()

    return queue
