"""One part of a split, parsed and ready for a learner."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.labels import SETS, name_as_text
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.sources import plain_form
from depcnn_jax.support.storage import digest
from depcnn_jax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Part:
    """The train, dev or test examples, and their texts as a model reads them."""

    examples: Sequence[Example]
    texts: Texts

    @property
    def identity(self) -> str:
        return hash_examples(self.examples)

    @property
    def sample_weights(self) -> Float[np.ndarray, " examples"]:
        return np.array([example.weight for example in self.examples], np.float32)

    @property
    def has_taught_rows(self) -> bool:
        return any(example.by_teacher for example in self.examples)

    @property
    def labelled(self) -> "Part":
        """The part without the rows that a teacher labelled."""
        if not self.has_taught_rows:
            return self
        return self.subset([not example.by_teacher for example in self.examples])

    def subset(self, is_kept: Iterable[bool]) -> "Part":
        rows = list(itertools.compress(range(len(self.examples)), is_kept))
        texts = Texts([self.texts.trees[row] for row in rows], self.texts.preprocessor)
        return Part([self.examples[row] for row in rows], texts)

    def read_by(self, model: Model) -> "Part":
        """Returns the same examples as another model reads them."""
        trees = model.parser.parse_groups([example.texts for example in self.examples], cache=True)
        return Part(self.examples, model.preprocessor.read(trees))

    def joined(self, other: "Part") -> "Part":
        texts = Texts([*self.texts.trees, *other.texts.trees], self.texts.preprocessor)
        return Part([*self.examples, *other.examples], texts)

    def with_class_names(self, task: Task) -> "Part":
        """Adds each class's name as an example of it, which helps where a class has few rows.

        A name is no pair, and marks no span.
        """
        classes = () if task.is_for_pairs() or task.marked_spans else getattr(task, "classes", ())
        names = [
            Example((words,), [name] if task.label_kind == SETS else name)
            for name in classes
            if (words := name_as_text(name))
        ]
        trees = get_parser("chain").parse_groups([name.texts for name in names])
        return self.joined(Part(names, Texts(trees, self.texts.preprocessor)))


def hash_examples(examples: Sequence[Example]) -> str:
    return digest([(*map(plain_form, e.texts), e.label) for e in examples])
