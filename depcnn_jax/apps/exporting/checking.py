"""Holds an export's answers to the model's, in a new process that cannot import JAX."""

import dataclasses
import json
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.inference.linear.features import Bags
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.runtime.parsers import TREE_FIELDS
from depcnn_jax.inference.spans.queries import marked_query
from depcnn_jax.inputs.parsers.plain import GivenParser
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.inputs.text.span_fields import as_marked, span_features, word_offsets
from depcnn_jax.inputs.text.transforms import binarized
from depcnn_jax.support.terms import HASHED
from depcnn_jax.tasks.decoding import NumberDecoder, Result
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree, as_string

TOLERANCE = 1e-4
_FAMILIARITY_TOLERANCE = 0.02  # It is a rank among dev's rows, which magnifies rounding.
_INT8_TOLERANCE = 0.05  # Of the mean difference.
_ALONE = 12  # So many examples are also predicted one at a time, which takes the smallest graphs.
_COMMON_WORDS = "what who where why how is was the a my not to of and I you can good bad ? ."
_ODD_TEXTS = (
    *("", " \t", "?", "0", "a " * 40, "x" * 400, "<s> [SEP] </s> [UNK]", "cut \ud83d"),
    "It\u2019s my \uff23\uff41\u00adrd, isn't it? \U0001f642\u200d\u2194\ufe0f",
    "\u6211\u7684\u5361 \u0130stanbul STRA\u1e9eE cafe\u0301 \u0645\u0631\u062d\u0628\u0627",
    "Ref AB-123456, see https://example.org/a?b=1 or j@example.org\r\nThanks\x00",
)
_SCRIPT = """
import importlib, json, pickle, sys
sys.modules.update(dict.fromkeys(["depcnn_jax", "jax", "jaxlib", "flax", "jaxtyping"]))
folder, name, examples, alone = pickle.load(sys.stdin.buffer)
sys.path.insert(0, folder)
export = importlib.import_module(name)
results = export.predict(examples) + [export.predict([each])[0] for each in examples[:alone]]
print("\\n" + json.dumps(results))
"""

Examples = Sequence[Sequence[Text]]


@dataclasses.dataclass(frozen=True)
class Agreement:
    """How an export's results compare with the model's.

    Attributes:
        largest_difference: Among the probabilities, or among numbers over their spread in training.
        mean_difference: The mean of each example's largest.
        same_predictions: The proportion with the same prediction, or the same reason for none.
    """

    examples: int
    largest_difference: float
    mean_difference: float
    same_predictions: float


