"""Labelled examples by name: a user's file or `tfds:NAME`, or the copy that `prepare` kept."""

import dataclasses
import gzip
import importlib.util
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.inputs.benchmarks.catalog import BENCHMARKS
from depcnn_jax.inputs.benchmarks.source_files import no_such_split
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout, complete, read_examples
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.settings import as_tuples
from depcnn_jax.support.errors import located, unreadable
from depcnn_jax.support.prepared import Source
from depcnn_jax.support.storage import atomic, cache_dir, digest
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import SPAN_FEATURES, Text, Tree

_FORMAT = 1
_TFDS_SPLITS = {"train": "train", "dev": "validation", "test": "test"}


def load_examples(name: str, part: str, layout: Layout) -> list[Example]:
    """Reads the labelled examples that `name` has for the train, dev or test part."""
    if not _is_here(name) and (identity := _source(name, part, layout).recall()):
        with unreadable(f"the prepared copy of {name}", "copy the whole cache again"):
            rows = json.loads(gzip.decompress(_kept(identity).read_bytes()))
        return [Example(tuple(map(_text, texts)), *map(as_tuples, rest)) for texts, *rest in rows]
    layout = dataclasses.replace(layout, is_for_training=part == "train")
    if name.startswith("tfds:"):
        examples = _from_tfds(name.removeprefix("tfds:"), _TFDS_SPLITS[part], layout)
    else:
        examples = read_examples(name, layout, need_labels=True)
    return list(complete(examples, name))


def keep_examples(examples: Sequence[Example], name: str, part: str, layout: Layout) -> None:
    """Keeps what `load_examples` read, for machines that cannot read it."""
    names = [field.name for field in dataclasses.fields(Example)][1:]
    rows = [[list(map(_whole_form, e.texts)), *(getattr(e, n) for n in names)] for e in examples]
    identity = digest(rows)
    path = _kept(identity)
    if not path.exists():
        with atomic(path) as scratch:
            scratch.write_bytes(gzip.compress(json.dumps(rows).encode(), 1))
    _source(name, part, layout).record(identity)


def plain_form(text: Text) -> Any:
    """Returns a text as JSON can hold it, for hashing. Of a tree's features, only spans count."""
    if not isinstance(text, Tree):
        return text
    form = {name: getattr(text, name) for name in ("words", "parents", "relations", "tags")}
    return form | {name: text.features[name] for name in SPAN_FEATURES if name in text.features}


def _whole_form(text: Text) -> Any:
    if not (isinstance(text, Tree) and text.features):
        return plain_form(text)
    return plain_form(text.replace(features={})) | {"features": text.features}


def _text(form: Any) -> Text:
    if isinstance(form, dict):
        return Tree(**form)
    return form if isinstance(form, str) else tuple(form)


def _kept(identity: str) -> Path:
    return cache_dir("examples") / f"{identity}.json.gz"


def _source(name: str, part: str, layout: Layout) -> Source:
    origin = name if name.startswith("tfds:") else str(Path(name).expanduser().absolute())
    use = [_FORMAT, layout.columns, layout.encoding, layout.format, layout.sheet]
    if layout.label_sets:
        use.append("label sets")
    if layout.id_column:
        use.append(layout.id_column)
    if layout.kept_columns:
        use.append(layout.kept_columns)
    if layout.decimal_mark or layout.train_only_column:
        use.append([layout.decimal_mark, layout.train_only_column])
    if layout.has_spans:
        use.append("spans")
    if layout.group_column:
        use.append({"group": layout.group_column})
    return Source(f"the {part} examples of {name}", origin, digest(use))


def _is_here(name: str) -> bool:
    """Tells whether the examples can be read with no network."""
    if not name.startswith("tfds:"):
        return name == "-" or Path(name).expanduser().exists()
    benchmark = BENCHMARKS.get(name.removeprefix("tfds:"))
    return benchmark is not None and all(
        benchmark.local(file) for files in benchmark.splits.values() for file in files
    )


def _rows(name: str, split: str, columns: Sequence[str]) -> Iterable[Sequence[str]]:
    """Reads through TFDS, or a benchmark straight from its files where TFDS cannot read."""
    # TFDS brings `array_record`, its one reader that needs no TensorFlow, only on Linux.
    needed = ("tensorflow_datasets", "importlib_resources", "array_record")
    if all(map(importlib.util.find_spec, needed)):
        from depcnn_jax.inputs.benchmarks.builders import read_split

        return read_split(name, split, columns)
    if name not in BENCHMARKS:
        raise UserError(
            f"tfds:{name} is none of {', '.join(BENCHMARKS)}, and TFDS's catalogue can be read "
            "only on Linux, after `pip install tensorflow-datasets importlib_resources`; "
            "install those, or train on a file of your own"
        )
    if split not in BENCHMARKS[name].splits:
        raise no_such_split(name, split)
    return BENCHMARKS[name].rows(split)


def _from_tfds(name: str, split: str, layout: Layout) -> Iterator[Example]:
    extras = [layout.id_column, *layout.kept_columns] if layout.needs_extras else []
    if layout.is_for_training:
        extras += [layout.train_only_column, layout.group_column]
    if others := ", ".join(filter(None, extras)):
        raise UserError(f"tfds:{name} gives only texts and labels, and no {others}; use a file")
    benchmark = BENCHMARKS.get(name)
    if benchmark and len(benchmark.features) != len(layout.roles):
        holds = "single texts" if len(benchmark.features) == 1 else "pairs"
        raise UserError(f"tfds:{name} holds {holds}; start from a config for those")
    columns = [*benchmark.features, "label"] if benchmark else list(layout.columns.values())
    decode = benchmark.decode if benchmark else str
    source = f"tfds:{name}"
    for number, (*strings, label) in enumerate(_rows(name, split, columns), 1):
        place = f"{split} example {number}"
        with located(f"{source}, {place}"):
            texts = tuple(map(decode, strings))
        yield Example(texts, normalize(label), source, place)
