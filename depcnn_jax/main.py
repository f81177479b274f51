"""Train and use syntax-aware models of sentences and sentence pairs.

  depcnn --config=NAME_OR_FILE[:RECIPE] [--config.KEY=VALUE ...] [--workdir=DIR]
      Train, select on dev, score test once, and save the model. Run it again to resume.
  depcnn prepare --config=...
      Fill the cache, so that training needs no network, parser, vectors or data files.
  depcnn compare --config=... --vary=KEY=A,B [--vary=...] [--seeds=N] [--workdir=DIR]
      Run a grid over seeds or folds, and test the differences. Run it again to resume.
  depcnn predict --model=DIR --input=FILE [--output=FILE] [--min_confidence=P] [--top=K]
      Write a line of JSON, or a row of CSV, for each text or pair.
  depcnn evaluate --model=DIR --input=FILE
      Score a labelled file.
  depcnn explain --model=DIR --input=FILE --output=FILE.html
      Show each text's tree, and what each word adds to its prediction.
  depcnn answer --faq=FILE --input=FILE [--model=DIR] [--classifier=DIR] [--output=FILE]
      Find the solved question, and its answer, for each new one.
  depcnn dedupe --input=FILE [--model=DIR] [--output=FILE]
      Group a file's duplicates.

Configs for your own files: classify, multilabel, regress, and for pairs of texts duplicates, rank,
  pair_classify, pair_regress; for trees with a class on every node, classify_nodes.
Others: quickstart, sst5, sst5_nodes, sst2, trec, mr, cr, mpqa, quora, trecqa,
  sick_entailment, sick_relatedness, kuake_qic, covid_pairs.
Recipes: blend (the default for your own texts), soft_match (for duplicates and rank), pair_blend
  (for other pairs), depcnn (for the papers' sets), best, cnn, dtbcnn, ctbcnn, recursive.
Baselines, as recipes: average, rnn, gru, lstm, bilstm, tree_lstm, svm, svm_tags, svm_tfidf,
  svm_chars, naive_bayes, paragraph_vectors, word_count, svm_questions, max_tdnn, dcnn, adasent,
  mv_rnn, rntn, deep_recursive, binary_tree_lstm.
Start with `depcnn --config=classify --config.data.train=FILE`, or `depcnn --config=quickstart`.
"""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence

from absl import flags

from depcnn_jax.errors import UserError, brief, check_choice

