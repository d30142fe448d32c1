"""Spelling one operator with others."""
