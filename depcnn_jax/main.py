"""The command line: reads the flags, sets the process up, and runs one of `commands.py`."""

import atexit
import contextlib
import gc
import inspect
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from depcnn_jax.commands import COMMANDS, EVERY_COMMAND, FLAGS, JOINING, Command
from depcnn_jax.support.errors import brief
from depcnn_jax.support.gpus import DETERMINISTIC, add_xla_flag
from depcnn_jax.trees.errors import UserError, check_choice

_INTRODUCTION = "Train and use syntax-aware models of sentences and sentence pairs.\n"
_CONFIGS_AND_RECIPES = """
Configs for your own files: classify, multilabel, regress, and for pairs of texts duplicates, rank,
  pair_classify, pair_regress; for trees with a class on every node, classify_nodes; for texts with
  one or two marked spans, classify_spans.
Others: quickstart, sst5, sst5_nodes, sst2, trec, mr, cr, mpqa, quora, trecqa,
  sick_entailment, sick_relatedness, semeval2010, mams, kuake_qic, covid_pairs.
Recipes: blend (the default for your own texts), soft_match (for duplicates and rank), pair_blend
  (for other pairs), depcnn (for the papers' sets), best, transformer (pretrained, and fine-tuned),
  cnn, dtbcnn, ctbcnn, recursive.
Baselines, as recipes: average, rnn, gru, lstm, bilstm, tree_lstm, svm, svm_tags, svm_tfidf,
  svm_chars, naive_bayes, paragraph_vectors, word_count, svm_questions, max_tdnn, dcnn, adasent,
  mv_rnn, rntn, deep_recursive, binary_tree_lstm.
Start with `depcnn --config=classify --config.data.train=FILE`, or `depcnn --config=quickstart`.
"""
_NEED_JAX = {"changes", "model", "classifier", "reranker", "plugin"}  # `changes` is a config's.
_DEFINERS: dict[type, Callable] = {
    str: flags.DEFINE_string,
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    list: flags.DEFINE_multi_string,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status."""
    log = logging.getLogger("depcnn_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    arguments = sys.argv[1:] if argv is None else argv
    status = None
    try:
        if not arguments or {"-h", "--help", "--helpshort", "--helpfull"} & set(arguments):
            print(help_text())
        else:
            status = _run(*_parse(arguments))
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
    return status or 0


def help_text() -> str:
    usages = (inspect.getdoc(command.run) or "" for command in COMMANDS.values())
    lines = [_INTRODUCTION, *("  " + usage.replace("\n", "\n      ") for usage in usages)]
    lines += [_CONFIGS_AND_RECIPES, *(f"  --{name:<21}{text}" for name, (_, text) in FLAGS.items())]
    return "\n".join(lines)


def _parse(arguments: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """Returns the command and its flags. The `--config.KEY` arguments are under `changes`."""
    values = flags.FlagValues()
    for flag, (kind, text) in FLAGS.items():
        _DEFINERS[kind](flag, None, text, flag_values=values)
    try:
        rest = values(["depcnn", *arguments], known_only=True)[1:]
    except flags.Error as error:
        raise UserError(f"{brief(error)}; see --help") from None
    name = rest.pop(0) if rest and not rest[0].startswith("-") else "train"
    check_choice("command", name, COMMANDS)
    for flag in ("model", "against"):
        if values[flag].value == "":  # As from a variable that is not set.
            raise UserError(f"--{flag} is empty; name {FLAGS[flag][1]}")

    command = COMMANDS[name]
    allowed = [f"--{flag}" for flag in (*command.required, *command.optional, *EVERY_COMMAND)]
    options = {flag: v for flag, v in values.flag_values_dict().items() if v not in (None, "")}
    takes_config, unknown = "--config" in allowed, rest
    if takes_config:  # Then `_changes` reads the overrides, and the values that follow them.
        unknown = [a for a in rest if a.startswith("--")]
        unknown = [a for a in unknown if not a.startswith(("--config.", "--noconfig."))]
    for flag in [*(a.partition("=")[0] for a in unknown), *(f"--{flag}" for flag in options)]:
        if takes_config and flag in ("--parser", "--vectors", "--seed"):
            raise UserError(f"{name} takes no {flag}; use --config.{flag[2:]}")
        check_choice(f"{name} flag", flag, allowed)
    for flag in command.required:
        if flag not in options:
            raise UserError(f"{name} needs --{flag}: {FLAGS[flag][1]}")
    return command, options | ({"changes": _changes(rest)} if takes_config else {})


def _changes(arguments: list[str]) -> dict[str, str | bool]:
    """Reads `--config.KEY=VALUE`, and absl's other forms: with a space, bare, or `--noconfig`."""
    changes, rest = dict[str, str | bool](), list(arguments)
    while rest:
        if not (argument := rest.pop(0)).startswith("--"):
            raise UserError(f"unexpected argument {argument!r}; write --config.KEY=VALUE")
        flag, equals, value = argument.partition("=")
        key = flag.partition(".")[2]
        if flag.startswith("--no"):
            changes[key] = False
        elif equals:
            changes[key] = value
        elif rest and not rest[0].startswith("--"):
            changes[key] = rest.pop(0)
        else:
            changes[key] = True
    return changes


def _run(command: Command, options: dict[str, Any]) -> int | None:
    gc.set_threshold(100_000)  # At the default, collecting takes a tenth of the imports' time.
    atexit.register(gc.freeze)  # The last collections would take half a second, to no end.
    # After each product, OpenBLAS's idle threads would spin on the cores that JAX needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if isinstance(sys.stdout, io.TextIOWrapper):  # The same bytes as in a file, and each line now.
        sys.stdout.reconfigure(encoding="utf-8", newline="", line_buffering=True)
    if not sys.stderr.isatty():  # A log gets plain lines, from the transformer too.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if options.pop("deterministic", False):
        add_xla_flag(DETERMINISTIC)
    if _NEED_JAX.isdisjoint(options):
        return command.run(**options)

    from depcnn_jax.experiments.config.loading import run_file  # These import JAX.
    from depcnn_jax.support import hosts

    distributed, *place = (options.pop(flag, None) for flag in JOINING)
    *address, gpus = place
    is_alone = not distributed and all(value is None for value in address)
    if is_alone and gpus:
        raise UserError("--gpus is for a job of several processes; set CUDA_VISIBLE_DEVICES")
    with contextlib.nullcontext() if is_alone else hosts.joined(*place):
        for plugin in filter(None, options.pop("plugin", ())):
            run_file(Path(plugin).expanduser())
        _keep_compiled_programs()
        return command.run(**options)


def _keep_compiled_programs() -> None:
    """This only saves time, so a cache that is read-only or full stops no command."""
    import jax

    from depcnn_jax.support.storage import cache_dir

    if jax.config.values["jax_compilation_cache_dir"]:
        return
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(UserError):
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


if __name__ == "__main__":
    sys.exit(main())
