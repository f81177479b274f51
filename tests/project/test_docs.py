"""Runs the commands and programs of the manual, and checks its links."""

import csv
import importlib
import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import example_export
import numpy as np
import pytest
from helpers import QUICKSTART, ROOT, blocks, json_lines, made_up, python, questions, write_csv
from shell import run_script
from traffic import Traffic, write_pool, write_rows

import depcnn_jax
from depcnn_jax.experiments.config.loading import flatten
from depcnn_jax.trees.tree import as_string

PAGES = [ROOT / name for name in ("README.md", "BUILD_NOTES.md", "CHANGELOG.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))
README = "../README.md"
BRIEFLY = " --config.train.epochs=3"  # The one change that is made to a command, to save time.


def run_tool(arguments):
    with mock.patch("sys.argv", arguments):
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    return 0


@pytest.fixture
def typed(cli):
    """Runs a block's commands in this process, which saves their imports. Returns their outputs."""

    def run(block):
        outputs = []
        for line in block.replace("\\\n", " ").splitlines():
            echo, _, command = line.rpartition(" | ")
            program, *arguments = shlex.split(command)
            if program == "python":
                run_tool(arguments)
                continue
            Path("stdin").write_text(" ".join(shlex.split(echo)[1:]))
            with Path("stdin").open() as stdin, mock.patch("sys.stdin", stdin):
                status, out, log = cli(*arguments)
            assert (program, status) == ("depcnn", 0) and "check_encoder" not in log, log
            outputs.append(out)
        return outputs

    return run


@pytest.fixture
def printed(capfd):
    """Runs a program, and returns what it prints."""

    def run(program):
        capfd.readouterr()
        exec(program, {})
        return capfd.readouterr().out.strip()

    return run


def read_json(path):
    return json.loads(Path(path).read_text())


def column(path, name, separator=","):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file, delimiter=separator)]


def dev_accuracies(workdir):
    cells = read_json(f"{workdir}/results.json")["cells"]
    return [[run["dev"]["accuracy"] for run in cell["runs"]] for cell in cells]


def write_questions(path, rows):
    write_csv(path, ["text", "label"], [(as_string(row.text), row.label) for row in rows])


def test_the_readmes_pmapped_step(capfd):
    exec(blocks(README, "python")[0], names := {})
    assert capfd.readouterr().out == "[[3, 2, 1, 2], [2, 1, -1, -1]]\n"
    assert float(names["loss"]) == pytest.approx(np.log(2))
    assert names["step"](names["state"], names["shards"], names["jax"].random.key(0))[1] < np.log(2)


def test_the_readme(typed, printed):
    install, _, classify, match = blocks(README, "bash")
    assert install.endswith(" && .venv/bin/depcnn --config=quickstart\n")
    write_questions("tickets.csv", questions()[::3])
    write_csv("new.csv", ["text"], [["Where can I leave my bicycle?"]])
    typed(classify)
    assert column("predicted.csv", "prediction") == ["place"]
    assert printed(blocks(README, "python")[1]) == "reason"

    solved = [("Can I pay by card?", "Yes."), ("Where is my parcel now?", "See Tracking.")]
    write_csv("solved.csv", ["question", "answer"], solved)
    write_csv("questions.csv", ["text"], [["my parcel"], ["a refund"], ["My parcel"]])
    assert json.loads(typed(match)[0])["answer"] == "See Tracking."
    assert column("groups.csv", "group") == ["0", "1", "0"]


def test_classifying_serving_and_continuing(typed, printed, monkeypatch):
    train, predict, explain = blocks("classify.md", "bash")
    explain_in_python, estimator = blocks("classify.md", "python")
    assert "TF-IDF with characters" in typed(train.strip() + BRIEFLY)[0]
    assert read_json("runs/questions/metrics.json")["test"]["accuracy"] > 0.7
    typed(predict + explain)
    assert column("predicted.csv", "prediction", ";")[:3] == ["place", "reason", ""]
    assert Path("why.html").read_text().count("<article>") == 4
    assert printed(explain_in_python) == "reason why"
    assert float(printed(estimator)) > 0.5

    typed(blocks("serving.md", "bash")[0])
    monkeypatch.syspath_prepend(Path("questions_model").absolute())
    first_call, service = blocks("serving.md", "python")
    assert printed(first_call) == "reason"
    exec(service, app := {})
    assert app["predict"](["Why was my card declined?"])[0]["prediction"] == "reason"

    greetings = [(f"{word} {name}", "greeting") for word in ("hello", "hi") for name in "abcdefgh"]
    old_rows = [(as_string(row.text), row.label) for row in questions()[::10]]
    write_csv("more.csv", ["text", "label"], greetings + old_rows)
    typed(blocks("continue-training.md", "bash")[0].strip() + BRIEFLY)
    results = depcnn_jax.load("runs/more").predict(["hello z", "Why was my card declined?"])
    assert [result["prediction"] for result in results] == ["greeting", "reason"]


