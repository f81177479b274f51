"""The benchmarks: where their files come from, and how their lines are read."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from xml.etree import ElementTree

from depcnn_jax.inputs.benchmarks.source_files import Benchmark, File
from depcnn_jax.inputs.files.columns import Row
from depcnn_jax.inputs.files.csv_tables import read_csv
from depcnn_jax.inputs.files.json_tables import read_json_array
from depcnn_jax.inputs.text.brackets import read_brackets, unescape
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.support.downloads import Download
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

_Rows = Iterator[Sequence[str]]

# The second addresses are those at which Flux.jl and Hugging Face's datasets record these hashes.
_SST_URL = "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip"
_SST = Download(
    _SST_URL,
    "5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
).also_at(f"https://cache.julialang.org/{_SST_URL}")
_TREC_TRAIN = Download(
    "https://cogcomp.seas.upenn.edu/Data/QA/QC/train_5500.label",
    "9e4c8bdcaffb96ed61041bd64b564183d52793a8e91d84fc3a8646885f466ec3",
).also_at("http://cogcomp.org/Data/QA/QC/train_5500.label")
_TREC_TEST = Download(
    "https://cogcomp.seas.upenn.edu/Data/QA/QC/TREC_10.label",
    "033f22c028c2bbba9ca682f68ffe204dc1aa6e1cf35dd6207f2d4ca67f0d0e8e",
).also_at("http://cogcomp.org/Data/QA/QC/TREC_10.label")
_SENTEVAL = Download(
    "https://dl.fbaipublicfiles.com/senteval/senteval_data/datasmall_NB_ACL12.zip", None
)
_QUORA = Download(
    "https://qim.fs.quoracdn.net/quora_duplicate_questions.tsv",
    "b3350dbb1d98db1f5abca85d736ba514bf4da253fae53939303d79fe921ec7c8",
).also_at("http://qim.fs.quoracdn.net/quora_duplicate_questions.tsv")
_JACANA_NAME = "jacana-qa-naacl2013-data-results"
_JACANA = (
    Download(
        f"https://cs.jhu.edu/~xuchen/packages/{_JACANA_NAME}.tar.bz2",
        "11f0275e95691594cd74825e0c341b7a",
        "md5",
    )
    .also_at(
        f"https://raw.githubusercontent.com/castorini/data/master/TrecQA/{_JACANA_NAME}.tar.bz2"
    )
    .also_at(f"http://cs.jhu.edu/~xuchen/packages/{_JACANA_NAME}.tar.bz2"),
    _JACANA_NAME,
)
# A copy of the organisers' files.
_SEMEVAL_URL = (
    "https://raw.githubusercontent.com/sahitya0000/Relation-Classification/"
    "8eebbf2727013aaaa5ecd18b1f4732bd848e1e1c/corpus/SemEval2010_task8"
)
_SEMEVAL_TRAIN = Download(
    f"{_SEMEVAL_URL}_training/TRAIN_FILE.TXT",
    "c22fee88957d245a4b1650c6743eb8c594dcdeffc6a2aa1fa6cced059eebf0e3",
)
_SEMEVAL_TEST = Download(
    f"{_SEMEVAL_URL}_testing_keys/TEST_FILE_FULL.TXT",
    "9ec7a35d5582b4da0fb72aa55a6121bc414ade573459e1dcf68bf189f8c18ae8",
)
_RELATIONS = (
    *("Cause-Effect", "Component-Whole", "Content-Container", "Entity-Destination"),
    *("Entity-Origin", "Instrument-Agency", "Member-Collection", "Message-Topic"),
    "Product-Producer",
)
_MAMS_URL = (
    "https://raw.githubusercontent.com/siat-nlp/MAMS-for-ABSA/"
    "cddcdb0f423b3fdb2c76b70744737abed3a00d17/data/MAMS-ATSA/raw"
)
_MAMS_HASHES = {
    "train.xml": "26ba39142b28169ebc80408294f4e27493bd1e127c6aa2e85ab4bc750bf8017a",
    "val.xml": "5b7d225e2f9482a3814f15aed04ff8323105171a47d22d9899d871c4e0ba86ca",
    "test.xml": "f1a5f53b785335e9c57a1f82b1415026f821040b9e9662a2e467d47a54f20aa9",
}
_SST_SPLITS: dict[str, tuple[File, ...]] = {
    "train": (File("train.txt", 8544, _SST, "trees"),),
    "validation": (File("dev.txt", 1101, _SST, "trees"),),
    "test": (File("test.txt", 2210, _SST, "trees"),),
}
_NO_OR_YES = ("0", "1")
_POLARITY = ("negative", "positive")
_SST_POLARITY = ("negative", "negative", "neutral", "positive", "positive")


def _filled(lines: list[str]) -> Iterator[str]:
    return (line.strip(" \n") for line in lines if line.strip())


def _words(string: str) -> tuple[str, ...]:
    """Published scores are on a benchmark's own words, as one sentence."""
    return tuple(string.split())


