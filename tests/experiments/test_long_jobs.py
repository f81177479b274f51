"""A process that runs job after job levels off."""

from helpers import ROOT, python

JOBS = """
from jax.extend.backend import get_backend
import depcnn_jax as dj
from depcnn_jax.support import programs
from traffic import Traffic

programs.MAX_PROGRAMS = 3
texts, labels = zip(*Traffic().messages(card=30, login=30))
keys = {"model.embedding": "rand", "train.epochs": 1}
for dim in (2, 3, 4):
    model = dj.TextClassifier("average", config=keys | {"model.dim": dim}).fit(texts, labels)
    print(len(get_backend().live_executables()))
"""


def test_the_programs_of_earlier_shapes_of_network_are_released():
    """In a process of its own, since the other tests would have to compile theirs again."""
    first, *later = map(int, python("-c", JOBS, cwd=ROOT / "tests").stdout.split())
    assert first > 3 and later == [first, first]