def test_improving_labels(typed, printed, cli, data_dir):
    outputs = typed("".join(blocks("improve-labels.md", "bash")))
    *_, gate, promise = map(json.loads, (out for out in outputs if out.startswith("{")))
    picked = [*column("first.csv", "id"), *column("next.csv", "id")]
    assert len(set(picked)) == 200 and sorted(column("audit.csv", "id")) == sorted(picked)

    truth = {row["id"]: row["label"] for row in example_export.messages()}
    audited = zip(column("audit.csv", "id"), column("audit.csv", "label"), strict=True)
    is_wrong = [label != truth[name] for name, label in audited]
    assert sum(is_wrong) == 10 and sum(is_wrong[:20]) >= 8

    assert gate["passed"] and gate["difference"] > 0
    assert "The new model passes" in Path("gate.html").read_text()
    routed = zip(column("routed.csv", "id"), column("routed.csv", "prediction"), strict=True)
    new = {name: answer for name, answer in routed if name not in picked}
    errors = [answer != truth[name] for name, answer in new.items() if answer]
    assert np.mean(errors) <= 0.05 and "other" not in new.values()
    assert len(errors) / len(new) == pytest.approx(promise["answered"], abs=0.05)

    columns, answered = printed(*blocks("improve-labels.md", "python")).splitlines()
    assert columns == "10 ['id', 'text', 'label', 'row', 'picked_from']"
    assert int(answered.partition("%")[0]) > 100 * promise["answered"]

    with mock.patch(
        "depcnn_jax.experiments.fitting.blend.trains_a_network", return_value=False
    ):  # For time.
        three_months_of_releases(cli)


MONTHLY_LABELLING = """set -e
python tools/data/example_export.py month
depcnn suggest --model=live --input=export.csv --count=100 --output=next.csv
python tools/data/example_export.py label next.csv
depcnn audit --config=classify --config.data.train=labelled.csv --output=audit.csv
python tools/data/example_export.py mend audit.csv
"""


def three_months_of_releases(cli):
    _, job = blocks("improve-labels.md", "sh")

    def call(program, *arguments):
        return run_tool(list(arguments)) if program == "python" else cli(*arguments)[0]

    def run_job(day):
        return run_script(f'date() {{ command date -d {day} "$@"; }}\n{job}', call)

    releases, headers = [], set()
    for month in (1, 2, 3):
        if month > 1:
            assert run_script(MONTHLY_LABELLING, call) == 0
            headers.add(Path("labelled.csv").read_text("utf-8").partition("\n")[0])
        learnt = column("labelled.csv", "id")
        assert len(set(learnt)) == len(learnt) == 100 * (month + 1)
        assert run_job(f"2030-0{month}-01") == 0
        releases.append((live := depcnn_jax.load("live")).id)

        rows = [
            *example_export.messages()[example_export.SAMPLE :],
            *example_export.messages("test"),
        ]
        rows = [row for row in rows if row["id"] not in learnt]
        answers = [result["prediction"] for result in live.predict([row["text"] for row in rows])]
        errors = [a != row["label"] for a, row in zip(answers, rows, strict=True) if a]
        assert np.mean(errors) <= 0.05 and len(errors) > 0.7 * len(rows)
        assert live.abstention.out_of_scope == "other" and "other" not in answers
    assert len(set(releases)) == 3 and len(headers) == 1

    assert run_job("2030-03-02") == 0
    released = Path("live").resolve()
    rows = zip(column("labelled.csv", "text"), column("labelled.csv", "label"), strict=True)
    write_csv("labelled.csv", ["text", "label"], [row for row in rows if row[1] != "other"])
    assert run_job("2030-03-03") == 3 and Path("live").resolve() == released


