"""What made a run's figures: the package's source, the backend and the libraries."""

import hashlib
import importlib.metadata
import platform
from pathlib import Path

import jax

from depcnn_jax.support.storage import digest

_LIBRARIES = ("depcnn_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")

# A `source` hash and a `backend`. Both are None for work from before they were recorded.
Provenance = dict[str, str | None]


def current() -> Provenance:
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return {"source": SOURCE, "backend": f"{jax.default_backend()} ({devices})"}


def source_hash(package: Path) -> str:
    """Hashes the package's Python files. It is the same in a clone and a wheel, on any system."""
    files = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    hashes = {
        name: hashlib.sha256(path.read_text("utf-8").encode()).hexdigest()
        for name, path in files.items()
        if not name.startswith("configs/")  # A run records its config's values.
    }
    return digest(hashes)[:12]


# Taken at import, since the files may be edited while a long job runs.
SOURCE = source_hash(Path(__file__).parents[2])


def versions() -> dict[str, str | None]:
    return {name: _version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # Run from a clone that is not installed.
        return None
