"""What each command of the command line does: one library call, and its result printed."""

import contextlib
import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from depcnn_jax import api
from depcnn_jax.config.checks import run_settings
from depcnn_jax.config.editions import edition
from depcnn_jax.config.loading import changed_config, non_defaults, run_file, split_name
from depcnn_jax.errors import UserError
from depcnn_jax.files.reader import Layout
from depcnn_jax.inference.files import evaluate_file, explain_file, predict_file
from depcnn_jax.inference.folder import load
from depcnn_jax.inference.model import Model, ResultOptions
from depcnn_jax.jobs import hosts
from depcnn_jax.jobs import run as jobs
from depcnn_jax.jobs.workdir import stored_edition
from depcnn_jax.reporting.comparison import markdown
from depcnn_jax.storage import cache_dir, digest
from depcnn_jax.summary import summary

log = logging.getLogger(__name__)

DETERMINISTIC = "--xla_gpu_deterministic_ops=true"


def run(command: str, options: dict[str, Any]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The same bytes as in a file, and each line now.
        sys.stdout.reconfigure(encoding="utf-8", newline="", line_buffering=True)
    if not sys.stderr.isatty():  # A log gets plain lines, from the transformer too.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if options.pop("deterministic", False):  # XLA reads this when its backend starts.
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {DETERMINISTIC}".strip()
    place = [options.pop(name, None) for name in ("coordinator", "processes", "process_id", "gpus")]
    alone = not options.pop("distributed", False) and place[:3] == [None] * 3
    if alone and place[3]:
        raise UserError("--gpus is for a job of several processes; set CUDA_VISIBLE_DEVICES")
    with contextlib.nullcontext() if alone else hosts.joined(*place):  # Before JAX starts.
        _dispatch(command, options)


def _dispatch(command: str, options: dict[str, Any]) -> None:
    for plugin in filter(None, options.pop("plugin", ())):
        run_file(Path(plugin).expanduser())
    _keep_compiled_programs()
    commands: dict[str, Callable[..., None]] = {
        "train": train,
        "prepare": prepare,
        "compare": compare,
        "predict": predict,
        "evaluate": evaluate,
        "explain": explain,
        "answer": answer,
        "dedupe": dedupe,
    }
    commands[command](**options)


def _keep_compiled_programs() -> None:
    """This only saves time, so a cache that is read-only or full stops no command."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(UserError):
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def train(config: str, changes: dict[str, Any], workdir: str | None = None) -> None:
    if not hosts.is_first():
        logging.getLogger("depcnn_jax").setLevel(logging.ERROR)
    file, recipe = split_name(config)
    stem = "-".join([Path(file).stem, *recipe])

    for number in (1, None):  # A run that began with earlier defaults keeps them.
        with hosts.together(), edition(number):
            keys = changed_config(config, changes)
        named = f"runs/{stem}-{digest(non_defaults(keys, 'job.'))[:8]}"
        folder = Path(workdir or named).expanduser()
        if hosts.on_first(stored_edition)(folder) == 1:
            break
    with hosts.together():
        settings = run_settings(keys)
    metrics = jobs.run(settings, folder)
    if hosts.is_first():
        print(*summary(metrics, settings, folder), sep="\n")


def prepare(config: str, changes: dict[str, Any]) -> None:
    counts = api.prepare(changed_config(config, changes))
    print(json.dumps({"examples": counts, "cache": str(cache_dir())}))


def compare(
    changes: dict[str, Any],
    config: str = "",
    vary: Sequence[str] = (),
    workdir: str = "runs/compare",
    shard: str = "0/1",
    **options: Any,
) -> None:
    from depcnn_jax.experiments import compare, grid  # SciPy's statistics are slow to import.

    if not (place := re.fullmatch(r"(\d+)/(\d+)", shard)):
        raise UserError(f"--shard is {shard}; write this task's number and their count, as in 0/8")
    if options.get("trials") and options.get("part") == "test":
        raise UserError("a search chooses on dev; leave out --part, and then test its best alone")
    options |= {"changes": changes, "shard": (int(place[1]), int(place[2]))}
    results = compare.compare(config, grid.read_vary(vary), workdir, **options)
    print(markdown(results), end="")
    log.info("%s plots every run", Path(workdir, "results.html"))
    if failed := sum(len(cell["failures"]) for cell in results["cells"]):
        raise UserError(f"{failed} of the runs failed; the same command tries them again")


def predict(
    model: str,
    input: str,
    output: str = "-",
    output_format: str = "",
    min_confidence: float = 0.0,
    min_familiarity: float = 0.0,
    top: int | None = None,
    tree_stats: bool = False,
    parser: str | None = None,
    **reading: str,
) -> None:
    loaded, options = (
        load(model, parser),
        ResultOptions(min_confidence, min_familiarity, top, tree_stats),
    )
    predict_file(loaded, input, _layout(loaded, reading), options, output, output_format)


def explain(
    model: str,
    input: str,
    output: str,
    output_format: str = "",
    parser: str | None = None,
    **reading: str,
) -> None:
    loaded = load(model, parser)
    explain_file(loaded, input, _layout(loaded, reading), output, output_format)


def evaluate(model: str, input: str, parser: str | None = None, **reading: str) -> None:
    loaded = load(model, parser)
    print(json.dumps(evaluate_file(loaded, input, _layout(loaded, reading))))


def answer(
    faq: str,
    input: str,
    model: str | None = None,
    output: str = "-",
    classifier: str | None = None,
    top: int = 3,
    threshold: float | None = None,
    parser: str | None = None,
    **reading: str,
) -> None:
    from depcnn_jax.matching.files import answer_file  # scikit-learn takes a second to import.

    own = {k.removeprefix("faq_"): v for k, v in reading.items() if k.startswith("faq_")}
    solved = faq, Layout.of(("question", "answer"), own, prefix="--faq_")
    asked = input, Layout.of(("text",), reading, prefix="--")
    pairs, types = _load_any([model, classifier], parser)
    answer_file(pairs, types, solved, asked, output, top, threshold)


def dedupe(
    input: str,
    model: str | None = None,
    output: str = "-",
    threshold: float | None = None,
    parser: str | None = None,
    **reading: str,
) -> None:
    from depcnn_jax.matching.files import dedupe_file

    [pairs] = _load_any([model], parser)
    dedupe_file(pairs, (input, Layout.of(("text",), reading, prefix="--")), output, threshold)


def _load_any(folders: Sequence[str | None], parser: str | None) -> list[Model | None]:
    if parser and not any(folders):
        raise UserError(
            "--parser is for a --model, and without one no parser is used; leave it out"
        )
    return [load(folder, parser) if folder else None for folder in folders]


def _layout(model: Model, reading: dict[str, str]) -> Layout:
    task = model.fitted_task
    layout = task.layout(reading, prefix="--", hint=f"; this model {task.use}")
    for flag in reading:
        if flag.endswith("_column") and flag.removesuffix("_column") not in (*layout.columns, "id"):
            own = " and ".join(f"--{role}_column" for role in task.roles)
            raise UserError(f"--{flag} does not apply, as this model {task.use}; it takes {own}")
    return layout
