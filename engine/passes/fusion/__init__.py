"""Merging several nodes into one: affine steps into weights, and subgraphs into operators."""
