"""Pure, parameter-free JAX functions, written for one row of nodes that may hold a forest.

`parents[i]` is the head of node `i`, or -1 for a root or padding. `segments[i]` numbers the text
that node `i` belongs to, or is -1 for padding; a text's nodes are adjacent and in reading order.

Those marked `@padded` are public. They also take `[batch, length]` arrays, a boolean mask for
`segments` and a root that heads itself, and they check their ids: see `padded.py`.
"""
