"""Modules, diffs and runs as SVG, DOT and HTML. They need no session."""
