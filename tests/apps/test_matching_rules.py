"""What `answer` and `dedupe` tell apart, and what they find, with no trained model."""

import csv
import io
import itertools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, json_lines, write_csv
from sklearn.feature_extraction import FeatureHasher

import depcnn_jax as dj
from depcnn_jax.apps.matching.hashing import COLUMNS, hashed_rows
from depcnn_jax.apps.matching.matchers import encode, parser_of
from depcnn_jax.apps.matching.model_pool import kept
from depcnn_jax.settings import ModelSettings
from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.tasks import TASKS

OPPOSITES = [
    # Roles.
    ("How do I convert dollars to euros?", "How do I convert euros to dollars?"),
    ("convert pounds into yen", "convert yen to pounds"),
    ("Move it from my savings to my checking", "Move it from my checking to my savings"),
    ("Flights from New York to Los Angeles", "Flights from Los Angeles to New York"),
    ("The landlord owes the tenant", "The tenant owes the landlord"),
    ("Replace tabs with spaces", "Replace spaces with tabs"),
    ("How many grams are in an ounce?", "How many ounces are in a gram?"),
    ("如何把美元换成欧元", "如何把欧元换成美元"),
    ("ドルをユーロに両替したい", "ユーロをドルに両替したい"),
    ("달러를 유로로 환전하고 싶어요", "유로를 달러로 환전하고 싶어요"),
    # Negation.
    ("The refund has arrived", "The refund has not arrived"),
    ("I can log in", "I can't log in"),
    ("My card does work abroad", "My card doesnt work abroad"),
    ("I received the parcel", "I never received the parcel"),
    ("How do I block my card?", "How do I unblock my card?"),
    ("I can't log in and the app works", "I can't log in and the app doesn't work"),
    ("Le colis est arrivé", "Le colis n'est pas arrivé"),
    ("Kartım çalışıyor", "Kartım çalışmıyor"),
    ("退款已经到账了", "退款还没有到账"),
    ("返金が届きました", "返金が届きません"),
    ("บัตรของฉันใช้งานได้", "บัตรของฉันใช้งานไม่ได้"),
    # Numbers and codes.
    ("Take 5 mg", "Take 50 mg"),
    ("Take 2.5 mg", "Take 25 mg"),
    ("Take 5mg a day", "Take 5 g a day"),
    ("error 403", "error 304"),
    ("It shows error E12", "It shows error F12"),
    ("Flight BA117 is late", "Flight AA117 is late"),
    ("Take two tablets", "Take three tablets"),
    ("Transfer 10,000 dollars", "Transfer 50,000 dollars"),
    ("خطأ ٤٠٣ في التطبيق", "خطأ ٣٠٤ في التطبيق"),
]
ALIKE = [
    ("Where is order 123456?", "Where is order 987654?"),
    ("Which is better, Python or Java?", "Which is better, Java or Python?"),
    ("Send money from savings to checking", "Send money to checking from savings"),
    ("The refund has not arrived", "The refund hasn't arrived yet"),
    ("Has my refund been sent?", "Has my refund been sent or not?"),
    ("I was charged for 2 cards", "I was charged for two cards"),
    ("这个药可以治疗肺炎吗", "这个药可不可以治疗肺炎"),
]
WRAPPERS = [
    "{}\n\nKind regards\nJane Doe\nAcme Ltd, tel. 020 7946 0000. Do not forward this e-mail.",
    "Hello dear support team, I hope that you are well. {} Thanks in advance!",
    '<html><body><div class="message" style="color:red"><p>{}</p></div></body></html>',
    "Product: Premium account | Priority: normal | Message: {} | Consent: given",
    "{} https://support.example.com/tickets/view?source=mail&campaign=winter-sale",
    "{} this message was sent from my phone so please excuse any typos and its short wording",
    "尊敬的客服团队，您好。{}。此邮件由系统自动发送，感谢您的支持。",
]
# A text, the same in other words, and an unrelated one.
SCRIPTS = [
    ("Έχασα την κάρτα μου", "Η κάρτα μου χάθηκε", "Ο καιρός είναι πολύ ωραίος σήμερα"),
    ("मेरा कार्ड खो गया है", "मैंने अपना कार्ड खो दिया", "आज मौसम बहुत अच्छा है"),
    ("ฉันทำบัตรหาย", "บัตรของฉันหาย", "วันนี้อากาศดีมาก"),
    ("كيف أغير كلمة المرور", "أريد تغيير كلمة المرور الخاصة بي", "الطقس جميل جدا اليوم"),
    ("איבדתי את הכרטיס שלי", "הכרטיס שלי אבד", "מזג האוויר יפה מאוד היום"),
    ("카드를 잃어버렸어요", "제 카드를 잃어버렸습니다", "오늘 날씨가 정말 좋네요"),
    ("என் அட்டையை இழந்துவிட்டேன்", "என் அட்டை தொலைந்துவிட்டது", "இன்று வானிலை நன்றாக உள்ளது"),
    ("カードをなくしました", "カードを紛失しました", "今日はとても良い天気ですね"),
    ("我的卡丢了", "我把银行卡弄丢了", "今天天气很好"),
    ("Я потерял свою карту", "Моя карта потерялась", "Сегодня очень хорошая погода"),
]


