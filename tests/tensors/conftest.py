"""The `device` fixture, which takes a test through every build of the kernels."""

import ctypes
import functools
import importlib.util
import shutil
import subprocess

import pytest

if not importlib.util.find_spec("torch"):
    collect_ignore_glob = ["*.py"]

HEADERS = ("float", "math", "stdbool", "stdint", "string")


@pytest.fixture(scope="session")
def plain_c(tmp_path_factory):
    """A stand-in for a launch, which compiles the CUDA source as C and loops over the threads."""
    from fastuq._engine.binding import ffi
    from fastuq._tensors import cuda

    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")

    @functools.cache
    def kernel(form):
        library = tmp_path_factory.mktemp("kernel") / "kernel.so"
        command = ["cc", "-std=c11", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", library]
        text = "".join(f"#include <{name}.h>\n" for name in HEADERS) + cuda.source(form)
        subprocess.run(command, input=text, text=True, check=True)
        return ctypes.CDLL(str(library)).fq_kernel

    return lambda job, form, *_: kernel(form)(ctypes.c_void_p(int(ffi.cast("uintptr_t", job))))


@pytest.fixture
def always_kernels(monkeypatch):
    """Keep CPU tensors that need no gradient from going to NumPy."""
    monkeypatch.setattr("fastuq._tensors.verbs.needs_kernels", lambda tensors: True)


@pytest.fixture(params=["cpu", "plain_c", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda":
        return request.getfixturevalue("card")
    request.getfixturevalue("always_kernels")
    if request.param == "plain_c":
        monkeypatch.setattr("fastuq._tensors.jobs._launch", request.getfixturevalue("plain_c"))
    return "cpu"


@pytest.fixture(params=["cpu", "cuda"])
def real_device(request):
    return request.getfixturevalue("card") if request.param == "cuda" else "cpu"


@pytest.fixture
def card():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")
    return "cuda"
