"""The commands of the command line: each is one library call, with its result printed.

A function's parameters are its flags, and its docstring is its part of `--help`. Each imports what
it needs when it runs, since `--help` and a mistyped flag should not wait for JAX.
"""

import dataclasses
import inspect
import json
import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depcnn_jax.trees.errors import UserError

if TYPE_CHECKING:
    from depcnn_jax.apps.matching.matchers import Matcher
    from depcnn_jax.inference.model import Model
    from depcnn_jax.inputs.files.reader import Layout
    from depcnn_jax.transformer.pretrained import Pretrained

log = logging.getLogger(__name__)

_READING = ("format", "encoding", "sheet", "text_column")
_COLUMNS = tuple(f"{r}_column" for r in ("text1", "text2", "query", "candidate", "label", "id"))
_FOR_A_MODEL = ("parser", *_READING, *_COLUMNS)
_GATE = ("against", "margin", "accept_class")
_FAQ = tuple(
    f"faq_{name}"
    for name in ("question_column", "answer_column", "id_column", "format", "encoding", "sheet")
)

# Each flag's type and help. A list is a flag that may be repeated.
FLAGS: dict[str, tuple[type, str]] = {
    "config": (str, "a config file or a shipped config's name, with an optional :RECIPE"),
    "workdir": (str, "the run's folder (default: one under runs/, named after the config)"),
    "distributed": (bool, "trains as one of the processes of a Slurm, MPI or TPU job"),
    "coordinator": (str, "the first process's HOST:PORT, where no scheduler gives it"),
    "processes": (int, "the number of processes that train together, likewise"),
    "process_id": (int, "this one's number, from 0, likewise"),
    "gpus": (str, "this one's GPUs, as in 0,1, where several processes share a host"),
    "deterministic": (bool, "makes a GPU add in a fixed order, so that runs repeat bit for bit"),
    "vary": (list, "recipe, config or a config key, and its values; the first --vary is tested"),
    "seeds": (int, "the number of seeds for each cell (default: 5, or 1 with folds)"),
    "score": (str, "the scores to compare, of those that train.goal takes (default: the main one)"),
    "part": (str, "dev compares on dev, and does not score test (default: test)"),
    "trials": (int, "tries this many random combinations on dev, from ranges such as log(A,B)"),
    "search_seed": (int, "fixes those combinations (default: 0)"),
    "shard": (str, "I/N does only every Nth run, as task I of a job array, from 0"),
    "report_only": (bool, "checks the grid and reports on its finished runs, and trains nothing"),
    "model": (str, "a saved model's folder, or its workdir; to match texts, also hf:NAME"),
    "input": (str, "a table, CoNLL-U, bracketed trees or plain lines; - is standard input"),
    "output": (str, "the file to write (default: standard output), or a new folder"),
    "output_format": (
        str,
        "jsonl, csv, tsv, or if the command writes it html, json or xlsx (default: by extension)",
    ),
    "tree_stats": (bool, "adds each text's length in words, and the depth of its tree"),
    "model_id": (bool, "adds the model's id to each result"),
    "min_confidence": (float, "gives no prediction where no class is this likely (default: 0)"),
    "min_familiarity": (float, "nor for strange texts; 0.05 turns away about 5% of familiar ones"),
    "terms": (str, "a file of words for a model of spans to look for, in texts with no marks"),
    "parser": (str, "replaces the model's own: stanza:en, spacy:NAME_OR_FOLDER, given or chain"),
    "format": (str, "csv, raw_tsv, jsonl, json, xlsx, parquet, conllu, trees or lines"),
    "sheet": (str, "the sheet of a workbook (default: the one that has the columns)"),
    "encoding": (str, "the input's encoding (default: utf-8)"),
    "decimal_mark": (str, "'.' or ',' in labels that are numbers (default: as the file shows)"),
    "faq": (str, "a table of solved questions, with the columns question and answer"),
    "classifier": (str, "a saved model of question types, which narrows the search"),
    "reranker": (str, "a cross-encoder, as hf:NAME, that scores the shortlist of solved questions"),
    "top": (int, "the most probabilities to give (default: all), or solved questions (default: 3)"),
    "threshold": (float, "the least score of a match, from 0 to 1 (default: the model's own)"),
    "count": (int, "the number of rows to pick for labelling"),
    "max_error": (float, "the proportion of the model's answers that may be wrong, as in 0.05"),
    "out_of_scope": (str, "the label of rows for which any answer is an error"),
    "against": (str, "the saved model that --model is to replace"),
    "margin": (float, "how much lower the new model's score may be (default: 0.02; for R2, 0.05)"),
    "accept_class": (list, "a class that the new model may lack, or be worse on"),
    "group_column": (str, "the column whose rows of one value count as one piece of evidence"),
    "int8": (bool, "stores the weights in eight bits, for a smaller export"),
    "plugin": (list, "a Python file to run first, with your own encoder, task, loss or optimiser"),
    **{
        flag: (str, f"names the column to read as {flag.removesuffix('_column')}")
        for flag in ("text_column", *_COLUMNS)
    },
    **{flag: (str, f"the {flag[4:].replace('_', ' ')} of --faq") for flag in _FAQ},
}
# `main` handles these before a command starts.
EVERY_COMMAND = ("plugin", "deterministic")
JOINING = ("distributed", "coordinator", "processes", "process_id", "gpus")
NOT_PASSED = 3  # The exit status of a model that fails the gate.

