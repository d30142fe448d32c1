"""From a module to a scene.

    steps/wiring   which nodes are boxes, and which edges join them
    box_graph      those boxes in order, with shape arithmetic folded, in the `bands` of their layers
    cards          what is written on each box; `changes` adds what a step did to it
    side           a box graph with its cards and marks
    picture        one side, or the two of a diff; `context` chooses the boxes of an excerpt
    level          one group as a picture of its parts, whose cards hold `summaries`
    layout         where the boxes stand, found a block at a time as they come into view
    painting       the shapes of the part that is in view

A *key* names a box of one side. A *slot* names a place in a picture, which the two sides of a survivor share. `history`
carries the whole graph from step to step, so that it holds still and a step costs as much as its change.

Other terms: an *excerpt* is a change with the nodes around it. A *survivor* is a node that both sides have. A *chip* is
one closed box for some shape arithmetic. A *stub* is a label that stands for the far ends of edges that are not drawn.
A *frame* is the outline around a body. A *ghost* is a faded box of the before side, in the Overlay view.
"""