def score(first, second):
    [result] = dj.Faq(None, [first], ["a"]).answer([second], threshold=0)
    return result["matches"][0]["score"]


def answers(solved, asked):
    return [row["answer"] for row in dj.Faq(None, solved, solved).answer(asked)]


@pytest.mark.parametrize("pair", OPPOSITES)
def test_opposites_are_two_groups_and_each_gets_its_own_answer(pair):
    assert dj.dedupe(None, pair) == [0, 1]
    assert answers(pair, [f"{text} please" for text in pair]) == list(pair)


@pytest.mark.parametrize("pair", ALIKE)
def test_a_difference_that_changes_nothing_makes_one_group(pair):
    assert dj.dedupe(None, pair) == [0, 0]


@pytest.mark.parametrize(
    "asked",
    ["I want to change {} into {}", "can I exchange my {} for {}?", "I have {} and need {}"],
)
def test_other_words_around_the_same_order_get_that_orders_answer(asked):
    pair = OPPOSITES[0]
    questions = [asked.format("dollars", "euros"), asked.format("euros", "dollars")]
    assert answers(pair, questions) == list(pair)


def test_the_solved_question_that_agrees_wins_over_a_closer_opposite():
    solved = ["The refund has arrived", "My refund did not come"]
    assert answers(solved, ["The refund has not arrived"]) == solved[1:]


def test_long_numbers_alone_are_not_alike_and_the_same_one_is_preferred():
    assert dj.dedupe(None, ["123456", "654321"]) == [0, 1]
    solved = [f"What is error {80070000 + n}?" for n in range(40)]
    assert answers(solved, ["error 80070031"]) == [solved[31]]


@pytest.mark.parametrize("boilerplate", WRAPPERS)
def test_a_boilerplate_joins_nothing_and_hides_no_duplicate(boilerplate):
    texts = ["How do I reset my password?", "My parcel is damaged", "How can I reset my password?"]
    first, other, again = map(boilerplate.format, texts)
    assert dj.dedupe(None, [first, other]) == [0, 1]
    assert dj.dedupe(None, [first, other, again]) == [0, 1, 0]
    asked = map(boilerplate.format, ["I forgot my password", "What is the capital of Peru?"])
    assert answers([first, other], asked) == [first, None]


@pytest.mark.parametrize("boilerplate", WRAPPERS[:5])
def test_a_wrapped_pair_has_the_score_of_the_bare_one(boilerplate):
    pair = "When will my parcel arrive?", "Is the package coming soon?"
    assert score(*map(boilerplate.format, pair)) == pytest.approx(score(*pair), abs=0.01)


@pytest.mark.parametrize(
    ("solved", "asked"),
    [
        ("I lost my {}. What should I do?", "I lost my card. Please help."),
        ("Hello. How do I block my {}?", "Good morning. How do I block my card?"),
        ("My {} is broken. What should I do?", "My card is broken. Who do I call?"),
        ("How do I replace my {}? I lost it.", "How do I replace my card? Where is the form?"),
    ],
)
def test_a_shared_message_is_not_taken_for_a_boilerplate(solved, asked):
    questions = [solved.format("phone"), solved.format("card")]
    assert answers(questions, [asked]) == questions[1:]


def test_a_courteous_question_is_still_a_boilerplate():
    texts = [f"Hi, can I ask a quick question? {t}" for t in ("The app crashes", "Fees are high")]
    assert score(*texts) < 0.5


def test_amounts_are_compared_by_value():
    assert dj.dedupe(None, ["I was charged $20 twice", "I was charged $20.00 twice"]) == [0, 0]
    assert dj.dedupe(None, ["Send 10000 euros to Al", "Send 90000 euros to Al"]) == [0, 1]


def test_a_boilerplate_does_not_crowd_the_shortlist():
    # Beside a long boilerplate, the closest vectors are those of the texts that say least.
    wanted = "The courier left my parcel outside in the rain, and the cardboard box is damaged"
    short = map(" ".join, itertools.product(["my", "the", "a", "this", "it", "so"], "bcdefg"))
    solved = [WRAPPERS[0].format(text) for text in [*short, wanted]]
    assert answers(solved, [WRAPPERS[0].format("damaged parcel")]) == solved[-1:]


def test_many_copies_of_a_request_with_other_endings_and_orders_are_one_group():
    request = "my parcel has still not arrived at the house so tell me where it is"
    ends = ["please !", "thanks !!", "now"]
    texts = [f"{request} {end} {order}" for end in ends for order in range(700100, 700118)]
    assert dj.dedupe(None, texts) == [0] * 54


def test_in_any_script_rewordings_are_answered_and_unrelated_texts_are_not():
    solved, reworded, unrelated = zip(*SCRIPTS, strict=True)
    assert answers(solved, reworded) == list(solved)
    assert answers(solved, unrelated) == [None] * len(solved)


