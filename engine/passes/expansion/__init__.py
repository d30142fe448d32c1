"""Passes that replace one operator with several others."""
