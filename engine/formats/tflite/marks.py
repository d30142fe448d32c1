"""What a TFLite or Circle file has beside its graph. The reader leaves it on nodes for the writer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passlens.engine.ir import Node
from passlens.engine.ir.annotations import Annotation

#: On a result of a builtin that no form gives back: that builtin. `origins.py` reads and writes it.
ORIGIN = Annotation[str]("_builtin", str)
#: The same for a StableHLO composite, whose nodes have origins of their own.
COMPOSITE = Annotation[str]("_composite", str)
#: On a node between such a result and the builtin's operands.
PART = Annotation[bool]("_part")
#: On a float or a computed int32, whose type has no grid: its name, and the scale and the zero point in the file.
GRID = Annotation[tuple[str, float, int]]("_grid", tuple[str, float, int])
#: On a float: its name, and the least and the greatest value that calibration has recorded.
RANGE = Annotation[tuple[str, float, float]]("_range", tuple[str, float, float])

#: On a function that was read from a subgraph: the subgraph's name.
SUBGRAPH = Annotation[str]("_subgraph", str)
#: On such a function: each input with open sizes, and its shape until it is resized.
FIRST_SHAPES = Annotation[Sequence[tuple[str, Sequence[int]]]]("_first_shapes", Sequence[tuple[str, Sequence[int]]])
#: On such a function: each resource variable's container and name, and the input and the output that stand for it.
VARIABLES = Annotation[Sequence[tuple[str, str, str, str]]]("_variables", Sequence[tuple[str, str, str, str]])
#: The recurrent builtins whose nodes do not show the state that they keep from call to call.
HIDE_STATE = {"BIDIRECTIONAL_SEQUENCE_RNN", "RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_RNN"}
#: On such a function: how many of those it had, and the names of the outputs that needed them.
STATEFUL = Annotation[tuple[int, Sequence[str]]]("_stateful", tuple[int, Sequence[str]])
#: On a signature's function: the signature's own name for each input and output, with that of the tensor.
INPUT_ALIASES = Annotation[Sequence[tuple[str, str]]]("_input_aliases", Sequence[tuple[str, str]])
OUTPUT_ALIASES = Annotation[Sequence[tuple[str, str]]]("_output_aliases", Sequence[tuple[str, str]])
#: On the function of subgraph 0: the model's description, its metadata, and the files in the zip archive at its end.
DESCRIPTION = Annotation[str]("_description", str)
FILE_METADATA = Annotation[Sequence[tuple[str, bytes]]]("_file_metadata", Sequence[tuple[str, bytes]])
ATTACHED = Annotation[bytes]("_attached", bytes)


def of_value(mark: Annotation[Any], node: Node) -> Any:
    """A mark that is about one value. A pass may copy it to a node with another value, which has another name."""
    found = mark.of(node)
    return found[1:] if found and found[0] == node.value_name else None
