"""Array code that is too large or too widely used to stand beside one operator."""
