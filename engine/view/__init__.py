"""All that the front ends share. It imports no toolkit.

A `session.Session` holds the state, and `commands` lists what can be done with it. Its parts give plain data: rows,
pages and scenes. `svg.to_svg` and `dot.to_dot` draw a module or a diff without a session.
"""
