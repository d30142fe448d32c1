"""All that the front ends share. It imports no toolkit.

Start reading at the end of this list. Each entry imports only from those above it, except to name a type.

    theme       colours and fonts
    wording     short spellings of types, values and counts
    operators   what an operator calls its operands and results
    scene       the plain shapes that front ends paint
    steps/      the state of a run at a step, and nodes followed from one step to another
    arguments   the typed arguments of commands
    events      what models and panels tell those who read them
    jobs        work on other threads
    tabs        how a page or a chart is declared
    drawing/    a state as a laid-out picture
    writers/    pictures as SVG, DOT and HTML, without a session
    forms/      what an edit asks for, and the pass that the answers make
    pages/      what the inspector says
    plots/      what the charts show
    models/     the state that all views share: document, playhead, selection, findings and the rest
    workspaces  what is remembered of a model until it is opened again
    panels/     the parts of the window, each reading the models that it is given
    control/    what commands do: the only code that changes several models or panels
    commands    everything that a user can ask for
    session     one window or widget, which holds all of these
"""
