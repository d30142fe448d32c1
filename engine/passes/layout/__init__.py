"""Passes that change how tensors and weights are laid out."""
