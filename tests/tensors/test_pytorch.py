"""The verbs among PyTorch's other features."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fastuq as fq
from fastuq._tensors import operators
from tests.tensors.cases import CASES, draw, gradients, leaves

SOME = [
    "samples-crps",
    "samples-gaussian-clipped",
    "field-crps",
    "mixture-log",
    "censored-normal-crps",
]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", SOME)
def test_compile_traces_a_whole_graph(name, real_device):
    case = CASES[name]
    compiled = torch.compile(case.score, fullgraph=True, backend="aot_eager")
    for points in 19, 7, 5:  # The second is traced with a symbolic size, which serves the third.
        arrays = leaves([array[:points] for array in case.arrays], real_device, torch.float32)
        assert_close(gradients(compiled, arrays), gradients(case.score, arrays), rtol=0, atol=0)


def test_compile_traces_rules_numbers_and_the_other_verbs(real_device):
    def everything(x, fair):
        normals = fq.Normal(x[0], x[1].exp())
        tail = fq.ThresholdWeighted(fq.GaussianKernel(1.5), lower=0)
        return (
            fq.score(fq.Samples(x, 0, fair=fair), 0.5, tail),
            fq.score(fq.Truncated(fq.Logistic(x[0], 2.0), -1), x[1], "log"),
            fq.entropy(normals, fq.Energy(0.5)),
            *fq.decompose(normals, 0, weights=x[2, :, 0].exp(), unbiased=True),
            *fq.decompose([fq.Samples(x[0]), fq.Samples(x[1])]),
        )

    x = draw(3, 4, 5).to(real_device)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for fair in 0.9, 0.5:
        with pytest.warns(RuntimeWarning) if x.is_cpu else torch.no_grad():
            expected = everything(x, fair)
        assert_close(compiled(x, fair), expected, rtol=1e-10, atol=1e-12)


def test_inductor_compiles_a_training_step(real_device):
    def loss(x, y):
        return fq.score(fq.Samples((2 * x).transpose(0, 1), dim=1, fair=0.95), y).nanmean()

    arrays = leaves([draw(4, 3, 20), draw(3, 20, seed=1)], real_device, torch.float32)
    found = gradients(torch.compile(loss, fullgraph=True), arrays)
    assert_close(found, gradients(loss, arrays), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", SOME)
def test_the_operator_keeps_pytorchs_contract(name, real_device, monkeypatch):
    calls = []
    monkeypatch.setattr(operators, "measure", lambda *given: calls.append(given[:2]))
    CASES[name].score(*leaves(CASES[name].arrays, real_device))
    given = operators.arguments(*calls[0])
    given = *given[:3], *(None if t is None else leaves([t], real_device)[0] for t in given[3:])
    found = torch.library.opcheck(torch.ops.fastuq.measure.default, given)
    assert set(found.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["samples-crps-50", "field-crps"])
def test_autocast_changes_nothing(name, real_device):
    case = CASES[name]
    arrays = leaves(case.arrays, real_device, torch.bfloat16)
    with torch.autocast(real_device, torch.bfloat16):
        assert case.score(*arrays).dtype == torch.float32
        found = gradients(case.score, arrays)
    assert_close(found, gradients(case.score, arrays), rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant, real_device):
    case = CASES["samples-crps"]
    plain, kept = (leaves(case.arrays, real_device) for _ in range(2))
    case.score(*plain).sum().backward()
    checkpoint(case.score, *kept, use_reentrant=reentrant).sum().backward()
    assert_close([a.grad for a in kept], [a.grad for a in plain], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["samples-crps-50", "field-crps", "mixture-crps"])
def test_the_backward_pass_keeps_only_the_inputs(name, real_device):
    arrays, saved = leaves(CASES[name].arrays, real_device, torch.bfloat16), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        CASES[name].score(*arrays)
    assert sorted(t.data_ptr() for t in saved) == sorted(a.data_ptr() for a in arrays)


def test_tensors_that_pytorch_has_not_written_out(real_device):
    x, y = leaves(CASES["samples-crps"].arrays, real_device)
    expected = fq.score(fq.Samples(x), y)
    negated = torch.complex(x, -x).conj().imag  # It is x, stored as -x with a flag.
    assert negated.is_neg()
    assert_close(fq.score(fq.Samples(negated), y), expected, rtol=0, atol=0)
    (zeros,) = torch.autograd.grad(expected.sgn().sum(), x)  # Its upstream has no memory.
    assert not zeros.any()


def test_cpu_tensors_without_gradients_take_every_rule_and_give_tensors():
    x = draw(3, 4, 5).float().requires_grad_()
    for dtype in torch.float32, torch.float16, torch.bfloat16:
        with torch.no_grad():
            given = x.to(dtype)
            found = fq.score(fq.Samples(given, 1), given[:, 0], fq.Variogram(), vector_dims=2)
        values = given.detach().float().numpy()
        expected = fq.score(fq.Samples(values, 1), values[:, 0], fq.Variogram(), vector_dims=2)
        assert_close(found, torch.from_numpy(expected))
    members = fq.Samples(x.detach())
    assert isinstance(fq.divergence(members, fq.Normal(0, 1)), torch.Tensor)
    assert all(isinstance(part, torch.Tensor) for part in fq.decompose(members, 0, anomalies=1))


def test_other_consumers_take_cpu_tensors_as_arrays():
    def consume(x, y):
        members, normal = fq.Samples(x, weights=x[0] ** 2), fq.Normal(x[:, 0], 1)
        band = fq.Band(x[:, 0] - 1, x[:, 0] + 1)
        return [
            fq.quantile(fq.Censored(normal, 0), [0.1, 0.9]),
            fq.probability(members, above=0.5),
            fq.median_heuristic(y),
            fq.diagnostics.spread_skill(fq.Samples(x), y)[0],
            fq.postprocess.Emos().fit(fq.Samples(x), y, dim=0).predict(fq.Samples(x)).mu,
            *(
                fq.conformal.Split().fit(f, y, dim=0).predict(f).upper
                for f in (members, normal, band)
            ),
        ]

    x, y = draw(60, 5), draw(60, seed=1)
    for found, expected in zip(consume(x, y), consume(x.numpy(), y.numpy()), strict=True):
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found, expected)


def test_the_result_does_not_depend_on_the_threads():
    arrays = leaves([draw(9001, 31), draw(9001, seed=1)], "cpu", torch.float32)
    one, three = (
        gradients(lambda x, y, n=n: fq.score(fq.Samples(x), y, threads=n), arrays) for n in (1, 3)
    )
    assert_close(one, three, rtol=0, atol=0)


def test_cuda_graphs_capture_the_kernels(card):
    """A capture fails at any wait, and misses any launch that is not on the current stream."""
    for name in SOME:
        case = CASES[name]
        arrays, graph = leaves(case.arrays, card, torch.float32), torch.cuda.CUDAGraph()

        def step(*given, case=case):
            return torch.autograd.grad(case.score(*given).sum(), given)

        step(*leaves(arrays, card, torch.float32))
        with torch.cuda.graph(graph):
            found = step(*arrays)
        arrays[0].detach().mul_(1.5)
        graph.replay()
        assert_close(found, step(*leaves(arrays, card, torch.float32)), rtol=0, atol=0)
