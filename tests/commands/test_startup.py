"""A command in a process of its own imports what it uses, and can still use dask."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastuq as fq
from tests.commands import made
from tests.commands.made import assert_close, read

PROGRAM = (
    "import gc, sys, fastuq._cli as cli; code = cli.main(); assert gc.isenabled(); "
    "print(*sys.modules); sys.exit(code)"
)
UNUSED = {"dask.array", "distributed", "scipy", "zarr", "numba", "cfgrib", "eccodes", "h5py"}
UNUSED |= {"pint", "tqdm", "fsspec", "matplotlib"}


def modules_after(line):
    environment = {**os.environ, "PYTHONPATH": str(Path(fq.__file__).parents[1])}
    command = [sys.executable, "-c", PROGRAM, *line.split(), "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return set(done.stdout.split())


def test_scoring_a_small_file_imports_nothing_heavy(pair):
    assert modules_after("score f.nc --obs o.nc -o s.nc") & UNUSED == set()
    assert_close(read("s.nc").score, made.score(*pair))


def test_dask_works_afterwards(fastuq, pair):
    assert "dask.array" in modules_after("plot f.nc --obs o.nc --kind rank -o ranks.png")


@pytest.mark.parametrize("command", ["score --rule gaussian", "calibrate --method split", "verify"])
def test_work_that_spans_regions_needs_no_dask(fastuq, pair, command):
    name, *flags = command.split()
    assert "dask.array" not in modules_after(" ".join([name, "f.nc --obs o.nc -o own.nc", *flags]))
