"""The names that the results of `main` have in a text that does not state them."""

from __future__ import annotations

from passlens.engine.ir import Output, Ref, Tuple, fields_of
from passlens.engine.ir.names import numbered_outputs
from passlens.engine.ir.regions import under_lets


def default_outputs(main: Ref) -> tuple[Output, ...]:
    """Each result is named for its value if that name is free, and else `output`, or `output_0` and so on."""
    *params, body = main.operands
    result = under_lets(body)
    count = len(fields_of(result.type))
    if count <= 1:
        names = [result.node.value_name]
    else:
        names = [field.node.value_name for field in result.operands] if isinstance(result.op, Tuple) else [""] * count
    taken = {"", *(param.node.value_name for param in params)}
    outputs = []
    for name, fallback in zip(names, numbered_outputs(len(names)), strict=True):
        name = fallback if name in taken else name
        while name in taken:
            name += "_"
        taken.add(name)
        outputs.append(Output(name))
    return tuple(outputs)