_Function = Callable[..., int | None]  # It returns any exit status but 0.


@dataclasses.dataclass(frozen=True)
class Command:
    """A function, and the flags that it must and may be given."""

    run: _Function
    required: list[str]
    optional: list[str]


COMMANDS: dict[str, Command] = {}


def _command(*further_flags: str) -> Callable[[_Function], _Function]:
    """Makes a function a command, whose flags are its parameters and any further ones."""

    def add(function: _Function) -> _Function:
        flags = [p for p in inspect.signature(function).parameters.values() if p.name in FLAGS]
        required = [flag.name for flag in flags if flag.default is flag.empty]
        optional = [flag.name for flag in flags if flag.default is not flag.empty]
        COMMANDS[function.__name__] = Command(function, required, [*optional, *further_flags])
        return function

    return add


@_command(*JOINING)
def train(config: str, changes: dict[str, Any], workdir: str | None = None) -> None:
    """depcnn --config=NAME_OR_FILE[:RECIPE] [--config.KEY=VALUE ...] [--workdir=DIR]
    Train, select on dev, score test once, and save the model. Run it again to resume.
    """
    from depcnn_jax.experiments.config.loading import changed_config, flags_for_recipe
    from depcnn_jax.experiments.jobs.defaults import default_workdir
    from depcnn_jax.experiments.jobs.workdir import stored_settings
    from depcnn_jax.experiments.reporting.summary import summary
    from depcnn_jax.experiments.run import train_and_evaluate
    from depcnn_jax.support import hosts

    if not hosts.is_first():
        logging.getLogger("depcnn_jax").setLevel(logging.ERROR)
    with hosts.together():
        loaded = changed_config(config, changes)
    folder = Path(workdir or hosts.on_first(default_workdir)(config, loaded)).expanduser()
    metrics = train_and_evaluate(loaded, folder)
    if hosts.is_first():
        settings = stored_settings(folder)
        transformer_flags = flags_for_recipe("transformer", config, loaded)
        own = [f"--config={config}", *(f"--config.{k}={value}" for k, value in changes.items())]
        print(*summary(metrics, settings, folder, transformer_flags, own), sep="\n")


