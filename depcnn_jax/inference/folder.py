"""The model folder: all that prediction needs besides the parser's own files."""

import contextlib
import dataclasses
import logging
import os
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from depcnn_jax import migrations
from depcnn_jax.inference.abstention import Abstention
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.component import Component
from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.inference.linear.model import LinearModel
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inputs.embedders.catalog import load_embedder
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.settings import ModelSettings, TransformerSettings
from depcnn_jax.support.arrays import load_arrays, save_arrays
from depcnn_jax.support.errors import brief, located
from depcnn_jax.support.forks import refuse_forked_process
from depcnn_jax.support.notices import teacher_notice, write_notice
from depcnn_jax.support.programs import release_programs
from depcnn_jax.support.storage import (
    CHECKSUMS,
    atomic,
    damage,
    digest,
    files_digest,
    read_json,
    write_checksums,
    write_json,
)
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

FORMAT = 4
_DAMAGE = (sqlite3.Error, zipfile.BadZipFile, zlib.error, EOFError)


def save(model: Model, folder: Path) -> None:
    """Writes a new model folder, whole or not at all."""
    model = scrubbed(model)
    preprocessor = model.preprocessor
    vocabulary = preprocessor.vocabulary
    members = model.networks.members if model.networks else []
    with atomic(folder.absolute()) as scratch:
        scratch.mkdir()
        description = {
            "format": FORMAT,
            "task": model.task,
            "task_fields": model.fitted_task.to_dict(),
            "parser": model.parser.name,
            "ensemble": len(members),
            "network_share": model.networks.weight if model.networks else 1.0,
            "linear": [linear.name for linear in model.linear],
            "familiarity": bool(model.familiarity),
            "knows_all_learnt_rows": model.learnt.is_complete,
            "abstention": model.abstention and dataclasses.asdict(model.abstention),
            "settings": preprocessor.settings.to_dict(),
            "transformer": vars(preprocessor.transformer) if preprocessor.pretrained else {},
            "teacher_source": model.teacher_source,
            "plugins": _plugin_hashes(preprocessor.settings.encoder, model.task),
        }
        write_json(scratch / "model.json", description)
        names = ("dim", "seed", "relations", "tags", "words")
        lists = {name: getattr(vocabulary, name) for name in names}
        write_json(
            scratch / "vocabulary.json", lists | {"pretrained": vocabulary.embedder.stored_as}
        )
        vocabulary.embedder.save(scratch)
        if preprocessor.overlap:
            write_json(scratch / "overlap.json", dataclasses.asdict(preprocessor.overlap))
        if members:
            save_arrays(scratch / "weights", {f"member{n}": p for n, p in enumerate(members)})
        if model.familiarity:
            model.familiarity.save(scratch / "familiarity.npz")
        model.learnt.save(scratch / "learnt.npy")
        model.held_out.save(scratch / "held_out.npy")
        model.dev_rows.save(scratch / "dev_rows.npy")
        for linear in model.linear:
            linear.save(scratch / f"linear-{linear.name}")
        notices = [*(m.features.notice for m in model.linear), teacher_notice(model.teacher_source)]
        write_notice(scratch, vocabulary.embedder.notice, notices)
        write_checksums(scratch)


def load(folder: str | os.PathLike, parser: str | None = None) -> Model:
    """Opens a saved model.

    Args:
        folder: A model folder, or the workdir that holds it.
        parser: Replaces the parser that the model was trained with, for a model that was trained
            on given trees or whose parser has moved.
    """
    with _opened(folder) as path:
        return _read(path, parser)


def as_model(model: Model | str | os.PathLike, parser: str | None = None) -> Model:
    """Opens a folder, and passes on a model that is open."""
    if not isinstance(model, Model):
        return load(model, parser)
    if parser:
        raise UserError("this model is open and has its parser; give the other one to `load`")
    return model


def describe(folder: str | os.PathLike) -> dict[str, Any]:
    """Returns a saved model's `model.json`, as today's format has it."""
    with _opened(folder) as path:
        return _description(path)


def identify(folder: str | os.PathLike) -> str:
    """Returns a hash of all that a saved model holds."""
    with _opened(folder) as path:
        files = (
            file for file in path.rglob("*") if file.is_file() and not file.name.startswith(".")
        )
        return files_digest(files)


def model_id(path: Path) -> str:
    """Returns a short name for a model folder, which every copy of it has and no other model."""
    has_checksums = (path / CHECKSUMS).exists()
    return (digest(read_json(path / CHECKSUMS)) if has_checksums else identify(path))[:12]


