"""The core stands apart, and the top level has what a researcher looks for."""

import ast
import subprocess
import sys

import pytest
from helpers import ROOT

PACKAGE = ROOT / "depcnn_jax"
CORE = ("trees", "ops", "models", "training")
LIBRARIES = {"jax", "flax", "optax", "numpy", "jaxtyping"}  # The last only annotates shapes.

LOADED_LINES = """
import pathlib, sys
from depcnn_jax import CTBCNN, DTBCNN, DepCNN, make_train_step, tree_conv

ours = [module for name, module in sys.modules.items() if name.startswith("depcnn_jax")]
print(sum(len(pathlib.Path(module.__file__).read_text("utf-8").splitlines()) for module in ours))
"""


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("folder", CORE)
def test_the_core_imports_only_its_four_libraries_and_itself(folder):
    allowed = {*LIBRARIES, *sys.stdlib_module_names}
    own = tuple(f"depcnn_jax.{name}" for name in CORE)
    names = {name for path in (PACKAGE / folder).rglob("*.py") for name in imported_by(path)}
    assert "numpy" in names or "jax" in names
    assert not {n for n in names if n.partition(".")[0] not in allowed and not n.startswith(own)}


def test_the_papers_models_and_the_step_load_little_code():
    command = [sys.executable, "-c", LOADED_LINES]
    lines = int(subprocess.run(command, capture_output=True, check=True, cwd=ROOT).stdout)
    assert 1000 < lines <= 3500


def test_the_package_has_few_entries_and_the_manual_says_what_each_is_for():
    entries = [p for p in PACKAGE.iterdir() if p.suffix == ".py" or (p / "__init__.py").exists()]
    names = {p.name + "/" * p.is_dir() for p in entries} - {"__init__.py"}
    layout = (ROOT / "docs" / "development.md").read_text("utf-8")
    assert len(names) <= 16
    assert not {name for name in names if f"`{name}`" not in layout}


def test_the_top_level():
    folders, files = ("depcnn_jax", "configs", "tools", "tests"), ("BUILD_NOTES.md", "setup.py")
    assert all((ROOT / name).is_dir() for name in folders)
    assert all((ROOT / name).is_file() for name in (*files, "requirements.txt"))
