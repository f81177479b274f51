"""A comparison's `results.json` as tables in Markdown, LaTeX and CSV."""

import csv
import io
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from depcnn_jax.inputs.files.outputs import as_text
from depcnn_jax.settings import as_tuples

Results = Mapping[str, Any]

_MARKUP = re.compile(r"[\\`*<>\[\]|&~$]|\b_|_\b")
_TEX = {c: "\\" + c for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",  # At the start of a row, this and * would be read as options of the line break.
    "*": "{*}",
    "±": r"$\pm$",
}


def points(summary: Mapping[str, Any] | None) -> str:
    """Shows a mean and its spread in percent."""
    if not summary:
        return ""
    spread = "" if summary["spread"] is None else f" ± {100 * summary['spread']:.1f}"
    return f"{100 * summary['mean']:.1f}{spread}"


def lead(difference: Mapping[str, Any]) -> str:
    """Shows a difference and its interval in points."""
    if "mean" not in difference:
        return ""
    ends = [f"{100 * end:+.1f}" for end in difference["interval"] or ()]
    return f"{100 * difference['mean']:+.1f}" + (f" ({' to '.join(ends)})" if ends else "")


def run_count(cell: Mapping[str, Any]) -> str:
    done, failed = len(cell["runs"]), len(cell["failures"])
    if not done and not failed:
        return "not run"
    of = f" of {cell['planned']}" if done < cell["planned"] else ""
    return f"{done}{of}" + (f", {failed} failed" if failed else "")


def parameter_count(cell: Mapping[str, Any]) -> str:
    """Shows the first run's count. Any trained word vectors come after a plus."""
    counts: dict = next((run["parameters"] for run in cell["runs"] if "parameters" in run), {})
    return " + ".join(f"{count:,}" for count in counts.values() if count)


def table(results: Results) -> list[list[str]]:
    """Returns the header, and a row for each score of each cell."""
    cells, scores = results["cells"], results["scores"]
    parts = list(dict.fromkeys(["dev", results["part"]]))
    names_scores = len(scores) > 1
    has_differences = any("difference" in cell for cell in cells)

    header = [*cells[0]["values"], "runs", "parameters"]
    if names_scores:
        header.append("score")
    header += [*parts, "95% interval"]
    if has_differences:
        header += ["difference", "p", "verdict"]

    rows = [header]
    for score, cell in itertools.product(scores, cells):
        row = [*names(cell), run_count(cell), parameter_count(cell)]
        if names_scores:
            row.append(score)
        row += [points(cell[part].get(score)) for part in parts]
        ends = cell[parts[-1]].get(score, {}).get("interval") or ()
        row.append(" to ".join(f"{100 * end:.1f}" for end in ends))
        if has_differences:
            difference = cell.get("differences", {}).get(score, {})
            p_value = f"{difference['p_holm']:.2g}" if "p_holm" in difference else ""
            row += [lead(difference), p_value, _verdict(difference, cells)]
        rows.append(row)
    return rows


def tables(results: Results) -> list[list[list[str]]]:
    """Returns that table, and one of the other settings in which its rows differ, if they do."""
    cells = results["cells"]
    if not any(cell["other_settings"] for cell in cells):
        return [table(results)]
    rows = [[*cells[0]["values"], "other settings that differ"]]
    for cell in cells:
        others = (f"{key}={as_tuples(value)}" for key, value in cell["other_settings"].items())
        rows.append([*names(cell), ", ".join(others)])
    return [table(results), rows]


def tidy_csv(results: Results) -> str:
    """Returns a row for each run, with the settings that differ and every score."""
    rows = []
    for cell in results["cells"]:
        for run in cell["runs"]:
            row = cell["values"] | {k: as_tuples(v) for k, v in cell["other_settings"].items()}
            row |= {key: run.get(key) for key in ("run", "seed", "fold", "epoch")}
            for group in ("parameters", "dev", "test"):
                row |= {f"{group}_{name}": value for name, value in run.get(group, {}).items()}
            rows.append(row)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    lines = [columns, *(map(row.get, columns) for row in rows)] if rows else []
    csv.writer(text, lineterminator="\n").writerows(map(as_text, line) for line in lines)
    return text.getvalue()


