"""Passes on lets, functions and continuations."""
