"""The scikit-learn face."""

import io
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from depcnn_jax.config.checks import run_settings
from depcnn_jax.config.loading import flatten, load_config
from depcnn_jax.data.splits import Splits
from depcnn_jax.errors import UserError, brief, check_choice
from depcnn_jax.files.reader import complete
from depcnn_jax.inference.folder import load, save
from depcnn_jax.pipeline.inputs import Inputs
from depcnn_jax.pipeline.learners import Supervision, learn
from depcnn_jax.settings import RunSettings
from depcnn_jax.text.example import Example
from depcnn_jax.text.parsers.base import checked_types
from depcnn_jax.text.tree import Text

_KEYS = {
    **{name: name for name in ("parser", "vectors", "seed")},
    **{name: f"model.{name}" for name in ("embedding", "filters", "dropout")},
    **{name: f"train.{name}" for name in ("epochs", "batch_size", "learning_rate", "l2")},
    "class_weights": "train.class_weights",
}


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Classifies a list of strings, as `depcnn --config=classify:RECIPE` would.

    A tenth of what `fit` is given is held out, to choose the epoch and to calibrate. Each argument
    sets the config key of its name, and None leaves the recipe's value.

    Args:
        recipe: Any for single texts, such as `blend`, `depcnn` or `svm_chars`.
        config: Any other config keys, as in `{"model.windows": (2, 3)}`.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_: The trained model, as `load` returns it. Its classes are the labels as strings.
    """

    def __init__(
        self,
        recipe: str = "blend",
        *,
        parser: str | None = None,
        vectors: str | None = None,
        embedding: str | None = None,
        filters: int | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        l2: float | None = None,
        class_weights: bool | None = None,
        seed: int | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.recipe, self.parser, self.vectors, self.embedding = recipe, parser, vectors, embedding
        self.filters, self.dropout = filters, dropout
        self.epochs, self.batch_size = epochs, batch_size
        self.learning_rate, self.l2, self.class_weights = learning_rate, l2, class_weights
        self.seed, self.config = seed, config

    def fit(self, X: Iterable[Text], y: Any, sample_weight: Any = None) -> "TextClassifier":
        """Trains on texts and their labels. Empty texts, and rows of weight 0, are left out.

        Only the ratios of the weights matter.
        """
        settings, texts, y = self._settings(), checked_types(X), column_or_1d(y, warn=True)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of one row a class.
            check_classification_targets(y)
        if len(texts) != len(y):
            raise UserError(f"there are {len(texts)} texts and {len(y)} labels; give one for each")
        rows = enumerate(zip(texts, y, _weights(sample_weight, len(y)), strict=True), 1)
        given = (
            Example((text,), str(label), "X", f"text {n}", weight=weight)
            for n, (text, label, weight) in rows
            if weight
        )
        inputs = Inputs(settings, Splits(list(complete(given, "X")), [], []))
        try:
            rest, held = inputs.splitter.hold_out(inputs.given.train)
        except UserError:  # Each class has one row, so the training rows must stand in for dev.
            rest = held = list(inputs.given.train)
        _, (train, dev, _) = inputs.encode(Splits(rest, held, []))
        self.model_ = learn(inputs, train, dev, Supervision()).model
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X: Iterable[Text]) -> Float[np.ndarray, "texts classes"]:
        """Returns calibrated probabilities. For an empty text, all classes are equally likely."""
        check_is_fitted(self)
        names = list(map(str, self.classes_))
        unknown = dict.fromkeys(names, 1 / len(names))
        rows = (row["probabilities"] or unknown for row in self.model_.predict(X))
        return np.array([[row.get(name, 0) for name in names] for row in rows]).reshape(
            -1, len(names)
        )

    def predict(self, X: Iterable[Text]) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Holds the model as its folder, zipped, since that format is the one that is kept up."""
        state = dict(super().__getstate__())
        if "model_" in state:
            archive = io.BytesIO()
            with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as zipped:
                save(self.model_, folder := Path(scratch, "model"))
                for path in folder.rglob("*"):
                    zipped.write(path, path.relative_to(folder))
            state["model_"] = archive.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if archive := state.get("model_"):
            # The word vectors are read from disk as they are needed, so the folder must stay.
            scratch = tempfile.TemporaryDirectory(prefix="depcnn-")
            zipfile.ZipFile(io.BytesIO(archive)).extractall(scratch.name)
            self.model_ = load(scratch.name)
            weakref.finalize(self.model_, scratch.cleanup)

    def _settings(self) -> RunSettings:
        config = load_config(f"classify:{self.recipe}")
        config.data.train = "X"
        chosen = {key: getattr(self, name) for name, key in _KEYS.items()}
        changes = {**(self.config or {}), **{k: v for k, v in chosen.items() if v is not None}}
        for key, value in changes.items():
            check_choice("config key", key, flatten(config))
            plain = value.item() if isinstance(value, np.generic) else value  # As grids hold them.
            try:
                config.update_from_flattened_dict({key: plain})
            except TypeError as error:
                raise UserError(f"{key}: {brief(error)}; use the default's type") from None
        settings = run_settings(config)
        return settings


def _weights(sample_weight: Any, count: int) -> list[float]:
    """Scales the weights so that those that count have a mean of 1."""
    weights = np.ones(count) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (count,):
        raise UserError(f"sample_weight has the shape {weights.shape}; give one for each text")
    if count and not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise UserError("sample_weight must be finite, from 0 up, and not all 0")
    return (weights * np.count_nonzero(weights) / (weights.sum() or 1)).tolist()
