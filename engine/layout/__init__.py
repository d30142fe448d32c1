"""Moving a graph from one layout to another. Every layout pass, and export, is a policy over this one mechanism."""

from passlens.engine.layout.following import Placed, Site, can_follow, follow
from passlens.engine.layout.propagation import InLayout, Propagation, from_source
from passlens.engine.layout.restoring import in_onnx_order

__all__ = ["InLayout", "Placed", "Propagation", "Site", "can_follow", "follow", "from_source", "in_onnx_order"]
