"""All that the front ends share. It imports no toolkit.

Start reading at the end of this list. Each entry imports only from those above it, except to name a type.

    theme       colours and fonts
    wording     short spellings of types, values and counts
    scene       the plain shapes that front ends paint
    events      what a session tells its front ends
    steps/      the state of a run at a step, and nodes followed from one step to another
    tabs        how a page or a chart is declared
    drawing/    a state as a laid-out picture
    writers/    pictures as SVG, DOT and HTML, without a session
    pages/      what the inspector says
    plots/      what the charts show
    control/    what commands do, and the threads that they do it on
    panels/     the parts of the window, each with its own state
    commands    everything that a user can ask for
    session     the state of one window or widget
"""
