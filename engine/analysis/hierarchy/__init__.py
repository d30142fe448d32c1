"""A model as nested groups, with like groups in a row as one repeat.

    scopes     the path that each node's name, or its exporter's metadata, gives it
    blocks     paths from structure, where names say nothing
    paths      the two together, and how paths follow nodes through rewrites
    convex     dividing nodes by their labels so that no cycle arises
    tree       the groups and the repeats of one module
    changes    what rewrites did to each part

A *path* names the groups around a node, outermost first. It is only a wish: `tree` splits a group that is not convex.
"""
