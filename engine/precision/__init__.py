"""Measuring what lower precision costs: inner values on real feeds, their ranges, dB, and the harm of one layer.

The lossy passes and the debugger share it. Import from the files, so that only what is used gets loaded.
"""