@_command()
def prepare(config: str, changes: dict[str, Any]) -> None:
    """depcnn prepare --config=...
    Fill the cache, so that training needs no network, parser, vectors or data files.
    """
    from depcnn_jax.experiments import run
    from depcnn_jax.experiments.config.loading import changed_config
    from depcnn_jax.support.storage import cache_dir

    counts = run.prepare(changed_config(config, changes))
    print(json.dumps({"examples": counts, "cache": str(cache_dir())}))


@_command("seeds", "score", "part", "report_only", "trials", "search_seed")
def compare(
    changes: dict[str, Any],
    config: str = "",
    vary: Sequence[str] = (),
    workdir: str = "runs/compare",
    shard: str = "0/1",
    **options: Any,
) -> None:
    """depcnn compare --config=... --vary=KEY=A,B [--vary=...] [--seeds=N] [--workdir=DIR]
    Run a grid over seeds or folds, and test the differences. Run it again to resume.
    """
    from depcnn_jax.experiments.comparing import compare, grid
    from depcnn_jax.experiments.reporting.comparison import markdown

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


@_command(*_READING, *_COLUMNS, "decimal_mark")
def predict(
    model: str,
    input: str,
    output: str = "-",
    output_format: str = "",
    min_confidence: float = 0.0,
    min_familiarity: float = 0.0,
    top: int | None = None,
    tree_stats: bool = False,
    model_id: bool = False,
    terms: str | None = None,
    parser: str | None = None,
    **reading: str,
) -> None:
    """depcnn predict --model=DIR --input=FILE [--output=FILE] [--min_confidence=P] [--top=K]
    Write a line of JSON, or a row of CSV, for each text or pair, or each occurrence of the --terms.
    """
    from depcnn_jax.apps.predicting import predict_file, read_terms
    from depcnn_jax.inference.predictor import ResultOptions

    loaded, layout = _model_and_layout(model, parser, reading)
    found = read_terms(terms, layout.encoding, output) if terms else None
    options = ResultOptions(min_confidence, min_familiarity, top, tree_stats, model_id, found)
    predict_file(loaded, input, layout, options, output, output_format)


@_command(*_GATE, "output", "output_format", *_FOR_A_MODEL, "decimal_mark", "group_column")
def evaluate(model: str, input: str, **options: Any) -> int | None:
    """depcnn evaluate --model=DIR --input=FILE [--against=OLD [--margin=D] [--output=FILE.html]]
    Score a labelled file. With --against, exit with 3 unless the model is shown to be no worse.
    """
    from depcnn_jax.apps.release.evaluate import evaluate
    from depcnn_jax.support.storage import to_json

    result = evaluate(model, input, **options)
    print(to_json(result))
    return NOT_PASSED if "against" in options and not result["passed"] else None


@_command("out_of_scope", *_FOR_A_MODEL, "group_column")
def calibrate(model: str, input: str, max_error: float, output: str, **options: Any) -> None:
    """depcnn calibrate --model=DIR --input=FILE --max_error=E [--out_of_scope=LABEL] --output=DIR
    Save a copy of the model that abstains by itself, to keep the error of its answers within E.
    """
    from depcnn_jax.apps.release.calibrate import calibrate
    from depcnn_jax.support.storage import to_json

    print(to_json(calibrate(model, input, max_error, output, **options)))


@_command("int8", "input", *_FOR_A_MODEL)
def export(model: str, output: str, **options: Any) -> None:
    """depcnn export --model=DIR --output=NAME [--int8] [--input=FILE]
    Write a package that pip installs, and that predicts without JAX. It is checked on any input.
    """
    from depcnn_jax.apps.exporting.export import export
    from depcnn_jax.support.storage import to_json

    print(to_json(export(model, output, **options)))


@_command()
def audit(config: str, changes: dict[str, Any], output: str = "-", output_format: str = "") -> None:
    """depcnn audit --config=... --config.data.train=FILE [--output=FILE]
    Write the file's rows in order of how likely their labels are to be wrong.
    """
    from depcnn_jax.apps.labelling.audit import audit
    from depcnn_jax.experiments.config.loading import changed_config
    from depcnn_jax.experiments.reporting.summary import audit_summary

    findings = audit(changed_config(config, changes), output, output_format=output_format)
    print(*audit_summary(findings), sep="\n", file=sys.stderr if output == "-" else sys.stdout)


