"""Trains a tiny Stanza pipeline on the quickstart's questions: python tiny_stanza.py FOLDER

It parses badly, but runs all of Stanza's real code.
"""

import hashlib
import json
import sys
import types
from pathlib import Path
from unittest import mock

import torch
from stanza.models import constituency_parser, parser, tagger, tokenizer
from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab

QUICKSTART = Path(__file__).parent.parent / "depcnn_jax" / "data" / "quickstart.conllu"


def main(root):
    torch.set_num_threads(1)  # More only slow such small models.
    work = root / "work"
    work.mkdir(parents=True)
    blocks = [b.split("\n") for b in QUICKSTART.read_text().strip().split("\n\n")[1::6]]
    texts = [block[0].removeprefix("# text = ") for block in blocks]
    sentences = [[line.split("\t") for line in block[2:]] for block in blocks]

    conllu, labels, trees = "", [], ""
    for text, rows in zip(texts, sentences, strict=True):
        marks, end = ["0"] * len(text), 0
        conllu += f"# text = {text}\n"
        for row in rows:
            end = text.index(row[1], end) + len(row[1])
            marks[end - 1] = "2" if row is rows[-1] else "1"
            row[2], row[4], row[7] = row[1], row[3], row[7].lower()
            conllu += "\t".join(row) + "\n"
        conllu += "\n"
        labels.append("".join(marks))
        first, *rest = (f"({row[3]} {row[1]})" for row in rows)
        trees += f"(ROOT (S (NP {first}) (VP {' '.join(rest[:-1])}) {rest[-1]}))\n"
    files = {
        "train.conllu": conllu,
        # Several sentences to a paragraph, so that it learns to split them.
        "train.txt": "\n\n".join(" ".join(texts[i::20]) for i in range(20)) + "\n\n",
        "train.labels": "\n\n".join("0".join(labels[i::20]) for i in range(20)) + "\n\n",
        "mwt.json": "[]",
        "train.mrg": trees,
    }
    for name, content in files.items():
        (work / name).write_text(content)

    def train(module, processor, options):
        folder = root / "en" / processor
        folder.mkdir(parents=True)
        common = (
            f"--mode train --lang en --shorthand en_tiny --save_dir {folder} --save_name tiny.pt"
        )
        module.main(f"{common} --cpu {options}".format(w=work).split())

    train(
        tokenizer,
        "tokenize",
        "--txt_file {w}/train.txt --label_file {w}/train.labels --dev_txt_file {w}/train.txt "
        "--dev_label_file {w}/train.labels --mwt_json_file {w}/mwt.json --emb_dim 8 "
        "--hidden_dim 16 --steps 120 --eval_steps 120 --lr0 0.02 --batch_size 8 --max_seqlen 100",
    )
    shared = (
        "--train_file {w}/train.conllu --eval_file {w}/train.conllu --output_file {w}/out.conllu "
        "--no_pretrain --no_char --optim adam --lr 0.01 --max_steps 40 --eval_interval 40 "
        "--num_layers 1 --hidden_dim 16 --word_emb_dim 8 --tag_emb_dim 8 --deep_biaff_hidden_dim 8 "
        "--no_second_optim"
    )
    train(tagger, "pos", shared + " --composite_deep_biaff_hidden_dim 8")
    train(parser, "depparse", shared)

    pretrain = root / "en" / "pretrain" / "tiny.pt"
    vocab = PretrainedWordVocab(sorted({row[1].lower() for rows in sentences for row in rows}))
    Pretrain(vocab=vocab, emb=torch.randn(len(vocab), 4)).save(str(pretrain))
    # Stanza scores constituency parses through Java.
    score = types.SimpleNamespace(f1=0.5, kbestF1=0.5, treeF1=[], HasField=lambda _: False)
    with mock.patch("stanza.models.constituency.parser_training.EvaluateParser") as evaluator:
        evaluator.return_value.__enter__.return_value.process.return_value = score
        train(
            constituency_parser,
            "constituency",
            "--train_file {w}/train.mrg --eval_file {w}/train.mrg --no_retag --epochs 2 "
            f"--wordvec_pretrain_file {pretrain} --no_multistage --hidden_size 8 "
            "--num_lstm_layers 1 --optim adamw --learning_rate 0.01 --no_checkpoint "
            "--epoch_size 120",
        )

    models = {
        path.parent.name: {"tiny": {"md5": hashlib.md5(path.read_bytes()).hexdigest()}}
        for path in root.glob("en/*/tiny.pt")
    }
    models["constituency"]["tiny"]["dependencies"] = [{"model": "pretrain", "package": "tiny"}]
    fast = {"tokenize": "tiny", "pos": "tiny", "lemma": "identity", "depparse": "tiny"}
    packages = {"default_fast": fast, "default": {**fast, "constituency": "tiny"}}
    resources = {"en": {**models, "lang_name": "English", "packages": packages}}
    (root / "resources.json").write_text(json.dumps(resources))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
