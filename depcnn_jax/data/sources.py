"""Labelled examples by name: a user's file, or `tfds:NAME`."""

from collections.abc import Iterator

from depcnn_jax.data.benchmark_files import BENCHMARKS
from depcnn_jax.data.examples import Example, Layout, complete, read_examples
from depcnn_jax.errors import require
from depcnn_jax.text.brackets import read_brackets
from depcnn_jax.text.normalize import normalize
from depcnn_jax.text.tree import Text

_TFDS_SPLITS = {"train": "train", "dev": "validation", "test": "test"}


def load_examples(source: str, part: str, layout: Layout) -> list[Example]:
    """Reads the labelled examples that `source` has for the train, dev or test part."""
    if source.startswith("tfds:"):
        examples = _from_tfds(source.removeprefix("tfds:"), _TFDS_SPLITS[part], layout)
    else:
        examples = read_examples(source, layout, need_labels=True)
    return list(complete(examples, source))


def _from_tfds(name: str, split: str, layout: Layout) -> Iterator[Example]:
    for module in ("tensorflow_datasets", "importlib_resources"):
        require(module, "tensorflow-datasets importlib_resources", "train on a file of your own")
    from depcnn_jax.data.builders import read_split

    benchmark = BENCHMARKS.get(name)
    columns = ("text", "label") if benchmark else (layout.text_column, layout.label_column)
    for number, (string, label) in enumerate(read_split(name, split, *columns), 1):
        text: Text = string
        if benchmark:  # Published scores are on the benchmark's own words, as one sentence.
            text = read_brackets(string) if benchmark.bracketed else tuple(string.split())
        yield Example(text, normalize(label), f"tfds:{name}", f"{split} example {number}")
