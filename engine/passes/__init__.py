"""The passes, grouped by what they do. Every module here is imported, which registers its passes."""

from passlens.engine.passes.registry import all_passes, all_presets, find_pass
from passlens.engine.passes.spelling import parse_pipeline

__all__ = ["all_passes", "all_presets", "find_pass", "parse_pipeline"]
