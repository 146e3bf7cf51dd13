"""NVRTC compiles the CUDA source. That needs no card."""

import pytest
import torch

import fastuq as fq
from fastuq._tensors import cuda
from tests.tensors.cases import CASES, gradients, leaves

pytest.importorskip("cuda.bindings")


@pytest.fixture
def compile_all(monkeypatch, always_kernels):
    """Run a job without its kernels, and compile each of those for an architecture."""

    def run(job, architecture):
        forms = set()
        monkeypatch.setattr("fastuq._tensors.jobs._launch", lambda _, form, *__: forms.add(form))
        job()
        assert forms
        for form in forms:
            assert cuda.compiled(form, architecture).startswith(b"\x7fELF")

    return run


@pytest.mark.parametrize(
    ("name", "dtype", "architecture"),
    [
        ("samples-crps-50", torch.bfloat16, "sm_90"),
        ("samples-crps", torch.float64, "sm_75"),
        ("samples-gaussian-weighted", torch.float16, "sm_75"),
        ("wind-energy", torch.float32, "sm_80"),
        ("field-crps", torch.float32, "sm_90"),
        ("mixture-crps", torch.float32, "sm_90"),
        ("mixture-log", torch.float32, "sm_120"),
        ("normal-energy", torch.float32, "sm_90"),
        ("censored-logistic-log", torch.float32, "sm_90"),
        ("truncated-normal-crps", torch.float32, "sm_90"),
    ],
    ids=str,
)
def test_scores_and_gradients(name, dtype, architecture, compile_all):
    case = CASES[name]
    compile_all(lambda: gradients(case.score, leaves(case.arrays, "cpu", dtype)), architecture)


def test_entropies_and_decompositions(compile_all):
    x = torch.ones(3, 4, 5)
    forecasts = fq.Samples(x), fq.Normal(x, x)
    compile_all(lambda: [(fq.entropy(f), fq.decompose(f, 0)) for f in forecasts], "sm_90")
