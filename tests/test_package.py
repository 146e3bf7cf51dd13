"""The package as a whole: what importing it loads, its layers, and its environment."""

import ast
import graphlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import fastuq

PACKAGE = Path(fastuq.__file__).parent
# A module imports only from its own layer and those before it. `__init__` is `import fastuq`.
LAYERS = [
    {"_version", "_base"},
    {"_engine"},
    {"_labels"},
    {"_run"},
    {"_scores", "_tensors"},
    {"__init__"},
    {"_fitting"},
    {"postprocess"},
    {"conformal"},
    {"diagnostics"},
    {"_io"},
    {"_verify"},
    {"plot"},
    {"_cli", "__main__"},
]
LAYER = {name: index for index, names in enumerate(LAYERS) for name in names}


def python(code, folder, **environment):
    command = [sys.executable, "-c", code]
    environment = os.environ | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def imported_names(path, typing=True):
    """The modules and names that a file imports, also inside functions."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if not typing:
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
            yield from [node.module] * (node.module != "fastuq")


def imported_parts(path):
    """The parts of the package that a file imports when it runs."""
    for name in imported_names(path, typing=False):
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


def test_modules_import_in_no_circle():
    """Imports inside functions count too, and those for type checkers alone do not."""
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
        if path.stem != "__init__"
    }
    graph = {
        name: set(imported_names(path, typing=False)) & set(modules)
        for name, path in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)


def test_no_two_public_classes_of_modules_share_a_name():
    names = Counter(
        node.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_unknown_instruction_set_is_refused_with_the_choices(tmp_path):
    code = "import fastuq as fq; fq.score(fq.Normal(0.0, 1.0), 0.5)"
    done = python(code, tmp_path, FASTUQ_ISA="mmx")
    assert done.returncode != 0
    message = done.stderr.splitlines()[-1]
    assert message.startswith("ValueError: FASTUQ_ISA must be one of scalar, baseline")
    assert message.endswith("not 'mmx'")