_FLAGS = {
    "config": "a config file or a shipped config's name, with an optional :RECIPE",
    "workdir": "the run's folder (default: one under runs/, named after the config)",
    "distributed": "trains as one of the processes of a Slurm, MPI or TPU job",
    "coordinator": "the first process's HOST:PORT, where no scheduler gives it",
    "processes": "the number of processes that train together, likewise",
    "process_id": "this one's number, from 0, likewise",
    "gpus": "this one's GPUs, as in 0,1, where several processes share a host",
    "deterministic": "makes a GPU add in a fixed order, so that runs repeat bit for bit",
    "vary": "recipe, config or a config key, and its values; the first --vary is the one tested",
    "seeds": "the number of seeds for each cell (default: 5, or 1 with folds)",
    "score": "the scores to compare, of those that train.goal could name (default: the main one)",
    "part": "dev compares on dev, and does not score test (default: test)",
    "trials": "tries this many random combinations on dev; a value may be log(A,B) or uniform(A,B)",
    "search_seed": "fixes those combinations (default: 0)",
    "shard": "I/N does only this share of the runs, as task I of a job array, from 0",
    "report_only": "checks the grid and reports on its finished runs, and trains nothing",
    "model": "a saved model's folder, or the workdir that holds it",
    "input": "a table, CoNLL-U, bracketed trees or plain lines; - is standard input",
    "output": "the file to write (default: standard output)",
    "output_format": "jsonl, csv or tsv; for explain html, json or jsonl (default: by extension)",
    "tree_stats": "adds each text's length in words, and the depth of its tree",
    "min_confidence": "gives no prediction where no class is this likely (default: 0)",
    "min_familiarity": "nor for strange texts; 0.05 turns away about 5% of those like training's",
    "parser": "replaces the model's own: stanza:en, spacy:NAME_OR_FOLDER, given or chain",
    "format": "csv, raw_tsv, jsonl, json, xlsx, parquet, conllu, trees or lines",
    "sheet": "the sheet of a workbook (default: the one that has the columns)",
    "encoding": "the input's encoding (default: utf-8)",
    "faq": "a table of solved questions, with the columns question and answer",
    "classifier": "a saved model of question types, which narrows the search",
    "top": "the most probabilities to give (default: all), or solved questions (default: 3)",
    "threshold": "the least score of a match, from 0 to 1 (default: the model's own, if any)",
    "plugin": "a Python file to run first, with your own encoder, task, loss or optimiser",
}
_TYPES: dict[str, Callable] = {
    **dict.fromkeys(
        ["distributed", "report_only", "deterministic", "tree_stats"], flags.DEFINE_boolean
    ),
    **dict.fromkeys(["vary", "plugin"], flags.DEFINE_multi_string),
    **dict.fromkeys(
        ["top", "seeds", "trials", "search_seed", "processes", "process_id"], flags.DEFINE_integer
    ),
    **dict.fromkeys(["threshold", "min_confidence", "min_familiarity"], flags.DEFINE_float),
}
_READING = ["parser", "format", "encoding", "sheet", "text_column"]
_EXAMPLES = [f"{role}_column" for role in ("text1", "text2", "query", "candidate", "label", "id")]
_SOLVED = ["question_column", "answer_column", "format", "encoding", "sheet"]
_FLAGS |= {
    flag: f"names the column to read as {flag.removesuffix('_column')}"
    for flag in ("text_column", *_EXAMPLES)
}
_FLAGS |= {f"faq_{name}": f"the {name.replace('_', ' ')} of --faq" for name in _SOLVED}
_ALWAYS = ("plugin", "deterministic")
# Each command's required flags, and its optional ones.
_COMMANDS = {
    "train": (
        ["config"],
        ["workdir", "distributed", "coordinator", "processes", "process_id", "gpus"],
    ),
    "prepare": (["config"], []),
    "compare": (
        [],
        [
            "config",
            "vary",
            "seeds",
            "workdir",
            "score",
            "part",
            "shard",
            "report_only",
            "trials",
            "search_seed",
        ],
    ),
    "predict": (
        ["model", "input"],
        [
            "output",
            "output_format",
            "min_confidence",
            "min_familiarity",
            "top",
            "tree_stats",
            *_READING,
            *_EXAMPLES,
        ],
    ),
    "explain": (["model", "input", "output"], ["output_format", *_READING, *_EXAMPLES]),
    "evaluate": (["model", "input"], [*_READING, *_EXAMPLES]),
    "answer": (
        ["faq", "input"],
        [
            "model",
            "output",
            "classifier",
            "top",
            "threshold",
            *_READING,
            *(f"faq_{n}" for n in _SOLVED),
        ],
    ),
    "dedupe": (["input"], ["model", "output", "threshold", *_READING]),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status."""
    log = logging.getLogger("depcnn_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has all that it wants, as with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        log.error("error: %s", error)
        return 1
    except OSError as error:
        log.error("error: %s; check the path, its permissions and the free space", brief(error))
        return 1
    except KeyboardInterrupt:
        log.error("interrupted")
        return 130
    return 0


def _run(arguments: Sequence[str]) -> None:
    if not arguments or {"-h", "--help", "--helpshort", "--helpfull"} & set(arguments):
        print(__doc__, *(f"  --{name:<21}{text}" for name, text in _FLAGS.items()), sep="\n")
        return
    command, options = _parse(arguments)
    gc.set_threshold(100_000)  # At the default, collecting takes a tenth of the imports' time.
    from depcnn_jax import commands  # Imports JAX, which a mistyped flag need not wait for.

    commands.run(command, options)


def _parse(arguments: Sequence[str]) -> tuple[str, dict]:
    """Returns the command and its flags. The `--config.KEY` arguments are under `changes`."""
    values = flags.FlagValues()
    for name, text in _FLAGS.items():
        _TYPES.get(name, flags.DEFINE_string)(name, None, text, flag_values=values)
    try:
        rest = values(["depcnn", *arguments], known_only=True)[1:]
    except flags.Error as error:
        raise UserError(f"{brief(error)}; see --help") from None
    command = rest.pop(0) if rest and not rest[0].startswith("-") else "train"
    check_choice("command", command, _COMMANDS)

    required, optional = _COMMANDS[command]
    if values["model"].value == "":  # As from a variable that is not set.
        raise UserError(f"--model is empty; name {_FLAGS['model']}")
    options = {name: v for name, v in values.flag_values_dict().items() if v not in (None, "")}
    takes_overrides = "config" in (*required, *optional)
    others = [
        argument.partition("=")[0]
        for argument in rest
        if not takes_overrides
        or (argument.startswith("--") and not argument.startswith(("--config.", "--noconfig.")))
    ]
    for flag in [*others, *(f"--{name}" for name in options)]:
        if takes_overrides and flag in ("--parser", "--vectors", "--seed"):
            raise UserError(f"{command} takes no {flag}; use --config.{flag[2:]}")
        check_choice(f"{command} flag", flag, [f"--{n}" for n in (*required, *optional, *_ALWAYS)])
    for name in required:
        if name not in options:
            raise UserError(f"{command} needs --{name}: {_FLAGS[name]}")
    return command, options | ({"changes": _changes(rest)} if takes_overrides else {})


def _changes(arguments: list[str]) -> dict[str, str | bool]:
    """Reads `--config.KEY=VALUE`, and absl's other forms: with a space, bare, or `--noconfig`."""
    changes, rest = dict[str, str | bool](), list(arguments)
    while rest:
        if not (argument := rest.pop(0)).startswith("--"):
            raise UserError(f"unexpected argument {argument!r}; write --config.KEY=VALUE")
        flag, equals, value = argument.partition("=")
        key, is_bare = flag.partition(".")[2], not rest or rest[0].startswith("--")
        if flag.startswith("--no"):
            changes[key] = False
        else:
            changes[key] = value if equals else is_bare or rest.pop(0)
    return changes


if __name__ == "__main__":
    sys.exit(main())
