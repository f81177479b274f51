"""Finds a spaCy model on disk without importing spaCy, which takes seconds."""

import importlib.util
import shlex
import sys
from pathlib import Path

from depcnn_jax.errors import UserError, require


def is_spacy_folder(folder: Path) -> bool:
    return (folder / "meta.json").is_file()


def spacy_folder(model: str, alternative: str) -> Path:
    """Returns the data folder of a model, given its package's name or its folder."""
    require("spacy", "spacy", alternative)
    folder = Path(model).expanduser()
    if not is_spacy_folder(folder) and model.isidentifier():
        package = importlib.util.find_spec(model)
        if package is None or package.origin is None:
            command = f"{shlex.quote(sys.executable)} -m spacy download {model}"
            raise UserError(
                f"the spaCy model {model} is not installed; run `{command}`, or {alternative}"
            )
        folder = Path(package.origin).parent
    # An installed package keeps its data one level down.
    for config in [*folder.glob("config.cfg"), *sorted(folder.glob("*/config.cfg"))]:
        return config.parent
    raise UserError(f"{folder} holds no spaCy model; name its folder or package, or {alternative}")
