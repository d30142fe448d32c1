"""What presets ask of a rewrite when both the model's file and the target are TFLite or Circle."""

from __future__ import annotations

from passlens.engine.formats.tflite_target import keeping_builtins
from passlens.engine.rewrite import Rewriter


def require_whole_builtins(b: Rewriter, must_shrink: bool = False) -> None:
    """Refuse to turn builtins into other nodes, or one into several."""
    if target := keeping_builtins(b.module):
        from passlens.engine.formats.tflite.economy import require_gain

        require_gain(b, target.is_circle, must_shrink)


def require_smaller_file(b: Rewriter) -> None:
    """Also refuse to add operators, or to make the file larger."""
    require_whole_builtins(b, must_shrink=True)
