"""Passes that measure memory, or make it explicit."""
