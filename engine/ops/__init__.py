"""The operators, a file for each family. Importing this package registers them all."""

from passlens.engine.ops import layouts, neural, normalisation  # noqa: F401
