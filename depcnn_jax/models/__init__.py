"""Linen modules: encoders, which turn each text into one vector, and the network around them."""

# Importing an encoder's module registers it.
from depcnn_jax.models import (  # noqa: F401
    adasent,
    binary_tree_lstm,
    cnn,
    dcnn,
    deep_recursive,
    hybrid,
    max_tdnn,
    mv_rnn,
    recurrent,
    recursive,
    rntn,
    tbcnn,
)
