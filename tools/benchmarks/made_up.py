"""Training sets shaped like the benchmarks, made with no parser, vectors or network."""

from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from ml_collections import ConfigDict
from sides import training_sample

import depcnn_jax as dj
from depcnn_jax.experiments.fitting.fine_tuning import part_rates
from depcnn_jax.inference.building import build_network, init_params
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.models.network import Network, Params
from depcnn_jax.settings import ModelSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.matching import Duplicates
from depcnn_jax.tasks.spans import ClassifySpans
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.trainer import Trainer

RELATIONS = 40


class Shape(NamedTuple):
    """A set's size, its texts' mean and greatest length, and the words that they are drawn from."""

    examples: int
    length: int
    longest: int
    words: int
    classes: int


TREC = Shape(4907, 10, 37, 12_000, 6)
SHAPES = {"trec": TREC, "sst5": Shape(8544, 19, 52, 20_000, 5)}
SHAPES["quora"] = Shape(10_000, 13, 60, 30_000, 2)
SHAPES["semeval2010"] = Shape(7200, 19, 97, 22_000, 19)
PHRASES = Shape(10_000, 8, 52, 20_000, 5)  # Those of SST.


def config_for(encoder: str) -> ConfigDict:
    return dj.load_config(f"trec:{'best' if encoder == 'hybrid' else encoder}")


def training_set(config: ConfigDict, shape: Shape = TREC) -> tuple[Preprocessor, TrainingSet]:
    """Texts have words that are drawn by Zipf's law, and random trees."""
    rng, settings = np.random.default_rng(0), ModelSettings.from_dict(config.model.to_dict())
    are_pairs = config.task == "duplicates"
    classes = tuple(map(str, range(shape.classes)))
    task: Task = (Duplicates if are_pairs else Classify)(classes=classes)
    lengths = rng.gamma(7, shape.length / 7, shape.examples * (2 if are_pairs else 1))
    lengths = np.clip(lengths.round().astype(int), 3, shape.longest)
    drawn = np.split(_zipf(rng, shape.words, lengths.sum()), np.cumsum(lengths)[:-1])
    make = _dependencies if ENCODERS[settings.encoder].trees == "dependency" else _constituents
    trees = [make(rng, [f"w{word}" for word in words]) for words in drawn]
    if config.task == "classify_spans":
        task, trees = ClassifySpans(classes=classes, spans=2), [_marked(rng, t) for t in trees]
    examples: list[tuple] = (
        [*zip(trees[::2], trees[1::2], strict=True)] if are_pairs else [*zip(trees)]
    )
    vocabulary = dj.Vocabulary.fit(trees, dim=settings.dim, relations=settings.relations)
    overlap = Overlap.fit(examples) if settings.overlap_features else None
    preprocessor = task.preprocessor(settings, vocabulary, overlap)
    labels = np.array([words[0] % shape.classes for words in drawn[: shape.examples]])
    return preprocessor, TrainingSet(preprocessor.encode(examples), labels, task)


def start(preprocessor: Preprocessor, data: TrainingSet, seed: int = 0) -> tuple[Network, Params]:
    network = build_network(preprocessor, cast(Task, data.task).head(preprocessor.settings))
    return network, init_params(network, preprocessor, jax.random.key(seed))


def trainer(
    config: ConfigDict, preprocessor: Preprocessor, data: TrainingSet, seed: int = 0, **options: Any
) -> Trainer:
    settings = TrainSettings(**config.train)
    return Trainer(*start(preprocessor, data, seed), data, settings, seed, **options)


def fine_tuner(config: ConfigDict) -> Trainer:
    """Returns the trainer of a config's transformer, on the quickstart's questions."""
    config.data.update(train=dj.load_config("quickstart").data.train, test="")
    config.parser = "given"
    preprocessor, data, _ = training_sample(config, TREC.examples)
    return trainer(config, preprocessor, data, part_rates=part_rates(preprocessor))


def transformer_config(folder: Path, examples: int, layers: int = 6) -> ConfigDict:
    """Writes a random BERT of MiniLM's shape, and texts as long as support messages."""
    import transformers

    rng, words = np.random.default_rng(0), [f"w{number}" for number in range(3000)]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary, model_max_length=256).save_pretrained(folder)
    sizes = {"hidden_size": 384, "num_attention_heads": 12, "intermediate_size": 1536}
    shape = transformers.BertConfig(vocab_size=len(pieces), num_hidden_layers=layers, **sizes)
    transformers.BertModel(shape).save_pretrained(folder)

    lengths = np.clip(rng.gamma(3, 14 / 3, examples).astype(int), 3, 90)
    texts = (" ".join(words[word] for word in _zipf(rng, len(words), n)) for n in lengths)
    rows = (f"{text},c{number % 2}\n" for number, text in enumerate(texts))
    (folder / "texts.csv").write_text("".join(["text,label\n", *rows]), "utf-8")
    config = dj.load_config("classify:transformer")
    config.vectors, config.data.train = f"hf:{folder}", str(folder / "texts.csv")
    return config


def _zipf(rng: np.random.Generator, kinds: int, count: int) -> np.ndarray:
    odds = 1 / np.arange(1, kinds + 1)
    return rng.choice(kinds, count, p=odds / odds.sum())


def _dependencies(rng: np.random.Generator, words: list[str]) -> dj.Tree:
    parents = [-1, *(int(rng.integers(node)) for node in range(1, len(words)))]
    return dj.Tree(words, parents, [f"r{n}" for n in _zipf(rng, RELATIONS, len(words))])


def _marked(rng: np.random.Generator, tree: dj.Tree) -> dj.Tree:
    order = rng.permutation(len(tree.words))
    return tree.with_features({"span1": (order == 0).tolist(), "span2": (order == 1).tolist()})


def _constituents(rng: np.random.Generator, words: list[str]) -> dj.Tree:
    parts = [f"(x {word})" for word in words]
    while len(parts) > 1:
        place = int(rng.integers(len(parts) - 1))
        parts[place : place + 2] = [f"(x {parts[place]} {parts[place + 1]})"]
    return read_brackets(parts[0])
