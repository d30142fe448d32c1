"""The passes, grouped by what they do. A module here is found by being here."""

from passlens.engine.passes.registry import all_passes, all_presets, find_pass
from passlens.engine.passes.spelling import parse_pipeline

__all__ = ["all_passes", "all_presets", "find_pass", "parse_pipeline"]
