"""The operators, a file for each family. Importing this package registers them all."""

from passlens.engine.ops import (  # noqa: F401  # noqa: F401
    activations,
    arithmetic,
    casts,
    generators,
    indexing,
    layouts,
    logic,
    markers,
    memory,
    movement,
    neural,
    normalisation,
    reductions,
    reshaping,
    slicing,
    transcendental,
)
