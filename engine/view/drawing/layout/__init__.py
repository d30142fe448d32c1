"""Where boxes stand and edges run. It knows sizes and wiring, and nothing of nodes.

`partition` cuts a graph of any size into small blocks, and `stack` puts those one below another. `block` turns one of
them into a `plan`. That gets its geometry either `fresh` from Graphviz, or `in_place` from the geometry that it had
before a rewrite.
"""
