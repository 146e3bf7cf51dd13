"""The package as a whole: what importing it loads, its layers, and its environment."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import fastuq

PACKAGE = Path(fastuq.__file__).parent
# A module imports only from its own layer and those before it. `__init__` is `import fastuq`.
LAYERS = [
    {"_version", "_files"},
    {"_engine"},
    {"_core"},
    {"_labels"},
    {"_arguments"},
    {"_forecasts"},
    {"_verbs"},
    {"_aggregate"},
    {"_preparing"},
    {"__init__"},
    {"_fitting"},
    {"conformal"},
    {"postprocess"},
    {"diagnostics"},
    {"_reading"},
    {"_archive"},
    {"_verify"},
    {"plot"},
    {"_cli", "__main__"},
]
LAYER = {name: index for index, names in enumerate(LAYERS) for name in names}


def python(code, folder, **environment):
    command = [sys.executable, "-c", code]
    environment = os.environ | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def imported_parts(path):
    """The parts of the package that a file imports, also inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for name in names:
            package, part, *_ = [*name.split("."), ""]
            if package == "fastuq":
                yield part if part in LAYER else "__init__"


def test_import_loads_no_heavy_library(tmp_path):
    done = python("import sys, fastuq; print(*sys.modules)", tmp_path)
    loaded = set(done.stdout.split())
    assert "fastuq" in loaded, done.stderr
    assert loaded & {"dask", "matplotlib", "netCDF4", "numba", "torch", "zarr"} == set()
    assert loaded & {"fastuq.conformal", "scipy.linalg", "scipy.special", "scipy.stats"} == set()


def test_imports_follow_the_layers():
    against = []
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE)
        own = name.parts[0].removesuffix(".py")
        assert own in LAYER, f"give {own} a layer"
        if own != "__init__":  # It names the later layers for type checkers, and loads them lazily.
            against += [(name, part) for part in imported_parts(path) if LAYER[part] > LAYER[own]]
    assert against == []


def test_unknown_instruction_set_is_refused_with_the_choices(tmp_path):
    code = "import fastuq as fq; fq.score(fq.Normal(0.0, 1.0), 0.5)"
    done = python(code, tmp_path, FASTUQ_ISA="mmx")
    assert done.returncode != 0
    message = done.stderr.splitlines()[-1]
    assert message.startswith("ValueError: FASTUQ_ISA must be one of scalar, baseline")
    assert message.endswith("not 'mmx'")
