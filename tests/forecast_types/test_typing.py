"""What a type checker knows of a user's script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastuq

SCRIPT = """
from typing import assert_type

import numpy as np
import xarray as xr

import fastuq as fq


def use(field: xr.DataArray, fields: xr.Dataset) -> None:
    members = fq.Samples(field, "number")
    rain = fq.Squared(fq.Censored(fq.Logistic(field, 1.0), 0))
    assert_type(fq.score(members, field), xr.DataArray)
    assert_type(fq.score(fq.Normal(0.0, field), 1.0, "log", threads=1), xr.DataArray)
    assert_type(fq.score(fq.Samples([1.0, 2.0]), field), xr.DataArray)
    assert_type(fq.score(fq.Samples(fields), fields), xr.Dataset)
    assert_type(fq.entropy(rain, fq.GaussianKernel(1.0)), xr.DataArray)
    assert_type(fq.divergence(members, rain), xr.DataArray)
    assert_type(fq.decompose([members, rain], weights=[1, 2]), xr.Dataset)
    assert_type(fq.decompose(fq.Samples([[1.0, 2.0]]), 0, estimator="bma"), fq.Decomposition)
    assert_type(fq.quantile(rain, [0.1, 0.9]), xr.DataArray)
    assert_type(fq.probability(fq.Quantiles(fields), above=0), xr.Dataset)
    fq.score(fq.Normal(np.zeros(3), 1), np.ones(3)).mean()
    fq.score(fq.Normal(0, 1), 0.5, fq.ThresholdWeighted("crps", 1))

    fq.decompose(members, "model", estimator="BMA")  # wrong
    fq.score(members, field, "cprs")  # wrong
    fq.score(members, field, nan_policy="skip")  # wrong
    fq.score(field, field)  # wrong
    fq.Censored(field, 0)  # wrong
"""


def test_mypy_knows_the_results_and_rejects_wrong_options(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "script.py").write_text(SCRIPT)
    root = Path(fastuq.__file__).parents[1]
    cache = f"--cache-dir={Path(__file__).parents[2] / '.mypy_cache' / 'script'}"
    command = [sys.executable, "-m", "mypy", "script.py", "--follow-imports=silent", cache]
    environment = os.environ | {"PYTHONPATH": str(root)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"script.py:(\d+): error", done.stdout)}
    wrong = {n for n, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr
