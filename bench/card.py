"""Race the public calls on a CUDA card against eager PyTorch, torch.compile and JAX.

Run it as `python -m bench.card`. It prints the tables of docs/speed.md. With `--alone` it times
fastuq only. JAX sits out if it is not installed.
"""

import argparse
import functools
import importlib.util
import math
import os
import statistics
import time
from importlib.metadata import version

import torch

import fastuq as fq
from bench import tensor_rivals as rivals
from bench.pages import markdown

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
RACES = ("Call", "fastuq", "One pass", "Eager", "Compiled", "JAX", "Times faster", "Bar")
OTHERS = ("Call, with no race", "Score, ms", "With its gradient, ms")
TWO_GLOBES = 2 * 721 * 1440


def milliseconds(call, wait=lambda _: torch.cuda.synchronize()):
    """The median of 7 runs of calls in a row, each of about 20 ms, until the card has finished."""

    def run(calls):
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return 1e3 * (time.perf_counter() - start) / calls

    run(2)
    calls = math.ceil(20 / run(2))
    return statistics.median(run(calls) for _ in range(7))


def agree(ours, theirs):
    """On average, since JAX takes 1 for the slope of |x| at 0, and a few values tie by chance."""
    assert (ours - theirs).abs().mean() < 1e-5 * ours.abs().mean()


def best_in_torch(forms, arrays, answer):
    for form in forms:
        agree(answer, form(*arrays))
    best = min(milliseconds(functools.partial(form, *arrays)) for form in forms)
    torch.cuda.empty_cache()
    return best


def time_in_jax(pairs, arrays, answer, gradient):
    import jax

    options = {"erf": jax.scipy.special.erf} if pairs is rivals.epistemic_of_normals else {}
    form = functools.partial(pairs, xp=jax.numpy, **options)
    call = jax.jit(jax.value_and_grad(lambda *a: form(*a).mean()) if gradient else form)
    given = [jax.numpy.from_dlpack(array) for array in arrays]
    agree(answer, torch.from_dlpack(jax.block_until_ready(jax.tree.leaves(call(*given))[-1])))
    return milliseconds(lambda: call(*given), jax.block_until_ready)


def race(name, ours, pairs, eager, arrays, bar, *, gradient=False, alone=False):
    """One row. `pairs` is the form that gets compiled. A `bar` of None is 1.2 passes."""

    def as_step(form, compiler=lambda function: function):
        if gradient:
            return rivals.with_gradient(compiler(lambda *given: form(*given).mean()))
        return compiler(form)

    ours = as_step(ours)
    answer = ours(*arrays)
    mine = milliseconds(lambda: ours(*arrays))
    one_pass = (sum(array.nbytes for array in arrays) + answer.nbytes) / bytes_a_millisecond()
    if alone:
        return name, f"{mine:.3f}", f"{one_pass:.3f}", "", "", "", "", ""
    torch.compiler.reset()
    compiled = as_step(pairs, functools.partial(torch.compile, dynamic=False))
    theirs = [
        best_in_torch(forms, arrays, answer) for forms in ([*map(as_step, eager)], [compiled])
    ]
    if importlib.util.find_spec("jax"):
        theirs.append(time_in_jax(pairs, arrays, answer, gradient))
    ratio = min(theirs) / mine
    met = mine <= 1.2 * one_pass if bar is None else ratio >= bar
    verdict = ("1.2 passes" if bar is None else f"{bar}×") + " **missed**" * (not met)
    times = [f"{each:.3g}" for each in (mine, one_pass, *theirs)]
    return name, *[*times, ""][:5], f"{ratio:.1f}×", verdict


@functools.cache
def bytes_a_millisecond():
    """Read and written, in a copy."""
    data = torch.randn(1 << 28, device="cuda")
    return 2 * data.nbytes / milliseconds(data.clone)


def ensemble(members, *points):
    return [torch.randn(*shape, *points, device="cuda") for shape in ((members,), ())]