@_command("output_format", *_FOR_A_MODEL)
def suggest(
    input: str, count: int, model: str | None = None, output: str = "-", **options: Any
) -> None:
    """depcnn suggest [--model=DIR] --input=FILE --count=N [--output=FILE]
    Pick the rows that are most worth labelling next.
    """
    from depcnn_jax.apps.labelling.suggest import suggest

    suggest(model, input, count, output, **options)


@_command(*_READING, *_COLUMNS)
def explain(
    model: str,
    input: str,
    output: str,
    output_format: str = "",
    parser: str | None = None,
    **reading: str,
) -> None:
    """depcnn explain --model=DIR --input=FILE --output=FILE.html
    Show each text's tree, and what each word adds to its prediction.
    """
    from depcnn_jax.apps.predicting import explain_file

    loaded, layout = _model_and_layout(model, parser, reading)
    explain_file(loaded, input, layout, output, output_format)


@_command(*_READING, "id_column", *_FAQ)
def answer(
    faq: str,
    input: str,
    model: str | None = None,
    output: str = "-",
    output_format: str = "",
    classifier: str | None = None,
    reranker: str | None = None,
    top: int = 3,
    threshold: float | None = None,
    parser: str | None = None,
    **reading: str,
) -> None:
    """depcnn answer --faq=FILE --input=FILE [--model=MODEL] [--reranker=MODEL] [--output=FILE]
    Find the solved question, and its answer, for each new one.
    """
    from depcnn_jax.apps.matching.files import answer_file
    from depcnn_jax.inputs.files.reader import Layout

    of_faq = {flag.removeprefix("faq_"): value for flag, value in reading.items() if flag in _FAQ}
    solved = faq, Layout.of(("question", "answer"), of_faq, prefix="--faq_")
    asked = input, Layout.of(("text",), reading, prefix="--")
    models = _matching_models(model, parser, classifier, reranker)
    answer_file(*models, solved, asked, (output, output_format), top, threshold)


@_command(*_READING, "id_column")
def dedupe(
    input: str,
    model: str | None = None,
    output: str = "-",
    output_format: str = "",
    threshold: float | None = None,
    parser: str | None = None,
    **reading: str,
) -> None:
    """depcnn dedupe --input=FILE [--model=MODEL] [--output=FILE]
    Group a file's duplicates.
    """
    from depcnn_jax.apps.matching.files import dedupe_file
    from depcnn_jax.inputs.files.reader import Layout

    pairs, _, _ = _matching_models(model, parser)
    source = input, Layout.of(("text",), reading, prefix="--")
    dedupe_file(pairs, source, (output, output_format), threshold)


def _matching_models(
    model: str | None,
    parser: str | None,
    classifier: str | None = None,
    reranker: str | None = None,
) -> tuple["Matcher", "Model | None", "Pretrained | None"]:
    import depcnn_jax as dj  # Its names are imported on use, so with no model JAX is not.
    from depcnn_jax.transformer.hub import PREFIX

    is_saved = model and not model.startswith(PREFIX)
    if parser and not (is_saved or classifier):
        raise UserError(
            "--parser is for a saved --model, and without one no parser is used; leave it out"
        )
    matcher = (
        (dj.load(model, parser) if is_saved else dj.load_transformer(model)) if model else None
    )
    types = dj.load(classifier, parser) if classifier else None
    return matcher, types, dj.load_transformer(reranker) if reranker else None


def _model_and_layout(
    folder: str, parser: str | None, reading: dict[str, str]
) -> tuple["Model", "Layout"]:
    from depcnn_jax.apps.predicting import layout_for
    from depcnn_jax.inference.folder import load

    model = load(folder, parser)
    return model, layout_for(model, reading)
