"""Targets: whose operators and element types a model may use."""

from passlens.engine.targets.target import TARGETS, UNRESTRICTED, Staged, Target

__all__ = ["TARGETS", "UNRESTRICTED", "Staged", "Target"]