def scoring(rule="crps", **options):
    return lambda x, y: fq.score(fq.Samples(x, 0), y, rule, **options)


def races(alone):
    run = functools.partial(race, alone=alone)
    sizes = {50: TWO_GLOBES, 16: 4_000_000, 4: 20_000_000, 2: 20_000_000}
    for gradient, bars in (False, {50: 12, 16: 2.5, 4: None}), (True, {50: 12, 16: 5, 4: 2, 2: 1}):
        for members, bar in bars.items():
            eager = [rivals.crps_by_sort, rivals.by_rows(torch.abs)]
            eager += [rivals.crps_by_pairs] * (members < 50)  # Beyond, it takes tens of GB.
            name = (
                f"CRPS{' and gradient' * gradient}, {members} × {sizes[members] / 1e6:.2g} million"
            )
            arrays = ensemble(members, sizes[members])
            yield run(name, scoring(), rivals.crps_by_pairs, eager, arrays, bar, gradient=gradient)
            if gradient and members < 50:  # Waking autograd's thread can outlast the kernels.
                with torch.autograd.set_multithreading_enabled(False):
                    row = run(
                        "… on one thread",
                        scoring(),
                        rivals.crps_by_pairs,
                        eager,
                        arrays,
                        bar,
                        gradient=True,
                    )
                yield row
    yield run(
        "Gaussian kernel, 50 × 2.1 million",
        scoring(fq.GaussianKernel(1.0)),
        rivals.gaussian_by_pairs,
        [rivals.by_rows(rivals.gaussian_kernel)],
        ensemble(50, TWO_GLOBES),
        5,
    )
    yield run(
        "`decompose`, 10 normals × 2.1 million",
        lambda mu, sigma: fq.decompose(fq.Normal(mu, sigma), 0).epistemic,
        rivals.epistemic_of_normals,
        [rivals.epistemic_of_normals],
        [ensemble(10, TWO_GLOBES)[0], 0.5 + torch.rand(10, TWO_GLOBES, device="cuda")],
        4,
    )


def others():
    x, y = ensemble(50, TWO_GLOBES)
    fields = x.view(50, 2, -1), y.view(2, -1)
    cases = {
        "CRPS, 50 × 2.1 million, in bfloat16": (scoring(), x.bfloat16(), y),
        "The same in float32, members last": (scoring(), x.T.contiguous().T, y),
        "Gaussian kernel, with γ of 30 spreads": (scoring(fq.GaussianKernel(30.0)), x, y),
        "Energy score of winds, 50 × 1 million": (scoring(vector_dims=1), *fields),
        "Energy score of two 0.25° globes, 50 members": (scoring(vector_dims=2), *fields),
        "CRPS, 1,000 × 100,000": (scoring(), *ensemble(1000, 100_000)),
        "CRPS of a censored normal, 2.1 million": (
            lambda mu, y: fq.score(fq.Censored(fq.Normal(mu, 1.0), 0), y),
            x[0],
            y,
        ),
        "CRPS, 4 × 100: the cost of a call": (scoring(), *ensemble(4, 100)),
    }
    for name, (score, *arrays) in cases.items():
        step = rivals.with_gradient(lambda *given, score=score: score(*given).mean())
        yield name, *(f"{milliseconds(functools.partial(f, *arrays)):.3g}" for f in (score, step))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="time no rivals")
    alone = parser.parse_args().alone
    torch.manual_seed(0)
    libraries = [f"{n} {version(n)}" for n in ("torch", "jax") if importlib.util.find_spec(n)]
    rate = f"copies at {bytes_a_millisecond() / 1e9:.1f} TB/s"
    print(", ".join([torch.cuda.get_device_name(), rate, *libraries]))
    for columns, rows in (RACES, races(alone)), (OTHERS, others()):
        print("\n" + markdown(columns, []), end="")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
