"""All that the front ends share. It imports no toolkit.

Start at `session`, which holds the state of one window, and `commands`, which lists what can be done with it. Each
folder imports only from those above it:

    theme, wording, scene, events    colours, spellings, shapes and signals
    steps       the state of a run at a step, and nodes followed from one step to another
    tabs        how a page or a chart is declared
    drawing     a state as a laid-out picture
    writers     pictures as SVG, DOT and HTML, without a session
    pages       what the inspector says
    plots       what the charts show
    control     what commands do, and the threads that they do it on
    panels      the parts of the window, each with its own state
"""
