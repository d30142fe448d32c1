"""Passes that gather operators into functions: fused kernels, and regions for other compilers."""
