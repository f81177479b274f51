"""The report and the explanations, in a real browser."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import lacking, made_up, pair_config, questions, small_config, write_csv

import depcnn_jax as dj
from depcnn_jax.support.storage import read_json_lines

MARKUP = '</text></svg><img/src=x/onerror=alert(1)>&amp;"'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        lacking("install Chromium, and put it on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, figures):
    """Opens a page, which must ask for nothing else, log no error and fit a phone's width."""
    page, events = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))

    def open_page(path):
        page.goto(url := Path(path).absolute().as_uri())
        assert events == [url] and not page.locator("img:not([src^='data:']), script").count()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        events.clear()
        return page

    yield open_page
    page.close()


def cells(page, table):
    rows = page.locator(f"#{table} tbody tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def last_chart(figures, y_name):
    return next(f.axes[0] for f in figures[::-1] if f.axes[0].get_ylabel() == y_name)


def test_the_report_shows_the_runs_figures_and_users_text_as_text(show, figures, tmp_path):
    rows = [(" ".join(q.text.words), q.label.replace("place", MARKUP)) for q in questions()]
    train = write_csv(tmp_path / "<b>.csv", ["text", "label"], rows)
    changes = {"data.train": train, "parser": "chain", "review.baseline": True, "review.errors": 3}
    metrics = dj.train_and_evaluate(small_config(changes | {"data.folds": 2}), tmp_path / "run")
    predictions = read_json_lines(tmp_path / "run" / "predictions.jsonl")
    page = show(tmp_path / "run" / "report.html")

    assert page.title() == "depcnn on <b>.csv"
    scores = [metrics["yardstick"][name]["value"] for name in ("model", "baseline")]
    assert [row[1] for row in cells(page, "baseline")] == [f"{score:.1%}" for score in scores]
    names = [row[0] for row in cells(page, "classes")]
    assert names == sorted({label for _, label in rows})
    pairs = [(row["label"], row["prediction"]) for row in predictions]
    counts = [[str(pairs.count((label, guess)) or "") for guess in names] for label in names]
    assert [row[1:] for row in cells(page, "confusion")] == counts
    assert sum(int(row[1]) for row in cells(page, "lengths")) == 360
    assert page.get_by_alt_text("training loss by epoch").is_visible()
    history = read_json_lines(tmp_path / "run" / "fold0" / "history.jsonl")
    for name, values in {
        "training loss": [entry["loss"] for entry in history],
        "dev accuracy": [entry["dev"]["accuracy"] for entry in history],
    }.items():
        [curve] = last_chart(figures, name).lines
        assert curve.get_xydata().tolist() == [[1, values[0]], [2, values[1]]]

    wrong = [row for row in predictions if row["label"] != row["prediction"]]
    worst = sorted(wrong, key=lambda row: -max(row["probabilities"].values()))[:3]
    shown = ["".join(text.split()) for text in page.locator(".words").all_text_contents()]
    assert shown == ["".join(row["text"].split()) for row in worst]


def linear_report(folder, name, rows):
    config = dj.load_config(f"{name}:svm")
    config.data.update(train=write_csv(folder / "a.csv", ["text", "label"], rows), folds=2)
    dj.train_and_evaluate(config, folder / "run")
    return folder / "run" / "report.html", read_json_lines(folder / "run" / "predictions.jsonl")


def test_with_many_classes_the_report_leads_with_what_goes_wrong(show, tmp_path):
    word = {0: 1, 1: 1}  # The first two classes share their word.
    rows = [(f"w{word.get(n % 20, n % 20)} x{n}", f"{MARKUP}{n % 20}") for n in range(400)]
    report, predictions = linear_report(tmp_path, "classify", rows)
    page, twins = show(report), {f"{MARKUP}0", f"{MARKUP}1"}
    label, guess, count, _ = cells(page, "confused")[0]
    assert {label, guess} == twins == {row[0] for row in cells(page, "weakest")}
    confused = sum((r["label"], r["prediction"]) == (label, guess) for r in predictions)
    assert count.split() == [str(confused), "of", "20"]
    assert not page.locator("#classes").is_visible()
    page.locator("summary").click()
    assert page.locator("#classes").is_visible() and len(cells(page, "classes")) == 20


def test_the_report_of_sets_has_a_row_for_each_label(show, tmp_path):
    rows = [(text, cell.replace("cat", "<img>")) for text, cell in made_up("multilabel")]
    page = show(linear_report(tmp_path, "multilabel", rows)[0])
    counts = [
        [name, str(sum(name in cell for _, cell in rows))] for name in ("<img>", "bird", "dog")
    ]
    assert [row[:2] for row in cells(page, "labels")] == counts


def test_the_report_of_numbers_plots_each_row(show, figures, tmp_path):
    report, predictions = linear_report(tmp_path, "regress", made_up("regress"))
    assert show(report).locator("#scatter img").is_visible()
    [dots] = last_chart(figures, "prediction").collections
    wanted = sorted([row["label"], row["prediction"]] for row in predictions)
    np.testing.assert_allclose(sorted(dots.get_offsets().tolist()), wanted, rtol=1e-6)


def test_the_explain_command_draws_the_tree_with_the_models_values(show, cli, workdir):
    words = ["Who", MARKUP[:20], "你好世界", "?"]
    lines = (f"{n}\t{word}\t_\t_\t_\t_\t_\t_\t_\t_\n" for n, word in enumerate(words, 1))
    Path("a.conllu").write_text("# label = <i>\n" + "".join(lines), "utf-8")
    cli("explain", f"--model={workdir}", "--input=a.conllu", "--output=why.html")
    [expected] = dj.load(workdir).explain([words])
    page = show("why.html")

    assert page.locator(".prediction").text_content() == expected.prediction
    assert page.locator(".wrong b").text_content() == "<i>"
    assert page.locator("svg .word").all_text_contents() == words
    shown = list(map(float, page.locator(".contribution").all_text_contents()))
    assert shown == pytest.approx(expected.texts[0].contributions, abs=0.0051, rel=0.0051)
    assert "never sees the words" in page.locator("main").text_content()

    def points(selector, x, y):
        return [(m.get_attribute(x), m.get_attribute(y)) for m in page.locator(selector).all()]

    nodes = points(".node", "cx", "cy")
    assert (points(".edge", "x1", "y1"), points(".edge", "x2", "y2")) == (nodes[:-1], nodes[1:])
    boxes = [word.bounding_box() for word in page.locator("svg .word").all()]
    assert all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(boxes))


def test_a_pair_displays_in_a_notebook_and_leaves_its_styles_alone(show, tmp_path):
    changes = {"train.epochs": 1, "model.max_length": 300}
    config = pair_config(tmp_path, "duplicates", "dtbcnn", changes)
    dj.train_and_evaluate(config, tmp_path / "run")
    found = dj.load(tmp_path / "run").explain([("fix t1 u1", "t1 " * 300), ("a", "")])
    outside = "<meta charset=utf-8><body style='margin: 0'><p id=own>cell</p>"
    (tmp_path / "cell.html").write_text(outside + found._repr_html_(), "utf-8")
    page = show(tmp_path / "cell.html")
    pair, empty = page.locator("article").all_text_contents()
    assert all(part in pair for part in ("text1", "text2", "pooled share", "first 200 nodes"))
    assert f"{found[0].overlap:+.2f}" in pair and "no prediction" in empty
    assert page.evaluate("getComputedStyle(own).marginTop") == "16px"
    assert found[1]._repr_html_().count("<article>") == 1