def test_transformers(typed, printed, tmp_path):
    """Tiny models with random weights stand in for the downloads."""
    from tiny_transformers import as_sentence_encoder, save_tiny

    small = {"window": 64, "num_hidden_layers": 1}
    encoder = as_sentence_encoder(save_tiny(tmp_path / "e", **small), {"pooling_mode": "mean"}, 64)
    reranker = save_tiny(tmp_path / "r", labels=["score"], **small)
    tune, match, program = (
        block.replace("sentence-transformers/all-MiniLM-L6-v2", str(encoder))
        .replace("cross-encoder/ms-marco-MiniLM-L6-v2", str(reranker))
        .replace(":transformer ", f":transformer --config.vectors=hf:{encoder}{BRIEFLY} ")
        for block in [*blocks("transformers.md", "bash"), *blocks("transformers.md", "python")]
    )
    write_questions("tickets.csv", questions()[::3])
    write_csv("new.csv", ["text"], [["Where is my parcel?"], ["where is my parcel?"]])
    write_csv("solved.csv", ["question", "answer"], [("Where is my parcel?", "See Tracking.")])
    typed(tune)
    assert set(column("predicted.csv", "prediction")) <= {row.label for row in questions()}
    groups, [answer] = map(json_lines, typed(match))
    assert [row["group"] for row in groups] == [0, 0] and answer["answer"] == "See Tracking."
    assert printed(program) == "True"


def test_unlabelled_rows(typed, printed):
    """A linear teacher stands in for the download."""
    first, second = blocks("unlabelled.md", "bash")
    assert first.startswith(blocks("improve-labels.md", "sh")[0])
    traffic = Traffic()
    write_rows("labelled.csv", traffic.messages(card=30, refund=30))
    write_pool("export.csv", pool := traffic.messages(card=50, refund=50))
    out, _ = typed(first.replace("=classify ", "=classify --config.teacher=svm_chars "))
    assert "student (kept)" in out
    assert column("predicted.csv", "prediction") == [label for _, label in pool]
    assert "student (kept)" in typed(second)[0]
    [program] = blocks("unlabelled.md", "python")
    assert printed(program.replace("r()", 'r(config={"teacher": "svm"})')) == "['card']"


def test_other_labels(typed, printed):
    write_csv("tickets.csv", ["text", "label"], made_up("multilabel")[:150])
    write_csv("new.csv", ["text"], [["dog road cat"], ["bird lamp"]])
    typed(*blocks("labels.md", "bash"))
    assert column("tagged.csv", "prediction") == ["cat;dog", "bird"]
    tags, rating = printed(*blocks("labels.md", "python")).splitlines()
    assert tags == "['card' 'fee'] [[1 1]]" and float(rating.strip("[]")) > 3


def test_marked_spans(typed, printed, monkeypatch):
    train, predict, terms, ship = blocks("spans.md", "bash")
    in_the_readme = next(block for block in blocks(README, "sh") if "--terms" in block)
    assert set(in_the_readme.splitlines()) <= set((train + terms).splitlines())
    with mock.patch("depcnn_jax.experiments.fitting.blend.trains_a_network", return_value=False):
        assert "--config.parser=spacy:" in typed(train)[0]  # The network is left out for time.
    result = json.loads(*typed(predict))
    assert (result["span"], result["span2"], result["prediction"]) == (
        "flood",
        "leak",
        "is caused by",
    )
    typed(terms)
    assert column("aspects.csv", "prediction") == ["positive", "negative", ""]
    assert printed(*blocks("spans.md", "python")) == "0 Soup negative\n0 wine positive"
    typed(ship)
    assert 'class="edge path"' in Path("why.html").read_text()
    monkeypatch.syspath_prepend(Path("aspects_model").absolute())
    export = importlib.import_module("aspects_model")
    [result] = export.predict(["The wine was poor but the soup was great."], terms=["soup"])
    assert result["prediction"] == "positive"


def test_pairs(typed):
    """The page's program runs in test_matching.py, and its `dedupe` command in the README."""
    answer, dedupe, train = blocks("pairs.md", "bash")
    assert dedupe in blocks(README, "bash")[-1]
    solved = [("Can I pay by card?", "Yes."), ("How can I reset a password?", "In Settings.")]
    write_csv("solved.csv", ["question", "answer"], solved)
    assert json.loads(*typed(answer))["answer"] == "In Settings."

    texts = [as_string(row.text) for row in questions()[:61]]
    pairs = [(texts[n], f"Tell me {texts[n + gap]}", 1 - gap) for n in range(60) for gap in (0, 1)]
    write_csv("pairs.csv", ["text1", "text2", "label"], pairs)
    new = [("Where is my parcel?", f"Tell me {text}") for text in ("where is my parcel?", texts[0])]
    write_csv("new_pairs.csv", ["text1", "text2"], new)
    same, different = json_lines(typed(train.replace("\n", BRIEFLY + "\n", 1))[1])
    assert same["score"] > different["score"]


