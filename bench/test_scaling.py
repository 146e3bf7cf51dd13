"""fastuq against itself: threads, missing values, member counts, memory and small calls."""

import functools
import subprocess
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastuq as fq
from bench import rivals
from bench.conftest import figure, verdict
from bench.inputs import close, field, normals

CHECKS = ("Check", "Measured", "Bar")
GAUSSIAN = fq.GaussianKernel(2.0)


def workload(name, spoil=lambda array: array):
    """A call that takes `threads`, on inputs that have passed through `spoil`."""
    if name.startswith("CRPS decomposition, 50"):
        mu, sigma = normals(model=50, point=100_000)
        return functools.partial(fq.decompose, fq.Normal(spoil(mu), sigma), "model")
    if name.startswith("CRPS decomposition"):
        samples = fq.Samples(spoil(field(model=10, member=50, point=100_000)))
        return functools.partial(fq.decompose, samples, "model")
    points, rule = (1_000_000, "crps") if name.startswith("CRPS") else (400_000, GAUSSIAN)
    samples = fq.Samples(spoil(field(member=50, point=points)))
    return functools.partial(fq.score, samples, field(1, point=points), rule)


COMPUTE_BOUND = [
    "CRPS decomposition, 50 normal members",
    "CRPS decomposition, 10 × 50 samples",
    "Gaussian kernel score, 50 members",
]
WORKLOADS = ["CRPS, 50 members", *COMPUTE_BOUND]


@pytest.mark.parametrize("name", WORKLOADS)
def test_two_threads(alternate, table, name):
    call = workload(name)
    assert call(threads=1).identical(call(threads=2))
    with ThreadPoolExecutor(2) as pool:
        calls = {
            "one": lambda: call(threads=1),
            "apart": lambda: list(pool.map(lambda _: call(threads=1), range(2))),
        }
        two, others = alternate(lambda: call(threads=2), calls, rounds=11)
    gain, machine = others["one"] / two, 2 * others["one"] / others["apart"]
    bar = verdict("at least 1.8×", gain >= 1.8) if name in COMPUTE_BOUND else ""
    table(CHECKS, f"Two threads: {name}", f"{gain:.2f}× faster ({machine:.2f}×)", bar)


@pytest.mark.parametrize("gaps", ["1 % of members missing", "70 % mask"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_missing_values(alternate, table, name, gaps):
    def spoil(array):
        shape, share = (array.shape[-1:], 0.7) if "mask" in gaps else (array.shape, 0.01)
        array.values[
            np.broadcast_to(np.random.default_rng(2).random(shape, "f") < share, array.shape)
        ] = np.nan
        return array

    whole, spoilt = workload(name), workload(name, spoil)
    whole(), spoilt()
    mine, others = alternate(lambda: spoilt(threads=1), {"whole": lambda: whole(threads=1)}, 9)
    cost = mine / others["whole"]
    table(CHECKS, f"{gaps}: {name}", f"{cost:.2f}× the time", verdict("at most 1.5×", cost <= 1.5))


@pytest.mark.parametrize("count", [2, 3, 5, 10, 17, 33, 64, 65, 100, 129, 257, 1000, 4097, 10_000])
def test_member_count(alternate, table, count):
    points = min(20_000_000 // count, 2_000_000)
    members, obs = field(member=count, point=points), field(1, point=points)

    def ours():
        return fq.score(fq.Samples(members), obs, threads=1)

    def rival():
        return rivals.sorted_crps(members.values, obs.values, 0)

    close(1e-4)(ours(), rival())
    mine, others = alternate(ours, {"numpy": rival}, rounds=9)
    columns = ("Members", "CRPS, ns a member", "Against NumPy sort and dot")
    table(
        columns,
        f"{count:,}",
        f"{1e9 * mine / members.size:.2f}",
        f"{figure(others['numpy'] / mine)}×",
    )


def python(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return float(done.stdout)


MEMORY = """
import re, numpy as np, xarray as xr, fastuq as fq
def kilobytes(key):
    return int(re.search(key + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
def run(x):
    x = xr.DataArray(x, dims=("member", "lat", "lon"))
    return fq.score(fq.Samples(x), x[0].drop_vars("member", errors="ignore"), **{options})
run(np.ones((3, 2, 2), np.float32))
x = {array}
before = kilobytes("VmRSS")
open("/proc/self/clear_refs", "w").write("5")
result = run(x)
print(((kilobytes("VmHWM") - before) * 1024 - result.nbytes) / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("name", "array", "options"),
    [
        ("members first", "np.ones((50, 721, 1440), 'f')", {}),
        ("members last", "np.ones((721, 1440, 50), 'f').transpose(2, 0, 1)", {}),
        ("strided and reversed", "np.ones((721, 50, 2880), 'd').swapaxes(0, 1)[:, ::-1, ::2]", {}),
        ("int16", "np.ones((50, 721, 1440), 'h')", {}),
        ("10,000 members", "np.ones((10_000, 50, 100), 'f')", {}),
        ("the globe as a vector", "np.ones((50, 721, 1440), 'f')", {"vector_dims": ["lat", "lon"]}),
        (
            "a crop of it as a vector",
            "np.ones((50, 721, 1440), 'f')[..., :720]",
            {"vector_dims": ["lat", "lon"]},
        ),
    ],
)
def test_peak_memory(table, name, array, options):
    extra = max(python(MEMORY.format(array=array, options=options)), 0)
    bar = verdict("at most 64 MB", extra <= 64)
    table(CHECKS, f"Memory beyond inputs and outputs: {name}", f"{extra:.1f} MB", bar)


def test_import(table):
    script = "import xarray, timeit; print(timeit.timeit('import fastuq', number=1))"
    took = min(python(script) for _ in range(3))
    table(CHECKS, "`import fastuq` after xarray", f"{took:.3f} s", verdict("0.15 s", took <= 0.15))


@pytest.mark.parametrize("verb", ["score", "decompose"])
def test_small_call(table, verb):
    x, y = field(point=100, member=50).values, field(1, point=100).values
    mu, sigma = (array.values for array in normals(point=100, model=10))
    call = {
        "score": lambda: fq.score(fq.Samples(x), y),
        "decompose": lambda: fq.decompose(fq.Normal(mu, sigma), -1),
    }[verb]
    took = 1e6 * min(timeit.repeat(call, number=100, repeat=200)) / 100
    table(CHECKS, f"`{verb}` on 100 NumPy points", f"{took:.0f} µs", verdict("100 µs", took < 100))