def notes(results: Results) -> list[str]:
    cells = results["cells"]
    differences = [
        difference for cell in cells for difference in cell.get("differences", {}).values()
    ]
    lines = [
        f"The score is {' or '.join(results['scores'])} in percent, as mean ± standard deviation."
    ]
    warnings = (run["warning"] for cell in cells for run in cell["runs"] if "warning" in run)
    lines += dict.fromkeys(warnings)
    others = {(key, str(value)) for cell in cells for key, value in cell["other_settings"].items()}
    if len(others) > len(dict(others)):  # The fields of only one encoder are part of that model.
        lines.append("The rows differ in other settings too, and a lead may come from any of them.")
    if any(" + " in parameter_count(cell) for cell in cells):
        lines.append("The parameters after a plus are trained word vectors.")
    lines.append("A score's own interval covers the luck of the seeds or folds, on these examples.")
    if any(difference["p"] is not None for difference in differences):
        tests = "a t-test paired by seed or fold, which takes the examples as given"
        if any("bootstrap" in difference for difference in differences):
            tests = "the strictest of the paired tests over seeds or folds and over examples"
            if len(results["scores"]) > 1:
                tests += " (the main score alone has the latter)"
        if len(differences) > 1:
            tests += f", with Holm's correction for {len(differences)} comparisons"
        lines.append(f"On {results['part']}, p is from {tests}.")
    if results["best_on_dev"] is not None:
        values = cells[results["best_on_dev"]]["values"]
        lines.append(f"Best on dev: {', '.join(map('='.join, values.items()))}.")
    if stale := sum(cell["from_other_code"] for cell in cells):
        lines.append(f"{stale} of the runs are from other code than this, {results['source']}.")
    origins = (
        origin for cell in cells for run in cell["runs"] for origin in run.get("provenance", ())
    )
    backends = sorted({origin["backend"] for origin in origins} - {None})
    if len(backends) > 1:
        lines.append(f"The runs are from several backends: {', '.join(backends)}.")
    causes = {cause: run for cell in cells for run, cause in reversed(cell["failures"].items())}
    return lines + [f"{run} failed: {cause}" for cause, run in causes.items()]


def markdown(results: Results) -> str:
    def escape(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))

    lines = []
    for plain_rows in tables(results):
        rows = [list(map(escape, row)) for row in plain_rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines += [*(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows), ""]
    return "\n".join([*lines, *map(escape, notes(results)), ""])


def latex(results: Results) -> str:
    """Returns a `tabular` for each table, which needs no package, with the notes as comments."""

    def line(row: Sequence[str]) -> str:
        cells = (" ".join(cell.split()).translate(str.maketrans(_TEX)) for cell in row)
        return " & ".join(re.sub(r"(?<![\w.-])-(?=\d)", "$-$", cell) for cell in cells) + r" \\"

    lines = [f"% {' '.join(note.split())}" for note in notes(results)]
    for number, (header, *rows) in enumerate(tables(results)):
        columns = "l" * (len(header) - 1) + (r"p{0.6\linewidth}" if number else "l")
        body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""]
    return "\n".join(lines)


def names(cell: Mapping[str, Any]) -> list[str]:
    return [value or "(default)" for value in cell["values"].values()]


def _verdict(difference: Mapping[str, Any], cells: Sequence[Mapping[str, Any]]) -> str:
    verdict = difference.get("verdict", "")
    if verdict not in ("better", "worse", "could be chance"):
        return verdict
    other = names(cells[difference["against"]])[0]
    if verdict == "could be chance":
        return f"not told apart from {other}"
    return f"{verdict} than {other}"