def _sst5(_: str, lines: list[str]) -> _Rows:
    return ((line, line[1]) for line in _filled(lines))


def _sst2(_: str, lines: list[str]) -> _Rows:
    for line in _filled(lines):
        renamed = re.sub(r"(?<=\()[0-4]", lambda label: _SST_POLARITY[int(label[0])], line)
        yield renamed, _SST_POLARITY[int(line[1])]


def _trec(_: str, lines: list[str]) -> _Rows:
    for label, _, question in (line.partition(" ") for line in _filled(lines)):
        yield question, label.partition(":")[0]


def _relations(_: str, lines: list[str]) -> _Rows:
    """A record has four lines: a number and a quoted sentence, a label, a comment and a blank."""
    for sentence, label in zip(lines[::4], lines[1::4], strict=True):
        yield sentence.partition("\t")[2].strip()[1:-1], label.strip()


def _aspects(name: str, lines: list[str]) -> _Rows:
    try:
        sentences = ElementTree.fromstringlist(lines)
    except ElementTree.ParseError as error:
        raise UserError(f"MAMS's {name} is damaged ({error}); download it again") from None
    for sentence in sentences:
        for term in sentence.iter("aspectTerm"):
            span = int(term.attrib["from"]), int(term.attrib["to"])
            yield Marked(sentence.findtext("text", ""), (span,)).tagged, term.attrib["polarity"]


def _mams(name: str) -> tuple[File]:
    return (File(name, None, Download(f"{_MAMS_URL}/{name}", _MAMS_HASHES[name])),)


def _table(
    reader: Callable[..., Iterator[Row]], *columns: str
) -> Callable[[str, list[str]], _Rows]:
    return lambda name, lines: (row.wanted for row in reader(iter(lines), name, columns, ()))


def _candidates(_: str, lines: list[str]) -> _Rows:
    """TREC-QA is not well-formed XML. After a tag come words, tags, relations and heads."""
    stream = iter(lines)
    question = ""
    for tag in map(str.strip, stream):
        if tag == "<question>":
            question = "".join(itertools.islice(stream, 4))
        elif tag in ("<negative>", "<positive>"):
            candidate = "".join(itertools.islice(stream, 4))
            yield question, candidate, "1" if tag == "<positive>" else "0"


def _rows_to_tree(string: str) -> Tree:
    words, tags, relations, heads = (row.strip().split("\t") for row in string.split("\n")[:4])
    return Tree(list(map(unescape, words)), [int(head) - 1 for head in heads], relations, tags)


def _trecqa(name: str, train: File) -> Benchmark:
    return Benchmark(
        f"TREC-QA's answer sentences, with the {name} part (Wang et al. 2007, Yao et al. 2013).",
        "trecqa",
        "utf-8",
        _NO_OR_YES,
        {
            "train": (train,),
            "validation": (File("dev-less-than-40.manual-edit.xml", 9218, *_JACANA),),
            "test": (File("test-less-than-40.manual-edit.xml", 12_087, *_JACANA),),
        },
        _candidates,
        _rows_to_tree,
        ("query", "candidate"),
    )


def _polarity(
    description: str, folder: str, inside: str, stem: str, negative: int, positive: int
) -> Benchmark:
    def read(name: str, lines: list[str]) -> _Rows:
        label = "positive" if name.endswith(".pos") else "negative"
        return ((line, label) for line in _filled(lines))

    files = (
        File(f"{stem}.neg", negative, _SENTEVAL, inside),
        File(f"{stem}.pos", positive, _SENTEVAL, inside),
    )
    return Benchmark(description, folder, "cp1252", _POLARITY, {"train": files}, read, _words)


def _sick(column: str, description: str, classes: tuple[str, ...]) -> Benchmark:
    return Benchmark(
        f"SICK's pairs of sentences (Marelli et al. 2014), from SemEval-2014, {description}.",
        "sick",
        "utf-8",
        classes,
        {
            "train": (File("SICK_train.txt", 4501),),
            "validation": (File("SICK_trial.txt", 501),),
            "test": (File("SICK_test_annotated.txt", 4928),),
        },
        _table(functools.partial(read_csv, raw_tsv=True), "sentence_A", "sentence_B", column),
        str,
        ("text1", "text2"),
    )


