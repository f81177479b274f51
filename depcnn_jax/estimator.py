"""The scikit-learn estimators: `TextClassifier` and `TextRegressor`."""

import dataclasses
import io
import itertools
import json
import os
import shutil
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import flatten, load_config
from depcnn_jax.experiments.fitting.fit import fit_model
from depcnn_jax.experiments.teaching.inputs import PoolInputs, open_inputs
from depcnn_jax.experiments.teaching.stages import Stages
from depcnn_jax.experiments.teaching.teach import teach
from depcnn_jax.inference.folder import load, save
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import complete
from depcnn_jax.inputs.labels import CLASSES
from depcnn_jax.inputs.parsers.base import checked_types
from depcnn_jax.inputs.splits import Splits
from depcnn_jax.inputs.text.marks import has_marks
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.settings import RunSettings
from depcnn_jax.support.errors import brief
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.decoding import Result
from depcnn_jax.tasks.label_arrays import label_sets, sample_weights, single_labels
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.tasks.regress import Regress
from depcnn_jax.trees.errors import UserError, check_choice
from depcnn_jax.trees.tree import Text

_KEYS = {
    **{name: name for name in ("parser", "vectors", "seed")},
    **{name: f"model.{name}" for name in ("embedding", "filters", "dropout")},
    **{name: f"train.{name}" for name in ("epochs", "batch_size", "learning_rate", "l2")},
    "class_weights": "train.class_weights",
}


