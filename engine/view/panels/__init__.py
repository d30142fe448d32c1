"""The parts of the window. Each reads the models that it is given, and gives rows, pages or scenes."""