def made_up_examples(model: Model) -> Examples:
    """Returns odd texts, and texts of many lengths in the model's own words, with some typos."""
    bags = (f for linear in model.linear if isinstance(f := linear.features, Bags))
    terms = [term for features in bags for term in features.bags[0]["terms"]]
    readable = (term for term in terms or model.preprocessor.vocabulary.words if HASHED not in term)
    words = " ".join([*readable, _COMMON_WORDS]).split()
    rng, width = np.random.default_rng(0), len(model.fitted_task.roles)
    lengths = [1, 3, 8, 20, 50, 120, *rng.integers(2, 12, 40), 520]
    texts = [" ".join(words[n] for n in rng.integers(len(words), size=k)) for k in lengths]
    longest = sorted(words, key=len)[-5:]
    texts += [
        " ".join(word[:2] + word[3:4] + word[2:3] + word[4:] for word in longest),
        *_ODD_TEXTS,
    ]
    given: Sequence[Text] = texts
    if isinstance(model.parser, GivenParser):
        given = [_some_tree(text.split(), model, rng) for text in texts]
    if count := model.fitted_task.marked_spans:
        given = [_with_some_spans(text, count, rng) for text in given]
    return [(text, given[number // 2])[:width] for number, text in enumerate(given)]


def check(model: Model, package: Path, examples: Examples, int8: bool) -> Agreement:
    """Raises a `UserError` unless the export in a folder gives the model's results."""
    if not isinstance(model.parser, GivenParser):  # The model parses again what comes as a tree.
        examples = [[_without_tree(text) for text in texts] for texts in examples]
    if model.fitted_task.marked_spans:  # An empty text stands for one with bad marks.
        order = model.fitted_task.span_order
        examples = [(marked_query(text, model.parser, order).text,) for [text] in examples]
    found = _predicted(package, examples)
    texts = model.preprocessor.read(model.parser.parse_groups(examples))
    wanted = model.results(texts, model.logits(texts))
    rows = list(zip(found, [*wanted, *wanted[:_ALONE]], strict=True))
    differences = [_difference(model, *row) for row in rows]
    is_same = [_decision(ours) == _decision(theirs) for ours, theirs in rows]
    agreement = Agreement(
        len(examples), max(differences), float(np.mean(differences)), float(np.mean(is_same))
    )
    if int8:
        if not agreement.mean_difference <= _INT8_TOLERANCE:
            raise UserError(
                f"in eight bits, this model's results move by {agreement.mean_difference:.2f} on "
                "average, so nothing was written; leave out --int8"
            )
        return agreement
    strangeness = max(
        abs((a.get("familiarity") or 0) - (b.get("familiarity") or 0)) for a, b in rows
    )
    # Where the numbers agree, only a rare one that lies on a threshold can be decided otherwise.
    decides_alike = is_same.count(False) <= len(rows) // 100
    is_close = all(each <= TOLERANCE for each in differences)
    if not (is_close and decides_alike and strangeness <= _FAMILIARITY_TOLERANCE):
        raise _failure(
            f"its results differ from the model's by up to {max(*differences, strangeness):.1g}, "
            f"with {is_same.count(False)} other predictions"
        )
    return agreement


def _without_tree(text: Text) -> Text:
    if not isinstance(text, Tree):
        return text
    return marked.tagged if (marked := as_marked(text)).spans else text.tokens


def _predicted(package: Path, examples: Examples) -> list[Result]:
    def plain(text: Text) -> Any:
        if not isinstance(text, Tree):
            return text
        return {name: getattr(text, name) for name in TREE_FIELDS}

    values = [list(map(plain, texts)) if len(texts) > 1 else plain(texts[0]) for texts in examples]
    message = pickle.dumps((str(package.parent), package.name, values, _ALONE))
    # -B leaves no compiled files in the export, and -P keeps the current folder out of the path.
    command = [sys.executable, "-B", "-P", "-c", _SCRIPT]
    done = subprocess.run(command, input=message, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _failure(f"it does not run ({cause[:300] or f'status {done.returncode}'})")
    return json.loads(done.stdout.splitlines()[-1])


def _failure(fault: str) -> UserError:
    return UserError(
        f"the export failed its check, as {fault}, so nothing was written; serve this model with "
        "depcnn_jax.load instead"
    )


def _difference(model: Model, found: Result, wanted: Result) -> float:
    def numbers(result: Result) -> list[float]:
        if isinstance(task := model.fitted_task, NumberDecoder):
            number = result["prediction"]
            return [] if number is None else [float(task.transformed(number)) / task.scale]
        return list((result["probabilities"] or {}).values())

    if len(ours := numbers(found)) != len(theirs := numbers(wanted)):
        return 1.0
    return float(np.abs(np.subtract(ours, theirs)).max(initial=0))


def _decision(result: Result) -> list[Any]:
    prediction = None if isinstance(result["prediction"], float) else result["prediction"]
    return [prediction, *map(result.get, ("reason", "corrections", "nodes"))]


def _with_some_spans(text: Text, count: int, rng: np.random.Generator) -> Text:
    """Marks runs of one or two words at random. A text with too few words becomes empty."""
    string = as_string(text)
    words = [match.span() for match in re.finditer(r"\S+", string)]
    if len(words) < count:
        return ""
    firsts = rng.choice(len(words), count, replace=False).tolist()
    lasts = [n + (n % 2 and n + 1 < len(words) and n + 1 not in firsts) for n in firsts]
    spans = tuple((words[a][0], words[b][1]) for a, b in zip(firsts, lasts, strict=True))
    if isinstance(text, Tree):
        return text.with_features(span_features(word_offsets(text), spans))
    return Marked(string, spans).tagged


def _some_tree(words: Sequence[str], model: Model, rng: np.random.Generator) -> Tree:
    vocabulary = model.preprocessor.vocabulary
    parents = [int(rng.integers(node)) if node else -1 for node in range(len(words))]
    if model.parser.kind == "constituency":  # Brackets need edges that do not cross.
        parents = [node - 1 if node % 3 or not node else 0 for node in range(len(words))]
    relations, tags = (
        [names[n] for n in rng.integers(len(names), size=len(words))]
        for names in (vocabulary.relations, vocabulary.tags)
    )
    tree = Tree(words, parents, relations, tags)
    return binarized(tree) if model.parser.kind == "constituency" else tree
