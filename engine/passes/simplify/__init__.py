"""Passes that make a graph smaller: folding, duplicates, identities, and the algebra of shapes and movement."""
