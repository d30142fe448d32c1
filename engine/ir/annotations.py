"""The annotations that the engine sets and reads. A model or a user may add others, which are only shown.

A key that starts with `_` is hidden for display.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from passlens.engine.registry import Registry

if TYPE_CHECKING:
    from passlens.engine.ir.node import Node

Value = TypeVar("Value")
ANNOTATIONS: Registry[Annotation[Any]] = Registry("annotation", attrgetter("key"))


class Annotation(Generic[Value]):
    """One key of `Node.annotations`. If `required_type` is given, a file whose value has another type is refused."""

    def __init__(self, key: str, required_type: object = None) -> None:
        self.key, self.required_type = key, required_type
        ANNOTATIONS.add(self)

    def of(self, node: Node) -> Value | None:
        """The annotation's value on a node, or None."""
        return node.annotations.get(self.key)

    def set_to(self, value: Value | None) -> dict[str, Any]:
        """The entry that gives it this value: `b.annotate(ref, **DEVICE.set_to("gpu"))`. There, None removes it."""
        return {self.key: value}


#: On a function: it is a fused group that runs as one kernel, and passes do not enter it.
PRIMITIVE = Annotation[bool]("primitive")
#: On a function: the target whose compiler it belongs to. Passes do not enter it.
COMPILER = Annotation[str]("compiler", str)
#: On a function: the source that its target's compiler made of it. A saved run leaves it out.
LOWERED = Annotation[str]("lowered")
#: On a function: function passes leave it alone.
SKIP_OPTIMIZATION = Annotation[bool]("skip_optimization")
#: On a global function: the Inline pass puts its body in place of its calls.
INLINE = Annotation[bool]("inline")
#: On a global function: it is in continuation-passing style, so its last parameter receives the result.
CPS = Annotation[bool]("cps")
#: On a function: it is the rest of a program in continuation-passing style.
CONTINUATION = Annotation[bool]("continuation")
#: On a global function: the key of the TFLite signature that it is.
SIGNATURE = Annotation[str]("signature")
#: On a signature's function: the names of its results.
SIGNATURE_RESULTS = Annotation[Sequence[str]]("_results", Sequence[str])

#: The device on which a node runs.
DEVICE = Annotation[str]("device", str)
#: The memory that holds a node's result: "scratch" or "global".
MEMORY_SCOPE = Annotation[str]("memory_scope", str)
#: On `main`: the size of the scratch memory.
SCRATCH_BYTES = Annotation[float]("scratch_bytes", float)
#: On a primitive: for each of its calls, the bytes that are alive while it runs.
USED_MEMORY = Annotation[tuple[int, ...]]("used_memory")
#: On `main`: the bytes of its inputs and outputs.
IO_USED_MEMORY = Annotation[int]("io_used_memory")

#: On `main`: a TFLite file gets our plan of its arena, which is made anew each time that it is written.
OFFLINE_PLAN = Annotation[bool]("offline_plan")

#: On a Cast of a constant: a lossy pass stored the weight narrow, so folding the Cast would undo its work.
NARROWED = Annotation[bool]("narrowed")

#: What is wrong with a node of a broken model.
FAULT = Annotation[str]("fault")
#: On `main`: the first fault of a broken model in full, so that asking costs nothing.
BROKEN = Annotation[str]("_broken")

#: The `doc_string` of an ONNX node or tensor.
DOC_STRING = Annotation[str]("_doc_string", str)
#: The `metadata_props` of an ONNX node or tensor.
METADATA = Annotation[Sequence[tuple[str, str]]]("_metadata", Sequence[tuple[str, str]])
#: The names of the results of an ONNX node that has several.
OUTPUT_NAMES = Annotation[Sequence[str]]("_outputs", Sequence[str])
#: The names of the graphs in an ONNX node's attributes.
GRAPH_NAMES = Annotation[Sequence[str]]("_graphs", Sequence[str])
