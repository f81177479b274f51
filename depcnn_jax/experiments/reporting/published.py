"""The test scores that the two papers publish, and which of them a run can be set beside."""

from collections.abc import Mapping
from typing import NamedTuple

from depcnn_jax.settings import NETWORK, RunSettings
from depcnn_jax.tasks import TASKS
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.matching import Duplicates, Rank

DEPCNN_PAPER, TBCNN_PAPER = "Zhang, Zhang and Niu (2018)", "Mou et al. (2015)"

_MODES = ("rand", "static", "non_static", "multi")
# In percent, for each of those modes: with the depth layer, and without it. The paper's CR and
# MPQA are other sets than ours, and its Chinese sets are private.
_DEPCNN_SCORES = {
    ("trec", "accuracy"): ((92.2, 91.2), (95.0, 93.6), (94.2, 93.6), (94.6, 93.4)),
    ("sst5", "accuracy"): ((43.3, 42.2), (44.3, 43.2), (44.7, 43.7), (45.0, 44.4)),
    ("sst2", "accuracy"): ((77.9, 77.3), (83.4, 82.9), (83.5, 83.0), (82.8, 82.5)),
    ("mr", "accuracy"): ((76.8, 75.6), (81.1, 80.2), (81.3, 81.0), (81.5, 80.8)),
    ("quora", "accuracy"): ((79.8, 79.5), (79.7, 79.3), (79.4, 79.2), (80.4, 80.1)),
    ("quora", "f1"): ((73.2, 73.1), (73.6, 72.6), (73.2, 73.0), (73.0, 73.0)),
    ("trecqa", "map"): ((70.4, 69.1), (75.0, 73.3), (72.2, 71.8), (73.5, 73.5)),
    ("trecqa", "mrr"): ((76.5, 75.2), (80.9, 80.2), (80.6, 75.5), (79.7, 77.5)),
}
_TBCNN_SST5 = {
    ("dtbcnn", "global"): 49.39,
    ("dtbcnn", "k_slot"): 49.94,
    ("ctbcnn", "global"): 48.48,
    ("ctbcnn", "three_slot"): 48.69,
}
_TBCNN_TREC = {"dtbcnn": 96.0, "ctbcnn": 94.8}
_NAMES = {"depcnn": "depCNN", "cnn": "the plain CNN", "dtbcnn": "d-TBCNN", "ctbcnn": "c-TBCNN"}
_TASKS = {"quora": Duplicates, "trecqa": Rank}
_CROSS_VALIDATED = ("mr", "quora")


class Published(NamedTuple):
    """A paper's test scores in percent, by name, and the condition that it measured them under."""

    paper: str
    condition: str
    scores: dict[str, float]


def beside_the_paper(test_scores: Mapping[str, float], settings: RunSettings) -> list[str]:
    """Returns lines that give a run's scores beside its paper's, or none if it has no paper."""
    if not (found := published(settings)):
        return []
    lines = [f"{found.paper} report for {_NAMES[settings.model.encoder]}, {found.condition}:"]
    for name, theirs in found.scores.items():
        lines.append(f"  test {name} {theirs:.1f}%, where this run has {test_scores[name]:.1%}")
    if settings.reads_vectors and not settings.vectors.startswith("glove:"):
        lines.append("  The paper had other word vectors.")
    return lines


def published(settings: RunSettings) -> Published | None:
    """Returns a paper's scores for the same data, protocol and model, under its own settings."""
    benchmark, model = _benchmark(settings), settings.model
    is_one_network = settings.learner == NETWORK and settings.ensemble == 1
    is_pretrained = settings.init_from or settings.vectors.startswith("hf:")
    has_other_inputs = model.soft_matches or model.trees != "parsed"
    if not benchmark or not is_one_network or is_pretrained or has_other_inputs:
        return None
    if model.encoder != "cnn" and settings.parser == "chain":
        return None
    if model.encoder in ("depcnn", "cnn"):
        return _in_depcnn_paper(benchmark, settings)
    return _in_tbcnn_paper(benchmark, settings)


def _benchmark(settings: RunSettings) -> str:
    """Returns the name of the benchmark, if the run splits it as the papers do."""
    data, name = settings.data, settings.data.train.removeprefix("tfds:")
    if name in _CROSS_VALIDATED:
        is_split_alike = (data.folds, data.fold, data.split) == (10, -1, "row")
    else:
        is_split_alike = data.test == data.train and not data.folds
    is_same_task = TASKS[settings.task] is _TASKS.get(name, Classify)
    return (
        name
        if data.train.startswith("tfds:") and is_split_alike and not data.refit and is_same_task
        else ""
    )


def _in_depcnn_paper(benchmark: str, settings: RunSettings) -> Published | None:
    mode, has_overlap = settings.model.embedding, settings.model.overlap_features
    scores = {
        name: by_mode[_MODES.index(mode)][settings.model.encoder == "cnn"]
        for (data, name), by_mode in _DEPCNN_SCORES.items()
        if data == benchmark
    }
    if not scores or settings.data.phrases or (benchmark == "trecqa" and not has_overlap):
        return None
    protocol = "over ten folds" if benchmark in _CROSS_VALIDATED else "in one run"
    lacking = ", and no overlap features" if benchmark == "quora" and has_overlap else ""
    return Published(DEPCNN_PAPER, f"{protocol} with {mode} embeddings{lacking}", scores)


def _in_tbcnn_paper(benchmark: str, settings: RunSettings) -> Published | None:
    model = settings.model
    on_sst = _TBCNN_SST5.get((model.encoder, model.pooling))
    if benchmark == "sst5" and on_sst and settings.data.phrases and model.embedding != "rand":
        condition = f"as the mean of five runs on phrases with {model.pooling} pooling"
        return Published(TBCNN_PAPER, condition, {"accuracy": on_sst})
    if benchmark == "trec" and model.encoder in _TBCNN_TREC and model.embedding != "rand":
        scores = {"accuracy": _TBCNN_TREC[model.encoder]}
        return Published(TBCNN_PAPER, "in one run with 30 filters and static embeddings", scores)
    return None
