"""A command runs where neither the package's folders nor the home folder can be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import xarray as xr

import fastuq as fq


def test_a_read_only_install_and_home(tmp_path):
    package = tmp_path / "install" / "fastuq"
    shutil.copytree(Path(fq.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of each cache folder stops root too, whom permissions do not.
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    before = set(package.rglob("*"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent)}
    apart = xr.Dataset({"mu": ("model", [0.0, 100.0]), "sigma": ("model", [1.0, 1.0])})
    apart.to_netcdf(tmp_path / "f.nc")
    script = (
        "import sys, fastuq._cli as cli; print(cli.__file__); code = cli.main(); "
        "assert 'numba' in sys.modules; sys.exit(code)"
    )
    line = ["decompose", "f.nc", "--rule", "log", "--estimator", "bma", "-o", "u.nc", "-q"]
    done = subprocess.run(
        [sys.executable, "-c", script, *line],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(str(package))
    assert set(package.rglob("*")) == before
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "u.nc").epistemic, np.log(2), rtol=1e-6)
