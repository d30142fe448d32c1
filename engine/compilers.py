"""The interfaces that follow Relay, VTA and luci: hooks, ForwardRewrite, expressions, packing and phases."""

from passlens.engine.driver import Strategy
from passlens.engine.driver.forward import Pending, builder_of, forward_rewrite
from passlens.engine.hooks import (
    ALTER_OP_LAYOUT,
    COMPUTE,
    LEGALIZE,
    OP_PATTERN,
    RELAY_TO_TIR,
    SCHEDULE,
    TIR_TO_RUNTIME,
    VECTORIZED_OP,
    Hook,
)
from passlens.engine.passes.algebra.legalising import legalize
from passlens.engine.passes.devices.lowering import lower_functions
from passlens.engine.passes.functional.expressions import (
    bind,
    create_function_pass,
    dedup,
    infer_type_local,
    module_of,
    on_expression,
    substitute_bound_vars,
)
from passlens.engine.passes.functional.vectorising import vectorize
from passlens.engine.passes.hook_tools import (
    FUNCTIONS,
    attr_dict,
    from_attr_dict,
    get_packed_func,
    shape_to_array,
    shape_to_int_array,
)
from passlens.engine.passes.layout.graph_pack import graph_pack
from passlens.engine.passes.layout.pack_functions import (
    channel_const_match,
    const_shape_match,
    get_tensor_shape,
    get_tensor_type,
    pack_batch_channel,
    pack_const,
    pack_weight,
    pack_weight_conv2d_transpose,
    to_shape,
    unpack_batch_channel,
    weight_shape_match,
    weight_shape_match_transpose,
)
from passlens.engine.passes.presets.luci import Options
from passlens.engine.rewrite.phases import ProgressReporter

__all__ = [
    "ALTER_OP_LAYOUT", "COMPUTE", "FUNCTIONS", "LEGALIZE", "OP_PATTERN", "RELAY_TO_TIR", "SCHEDULE", "TIR_TO_RUNTIME",
    "VECTORIZED_OP", "Hook", "Options", "Pending", "ProgressReporter", "Strategy", "attr_dict", "bind", "builder_of",
    "channel_const_match", "const_shape_match", "create_function_pass", "dedup", "forward_rewrite", "from_attr_dict",
    "get_packed_func", "get_tensor_shape", "get_tensor_type", "graph_pack", "infer_type_local", "legalize",
    "lower_functions", "module_of", "on_expression", "pack_batch_channel", "pack_const", "pack_weight",
    "pack_weight_conv2d_transpose", "shape_to_array", "shape_to_int_array", "substitute_bound_vars", "to_shape",
    "unpack_batch_channel", "vectorize", "weight_shape_match", "weight_shape_match_transpose",
]  # fmt: skip
