"""The tables of docs/speed.md and docs/serving.md."""

from typing import Any

from tables.cells import Rows, result, table


def benchmark_rows() -> dict[str, dict[str, Any]]:
    return result("benchmark")["rows"]


def side_by_side(file: str) -> Rows:
    yield "row", "seconds", "PyTorch's", "ratio", "its fastest settings"
    for name, row in result(file)["rows"].items():
        ours, pytorch = row["ours"], row["pytorch"]
        times = f"{ours['seconds']:.2f}", f"{pytorch['seconds']:.2f}"
        yield f"`{name}`", *times, f"**{pytorch['ratio']:.1f}**", pytorch["settings"]


@table
def against_pytorch() -> Rows:
    return side_by_side("benchmark")


@table
def without_bfloat16() -> Rows:
    return side_by_side("benchmark-no-bfloat16")


@table
def starts_and_memory() -> Rows:
    yield "row", "cold start", "warm start", "PyTorch's", "peak GB", "PyTorch's", "FLOP utilization"
    for name, row in benchmark_rows().items():
        ours, pytorch = row["ours"], row["pytorch"]
        starts = (f"{s:.1f}" for s in (ours["cold_start"], ours["warm_start"], pytorch["start"]))
        peaks = (f"{side['peak_gb']:.2f}" for side in (ours, pytorch))
        yield f"`{name}`", *starts, *peaks, f"{ours['flop_utilization']:.0%}"


@table
def commands() -> Rows:
    small, large = ("empty", "warm", "python"), ("large", "large_python")
    yield "row", "data", "rows", "empty cache", "warm", "Python", "rows", "shell", "Python"
    for name, row in result("commands").items():
        line, cells = [f"`{name}`", row["data"]], row["cells"]
        for size in (small, large):
            line.append(f"{cells[size[0]]['rows']:,}" if size[0] in cells else "")
            line += [f"{cells[key]['seconds']:.1f}" if key in cells else "" for key in size]
        yield line


def sides_of(file: str) -> Rows:
    columns = {
        "model MB": ("model, MB", ",.0f"),
        "installed MB": ("installed, MB", ",.0f"),
        "accuracy": ("accuracy", ".1f"),
        "peak MB": ("peak memory, MB", ",.0f"),
        "texts a second": ("texts a second", ",.0f"),
        "one text, ms": ("one text, ms", ".2f"),
        "first answer, s": ("first answer, s", ".2f"),
    }
    yield "", *(title for title, _ in columns.values())
    for name, side in result(file)["sides"].items():
        side = side | {"texts a second": round(side["texts a second"], -1)}
        yield name, *(format(side[key], form) for key, (_, form) in columns.items())


@table
def exports() -> Rows:
    return sides_of("export")


@table
def transformer_exports() -> Rows:
    return sides_of("export-minilm")
