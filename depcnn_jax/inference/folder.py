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
from depcnn_jax.storage import atomic, link_or_copy, read_json, write_json
from depcnn_jax.text.parsers import get_parser
from depcnn_jax.text.vectors import Vectors
from depcnn_jax.text.vocabulary import Vocabulary

FORMAT = 1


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
            "settings": encoding.settings,
        }
        write_json(scratch / "model.json", description)
        lists = {name: getattr(vocabulary, name) for name in ("dim", "seed", "relations", "words")}
        write_json(scratch / "vocabulary.json", lists | {"pretrained": bool(vocabulary.pretrained)})
        if vocabulary.pretrained:
            link_or_copy(vocabulary.pretrained.path, scratch / "vectors.sqlite")
        if encoding.overlap:
            write_json(scratch / "overlap.json", dataclasses.asdict(encoding.overlap))
        save_arrays(scratch / "weights", model.params)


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
    lists["pretrained"] = Vectors(path / "vectors.sqlite") if lists["pretrained"] else None
    settings = description["settings"]
    overlap = Overlap(**read_json(path / "overlap.json")) if settings["overlap_features"] else None
    task, names = TASKS[description["task"]], ("classes", "negative", "positive", "threshold")
    model = Model(
        labels=Labels(task, **{name: description[name] for name in names}),
        parser=parser,
        encoding=Encoding(task, settings, Vocabulary(**lists), overlap),
        params=jax.device_put(load_arrays(path / "weights")),
    )
    expected = jax.eval_shape(lambda: init_params(model.network, model.encoding, jax.random.key(0)))
    if _shapes(model.params) != _shapes(expected):
        raise UserError(
            "the weights do not fit the encoder; use the code that they were trained with"
        )
    return model


def _shapes(params: dict) -> dict:
    return jax.tree.map(lambda array: array.shape, params)
