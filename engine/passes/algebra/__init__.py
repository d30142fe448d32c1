"""Algebraic passes: expansions, canonical forms, and moving work across convolutions and products."""
