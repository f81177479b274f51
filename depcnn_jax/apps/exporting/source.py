"""Copies the modules that prediction runs into an export, so that it has no code of its own.

An export gets its entry points, the modules of its model's parts, and all that those import at the
top level. A contract in pyproject.toml says what that may be.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_PACKAGE = "depcnn_jax"
_INNER = "_depcnn"  # Its name inside an export.
_RUNTIME = f"{_PACKAGE}.inference.runtime"
_ENTRY_POINTS = {
    "__init__.py": f"{_RUNTIME}.package_init",
    "__main__.py": f"{_RUNTIME}.package_main",
}
_STAND_INS = {
    "from jaxtyping import ": f"from {_RUNTIME}.stand_ins import ",
    "import flax.struct\n": f"from {_RUNTIME}.stand_ins import flax\n",
    f"from {_PACKAGE}.support.progress import ": f"from {_RUNTIME}.stand_ins import ",
}
_OWN_IMPORT = re.compile(rf"^( *from ){_PACKAGE}\b", re.MULTILINE)


def copy_source(package: Path, modules: Iterable[str]) -> None:
    """Fills the folder of an importable package, whose name is the folder's."""
    waiting, copied = [*_ENTRY_POINTS.values(), *modules], set()
    targets = {module: package / name for name, module in _ENTRY_POINTS.items()}
    while waiting:
        if (module := waiting.pop()) in copied:
            continue
        copied.add(module)
        path = _file_of(module)
        assert path, module
        source = path.read_text("utf-8")
        for line, replacement in _STAND_INS.items():
            source = source.replace(f"\n{line}", f"\n{replacement}")
        waiting += _imported_by(source)
        target = targets.get(module) or package / _INNER / path.relative_to(_root())
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(_OWN_IMPORT.sub(rf"\1{package.name}.{_INNER}", source), "utf-8")
    # A package that nothing imports from is left empty. The real one would import all its modules.
    for folder in {package / _INNER, *filter(Path.is_dir, (package / _INNER).rglob("*"))}:
        (folder / "__init__.py").touch()


def _imported_by(source: str) -> Iterator[str]:
    """Yields the package's own modules that a module imports when it is run."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and _file_of(parent := str(node.module)):
            inner = (f"{parent}.{alias.name}" for alias in node.names)
            yield from (name if _file_of(name) else parent for name in inner)


def _file_of(module: str) -> Path | None:
    library, *parts = module.split(".")
    path = _root().joinpath(*parts)
    files = (path / "__init__.py", path.with_suffix(".py")) if library == _PACKAGE else ()
    # A file system that ignores case would take the class `Tree` for tree.py.
    return next((file for file in files if file.is_file() and module.islower()), None)


def _root() -> Path:
    return Path(__file__).parents[2]
