"""`export`: a trained model as a folder that pip installs, and that runs without JAX."""

import contextlib
import dataclasses
import itertools
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from depcnn_jax.apps.exporting import checking, files
from depcnn_jax.apps.exporting.names import check_name
from depcnn_jax.apps.exporting.onnx_graphs.builder import Untranslatable
from depcnn_jax.apps.exporting.source import copy_source
from depcnn_jax.apps.exporting.transformers import reads_one_sequence, transformer_of
from depcnn_jax.apps.predicting import layout_for
from depcnn_jax.apps.reading import checked_examples
from depcnn_jax.inference import folder
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inference.usage import EXAMPLE_TEXTS
from depcnn_jax.inputs.parsers.trained import TrainedParser
from depcnn_jax.inputs.text.normalize import MAX_CHARACTERS
from depcnn_jax.support.notices import teacher_notice, write_export_notice
from depcnn_jax.support.storage import atomic, new_folder, read_json
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_REQUIREMENTS = ["numpy>=2", "onnxruntime>=1.22", "tokenizers>=0.20,<1"]
_MOST_CHECKED = 2000  # Of the input's rows.


def export(
    model: Model | str | os.PathLike,
    output: str | os.PathLike,
    *,
    int8: bool = False,
    input: str | os.PathLike | None = None,
    **reading: str,
) -> dict[str, Any]:
    """Writes a package whose `predict` gives the model's results, whole or not at all.

    Args:
        model: A model, or its folder.
        output: A new folder, whose name becomes the package's.
        int8: Stores the weights in eight bits, which is smaller and a little less exact.
        input: A file of texts on which to check the export too.
        reading: The command line's reading and column flags, as in `parser="given"`.

    Returns:
        The package's `name` and `megabytes`, how closely it agreed with the model, and if that
        abstains, the `max_error` that the package promises, if any.
    """
    name = Path(output).name
    check_name(name, _REQUIREMENTS)
    target, source = new_folder(output, "an export"), model
    model = scrubbed(folder.as_model(model, reading.pop("parser", None)))
    files.check_parts(model)
    requirements = _REQUIREMENTS
    if isinstance(model.parser, TrainedParser):
        check_name(name, requirements := [*requirements, *model.parser.requirements])
    if not model.learnt.is_complete:
        log.warning(
            "This model, or one that it continues, is from an earlier release, and has hashes of "
            "numbers and letter sequences that guessing can undo; retrain it before you share it"
        )
    if int8 and model.abstention:
        model = model.replace(abstention=dataclasses.replace(model.abstention, max_error=None))
        log.warning(
            "In eight bits it abstains at the same thresholds, but promises no error rate, since "
            "that was measured on other weights; leave out --int8 to keep the promise"
        )
    examples = [*_given_examples(model, input, reading), *checking.made_up_examples(model)]

    with atomic(target) as scratch:
        (package := scratch / name).mkdir(parents=True)
        try:
            files.write_model(model, package / "model", int8)
        except Untranslatable as part:
            encoder = model.preprocessor.settings.encoder
            raise files.refusal(f"the encoder {encoder}, which uses {part}") from None
        copy_source(package, files.modules_of(model))
        _write_notice(model, package, int8)
        agreement = checking.check(model, package, examples, int8)
        scores = _test_scores(source, model.id)
        values = {"name": name, "int8": int8, "requirements": requirements, "scores": scores}
        _write_pages(model, scratch, agreement=agreement, has_input=bool(input), **values)

    size = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
    log.info("Install it with `pip install %s`, and then `import %s`", target, name)
    summary = {"name": name, "model_id": model.id, "megabytes": round(size / 1e6, 1)}
    promise = {"max_error": model.abstention.max_error} if model.abstention else {}
    return {**summary, **promise, **dataclasses.asdict(agreement)}


def _given_examples(
    model: Model, path: str | os.PathLike | None, reading: Mapping[str, str]
) -> checking.Examples:
    if not path:
        if reading:
            raise UserError(f"--{next(iter(reading))} is for --input; name a file, or leave it out")
        return []
    examples = checked_examples([model.lenient_parser], os.fspath(path), layout_for(model, reading))
    return [example.texts for example in itertools.islice(examples, _MOST_CHECKED)]


def _test_scores(source: Model | str | os.PathLike, model_id: str) -> dict[str, float]:
    """Returns those of the model's run, if it lies in its workdir."""
    if isinstance(source, Model):
        return {}
    path = Path(source).expanduser().absolute()
    for workdir in (path, path.parent):
        with contextlib.suppress(OSError, ValueError, LookupError):
            if (metrics := read_json(workdir / "metrics.json"))["model_id"] == model_id:
                return {k: v for k, v in (metrics["test"] or {}).items() if isinstance(v, float)}
    return {}


def _write_notice(model: Model, package: Path, int8: bool) -> None:
    subword, parser = files.subword_of(model), model.parser
    notices = [model.preprocessor.vocabulary.embedder.notice, subword.notice if subword else ""]
    notices += (linear.features.notice for linear in model.linear)
    notices.append(teacher_notice(model.teacher_source))
    write_export_notice(
        package, [*notices, parser.notice if isinstance(parser, TrainedParser) else ""], int8
    )


def _write_pages(model: Model, root: Path, **values: Any) -> None:
    """Writes the model card and pyproject.toml. Users' text goes into them only as JSON."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters["as_json"] = lambda value: json.dumps(value, ensure_ascii=False)
    networks, parser = model.networks, model.parser.name.partition(":")[0]
    parts = [f"the linear model `{linear.name}`" for linear in model.linear]
    if networks:
        encoder, count = model.preprocessor.settings.encoder, len(networks.members)
        parts.insert(0, f"{f'{count} networks' if count > 1 else 'a network'} with `{encoder}`")
    has_transformer = bool(transformer_of(model))
    values |= {
        "model": model,
        "version": f"1+{model.id or 'unsaved'}{'.int8' * values['int8']}",
        "parts": ["a transformer"] * has_transformer + parts,
        "parser": {"chain": "none", "given": "none; it takes trees"}.get(parser, parser),
        "most_characters": f"{MAX_CHARACTERS:,}",
        "is_for_pairs": model.fitted_task.is_for_pairs(),
        "marked_spans": model.fitted_task.marked_spans,
        "example": EXAMPLE_TEXTS[model.fitted_task.marked_spans],
        "has_transformer": has_transformer,
        "has_logits": reads_one_sequence(model),
    }
    for name in ("README.md", "pyproject.toml"):
        (root / name).write_text(pages.get_template(f"{name}.jinja").render(values), "utf-8")
