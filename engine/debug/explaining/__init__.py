"""Explaining a run: where a node came from, what a pass decided, and what each step costs in memory."""
