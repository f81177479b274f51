"""Tries to solve every vector that a model stores for the words of its training texts.

    python tools/checks/check_recovery.py MODEL TRAINING_CSV [--skip PATTERN]

MODEL is a model folder, an export or a pickled estimator. Its files are read directly, so it may be
from any release. Every row and column of every array that is as wide as the table of word pieces is
solved by orthogonal matching pursuit: pick the piece that best matches the residual, refit by least
squares, and repeat. The commonest pieces are given for free, since a model shows those words.
The status is 1 if a word that only one text has comes back.

The training file serves only to judge that. Pursuit picks pieces from any vector, even a random
one, and often picks `needed` where a text had `need`. So a piece has come back only if, once the
common words' pieces have explained all that they can, it explains more than is then left.

A thousand vectors take about 15 seconds. `--skip transformer` leaves out a transformer's layers.
"""

import argparse
import collections
import csv
import io
import itertools
import pickletools
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import scipy.sparse
from flax import traverse_util
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import depcnn_jax as dj
from depcnn_jax.inference.runtime.vectors import open_table
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.inputs.text.marks import without_tags
from depcnn_jax.support.arrays import load_arrays
from depcnn_jax.support.storage import read_json
from depcnn_jax.transformer.pretrained import Pretrained

PICKS, GIVEN, COMMON_PICKS = 40, 80, 80
SOLVED = 0.02  # What may be left of a vector of unit length.


class Table(NamedTuple):
    """The vectors of the pieces at unit length, and the tokenizer that numbers them."""

    atoms: np.ndarray
    tokenizer: Tokenizer

    def pieces(self, word: str) -> list[int]:
        return self.tokenizer.encode(word, add_special_tokens=False).ids


class Pieces(NamedTuple):
    """Those of common words, the commonest first, and each other with its rare words."""

    common: list[int]
    telling: dict[int, set[str]]


class Finding(NamedTuple):
    """How many vectors an array has, how many were solved, and the rare words that came back."""

    vectors: int
    solved: int
    words: set[str]


def unit(rows: np.ndarray) -> np.ndarray:
    rows = np.asarray(rows, np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-20)


def pursue(vectors: np.ndarray, atoms: np.ndarray) -> Iterator[tuple[set[int], bool]]:
    """Yields the pieces that are picked for each vector, and whether they add up to it."""
    for start in range(0, len(vectors), 256):
        residuals = targets = vectors[start : start + 256]
        picks = np.zeros((len(targets), 0), int)
        for count in range(1, PICKS + 1):
            picks = np.column_stack([picks, abs(residuals @ atoms.T).argmax(1)])
            chosen = atoms[picks]
            gram = chosen @ chosen.swapaxes(1, 2) + 1e-5 * np.eye(count, dtype=np.float32)
            weights = np.linalg.solve(gram, chosen @ targets[..., None])
            residuals = targets - (weights * chosen).sum(1)
        for row, residual in zip(picks, residuals, strict=True):
            yield set(row.tolist()), bool(np.linalg.norm(residual) < SOLVED)


def are_needed(vector: np.ndarray, suspects: np.ndarray, common: np.ndarray) -> np.ndarray:
    """Marks the suspect pieces whose part of a vector the common pieces cannot take over."""
    basis = np.linalg.qr(suspects.T)[0]
    others, residual = (rows - rows @ basis @ basis.T for rows in (common, vector))
    picks = set()
    for _ in range(min(COMMON_PICKS, len(common))):
        pick = (abs(others @ residual) / np.maximum(np.linalg.norm(others, axis=1), 1e-3)).argmax()
        picks.add(pick)
        axis = unit(others[pick])
        others, residual = (r - np.multiply.outer(r @ axis, axis) for r in (others, residual))
    chosen = np.vstack([suspects, common[sorted(picks)]]).astype(float)
    inverse = np.linalg.inv(chosen @ chosen.T + 1e-9 * np.eye(len(chosen)))
    own_parts = abs(inverse @ chosen @ vector) / np.sqrt(inverse.diagonal())
    return own_parts[: len(suspects)] > max(np.linalg.norm(residual), SOLVED)


def solve(vectors: np.ndarray, table: Table, pieces: Pieces) -> Finding:
    vectors, common, solved, words = unit(vectors), table.atoms[pieces.common], 0, set[str]()
    given = np.linalg.qr(common[:GIVEN].T)[0]
    rest, atoms = (rows - rows @ given @ given.T for rows in (vectors, table.atoms))
    atoms = unit(atoms) * (np.linalg.norm(atoms, axis=1, keepdims=True) > SOLVED)
    for vector, (picks, is_solved) in zip(vectors, pursue(rest, atoms), strict=True):
        solved += int(is_solved)
        if suspects := sorted(picks & pieces.telling.keys()):
            needed = itertools.compress(suspects, are_needed(vector, table.atoms[suspects], common))
            words.update(*(pieces.telling[piece] for piece in needed))
    return Finding(len(vectors), solved, words)


