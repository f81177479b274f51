"""`python -m NAME`: a line of JSON for each line of text."""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from depcnn_jax.inference.predictor import ResultOptions
from depcnn_jax.inference.runtime.loading import ExportedModel
from depcnn_jax.inference.spans.terms import Terms
from depcnn_jax.inputs.text.lines import decode_lines, open_bytes, suffix, would_wait
from depcnn_jax.support.errors import located
from depcnn_jax.support.json_text import json_line
from depcnn_jax.trees.errors import UserError

_ENCODINGS = "name its encoding, as in --encoding=utf-16 or --encoding=cp1252"
_TABLES = (".csv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".json")
_TREES = (".conllu", ".trees", ".ptb", ".mrg")
_ONLY_LINES = (
    "this command reads one text a line; give it the texts alone, or use `depcnn predict`, which "
    "reads tables"
)


def main(model: ExportedModel, name: str) -> int:
    """Returns the exit status."""
    flags = vars(_flags(name).parse_args())
    path, encoding, is_json = (flags.pop(flag) for flag in ("input", "encoding", "jsonl"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="", line_buffering=True)
    try:
        if flags["terms"] is not None:
            flags["terms"] = _terms(flags["terms"], encoding)
        model.check(options := ResultOptions(**flags))
        is_for_pairs = model.fitted_task.is_for_pairs()
        _check_name(path, is_json, is_for_pairs)
        lines = _lines(path, encoding)
        if not is_json:
            lines = _with_no_header(lines, model.fitted_task.roles)
        values = _values(lines, is_json, is_for_pairs)
        for result in model.stream(
            model.examples(values, "line"), options, lambda: would_wait(path)
        ):
            sys.stdout.write(json_line(result))
    except BrokenPipeError:  # The reader has all that it wants, as with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _flags(name: str) -> argparse.ArgumentParser:
    about = "Writes a line of JSON for each line of text. A pair has a tab between its texts."
    flags = argparse.ArgumentParser(f"python -m {name}", description=about)
    add = flags.add_argument
    add("--input", default="-", help="the file to read (default: standard input)")
    add("--encoding", default="utf-8", help="its encoding (default: utf-8)")
    add("--jsonl", action="store_true", help="each line is JSON: a string, a tree, or a pair")
    add("--min_confidence", type=float, default=0.0, help="no prediction below this confidence")
    add("--min_familiarity", type=float, default=0.0, help="nor below this familiarity")
    add("--top", type=int, help="the most probabilities to give (default: all)")
    add("--tree_stats", action="store_true", help="adds each text's length and depth")
    add("--model_id", action="store_true", help="adds the model's id to each result")
    add("--terms", help="a file with a term on each line, for a model of spans to look for")
    return flags


def _terms(path: str, encoding: str) -> Terms:
    if suffix(path) in (*_TABLES, ".tsv", ".jsonl", ".ndjson"):
        raise UserError(f"{path} is a {suffix(path)} file; give --terms one term a line")
    try:
        terms = list(_lines(path, "utf-8"))
    except UserError:  # --encoding is the input's, and this file's only if it is not UTF-8.
        terms = list(_lines(path, encoding))
    with located(path):
        return Terms(terms)


def _check_name(path: str, is_json: bool, is_for_pairs: bool) -> None:
    extension = suffix(path)
    if extension in (".jsonl", ".ndjson") and not is_json:
        raise UserError(f"{path} holds JSON, and this command reads one text a line; add --jsonl")
    if extension in _TABLES + _TREES or (extension == ".tsv" and not is_for_pairs):
        raise UserError(f"{path} is a {extension} file, and {_ONLY_LINES}")


def _with_no_header(lines: Iterable[str], roles: Sequence[str]) -> Iterator[str]:
    """Refuses a table whose name does not give it away, as on standard input."""
    for number, line in enumerate(lines, 1):
        if number == 1:
            names = [name.strip('"') for name in re.split("[,;\t|]", line.casefold())]
            if len(names) > 1 and set(roles) <= set(names) and not names[1].startswith(" "):
                raise UserError(f"line 1 is the header of a table, and {_ONLY_LINES}")
        yield line


def _lines(path: str, encoding: str) -> Iterator[str]:
    with open_bytes(path) as file:
        name = "standard input" if path == "-" else path
        yield from (line.rstrip("\r\n") for line in decode_lines(file, name, encoding, _ENCODINGS))


def _values(lines: Iterable[str], is_json: bool, is_for_pairs: bool) -> Iterator[Any]:
    """A blank line is an empty text or pair, so that every line has its result."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            yield ("", "") if is_for_pairs else ""
        elif is_json:
            try:
                yield json.loads(line)
            except (ValueError, RecursionError):
                raise UserError(
                    f"line {number} is not JSON; leave out --jsonl for plain text"
                ) from None
        elif is_for_pairs and line.count("\t") != 1:
            raise UserError(
                f"line {number} is no pair; put one tab between its texts, or use --jsonl"
            )
        else:
            yield line.split("\t") if is_for_pairs else line
