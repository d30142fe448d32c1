"""Where a node's name, or its exporter's metadata, says that it belongs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from passlens.engine.ir import Module, Node
from passlens.engine.ir.annotations import METADATA

#: The labels of the groups around a node, outermost first.
Path: TypeAlias = tuple[str, ...]
#: Each node with the nodes that it reads, in topological order.
Flow: TypeAlias = Mapping[int, Sequence[int]]

DEEPEST = 12
_NUMBERED = re.compile(r"(.*?)[._ ]?([0-9]{1,9})")
#: What torch's exporter writes for a node that it added itself, such as one that reads a size.
_NO_MODULE = "_empty_nn_module_stack"


def numbered(label: str) -> tuple[str, int] | None:
    """The stem and the number of a label such as `layers.3`."""
    return (match[1], int(match[2])) if (match := _NUMBERED.fullmatch(label[-200:])) else None


def shared_start(first: Path, second: Path) -> Path:
    if first is second:
        return first
    pairs = enumerate(zip(first, second, strict=False))
    return first[: next((depth for depth, (one, other) in pairs if one != other), len(second))]


def named_path(module: Module, node: Node, classes: dict[Path, str]) -> Path | None:
    """None if nothing says where it belongs. The class of each group, if the exporter tells it, goes to `classes`."""
    if (metadata := METADATA.of(node)) and (namespace := dict(metadata).get("namespace")):
        return None if namespace.startswith(_NO_MODULE) else _from_namespace(namespace, classes)
    name = node.name or node.value_name
    if "/" not in name or ("_Q" in name and node.inputs and _is_named_after(name, module.nodes.get(node.inputs[0]))):
        return None
    # TFLite joins the names of the operators that it has fused with semicolons.
    return _from_folder(name.partition(";")[0].rpartition("/")[0])


def _is_named_after(name: str, operand: Node | None) -> bool:
    """Quantisers name a node after the value that it converts, although it serves that value's readers."""
    return operand is not None and "/" in operand.value_name and name.startswith(f"{operand.value_name}_Q")


@lru_cache(maxsize=4096)
def _from_folder(folder: str) -> Path:
    labels: list[str] = []
    for label in filter(None, folder.split("/")[:DEEPEST]):
        labels.append(f"{labels[-1]}.{label}" if label.isdecimal() and labels else label)
    return tuple(labels)


def _from_namespace(namespace: str, classes: dict[Path, str]) -> Path:
    """torch.onnx's dynamo exporter writes `: Net/net.fc: torch.nn.Linear/linear_3: aten.linear.default`."""
    path: Path = ()
    outer = ""
    for entry in namespace.split("/")[:-1][:DEEPEST]:
        name, _, class_name = entry.partition(": ")
        if name:
            path, outer = (*path, name.removeprefix(f"{outer}.")), name
            classes[path] = class_name.rpartition(".")[2]
    return path
