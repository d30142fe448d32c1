"""Verification: whether a run kept the results, and which rewrite or node changed them."""
