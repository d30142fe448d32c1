"""Passes that decide where each operator runs."""