@contextlib.contextmanager
def _opened(folder: str | os.PathLike) -> Iterator[Path]:
    path = Path(folder).expanduser().absolute()
    if (path / "model" / "model.json").is_file():
        path /= "model"
    if not (path / "model.json").is_file():
        raise UserError(f"{folder} holds no saved model; name the model folder of a finished run")
    try:
        with located(str(folder)):
            yield path
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, *_DAMAGE) as error:
        raise UserError(
            f"{folder} is incomplete or damaged ({brief(error)}); copy the whole folder again"
        ) from None


def _description(path: Path) -> dict[str, Any]:
    description = read_json(path / "model.json")
    if description["format"] > FORMAT:
        raise UserError(
            f"the model has format {description['format']}, and this version reads up to {FORMAT}; "
            "upgrade depcnn_jax"
        )
    return migrations.model_description(description)


def _read(path: Path, parser_name: str | None) -> Model:
    description = _description(path)
    has_checksums = migrations.model_has_checksums(description) or (path / CHECKSUMS).exists()
    if has_checksums and (cause := damage(path)):
        raise ValueError(cause)
    format = description["format"]
    lists = migrations.vocabulary(read_json(path / "vocabulary.json"), format)

    task = TASKS[description["task"]](**description["task_fields"])
    settings = ModelSettings.from_dict(description["settings"])
    for kind, now in _plugin_hashes(settings.encoder, task.name).items():
        if description["plugins"].get(kind, now) != now:
            log.warning("The file of the %s has changed since %s was trained", kind, path)
    parser = parser_for(
        parser_name or description["parser"],
        ENCODERS[settings.encoder].trees,
        settings,
        task.marked_spans,
    )
    with located("cannot use the parser (--parser names another)"):
        parser.check_installed()

    embedder = load_embedder(path, lists.pop("pretrained"), lists.pop("dim"))
    overlap = None
    if settings.overlap_features:
        overlap = Overlap(**migrations.overlap(read_json(path / "overlap.json"), format))
    vocabulary = Vocabulary(**lists, embedder=embedder)
    transformer = TransformerSettings(**description["transformer"])
    preprocessor = task.preprocessor(settings, vocabulary, overlap, transformer)
    components: list[Component] = []
    if description["ensemble"]:  # First, so that it runs while the others are featurized.
        networks = _read_networks(path, task, preprocessor, description["ensemble"])
        components.append(networks.with_weight(description["network_share"]))
    components += (_read_linear(path / f"linear-{n}", n, format) for n in description["linear"])
    familiarity = Familiarity.load(path / "familiarity.npz") if description["familiarity"] else None
    learnt = LearntRows.load(path / "learnt.npy", description["knows_all_learnt_rows"])
    held_out = LearntRows.load(path / "held_out.npy", learnt.is_complete)
    dev_rows = LearntRows.load(path / "dev_rows.npy", learnt.is_complete)
    if not (path / "dev_rows.npy").exists():
        dev_rows = LearntRows(migrations.dev_rows(learnt.hashes, held_out.hashes))
    return Model(
        task,
        parser,
        preprocessor,
        components,
        familiarity,
        model_id(path),
        abstention=description["abstention"] and Abstention(**description["abstention"]),
        learnt=learnt,
        held_out=held_out,
        dev_rows=dev_rows,
        is_solvable=migrations.model_is_solvable(description),
        teacher_source=description["teacher_source"],
    )


def _read_linear(path: Path, name: str, format: int) -> LinearModel:
    description = migrations.linear_description(read_json(path / "features.json"), format)
    return LinearModel.load(path, name, description)


def _read_networks(path: Path, task: Task, preprocessor: Preprocessor, count: int) -> Networks:
    refuse_forked_process()
    release_programs()
    weights = jax.device_put(load_arrays(path / "weights"))
    networks = Networks.of(task, preprocessor, [weights[f"member{n}"] for n in range(count)])
    fresh = jax.eval_shape(lambda: init_params(networks.network, preprocessor, jax.random.key(0)))
    if any(_shapes(params) != _shapes(fresh) for params in networks.members):
        raise UserError(
            "the weights do not fit the encoder; use the code that they were trained with"
        )
    return networks


def _plugin_hashes(encoder: str, task: str) -> dict[str, str]:
    plugins = {"encoder": ENCODERS.plugins.get(encoder), "task": TASKS.plugins.get(task)}
    return {kind: digest(plugin.source) for kind, plugin in plugins.items() if plugin}


def _shapes(params: dict) -> dict:
    return jax.tree.map(lambda array: array.shape, params)
