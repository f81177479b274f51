"""A training set of TREC's size and shape, made with no parser, vectors or network."""

from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import depcnn_jax as dj
from depcnn_jax.data.preprocessor import Preprocessor
from depcnn_jax.models.encoder import ENCODERS
from depcnn_jax.models.network import Network, Params, build_network, init_params
from depcnn_jax.settings import ModelSettings, TrainSettings
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.text.brackets import read_brackets
from depcnn_jax.training.trainer import Trainer, TrainingSet

TEXTS, WORDS, CLASSES, RELATIONS = 4907, 12_000, 6, 40


def config_for(encoder: str) -> ConfigDict:
    return dj.load_config(f"trec:{'best' if encoder == 'hybrid' else encoder}")


def training_set(config: ConfigDict, texts: int = TEXTS) -> tuple[Preprocessor, TrainingSet]:
    """Texts have ten words on average, drawn by Zipf's law, and random trees."""
    rng, settings = np.random.default_rng(0), ModelSettings.from_dict(config.model.to_dict())
    lengths = np.clip(rng.gamma(7, 10 / 7, texts).round().astype(int), 3, 37)
    drawn = np.split(_zipf(rng, WORDS, lengths.sum()), np.cumsum(lengths)[:-1])
    make = _dependencies if ENCODERS[settings.encoder].trees == "dependency" else _constituents
    trees = [make(rng, [f"w{word}" for word in words]) for words in drawn]
    vocabulary = dj.Vocabulary.fit(trees, dim=settings.dim, relations=settings.relations)
    preprocessor, task = Preprocessor(settings, vocabulary), Classify(classes=tuple("abcdef"))
    labels = np.array([words[0] % CLASSES for words in drawn])
    return preprocessor, TrainingSet(preprocessor.encode([*zip(trees)]), labels, task)


def start(preprocessor: Preprocessor, data: TrainingSet, seed: int = 0) -> tuple[Network, Params]:
    network = build_network(preprocessor, data.task.head(preprocessor.settings))
    return network, init_params(network, preprocessor, jax.random.key(seed))


def trainer(
    config: ConfigDict, preprocessor: Preprocessor, data: TrainingSet, seed: int = 0, **options: Any
) -> Trainer:
    settings = TrainSettings(**config.train)
    return Trainer(*start(preprocessor, data, seed), data, settings, seed, **options)


def _zipf(rng: np.random.Generator, kinds: int, count: int) -> np.ndarray:
    odds = 1 / np.arange(1, kinds + 1)
    return rng.choice(kinds, count, p=odds / odds.sum())


def _dependencies(rng: np.random.Generator, words: list[str]) -> dj.Tree:
    parents = [-1, *(int(rng.integers(node)) for node in range(1, len(words)))]
    return dj.Tree(words, parents, [f"r{n}" for n in _zipf(rng, RELATIONS, len(words))])


def _constituents(rng: np.random.Generator, words: list[str]) -> dj.Tree:
    parts = [f"(x {word})" for word in words]
    while len(parts) > 1:
        place = int(rng.integers(len(parts) - 1))
        parts[place : place + 2] = [f"(x {parts[place]} {parts[place + 1]})"]
    return read_brackets(parts[0])