BENCHMARKS = {
    "sst5": Benchmark(
        "The Stanford Sentiment Treebank (Socher et al. 2013), from 0, very negative, to 4.",
        "sst",
        "utf-8",
        tuple("01234"),
        _SST_SPLITS,
        _sst5,
        read_brackets,
        class_names=("very negative", "negative", "neutral", "positive", "very positive"),
    ),
    "sst2": Benchmark(
        "The Stanford Sentiment Treebank (Socher et al. 2013) without its neutral sentences.",
        "sst",
        "utf-8",
        _POLARITY,
        _SST_SPLITS,
        _sst2,
        read_brackets,
    ),
    "trec": Benchmark(
        "Questions of six types (Li and Roth 2002).",
        "trec",
        "latin-1",
        ("ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"),
        {
            "train": (File("train_5500.label", 5452, _TREC_TRAIN),),
            "test": (File("TREC_10.label", 500, _TREC_TEST),),
        },
        _trec,
        _words,
    ),
    "mr": _polarity(
        "Movie reviews (Pang and Lee 2005).", "mr", "data/rt10662", "rt-polarity", 5331, 5331
    ),
    "cr": _polarity(
        "Customer reviews (Hu and Liu 2004).", "cr", "data/customerr", "custrev", 1368, 2407
    ),
    "mpqa": _polarity(
        "Opinion phrases (Wiebe et al. 2005).", "mpqa", "data/mpqa", "mpqa", 7294, 3312
    ),
    "quora": Benchmark(
        "Quora's duplicate questions (Iyer, Dandekar and Csernai 2017).",
        "quora",
        "utf-8",
        _NO_OR_YES,
        {"train": (File(_QUORA.name, None, _QUORA),)},
        _table(read_csv, "question1", "question2", "is_duplicate"),
        str,
        ("text1", "text2"),
    ),
    "trecqa": _trecqa("TRAIN", File("train-less-than-40.manual-edit.xml", 34_568, *_JACANA)),
    "trecqa_all": _trecqa("TRAIN-ALL", File("train2393.cleanup.xml.gz", None, *_JACANA)),
    "sick_entailment": _sick(
        "entailment_judgment", "with three classes", ("CONTRADICTION", "ENTAILMENT", "NEUTRAL")
    ),
    "sick_relatedness": _sick("relatedness_score", "with their relatedness from 1 to 5", ()),
    "semeval2010": Benchmark(
        "Relations between two nominals, from SemEval-2010 Task 8 (Hendrickx et al. 2010).",
        "semeval2010",
        "utf-8",
        (*(name + order for name in _RELATIONS for order in ("(e1,e2)", "(e2,e1)")), "Other"),
        {
            "train": (File(_SEMEVAL_TRAIN.name, 32_000, _SEMEVAL_TRAIN),),
            "test": (File(_SEMEVAL_TEST.name, 10_868, _SEMEVAL_TEST),),
        },
        _relations,
        str,
    ),
    "mams": Benchmark(
        "The sentiment towards aspect terms in restaurant reviews (Jiang et al. 2019).",
        "mams",
        "utf-8",
        ("negative", "neutral", "positive"),
        {"train": _mams("train.xml"), "validation": _mams("val.xml"), "test": _mams("test.xml")},
        _aspects,
        str,
    ),
    "kuake_qic": Benchmark(
        "Chinese medical queries of 11 intents, from CBLUE on Tianchi (Zhang et al. 2022).",
        "kuake_qic",
        "utf-8",
        (
            *("病情诊断", "病因分析", "治疗方案", "就医建议", "指标解读", "疾病表述"),
            *("后果表述", "注意事项", "功效作用", "医疗费用", "其他"),
        ),
        {  # The labels of the real test parts of the two Chinese sets are not public.
            "train": (File("KUAKE-QIC_train.json", None),),
            "test": (File("KUAKE-QIC_dev.json", None),),
        },
        _table(read_json_array, "query", "label"),
        str,
    ),
    "covid_pairs": Benchmark(
        "Pairs of Chinese questions on the epidemic, from Tianchi's contest of 2020.",
        "covid_pairs",
        "utf-8",
        _NO_OR_YES,
        {"train": (File("train_20200228.csv", 8748),), "test": (File("dev_20200228.csv", 2003),)},
        _table(read_csv, "query1", "query2", "label"),
        str,
        ("text1", "text2"),
    ),
}