class _TextEstimator(BaseEstimator):
    """Trains as a config for users' files would, with no workdir and no test part."""

    recipe: str
    config: Mapping[str, Any] | None

    def _fit(
        self,
        task: str,
        X: Iterable[Text],
        cells: Sequence[str],
        sample_weight: Any,
        unlabelled: Iterable[Text] | None,
        observed: Sequence[tuple[str, ...] | None] = (),
    ) -> None:
        """Trains on labels that are spelt as in a file, where "" is none."""
        texts = checked_types(X)
        if 2 * sum(map(has_marks, texts)) > len(texts):
            if TASKS[task].label_kind != CLASSES:
                raise UserError(
                    "marked spans take one class each; give classes, or remove the tags"
                )
            task = "classify_spans"
        else:
            _warn_of_tags(texts)
        settings = self._settings(task, has_pool=unlabelled is not None)
        if len(texts) != len(cells):
            counts = f"{len(texts)} texts and {len(cells)} labels"
            raise UserError(f"there are {counts}; give one for each")
        rows = itertools.zip_longest(
            texts, cells, sample_weights(sample_weight, len(cells)), observed
        )
        given = (
            Example((text,), cell, "X", f"text {n}", weight=weight, observed_labels=names)
            for n, (text, cell, weight, names) in enumerate(rows, 1)
            if weight
        )
        pool = None
        if unlabelled is not None:
            others = enumerate(checked_types(unlabelled, "unlabelled text"), 1)
            pool = (Example((text,), "", "unlabelled", f"text {n}") for n, text in others)
        inputs = open_inputs(settings, Splits(list(complete(given, "X")), [], []), pool)
        splits = inputs.splits_for_no_test()
        train, dev, _ = inputs.encode(splits)
        if isinstance(inputs, PoolInputs):
            self.model_ = teach(inputs, splits, train, dev, Stages()).kept.model
        else:
            self.model_ = fit_model(inputs, train, dev).model

    def _results(self, X: Iterable[Text]) -> list[Result]:
        """An array has no place for a reason, so wrong marks are not passed over."""
        texts = checked_types(X)
        if not self.model_.fitted_task.marked_spans:
            _warn_of_tags(texts)
        results = self.model_.predict(texts)
        for number, result in enumerate(results, 1):
            if "marks_error" in result:  # An array of labels has no null.
                raise UserError(f"text {number}: {result['marks_error']}")
        return results

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = _zipped(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if archive := state.get("model_"):
            self.model_ = _unzipped(archive)

    def _settings(self, task: str, has_pool: bool) -> RunSettings:
        config = load_config(f"{task}:{self.recipe}")
        config.data.train = "X"
        chosen = {key: getattr(self, name, None) for name, key in _KEYS.items()}
        changes = {**(self.config or {}), **{k: v for k, v in chosen.items() if v is not None}}
        for key, value in changes.items():
            check_choice("config key", key, flatten(config))
            plain = value.item() if isinstance(value, np.generic) else value  # As grids hold them.
            try:
                config.update_from_flattened_dict({key: plain})
            except TypeError as error:
                raise UserError(f"{key}: {brief(error)}; use the default's type") from None
        if has_pool:
            config.data.unlabelled = "unlabelled"
        return run_settings(config)


class TextClassifier(ClassifierMixin, _TextEstimator):
    """Classifies a list of strings, as `depcnn --config=classify:RECIPE` or `multilabel` would.

    Texts that mark spans, as in `The <e1>soup</e1> was cold`, are read as by `classify_spans`.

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

    def fit(
        self,
        X: Iterable[Text],
        y: Any,
        sample_weight: Any = None,
        *,
        unlabelled: Iterable[Text] | None = None,
    ) -> Self:
        """Trains on texts and their labels. Rows with no text, label or weight are left out.

        Args:
            X: The texts.
            y: A label for each; or for several, a matrix of 0 and 1, or a list or set of names.
                NaN, None and "" are no label, and in a matrix NaN is a label that is not known.
            sample_weight: Only their ratios matter.
            unlabelled: More texts, to learn from through the config's `teacher`.
        """
        if (several := label_sets(y)) is None:
            labels, cells = single_labels(y)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of rare classes.
                check_classification_targets(labels)
            self._fit("classify", X, cells, sample_weight, unlabelled)
            self.classes_ = self._with_inherited(np.unique(labels))
        else:
            classes, truth, is_matrix = several
            names = np.array([normalize(str(name)) for name in classes], object)
            observed = [tuple(names[~np.isnan(row)]) for row in truth]
            cells = [
                json.dumps([*names[r == 1]]) if j else ""
                for r, j in zip(truth, observed, strict=True)
            ]
            self._fit(
                "multilabel", X, cells, sample_weight, unlabelled, observed if is_matrix else ()
            )
            self.classes_ = classes
        return self

    def predict_proba(self, X: Iterable[Text]) -> Float[np.ndarray, "texts classes"]:
        """Returns calibrated probabilities. An empty text gets equal ones, or of sets zeros."""
        check_is_fitted(self)
        places = self._places()
        results = self._results(X)
        # The extra column is what a place of -1 reads.
        rows = np.zeros((len(results), len(self.model_.classes) + 1))
        for row, result in zip(rows, results, strict=True):
            if result["probabilities"]:
                row[:-1] = list(result["probabilities"].values())
            elif not self._has_sets:
                row[:] = 1 / len(places)
        return rows[:, places]

    def predict(self, X: Iterable[Text]) -> np.ndarray:
        """Returns each text's label; or for sets, a matrix of 0 and 1 by `classes_`."""
        rows = self.predict_proba(X)
        if not self._has_sets:
            return self.classes_[rows.argmax(1)]
        thresholds = np.append(self.model_.fitted_task.to_dict()["thresholds"], 1)
        return (rows >= thresholds[self._places()]).astype(int)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def score(self, X: Iterable[Text], y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy on the rows that have a label. A set is right only as a whole."""
        several = label_sets(y, self.classes_) if self._has_sets else None
        if several is None:
            labels, cells = single_labels(y)
            has_label = np.array(cells, object) != ""
            weights = np.array(sample_weights(sample_weight, len(cells)))[has_label]
            return float(accuracy_score(labels, self.predict(X)[has_label], sample_weight=weights))
        names, truth, _ = several
        right = [
            {*self.classes_[predicted]} - {*names[np.isnan(true)]} == {*names[true == 1]}
            for predicted, true in zip(self.predict(X) > 0, truth, strict=True)
        ]
        weights = ~np.isnan(truth).all(1) * np.array(sample_weights(sample_weight, len(truth)))
        return float(np.average(right, weights=weights))

    @property
    def _has_sets(self) -> bool:
        check_is_fitted(self)
        return isinstance(self.model_.fitted_task, MultiLabel)

    def _class_ids(self, names: Iterable[str]) -> list[int]:
        task = self.model_.fitted_task
        assert isinstance(task, ProbabilityTask)
        return task.class_ids(names)

    def _places(self) -> list[int]:
        """Returns the place of each of `classes_` among the model's, or -1."""
        if self._has_sets:  # Their names are read as a file's are.
            return self._class_ids(normalize(str(name)) for name in self.classes_)
        names = list(map(str, self.classes_))
        ids = self._class_ids(names)
        # Of two spellings of one class, the model's own gets its probability.
        exact = {name: number for number, name in enumerate(self.model_.classes) if name in names}
        return [
            exact.get(name, -1 if n in exact.values() else n)
            for name, n in zip(names, ids, strict=True)
        ]

    def _with_inherited(self, labels: np.ndarray) -> np.ndarray:
        """Adds the classes of `init_from` that `y` lacks, as labels of its type."""
        if not (self.config or {}).get("init_from"):
            return labels
        given = self._class_ids(map(str, labels))
        others = np.delete(np.array(self.model_.classes), [n for n in given if n >= 0])
        try:
            return np.union1d(
                labels, others if labels.dtype.kind in "UO" else others.astype(labels.dtype)
            )
        except ValueError:
            raise UserError(
                f"init_from has the class {str(others[0])!r}; give y as strings"
            ) from None


class TextRegressor(RegressorMixin, _TextEstimator):
    """Gives each of a list of strings a number, as `depcnn --config=regress:RECIPE` would.

    The arguments and `model_` are as in `TextClassifier`.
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
        seed: int | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.recipe, self.parser, self.vectors, self.embedding = recipe, parser, vectors, embedding
        self.filters, self.dropout = filters, dropout
        self.epochs, self.batch_size = epochs, batch_size
        self.learning_rate, self.l2 = learning_rate, l2
        self.seed, self.config = seed, config

    def fit(
        self,
        X: Iterable[Text],
        y: Any,
        sample_weight: Any = None,
        *,
        unlabelled: Iterable[Text] | None = None,
    ) -> Self:
        """Trains on texts and their numbers. Rows with no text, number or weight are left out."""
        self._fit("regress", X, single_labels(y)[1], sample_weight, unlabelled)
        return self

    def score(self, X: Iterable[Text], y: Any, sample_weight: Any = None) -> float:
        """Returns R squared on the rows that have a number."""
        numbers, cells = single_labels(y)
        has_number = np.array(cells, object) != ""
        weights = np.array(sample_weights(sample_weight, len(cells)))[has_number]
        return float(r2_score(numbers, self.predict(X)[has_number], sample_weight=weights))

    def predict(self, X: Iterable[Text]) -> Float[np.ndarray, " texts"]:
        """An empty text gets the mean of the training labels, taken on their scale."""
        check_is_fitted(self)
        mean = cast(Regress, self.model_.fitted_task).usual_label
        numbers = (result["prediction"] for result in self._results(X))
        return np.array([mean if number is None else number for number in numbers], float)


class _UnzippedModel(Model):
    """Its folder is temporary, so a pickle of it holds the files and not their paths."""

    def __reduce__(self) -> tuple:
        return _unzipped, (_zipped(self),)


def _zipped(model: Model) -> bytes:
    """Pickles hold a model as its folder, since that format is the one that is kept up."""
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as zipped:
        folder = Path(scratch, "model")
        save(model, folder)
        for path in folder.rglob("*"):
            zipped.write(path, path.relative_to(folder))
    return archive.getvalue()


def _unzipped(archive: bytes) -> Model:
    folder = tempfile.mkdtemp(prefix="depcnn-")
    try:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        model = load(folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
    # The word vectors are read from disk as they are needed, so the folder lasts as they do.
    weakref.finalize(model.preprocessor.vocabulary.embedder, _remove_folder, folder, os.getpid())
    return _UnzippedModel(**{f.name: getattr(model, f.name) for f in dataclasses.fields(model)})


def _remove_folder(folder: str, owner: int) -> None:
    """A forked process leaves the folder alone, as its parent may still need it."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _warn_of_tags(texts: Sequence[Text]) -> None:
    if any(map(has_marks, texts)):
        warnings.warn(
            "some texts mark spans, but a model of whole texts reads the tags as words; "
            "remove them, or fit on texts that all have them",
            stacklevel=4,
        )
