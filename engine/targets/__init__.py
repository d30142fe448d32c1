"""Targets: whose operators and element types a model may use."""

from passlens.engine.targets.target import (
    TARGETS,
    UNRESTRICTED,
    Staged,
    Target,
    WillNotLoad,
    aiming_at,
    has_target,
    kinds_of_calls,
    target_of,
)

__all__ = [
    "TARGETS",
    "UNRESTRICTED",
    "Staged",
    "Target",
    "WillNotLoad",
    "aiming_at",
    "has_target",
    "kinds_of_calls",
    "target_of",
]
