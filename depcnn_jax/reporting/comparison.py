"""A comparison's `results.json` as a table in Markdown and LaTeX, and as a page."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from depcnn_jax.reporting.pages import render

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


def table(results: Results) -> list[list[str]]:
    """Returns the header, and a row for each cell."""
    cells, score = results["cells"], results["score"]
    parts = list(dict.fromkeys(["dev", results["part"]]))
    rows = [[*cells[0]["values"], "runs", *parts, "95% interval", "difference", "p", "verdict"]]
    for cell in cells:
        ends = cell[parts[-1]].get(score, {}).get("interval") or ()
        row = [*_names(cell), run_count(cell)]
        row += [points(cell[part].get(score)) for part in parts]
        row += [" to ".join(f"{100 * min(max(end, 0), 1):.1f}" for end in ends)]
        found = cell.get("difference", {})
        p_value = f"{found['p_holm']:.2g}" if "p_holm" in found else ""
        rows.append([*row, lead(found), p_value, _verdict(found, cells)])
    return rows if any("difference" in cell for cell in cells) else [row[:-3] for row in rows]


def notes(results: Results) -> list[str]:
    cells = results["cells"]
    differences = [cell["difference"] for cell in cells if "difference" in cell]
    lines = [f"The score is {results['score']} in percent, as mean ± standard deviation."]
    lines.append("A score's own interval covers the luck of the seeds or folds, on these examples.")
    if any(found["p"] is not None for found in differences):
        tests = "a t-test paired by seed or fold, which takes the examples as given"
        if any("bootstrap" in found for found in differences):
            tests = "the strictest of the paired tests over seeds or folds and over examples"
        many = f", with Holm's correction for {len(differences)} comparisons"
        lines.append(f"On {results['part']}, p is from {tests}{many * (len(differences) > 1)}.")
    if results["best_on_dev"] is not None:
        values = cells[results["best_on_dev"]]["values"]
        lines.append(f"Best on dev: {', '.join(map('='.join, values.items()))}.")
    if stale := sum(cell["from_other_code"] for cell in cells):
        lines.append(f"{stale} of the runs are from other code than this, {results['source']}.")
    origins = (
        origin for cell in cells for run in cell["runs"] for origin in run.get("provenance", ())
    )
    if len(backends := sorted({origin["backend"] for origin in origins} - {None})) > 1:
        lines.append(f"The runs are from several backends: {', '.join(backends)}.")
    causes = {cause: run for cell in cells for run, cause in reversed(cell["failures"].items())}
    return lines + [f"{run} failed: {cause}" for cause, run in causes.items()]


def markdown(results: Results) -> str:
    def escape(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))

    rows = [list(map(escape, row)) for row in table(results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    return "\n".join([*lines, "", *map(escape, notes(results)), ""])


def latex(results: Results) -> str:
    """Returns a `tabular` that needs no package, with the notes as comments."""

    def line(row: Sequence[str]) -> str:
        cells = (" ".join(cell.split()).translate(str.maketrans(_TEX)) for cell in row)
        return " & ".join(re.sub(r"(?<![\w.-])-(?=\d)", "$-$", cell) for cell in cells) + r" \\"

    header, *rows = table(results)
    body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
    comments = (f"% {' '.join(note.split())}" for note in notes(results))
    begin = rf"\begin{{tabular}}{{{'l' * len(header)}}}"
    return "\n".join([*comments, begin, *body, r"\end{tabular}", ""])


def page(results: Results) -> str:
    score, part = results["score"], results["part"]
    strips = [
        {
            "name": ", ".join(_names(cell)),
            "runs": [(100 * run[part][score], run["run"]) for run in cell["runs"]],
            "mean": 100 * cell[part][score]["mean"] if cell["runs"] else None,
        }
        for cell in results["cells"]
    ]
    header, *rows = table(results)
    values = {"header": header, "rows": rows, "notes": notes(results), "strips": strips}
    return render("comparison.html", score=score, part=part, **values)


def _names(cell: Mapping[str, Any]) -> list[str]:
    return [value or "(default)" for value in cell["values"].values()]


def _verdict(difference: Mapping[str, Any], cells: Sequence[Mapping[str, Any]]) -> str:
    if (verdict := difference.get("verdict", "")) not in ("better", "worse", "could be chance"):
        return verdict
    other = _names(cells[difference["against"]])[0]
    return f"not told apart from {other}" if " " in verdict else f"{verdict} than {other}"
