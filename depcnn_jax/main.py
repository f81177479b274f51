"""Train and use syntax-aware sentence classifiers.

  depcnn --config=NAME_OR_FILE[:RECIPE] [--config.KEY=VALUE ...] [--workdir=DIR]
      Train, select on dev, score test once, and save the model.
  depcnn prepare --config=...
      Download, parse and index vectors, so that training needs no network or parser.
  depcnn predict --model=DIR --input=FILE [--output=FILE]
      Write a line of JSON for each text.
  depcnn evaluate --model=DIR --input=FILE
      Score a labelled file.

Configs: quickstart, sst5, sst2, trec, mr, cr, mpqa, and classify for your own file.
Recipes: depcnn (the default), cnn, dtbcnn, ctbcnn, recursive.
Start with `depcnn --config=quickstart`.
"""

import logging
import os
import sys
from collections.abc import Sequence

from absl import flags

from depcnn_jax.errors import UserError, brief, check_choice

_FLAGS = {
    "config": "a config file or a shipped config's name, with an optional :RECIPE",
    "workdir": "the run's folder (default: one under runs/, named after the config)",
    "model": "a saved model's folder, or the workdir that holds it",
    "input": "a .csv, .tsv, .jsonl, .json, .conllu, .trees or .txt file; - is standard input",
    "output": "the JSON Lines file to write (default: standard output)",
    "parser": "replaces the model's own: stanza:en, spacy:NAME_OR_FOLDER, given or chain",
    "format": "csv, raw_tsv, jsonl, json, conllu, trees or lines (default: by extension)",
    "encoding": "the input's encoding (default: utf-8)",
    "text_column": "the input's column of texts (default: text)",
    "label_column": "the input's column of labels (default: label)",
    "plugin": "a Python file to run first, which registers an encoder of your own",
}
_READING = ["parser", "format", "encoding", "text_column", "label_column"]
# Each command's required flags, and its optional ones.
_COMMANDS = {
    "train": (["config"], ["workdir"]),
    "prepare": (["config"], []),
    "predict": (["model", "input"], ["output", *_READING]),
    "evaluate": (["model", "input"], _READING),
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
        print(__doc__, *(f"  --{name:<14}{text}" for name, text in _FLAGS.items()), sep="\n")
        return
    command, options = _parse(arguments)
    from depcnn_jax import commands  # Imports JAX, which a mistyped flag need not wait for.

    commands.run(command, options)


def _parse(arguments: Sequence[str]) -> tuple[str, dict]:
    """Returns the command and its flags. The `--config.KEY` arguments are under `overrides`."""
    values = flags.FlagValues()
    for name, text in _FLAGS.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    try:
        rest = values(["depcnn", *arguments], known_only=True)[1:]
    except flags.Error as error:
        raise UserError(f"{brief(error)}; see --help") from None
    command = rest.pop(0) if rest and not rest[0].startswith("-") else "train"
    check_choice("command", command, _COMMANDS)

    required, optional = _COMMANDS[command]
    options = {name: value for name, value in values.flag_values_dict().items() if value}
    takes_overrides = "config" in required
    others = [
        argument.partition("=")[0]
        for argument in rest
        if not takes_overrides
        or (argument.startswith("--") and not argument.startswith(("--config.", "--noconfig.")))
    ]
    for flag in [*others, *(f"--{name}" for name in options)]:
        if takes_overrides and flag in ("--parser", "--vectors", "--seed"):
            raise UserError(f"{command} takes no {flag}; use --config.{flag[2:]}")
        check_choice(f"{command} flag", flag, [f"--{n}" for n in (*required, *optional, "plugin")])
    for name in required:
        if name not in options:
            raise UserError(f"{command} needs --{name}: {_FLAGS[name]}")
    return command, options | ({"overrides": rest} if takes_overrides else {})


if __name__ == "__main__":
    sys.exit(main())
