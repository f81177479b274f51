"""Pure, parameter-free JAX functions, written for one row of nodes that may hold a forest.

`parents[i]` is the head of node `i`, or -1 for a root or padding. `segments[i]` numbers the text
that node `i` belongs to, or is -1 for padding; a text's nodes are adjacent and in reading order.
`vmap` gives the `[batch, length]` form, and a packed batch is the same call on one long row.
"""
