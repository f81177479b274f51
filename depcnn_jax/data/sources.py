"""Labelled examples by name: a user's file, or `tfds:NAME`."""

from collections.abc import Iterator

from depcnn_jax.data.benchmarks import BENCHMARKS
from depcnn_jax.data.examples import Example, complete
from depcnn_jax.data.reader import Layout, make_example, read_examples
from depcnn_jax.errors import UserError, located, require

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
    if benchmark and len(benchmark.features) != len(layout.roles):
        holds = "single texts" if len(benchmark.features) == 1 else "pairs"
        raise UserError(f"tfds:{name} holds {holds}; start from a config for those")
    columns = [*benchmark.features, "label"] if benchmark else list(layout.columns.values())
    decode = benchmark.decode if benchmark else str
    source = f"tfds:{name}"
    for number, (*strings, label) in enumerate(read_split(name, split, columns), 1):
        place = f"{split} example {number}"
        with located(f"{source}, {place}"):
            texts = tuple(map(decode, strings))
        yield make_example(texts, label, source, place, need_labels=True)
