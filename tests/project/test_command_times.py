"""The benchmark of whole commands."""

import measure_commands
from helpers import json_lines

from depcnn_jax.experiments.jobs import provenance
from depcnn_jax.support.storage import read_json


def test_a_row_is_run_and_recorded_once(tmp_path):
    (folder := tmp_path / "checkout").mkdir()
    (folder / "quora_questions-2.csv").write_text("text\nWhere is it?\nwhere is it?\n")
    results, groups = tmp_path / "commands.json", folder / "out.jsonl"
    arguments = ["ded*", "--cells=empty", "--most=2", f"--output={results}", f"--folder={tmp_path}"]
    measure_commands.main(arguments)

    [(name, row)] = read_json(results).items()
    assert (name, row["provenance"]) == ("dedupe", provenance.current())
    assert row["cells"]["empty"]["rows"] == 2 and row["cells"]["empty"]["seconds"] > 0
    assert [line["group"] for line in json_lines(groups.read_text())] == [0, 0]
    groups.unlink()
    measure_commands.main(arguments)
    assert not groups.exists()
