"""Which commands take the models of each task, for messages and for hints after a run."""

from collections.abc import Mapping
from typing import TypeVar

from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.classify import Classify, ClassifyNodes, PairClassify
from depcnn_jax.tasks.matching import Duplicates, Rank
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.regress import PairRegress, Regress
from depcnn_jax.tasks.spans import ClassifySpans

_T = TypeVar("_T")

# By the number of marked spans.
EXAMPLE_TEXTS = (
    "Why was my card declined?",
    "The <e1>soup</e1> was cold.",
    "The <e1>storm</e1> caused the <e2>outage</e2>.",
)
_PREDICT_PAIRS = "{depcnn} predict {model} --input=PAIRS.csv  # with the columns text1 and text2"

# What a task's models do, and then the commands to try.
_HINTS: dict[type, tuple[str, ...]] = {
    Task: (
        "has a task of its own, and is used with `predict`",
        "{depcnn} predict {model} --input=NEW.csv",
    ),
    Classify: (
        "classifies single texts, with `predict` or as the --classifier of `answer`",
        "echo 'Where do otters sleep?' | {depcnn} predict {model} --input=-",
        "echo 'Where do otters sleep?' | {depcnn} explain {model} --input=- --output=why.html",
        "{depcnn} --config=classify --config.data.train=YOUR.csv",
        "{depcnn} --help",
    ),
    ClassifySpans: (
        "classifies the marked spans of texts, with `predict`",
        "echo '{marked}' | {depcnn} predict {model} --input=-",
        "echo '{marked}' | {depcnn} explain {model} --input=- --output=why.html",
        "{depcnn} predict {model} --input=NEW.txt --terms=TERMS.txt  # for texts with no marks",
    ),
    PairClassify: ("classifies pairs of texts, with `predict`", _PREDICT_PAIRS),
    ClassifyNodes: (
        "classifies single texts and each node of their trees, with `predict`",
        "{depcnn} predict {model} --input=NEW.trees",
    ),
    Duplicates: (
        "finds duplicates: in pairs with `predict`, and in single texts with `answer` or `dedupe`",
        _PREDICT_PAIRS,
        "{depcnn} answer {model} --faq=SOLVED.csv --input=NEW.txt  # with question and answer",
        "{depcnn} dedupe {model} --input=TEXTS.txt",
    ),
    Rank: (
        "ranks candidates, with `predict` on rows of a query and a candidate",
        "{depcnn} predict {model} --input=PAIRS.csv  # with the columns query and candidate",
    ),
    MultiLabel: (
        "gives each text a set of labels, with `predict`",
        "echo 'Where is my card?' | {depcnn} predict {model} --input=- --top=3",
    ),
    Regress: (
        "gives each text a number, with `predict`",
        "echo 'A warm, clever film.' | {depcnn} predict {model} --input=-",
    ),
    PairRegress: ("gives each pair of texts a number, with `predict`", _PREDICT_PAIRS),
}


def usage(task: Task) -> str:
    """Says which commands take the task's models, as the end of a sentence."""
    return for_task(_HINTS, task)[0]


def suggested_commands(task: Task, depcnn: str, model: str) -> list[str]:
    """Returns commands to try, given how to spell the program and the model's flags."""
    words = {"depcnn": depcnn, "model": model, "marked": EXAMPLE_TEXTS[task.marked_spans]}
    return [line.format(**words) for line in for_task(_HINTS, task)[1:]]


def for_task(table: Mapping[type, _T], task: Task) -> _T:
    """Returns the entry of the task's class, or of its nearest base class that has one."""
    return next(table[base] for base in type(task).__mro__ if base in table)
