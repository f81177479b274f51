"""The model folder: all that prediction needs besides the parser's own files."""

import dataclasses
import os
import sqlite3
from pathlib import Path

import jax

from depcnn_jax.arrays import load_arrays, save_arrays
from depcnn_jax.data.dataset import Encoding
from depcnn_jax.data.overlap import Overlap
from depcnn_jax.data.tasks import TASKS
from depcnn_jax.errors import UserError, brief, located
from depcnn_jax.inference.labels import Labels
from depcnn_jax.inference.model import Model
from depcnn_jax.models.encoder import encoder_class
from depcnn_jax.models.network import init_params
from depcnn_jax.storage import atomic, copy_folder, link_or_copy, read_json, write_json
from depcnn_jax.text.parsers import get_parser
from depcnn_jax.text.transformer import Transformer, check_installed
from depcnn_jax.text.vectors import Vectors
from depcnn_jax.text.vocabulary import Vocabulary

FORMAT = 1
_TABLE, _TRANSFORMER = "vectors.sqlite", "transformer"


def save(model: Model, folder: Path) -> None:
    """Writes a new model folder, whole or not at all."""
    encoding, vocabulary = model.encoding, model.encoding.vocabulary
    with atomic(folder.absolute()) as scratch:
        scratch.mkdir()
        description = {
            "format": FORMAT,
            "task": model.task,
            "classes": model.classes,
            "negative": model.labels.negative,
            "positive": model.labels.positive,
            "threshold": model.threshold,
            "parser": model.parser.name,
            "ensemble": len(model.members),
            "settings": encoding.settings,
        }
        write_json(scratch / "model.json", description)
        lists = {name: getattr(vocabulary, name) for name in ("dim", "seed", "relations", "words")}
        stored = _save_pretrained(vocabulary.pretrained, scratch)
        write_json(scratch / "vocabulary.json", lists | {"pretrained": stored})
        if encoding.overlap:
            write_json(scratch / "overlap.json", dataclasses.asdict(encoding.overlap))
        save_arrays(scratch / "weights", {f"member{n}": p for n, p in enumerate(model.members)})


def load(folder: str | os.PathLike, parser: str | None = None) -> Model:
    """Opens a saved model.

    Args:
        folder: A model folder, or the workdir that holds it.
        parser: Replaces the parser that the model was trained with, for a model that was trained
            on given trees or whose parser has moved.
    """
    path = Path(folder).expanduser().absolute()
    if (path / "model" / "model.json").is_file():
        path /= "model"
    if not (path / "model.json").is_file():
        raise UserError(f"{folder} holds no saved model; name the model folder of a finished run")
    try:
        with located(str(folder)):
            return _read(path, parser)
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, sqlite3.Error) as error:
        raise UserError(
            f"{folder} is incomplete or damaged ({brief(error)}); copy the whole folder again"
        ) from None


def _read(path: Path, parser_name: str | None) -> Model:
    description = read_json(path / "model.json")
    if description["format"] > FORMAT:
        raise UserError(
            f"the model has format {description['format']}, and this version reads up to {FORMAT}; "
            "upgrade depcnn_jax"
        )
    kind = encoder_class(description["settings"]["encoder"]).trees
    parser = get_parser(parser_name or description["parser"], kind)
    with located("cannot use the parser (--parser names another)"):
        parser.check_installed()

    lists = read_json(path / "vocabulary.json")
    lists["pretrained"] = _read_pretrained(path, lists["pretrained"])
    settings = description["settings"]
    overlap = Overlap(**read_json(path / "overlap.json")) if settings["overlap_features"] else None
    task, names = TASKS[description["task"]], ("classes", "negative", "positive", "threshold")
    weights = jax.device_put(load_arrays(path / "weights"))
    model = Model(
        labels=Labels(task, **{name: description[name] for name in names}),
        parser=parser,
        encoding=Encoding(task, settings, Vocabulary(**lists), overlap),
        members=[weights[f"member{n}"] for n in range(description["ensemble"])],
    )
    expected = jax.eval_shape(lambda: init_params(model.network, model.encoding, jax.random.key(0)))
    if any(_shapes(params) != _shapes(expected) for params in model.members):
        raise UserError(
            "the weights do not fit the encoder; use the code that they were trained with"
        )
    return model


def _save_pretrained(pretrained: Vectors | Transformer | None, folder: Path) -> str | None:
    """Returns the name that they have in the folder."""
    if isinstance(pretrained, Transformer):
        copy_folder(pretrained.path, folder / _TRANSFORMER)
        return _TRANSFORMER
    if pretrained:
        link_or_copy(pretrained.path, folder / _TABLE)
        return _TABLE
    return None


def _read_pretrained(folder: Path, name: str | None) -> Vectors | Transformer | None:
    if name == _TRANSFORMER:
        check_installed("use a model with static vectors")
        return Transformer(folder / _TRANSFORMER)
    return Vectors(folder / _TABLE) if name else None


def _shapes(params: dict) -> dict:
    return jax.tree.map(lambda array: array.shape, params)
