"""The indices and the live bytes of a flat graph, amended from those of a module that differs in a few nodes.

Python goes through the nodes around the change. All that depends on the whole graph is a few passes of numpy.
"""