@pytest.mark.parametrize(
    "pair",
    [
        ("kartım çalındı", "KARTIM ÇALINDI"),
        ("iade", "İade"),
        ("Έχασα την κάρτα μου", "ΕΧΑΣΑ ΤΗΝ ΚΑΡΤΑ ΜΟΥ"),
        ("I can't log in", "I cannot\nlog in"),
    ],
)
def test_another_spelling_of_the_same_words_scores_one(pair):
    assert score(*pair) == 1


def test_a_score_is_symmetric_and_depends_on_no_other_text():
    texts = [*itertools.chain(*OPPOSITES, *ALIKE), "-", "?", "\u0301"]
    texts += [boilerplate.format(text) for boilerplate in WRAPPERS for text in texts[:3]]
    pool = encode(None, parser_of(None).parse(texts))
    rows, others = np.indices((len(texts), len(texts))).reshape(2, -1)
    scores = pool.scores(rows, pool, others).reshape(len(texts), -1)
    np.testing.assert_allclose(scores, scores.T, atol=1e-5)
    for row, other in np.random.default_rng(0).integers(len(texts), size=(20, 2)):
        assert score(texts[row], texts[other]) == pytest.approx(scores[row, other], abs=1e-5)

    top = dj.Faq(None, texts[:20], texts[:20]).answer(texts, top=2, threshold=0)
    best = [[match["score"] for match in row["matches"]] for row in top]
    np.testing.assert_allclose(best, -np.sort(-scores[:, :20])[:, :2], atol=1e-5)


TICKETS = [("T7", "Where is my parcel?", "=1"), ("T8", "", "b"), ("T9", "where is my parcel", "c")]


def test_dedupe_keeps_ids_and_a_tables_columns(cli):
    write_csv("in.csv", ["ticket", "text", "size"], TICKETS)
    command = ["dedupe", "--input=in.csv", "--id_column=ticket"]
    last = {"id": "T9", "text": "where is my parcel", "group": 0, "size": 2, "group_id": "T7"}
    assert json_lines(cli(*command)[1])[2] == last
    assert cli(*command, "--output=out.csv")[0] == 0
    assert Path("out.csv").read_text().splitlines() == [
        "ticket,text,size,group,new_size,group_id",
        "T7,Where is my parcel?,'=1,0,2,T7",
        "T8,,b,,,",
        "T9,where is my parcel,c,0,2,T7",
    ]
    _, out, _ = cli("dedupe", "--input=in.csv", "--output_format=tsv")
    assert out.splitlines()[0] == "ticket\ttext\tsize\tgroup\tnew_size"


def test_answer_keeps_ids_and_a_tables_columns(cli):
    write_csv("in.csv", ["id", "text", "note"], TICKETS)
    write_csv("faq.csv", ["key", "question", "answer"], [("F1", "Where is my parcel?", "Track it")])
    command = ["answer", "--faq=faq.csv", "--input=in.csv", "--faq_id_column=key"]
    first = json_lines(cli(*command)[1])[0]
    assert (first["id"], first["matches"][0]["id"]) == ("T7", "F1")
    header, found, empty, _ = csv.reader(io.StringIO(cli(*command, "--output_format=csv")[1]))
    assert header[3:] == ["answer", "match_question", "match_score", "match_index", "match_id"]
    assert found == [*TICKETS[0][:2], "'=1", "Track it", TICKETS[0][1], "1.0", "0", "F1"]
    assert empty == [*TICKETS[1], *[""] * 5]


def test_the_cache_knows_sparse_weights_by_their_values(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPCNN_CACHE_DIR", str(tmp_path))
    models = [
        SimpleNamespace(
            components=[SimpleNamespace(weight=1.0, params=SparseRows.of(scale * np.eye(2)))],
            preprocessor=SimpleNamespace(settings=ModelSettings()),
            fitted_task=TASKS["classify"](classes=("a", "b")),
        )
        for scale in (1, 1, 2)
    ]
    found = [kept(model, [], lambda n=n: np.array(n)) for n, model in enumerate(models)]
    assert found == [0, 0, 2]


def test_terms_get_the_columns_that_scikit_learn_gives_them():
    rows = [["a", "ab", "a"], [], ["退款", "çalış", *("abcdefghijklm"[:n] for n in range(3, 14))]]
    expected = FeatureHasher(COLUMNS, input_type="string", alternate_sign=False).transform(rows)
    assert (hashed_rows(rows).toarray() == expected.toarray()).all()


def test_with_no_model_neither_jax_nor_scikit_learn_is_imported(tmp_path):
    (faq := tmp_path / "faq.csv").write_text("question,answer\nWhere is it?,Here\nwhere is it,Here")
    script = """
import sys
from depcnn_jax.main import main

asked = [f"--input={sys.argv[1]}", "--text_column=question"]
print(main(["answer", f"--faq={sys.argv[1]}", *asked]), main(["dedupe", *asked]))
print(*{"jax", "sklearn", "numpy"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, faq], cwd=ROOT, text=True)
    assert printed.splitlines()[-2:] == ["0 0", "numpy"]
