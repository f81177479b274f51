"""The README's measured figures, each with the file, the command and the code that it came from."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tables.cells import cell, main_score, percent, result
from tables.results import choice_runs
from tables.speed import benchmark_rows

MEASURE_CHOICES = "python tools/studies/measure_choices.py"


class Figure(NamedTuple):
    """A value as the README shows it.

    Attributes:
        file: The name of its file in results/.
        origins: The records of its runs, each with a `source` hash and a `backend`.
    """

    text: str
    file: str
    command: str
    origins: list[dict[str, Any]]


def of_study(study: str, *values: str) -> Figure:
    scores = [main_score(run) for run in cell(study, *values)["runs"]]
    return Figure(percent(*scores), study, result(study)["command"], result(study)["provenance"])


def of_choice(part: str, method: str) -> Figure:
    runs = choice_runs(part, method)
    accuracy = percent(*(run["accuracy"] for run in runs))
    return Figure(accuracy, "choices", f"{MEASURE_CHOICES} --again '{part}/{method}/*'", runs)


def default_megabytes() -> Figure:
    figure = of_choice("banking77/all", "blend")
    size = statistics.mean(run["bytes"] for run in figure.origins)
    return figure._replace(text=f"{size / 1e6:.0f}")


def default_speed(name: str, digits: int) -> Figure:
    run = result("choices")["speed/blend"]
    return Figure(
        f"{round(run[name], digits):,.0f}", "choices", f"{MEASURE_CHOICES} --speed", [run]
    )


def epoch_seconds(name: str, side: str) -> float:
    return statistics.median(benchmark_rows()[name][side]["rounds"])


def of_benchmark(name: str, value: float) -> Figure:
    row = benchmark_rows()[name]
    return Figure(f"{value:.1f}", "benchmark", row["command"], [row["provenance"]])


def ratio_to_pytorch(name: str) -> Figure:
    return of_benchmark(name, epoch_seconds(name, "pytorch") / epoch_seconds(name, "ours"))


FIGURES: dict[str, Callable[[], Figure]] = {
    "default": partial(of_choice, "banking77/all", "blend"),
    "default-few": partial(of_choice, "banking77/ten", "blend"),
    "tfidf": partial(of_choice, "banking77/all", "tfidf"),
    "tfidf-few": partial(of_choice, "banking77/ten", "tfidf"),
    "default-size": default_megabytes,
    "default-seconds": partial(default_speed, "train_seconds", 0),
    "default-rate": partial(default_speed, "texts_a_second", -2),
    "minilm": partial(of_study, "transformer-banking77-minilm"),
    "minilm-few": partial(of_study, "transformer-banking77_few-minilm"),
    **{
        f"{name}-{recipe}": partial(of_study, f"shipped-{name}-{recipe}")
        for name in ("sst5", "trec")
        for recipe in ("depcnn", "dtbcnn", "best")
    },
    **{
        f"{name}-{recipe}": partial(of_study, f"best-{name}", recipe)
        for name in ("quora", "trecqa")
        for recipe in ("depcnn", "soft_match")
    },
    "sst5-transformer": partial(of_study, "transformer-sst5-minilm"),
    "trec-transformer": partial(of_study, "transformer-trec-minilm"),
    "trecqa-transformer": partial(of_study, "transformer-trecqa-cross"),
    "sst5-epoch": lambda: of_benchmark("sst5", epoch_seconds("sst5", "ours")),
    **{
        f"{name}-ratio": partial(ratio_to_pytorch, name)
        for name in ("sst5", "dtbcnn", "ctbcnn", "transformer", "predict")
    },
}
