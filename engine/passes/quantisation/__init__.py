"""Removing quantisation steps."""
