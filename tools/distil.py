"""Has a model on a frozen transformer label more questions, for a static one to learn from.

    python tools/derived_sets.py && python tools/distil.py

It writes runs/sets/trec_distilled.conllu: TREC's training part, and short questions from Quora with
the teacher's labels. None of those is in dev or test.
"""

import random
import re

from derived_sets import as_words, trec_splits, write_conllu

import depcnn_jax as dj
from depcnn_jax.data.sources import load_examples
from depcnn_jax.files.reader import Layout
from depcnn_jax.text.example import folded

QUESTIONS = 6000
# Most of Quora asks for advice, which TREC never does.
FACTUAL = re.compile(
    r"(?!.*\b(I|you|your|my|best|some|good)\b)"
    r"(What|Which|Who|Where|When|How (many|much|long)) .{10,55}\?"
)


def main() -> None:
    config = dj.load_config("trec:cnn")
    config.parser, config.vectors = "chain", "hf:FacebookAI/roberta-base"
    config.train.update(patience=6, average=0.99)
    config.review.update(baseline=False, errors=0)
    print("The teacher's test scores:", dj.train_and_evaluate(config, "runs/teacher")["test"])

    splits, pairs = trec_splits(), load_examples("tfds:quora", "train", Layout(("text1", "text2")))
    known = {folded(example.text).replace(" ", "") for part in splits for example in part}
    texts = sorted({str(pair.text) for pair in pairs if FACTUAL.fullmatch(str(pair.text))})
    texts = [text for text in texts if folded(text).replace(" ", "") not in known]
    words = [tree.words for tree in dj.parse(random.Random(0).sample(texts, QUESTIONS), "chain")]
    labels = (row["prediction"] for row in dj.load("runs/teacher").predict(words))
    write_conllu("trec_distilled", [*as_words(splits.train), *zip(words, labels, strict=True)])


if __name__ == "__main__":
    main()
