"""Threads, forks, Ctrl-C and CPU limits."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastuq as fq
from fastuq._engine import threads
from tests.measures import cases

X = np.random.default_rng(0).normal(size=(3001, 4, 10))
X[::97, 1, 3] = np.nan
NETS = fq.Normal(X, 1 + X**2)
EVIDENTIAL = fq.NormalInverseGamma(X, 1.0, 2 + X**2, 1.0)
JOBS = {
    "crps": lambda **k: fq.score(fq.Samples(X.astype(np.float32)), np.float32(0), **k),
    "pooled": lambda **k: fq.decompose(fq.Samples(X), 1, **k),
    "normals": lambda **k: fq.decompose(NETS, 2, fq.Energy(0.5), **k),
    "log": lambda **k: fq.decompose(NETS, 1, "log", estimator="bma", **k),
    "short vectors": lambda **k: fq.entropy(fq.Samples(X), vector_dims=1, **k),
    "one long vector": lambda **k: fq.entropy(
        fq.Samples(np.tile(X[1:97], (300, 1, 1))), vector_dims=(0, 1), **k
    ),
    "marginal": lambda **k: fq.entropy(fq.Samples(X), fq.Marginal("crps"), vector_dims=(0, 1), **k),
    "kernel": lambda **k: fq.entropy(fq.Samples(X), cases.SCALAR_KERNEL.public, **k),
    "evidential": lambda **k: fq.score(EVIDENTIAL, 0.0, **k),
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")


def python(script):
    return [sys.executable, "-c", "import numpy as np, fastuq as fq\n" + textwrap.dedent(script)]


@pytest.mark.parametrize("name", JOBS)
def test_the_thread_count_changes_no_bit(name, isa):
    serial = JOBS[name](threads=1)
    for count in (2, 7):
        np.testing.assert_array_equal(JOBS[name](threads=count), serial)


def test_four_callers_at_once_get_the_serial_values():
    names = [*JOBS, *JOBS]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: JOBS[name](threads=2), names))
    for name, values in zip(names, found, strict=True):
        np.testing.assert_array_equal(values, JOBS[name](threads=1))


@posix_only
def test_forked_children_finish():
    script = """
        import multiprocessing

        x = np.random.default_rng(0).normal(size=(50_000, 20))

        def work(_):
            return fq.entropy(fq.Samples(x), threads=3).sum()

        parent = work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(work, range(4)).get(60) == [parent] * 4
    """
    assert subprocess.run(python(script), timeout=120).returncode == 0


@posix_only
def test_ctrl_c_stops_a_long_call():
    script = """
        import itertools, os, signal, threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        x, rule = np.random.default_rng(0).normal(size=2_000_000), fq.Energy(0.7)
        small = fq.entropy(fq.Samples(x[:9]), rule)
        # Many points, and a single one. Each would take many minutes.
        inputs = np.broadcast_to(x[:2000], (1_000_000, 2000)), x
        for values, threads in itertools.product(inputs, (1, 2)):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                fq.entropy(fq.Samples(values), rule, threads=threads)
            except KeyboardInterrupt:
                assert fq.entropy(fq.Samples(x[:9]), rule) == small
                print("stopped")
    """
    done = subprocess.run(python(script), capture_output=True, text=True, timeout=90)
    assert done.stdout.split() == ["stopped"] * 4, done.stderr


def test_built_in_kernel_rules_compile_nothing():
    script = """
        import sys

        x = np.arange(24.0).reshape(2, 3, 4)
        for rule in "crps", fq.Energy(0.5), "gaussian", "squared_error":
            for forecast in fq.Samples(x), fq.Normal(x, 1.0), fq.NormalMixture(x, 1.0, 2):
                fq.decompose(forecast, 1, rule)
        for rule in "energy", fq.Variogram(), fq.Marginal("crps"), fq.ThresholdWeighted("crps", 3):
            fq.entropy(fq.Samples(x), rule, vector_dims=1)
        assert "numba" not in sys.modules
    """
    assert subprocess.run(python(script), timeout=120).returncode == 0


@posix_only
def test_it_runs_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "fastuq"
    shutil.copytree(Path(fq.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a folder should be stops every user, where a file mode would not stop root.
    for blocked in [tmp_path / "home", *(p.parent / "__pycache__" for p in package.rglob("*.py"))]:
        blocked.touch()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
    script = f"""
        assert fq.__file__.startswith({str(package)!r})
        assert fq.score(fq.Samples([1, 3], fair=False), 2) == 0.5
        found = fq.score(fq.NormalInverseGamma(0, 1, 1e12, 5e11), 1, fq.Energy(0.5))
        assert abs(found - fq.score(fq.Normal(0, 1), 1, fq.Energy(0.5))) < 1e-9
    """
    environment["HOME"] = str(tmp_path / "home")
    assert subprocess.run(python(script), cwd=tmp_path, env=environment).returncode == 0


V1 = "cpu,cpuacct/job/cpu.cfs_"
QUOTAS = {
    "v2": ("0::/", {"cpu.max": "200000 100000\n"}, 2),
    "v2, a fraction": ("0::/", {"cpu.max": "50000 100000\n"}, 1),
    "v2, unlimited": ("0::/", {"cpu.max": "max 100000\n"}, None),
    "v2, a tighter parent": ("0::/a/b", {"a/cpu.max": "250 100", "a/b/cpu.max": "800 100"}, 3),
    "v2, in a container": ("0::/host/only", {"cpu.max": "400000 100000\n"}, 4),
    "v1": ("5:memory:/x\n4:cpu,cpuacct:/job", {V1 + "quota_us": "300", V1 + "period_us": "100"}, 3),
    "v1, unlimited": ("4:cpu,cpuacct:/job", {V1 + "quota_us": "-1", V1 + "period_us": "100"}, None),
    "garbled": ("0::/", {"cpu.max": "what"}, None),
    "no controller": ("0::/", {}, None),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_cgroup_quotas(name, tmp_path):
    membership, files, expected = QUOTAS[name]
    files = {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
    for path, text in {**files, "proc/self/cgroup": membership + "\n"}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert threads.cgroup_quota(str(tmp_path)) == expected


def test_where_the_thread_count_comes_from(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "cgroup_quota", lambda: None)
    for variable in ("FASTUQ_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(variable, raising=False)
    assert threads.resolve_threads() == 8
    monkeypatch.setattr(threads, "cgroup_quota", lambda: 3)
    assert threads.resolve_threads() == 3
    monkeypatch.setenv("FASTUQ_NUM_THREADS", "5")
    assert (threads.resolve_threads(), threads.resolve_threads(2)) == (5, 2)
    monkeypatch.setenv("FASTUQ_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="FASTUQ_NUM_THREADS"):
        JOBS["normals"]()  # A call too short to share does not read the variable.


@pytest.mark.parametrize("count", [0, -1, 1.5, True])
def test_a_bad_thread_count_is_an_error(count):
    with pytest.raises((TypeError, ValueError), match="threads"):
        fq.entropy(fq.Samples([0, 1]), threads=count)
