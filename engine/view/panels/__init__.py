"""The parts of the window. Each keeps its own state, follows the session, and gives rows, pages or scenes."""
