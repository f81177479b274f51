"""The other small classifiers that measure_choices.py holds this package against.

Each takes texts, labels and a seed, chooses its setting on those rows, and fits again on all.
It returns a function that predicts, and its size in bytes.
"""

import importlib.resources
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

Fitted = tuple[Callable[[list[str]], Sequence[str]], int]


def tfidf(texts: list[str], labels: list[str], seed: int) -> Fitted:
    features = make_union(
        TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    svm = LinearSVC(dual=True, tol=0.1, random_state=seed)
    model = _tuned(svm, (0.05, 0.2, 0.8), features.fit_transform(texts), labels, seed)
    return lambda new: model.predict(features.transform(new)), len(pickle.dumps((features, model)))


def table_mean(texts: list[str], labels: list[str], seed: int) -> Fitted:
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    package = importlib.resources.files("wordllama")
    files = [
        Path(str(package / "weights" / "l2_supercat_256.safetensors")),
        Path(str(package / "tokenizers" / "l2_supercat_tokenizer_config.json")),
    ]
    table = load_file(files[0])["embedding.weight"].astype(np.float32)
    tokenizer = Tokenizer.from_file(str(files[1]))

    def means(some: list[str]) -> np.ndarray:
        pieces = tokenizer.encode_batch_fast([t.lower() for t in some], add_special_tokens=False)
        return normalize(np.array([table[text.ids].sum(0) for text in pieces]))

    return _on_vectors(means, sum(file.stat().st_size for file in files), texts, labels, seed)


def minilm(texts: list[str], labels: list[str], seed: int) -> Fitted:
    encoder = _sentence_encoder()
    return _on_vectors(encoder.encode, _bytes(encoder), texts, labels, seed)


def _sentence_encoder() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM, device="cpu")


def _bytes(encoder: Any) -> int:
    return sum(4 * weights.numel() for weights in encoder.parameters())


def _on_vectors(
    embed: Callable[[list[str]], Any], size: int, texts: list[str], labels: list[str], seed: int
) -> Fitted:
    model = _tuned(LogisticRegression(max_iter=200), (1, 10, 100), embed(texts), labels, seed)
    return lambda new: model.predict(embed(new)), size + len(pickle.dumps(model))


def _tuned(model: Any, costs: Sequence[float], rows: Any, labels: list[str], seed: int) -> Any:
    folds = KFold(5, shuffle=True, random_state=seed)
    splits = folds if len(labels) <= 2000 else ShuffleSplit(1, test_size=0.1, random_state=seed)
    return GridSearchCV(model, {"C": costs}, cv=splits).fit(rows, labels).best_estimator_
