"""Trains a tiny Stanza pipeline on the quickstart's questions: python tiny_stanza.py FOLDER

It parses badly, but runs all of Stanza's real code.
"""

import sys
import types
from pathlib import Path
from unittest import mock

import conllu
import torch
from stanza.models import constituency_parser
from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab
from train_stanza import run, train_pipeline, write_index

QUICKSTART = Path(__file__).parent.parent / "depcnn_jax" / "inputs" / "quickstart.conllu"


def main(root):
    torch.set_num_threads(1)
    sentences, trees = conllu.parse(QUICKSTART.read_text())[1::6], ""
    for sentence in sentences:
        for word in sentence:
            word.update(lemma=word["form"], xpos=word["upos"], deprel=word["deprel"].lower())
        first, *rest = (f"({word['upos']} {word['form']})" for word in sentence)
        trees += f"(ROOT (S (NP {first}) (VP {' '.join(rest[:-1])}) {rest[-1]}))\n"
    train_pipeline(sentences, sentences, root / "en", width=16, steps=40, characters=False)

    (root / "train.mrg").write_text(trees)
    pretrain = root / "en" / "pretrain" / "small.pt"
    vocab = PretrainedWordVocab(sorted({word["form"].lower() for s in sentences for word in s}))
    Pretrain(vocab=vocab, emb=torch.randn(len(vocab), 4)).save(str(pretrain))
    options = {
        **dict.fromkeys(["train_file", "eval_file"], root / "train.mrg"),
        "wordvec_pretrain_file": pretrain,
        "epochs": 2,
        "epoch_size": 120,
        "hidden_size": 8,
        "num_lstm_layers": 1,
        "optim": "adamw",
        "learning_rate": 0.01,
    }
    # Stanza scores constituency parses through Java.
    score = types.SimpleNamespace(f1=0.5, kbestF1=0.5, treeF1=[], HasField=lambda _: False)
    with mock.patch("stanza.models.constituency.parser_training.EvaluateParser") as evaluator:
        evaluator.return_value.__enter__.return_value.process.return_value = score
        switches = ["no_retag", "no_multistage", "no_checkpoint"]
        run(constituency_parser, root / "en" / "constituency", options, switches)
    write_index(root / "en")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