def stored_arrays(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the arrays of every file. An export's graphs share theirs, which come once."""
    in_graphs: set[str] = set()
    for path in sorted(folder.rglob("*")):
        name, arrays = path.relative_to(folder), {}
        if path.name == "weights.npz":
            arrays = {"matrix": scipy.sparse.load_npz(path)}
        elif path.suffix == ".npz":
            with np.load(path) as file:
                arrays = dict(file)
        elif path.suffix == ".onnx":
            tensors = onnx.load(path).graph.initializer
            arrays = {
                t.name: onnx.numpy_helper.to_array(t) for t in tensors if t.name not in in_graphs
            }
            in_graphs.update(arrays)
        elif path.name == "weights" and path.is_dir():
            arrays = traverse_util.flatten_dict(load_arrays(path), sep="/")
        yield from ((f"{name}:{key}", array) for key, array in arrays.items())


def vectors_in(array: np.ndarray, dim: int) -> np.ndarray:
    """Returns the distinct vectors along any axis that is as long as a piece's vector.

    A longer axis may join several, as a pair's weights do. It is cut up from both ends.
    """
    found = [np.zeros((0, dim), np.float32)]
    for axis, size in enumerate(array.shape):
        others = np.prod(array.shape) // max(size, 1)
        is_joined = size % dim <= 5 and size <= 9 * dim and others < size
        if size >= dim and (size == dim or is_joined) and array.dtype.kind in "fiu":
            dense = array.toarray() if hasattr(array, "toarray") else np.asarray(array)
            rows = np.moveaxis(dense, axis, -1).reshape(-1, size).astype(np.float32)
            starts = {*range(0, size - dim + 1, dim), *range(size - dim, -1, -dim)}
            found += (rows[:, start : start + dim] for start in starts)
    rows = np.unique(np.vstack(found), axis=0)
    return rows[rows.any(1)]


def table_of(folder: Path) -> Table:
    if export := next(folder.rglob("export.json"), None):
        description, inside = read_json(export), export.parent
        name = {"subword": "subword.json", "pieces": "tokenizer.json"}.get(description["vectors"])
        if name:
            tokenizer = Tokenizer.from_file(str(inside / name))
            rows = np.arange(tokenizer.get_vocab_size())
            return Table(unit(open_table(inside, description["table"])[rows]), tokenizer)
    elif (inside := folder / "subword").is_dir():
        [table] = load_file(inside / "table.safetensors").values()
        return Table(unit(table), Tokenizer.from_file(str(inside / "tokenizer.json")))
    elif (inside := folder / "transformer_pieces").is_dir():
        tokenizer = Tokenizer.from_file(str(inside / "tokenizer.json"))
        return Table(unit(Pretrained(inside).table), tokenizer)
    sys.exit(f"{folder} holds no table of pieces; name a model with subword or tuned vectors")


def pieces_of(texts: Iterable[str], names: Iterable[str], table: Table) -> Pieces:
    """The words of the classes' names are no secret, and count as common."""
    trees = dj.parse([without_tags(text).lower() for text in texts], "chain")
    public = {word for name in names for word in re.findall(r"[^\W_]+", name.lower())}
    rare = rare_words(trees) - public
    common = [*sorted(public), *(word for tree in trees for word in sorted(tree.word_set - rare))]
    shared = collections.Counter(piece for word in common for piece in table.pieces(word))
    telling = collections.defaultdict(set)
    for word in rare:
        for piece in set(table.pieces(word)) - shared.keys():
            telling[piece].add(word)
    return Pieces([piece for piece, _ in shared.most_common()], dict(telling))


def recover(
    model: Path, texts: Iterable[str], class_names: Iterable[str] = (), skip: str = ""
) -> dict[str, Finding]:
    """Returns what comes back from each array that has vectors."""
    with tempfile.TemporaryDirectory() as scratch:
        if model.is_file():  # A pickle holds a zipped folder, which is read without running it.
            values = (value for _, value, _ in pickletools.genops(model.read_bytes()))
            [archive] = (v for v in values if isinstance(v, bytes) and v.startswith(b"PK"))
            zipfile.ZipFile(io.BytesIO(archive)).extractall(model := Path(scratch))
        table, findings = table_of(model), {}
        pieces = pieces_of(texts, class_names, table)
        for name, array in stored_arrays(model):
            is_table = array.shape[:1] == table.atoms.shape[:1]
            if is_table or (skip and re.search(skip, name)):
                continue
            if len(vectors := vectors_in(array, table.atoms.shape[1])):
                findings[name] = solve(vectors, table, pieces)
        return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("training", type=Path, help="a CSV file whose last column is the label")
    parser.add_argument("--skip", default="", help="leaves out the arrays whose names match")
    options = parser.parse_args()
    with options.training.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    texts = [text for row in rows for text in row[:-1]]
    findings = recover(options.model, texts, {row[-1] for row in rows}, options.skip)
    for name, (vectors, solved, words) in findings.items():
        shown = " ".join(sorted(words, key=lambda word: (-len(word), word))[:6])
        print(f"{name}: solved {solved} of {vectors}; {len(words)} words of one text {shown}")
    sys.exit(any(finding.words for finding in findings.values()))


if __name__ == "__main__":
    main()