def test_writing_an_encoder(typed, printed, cli, registries, monkeypatch):
    encoder, check, inspect, *_ = blocks("encoders.md", "python")
    compare, train = blocks("encoders.md", "bash")
    Path("attend.py").write_text(encoder)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "attend", raising=False)
    exec(check, {})
    with pytest.raises(depcnn_jax.UserError, match="independence"):
        exec(encoder.replace(", where=same_text", "") + "dj.check_encoder(Attend(width=8))", {})

    [table] = typed(compare)
    assert re.search(r"\| attend +\| 2 .* (than|from) depcnn +\|", table)
    assert "model.width=64" in table and "a lead may come" not in table
    assert np.min(dev_accuracies("runs/attend-grid")) > 0.5

    assert "--plugin=attend.py" in typed(train)[0]
    assert "Accuracy by tree depth" in Path("runs/attend/report.html").read_text()
    assert re.fullmatch(r"\w+ \((\d+), 64\) \(\1, \1\)", printed(inspect))

    Path("attend.py").write_text(encoder.replace("nn.relu", "nn.gelu"))
    log = cli("evaluate", "--plugin=attend.py", "--model=runs/attend", f"--input={QUICKSTART}")[2]
    assert "The file of the encoder has changed" in log
    with pytest.raises(AssertionError, match=r"differs in inputs\.encoder"):
        typed(train)


def test_your_own_features(printed, registries):
    assert printed(blocks("encoders.md", "python")[3]) == "[[0.75]]"


def test_using_the_parts(printed):
    assert printed(blocks("encoders.md", "python")[-1]) == "(2, 8)"


def test_your_own_loss_and_optimiser(typed, registries):
    Path("focal.py").write_text(blocks("own-training.md", "python")[0])
    typed(blocks("own-training.md", "bash")[0])
    assert read_json("runs/focal/config.json")["config"]["train"]["loss"] == "focal"
    assert read_json("runs/focal/metrics.json")["test"]["accuracy"] > 0.7


def test_your_own_task(typed, registries):
    texts = np.random.default_rng(0).choice(["cat", "dog", "tree", "road", "house"], (600, 6))
    rows = [(" ".join(words), np.isin(words, ["cat", "dog"]).sum()) for words in texts]
    write_csv("pets.csv", ["text", "label"], rows)
    Path("counts.py").write_text(blocks("own-training.md", "python")[1])
    _, result = typed(blocks("own-training.md", "bash")[1])
    assert round(json.loads(result)["prediction"]) == 3


def test_your_own_loop():
    """It sets the number of devices, which needs a process of its own."""
    assert python("-c", blocks("own-training.md", "python")[2]).stdout == "4 40 1.0\n"


def test_comparing(typed, printed):
    grid, search = typed("".join(blocks("comparing.md", "bash")))
    assert re.search(r"\| depcnn +\| 2 .* (than|from) svm +\|", grid)
    assert np.shape(accuracies := dev_accuracies("runs/first")) == (2, 2)
    assert np.min(accuracies) > 0.6

    assert "Best on dev: train.learning_rate=" in search
    trials = json_lines(Path("runs/search/runs.jsonl").read_text())
    rates = {trial["config"]["train"]["learning_rate"] for trial in trials}
    assert len(rates) == 2 and all(1e-3 <= rate <= 3e-2 for rate in rates)
    assert not any("test" in trial for trial in trials)
    assert float(printed(*blocks("comparing.md", "python"))) > 0.6


@pytest.mark.parametrize("page", ["encoders.md", "own-training.md", "comparing.md"])
def test_the_examples_use_public_names_alone(page):
    for program in blocks(page, "python"):
        assert program.count("depcnn_jax") == 1
        assert set(re.findall(r"\bdj\.(\w+)", program)) <= set(depcnn_jax.__all__)


def test_every_config_key_is_documented():
    text = (ROOT / "docs" / "configuration.md").read_text("utf-8")
    assert [key for key in flatten(depcnn_jax.default_config()) if f"`{key}`" not in text] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_tool_that_the_manual_names_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    tools = re.findall(r"\btools/[\w/]+\.py", text)
    assert tools and [tool for tool in tools if not (ROOT / tool).exists()] == []


def test_the_build_notes_name_code_where_it_is():
    notes = (ROOT / "BUILD_NOTES.md").read_text("utf-8")
    places = re.findall(r"\| `(\w+)` \| `([\w/]+\.py)` \|", notes)
    assert len(places) > 10
    for name, file in places:
        source = (ROOT / "depcnn_jax" / file).read_text("utf-8")
        assert re.search(rf"(def|class) {name}\b", source), name


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [p.name for p in PAGES[1:] if f"({p.relative_to(ROOT).as_posix()})" not in readme] == []
