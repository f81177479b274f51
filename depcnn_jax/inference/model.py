"""A trained classifier."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Float

from depcnn_jax.data.batch import Corpus
from depcnn_jax.evaluation.metrics import Scorer
from depcnn_jax.inference.forward import probabilities
from depcnn_jax.models.network import Network, Params, build_network
from depcnn_jax.text.parsers.base import Parser, checked
from depcnn_jax.text.tree import Text, chunks
from depcnn_jax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class Prediction(TypedDict):
    """The likeliest class, and every class's probability. Both are None for an empty text."""

    prediction: str | None
    probabilities: dict[str, float] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier, as `load` returns it. `predict` and `classes` are its public parts.

    Attributes:
        classes: The class names, in the order of the network's outputs.
        parser: The parser that texts go through.
        settings: The `model.*` keys of the config that it was trained with.
        vocabulary: Its words, relations and pretrained vectors.
        params: The network's parameters.
        negative: With `positive`, the classes that make up a derived two-class score.
    """

    classes: Sequence[str]
    parser: Parser = dataclasses.field(repr=False)
    settings: Mapping[str, Any]
    vocabulary: Vocabulary = dataclasses.field(repr=False)
    params: Params = dataclasses.field(repr=False)
    negative: Sequence[str] = ()
    positive: Sequence[str] = ()

    def predict(self, texts: Iterable[Text]) -> list[Prediction]:
        """Classifies strings, lists of words or trees, and gives one result for each, in order."""
        return [self.describe(row) for row in self.stream(checked(texts, self.parser))]

    @functools.cached_property
    def network(self) -> Network:
        return build_network(self.settings, self.vocabulary, len(self.classes))

    def stream(self, texts: Iterable[Text]) -> Iterator[Float[np.ndarray, " classes"]]:
        """Yields each text's probabilities in constant memory, with NaN for an empty text."""
        cut, max_length = 0, self.settings["max_length"]
        for chunk in chunks(texts):
            corpus = Corpus.encode(self.parser.parse(chunk), self.vocabulary, max_length)
            cut += corpus.cut
            yield from probabilities(self.network, self.params, corpus)
        if cut:
            log.warning("Texts cut to the model's %d words: %d", max_length, cut)

    def describe(self, row: Float[np.ndarray, " classes"]) -> Prediction:
        if np.isnan(row).any():
            return {"prediction": None, "probabilities": None}
        # Eight places keep all that float32 knows, without the noise of its conversion.
        by_class = dict(zip(self.classes, row.astype(float).round(8).tolist(), strict=True))
        return {"prediction": self.classes[int(row.argmax())], "probabilities": by_class}

    def scorer(self) -> Scorer:
        return Scorer(self.classes, self.negative, self.positive)
