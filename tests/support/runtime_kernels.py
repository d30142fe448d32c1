"""Asks the installed ONNX Runtime what it can load. Run this file to renew the table in `engine/targets`."""

import os
from collections import defaultdict

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnx import TensorProto, defs, helper
from onnxruntime.capi import _pybind_state as internals

from passlens.engine.formats.limits import OLDEST_OPSET
from passlens.engine.ir import dtypes
from passlens.engine.targets import runtime_kernels

SHORT = {
    f"tensor({TensorProto.DataType.Name(dtypes.onnx_code(dtypes.dtype_of(name))).lower()})": name
    for name in dtypes.SHORT_NAMES
}
OPEN_ENDED = 2**31 - 1


def loads(schema, opset, element):
    """Whether a node on this element type loads. None if the probe fails for another reason than a missing kernel."""
    # A function's body may depend on the optional operands: Clip without bounds is an Identity, which takes any type.
    is_alike = all(each.type_str == schema.inputs[0].type_str for each in schema.inputs)
    required = [each for each in schema.inputs if is_alike or each.option != each.option.Optional]
    inputs = []
    for each in required:
        chosen = next((name for name in (element, "tensor(float)", "tensor(int64)") if name in each.types), None)
        if chosen is None:
            return None
        inputs.append(helper.make_tensor_value_info(each.name, dtypes.onnx_code(dtypes.dtype_of(SHORT[chosen])), None))
    attributes = {name: 1 for name, each in schema.attributes.items() if each.required}
    node = helper.make_node(schema.name, [each.name for each in required], ["result"], **attributes)
    graph = helper.make_graph([node], "probe", inputs, [helper.make_empty_tensor_value_info("result")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        needs_shapes = schema.has_context_dependent_function and f" {schema.name}(" in str(error)
        return False if "NOT_IMPLEMENTED" in str(error) and not needs_shapes else None
    return True


def kernels_of(schema, opset, registered):
    """Each kernel as the tensor types of each type parameter. That of the first operand comes first."""
    version, found = schema.since_version, []
    order = [each.type_str for each in (*schema.inputs, *schema.outputs)]
    for kernel in registered:
        first, last = kernel.version_range
        if first == version or first <= version <= last < OPEN_ENDED:
            constraints = sorted(kernel.type_constraints.items(), key=lambda item: [*order, item[0]].index(item[0]))
            found.append({name: {SHORT[t] for t in types if t in SHORT} for name, types in constraints})
    if schema.has_function or schema.has_context_dependent_function:  # which it expands if it has no kernel
        name, allowed = order[0], sorted(SHORT.keys() & schema.inputs[0].types)
        lacking = [
            each for each in allowed if not any(SHORT[each] in kernel.get(name, SHORT.values()) for kernel in found)
        ]
        answers = {each: loads(schema, opset, each) for each in lacking}
        found.append({name: {SHORT[t] for t, answer in answers.items() if answer or (answer is None and not found)}})
        if allowed and not found[-1][name]:
            found.pop()
    return merged([{name: types for name, types in kernel.items() if types} for kernel in found])


def merged(kernels):
    """Kernels that differ in one type parameter become one."""
    kernels = sorted(kernels, key=spelled)
    for name in sorted({name for kernel in kernels for name in kernel}):
        groups = {}
        for kernel in kernels:
            group = groups.setdefault((tuple(kernel), spelled({**kernel, name: ()})), kernel)
            if name in kernel:
                group[name] = group[name] | kernel[name]
        kernels = list(groups.values())
    return sorted(map(spelled, kernels))


def spelled(kernel):
    return " ".join(f"{name}={','.join(sorted(types))}" for name, types in kernel.items())


def table():
    registered = defaultdict(list)
    for kernel in internals.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            registered[kernel.op_name].append(kernel)
    newest = max(each.since_version for each in internals.get_all_operator_schema() if not each.domain)
    lines = [f"ONNX Runtime {onnxruntime.__version__} {newest}"]
    for name in sorted({each.name for each in defs.get_all_schemas() if not each.domain}):
        spans, kernels = defaultdict(list), {}
        for opset in range(OLDEST_OPSET, newest + 1):
            if defs.has(name, opset) and not (schema := defs.get_schema(name, opset)).deprecated:
                if schema.since_version not in kernels or schema.has_function:
                    kernels[schema.since_version] = kernels_of(schema, opset, registered[name])
                for kernel in kernels[schema.since_version]:
                    if not spans[kernel] or spans[kernel][-1][1] != opset - 1:
                        spans[kernel].append([opset, opset])
                    spans[kernel][-1][1] = opset
        rows = sorted((*span, kernel) for kernel, each in spans.items() for span in each)
        lines += [f"{name} {first}-{last} {kernel}".strip() for first, last, kernel in rows]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    runtime_kernels.TABLE.write_text(table(), "utf-8")
