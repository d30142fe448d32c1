"""Kernels and type rules for operators that have no class. Without a type rule, no size is known after such a node.

Both take the operands, and then the attributes by the file's names. If there are several results they give a tuple.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from passlens.engine.errors import IllTyped, NoKernel
from passlens.engine.ir import ANY, Array, Builder, Kernel, Ref, TensorType, TupleType, Type
from passlens.engine.ops.kernels.precision import widened

if TYPE_CHECKING:
    from passlens.engine.ops.foreign import Foreign

TypeRule: TypeAlias = Callable[..., Type | tuple[Type, ...]]
K = TypeVar("K", bound=Kernel)
ML_DOMAIN = "ai.onnx.ml"
# What operands or attributes of another form make a rule or a kernel raise.
_MISFITS = (AttributeError, TypeError, LookupError, ValueError, ZeroDivisionError)


class Definition(NamedTuple):
    """The kernel and the type rule of an operator that has no class."""

    run: Kernel
    rule: TypeRule
    #: `run` takes only the attributes, and gives the kernel. That is for attributes that hold a whole model.
    prepares: bool = False
    #: For an operator that ONNX once had: the first opset without it, and its value from a builder and the operands.
    withdrawn_in: int = 0
    formula: Kernel | None = None

    def infer(self, op: Foreign, operands: Sequence[Type | None]) -> Type:
        """ANY where the node does not fit the rule: no schema of ours says that such a node is wrong."""
        try:
            found = _as_tuple(self.rule(*operands, **stated_attributes(op)))
        except (IllTyped, *_MISFITS):
            found = ()
        results = (*found, *[ANY] * op.outputs)[: op.outputs]
        return results[0] if op.outputs == 1 else TupleType(results)

    def kernel(self, op: Foreign, operands: Sequence[object]) -> Kernel:
        count = max((at + 1 for at, given in enumerate(operands) if given), default=0)
        try:
            bound = self.run(**stated_attributes(op)) if self.prepares else partial(self.run, **stated_attributes(op))
            inspect.signature(bound).bind(*operands[:count])
        except _MISFITS as error:
            reason = error.__cause__ or error
            raise NoKernel(f"there is no kernel for this form of {op.op_type} ({reason})") from None

        def run(*arrays: Any) -> Any:
            results = _as_tuple(bound(*arrays[:count]))
            if len(results) < op.outputs:
                raise NoKernel(f"there is no kernel for {op.op_type} with {op.outputs} results")
            return results[0] if op.outputs == 1 else results[: op.outputs]

        return run

    def replacement(self, op: Foreign, b: Builder, operands: Sequence[Ref | None], opset: int) -> Ref | None:
        return (
            self.formula(b, *operands, **stated_attributes(op)) if self.formula and opset >= self.withdrawn_in else None
        )


#: By domain and name.
DEFINITIONS: dict[tuple[str, str], Definition] = {}


def definition_of(op: Foreign) -> Definition | None:
    """Few models need a definition, so the packages that hold them are imported only here."""
    import_module(f"passlens.engine.ops.{'ml' if op.domain == ML_DOMAIN else 'contributed'}")
    return DEFINITIONS.get((op.domain, op.op_type))


def defines(
    name: str, rule: TypeRule = lambda *_, **__: ANY, domain: str = "com.microsoft", prepares: bool = False
) -> Callable[[K], K]:
    def register(kernel: K) -> K:
        DEFINITIONS[domain, name] = Definition(kernel, rule, prepares)
        return kernel

    return register


def stated_attributes(op: Foreign) -> dict[str, Any]:
    """Without the empty lists, which mean the same as no attribute."""
    from passlens.engine.ops.onnx.protos import is_empty_list

    return {name: value for name, value in op.attributes if not is_empty_list(value)}


def refuse(**options: Any) -> None:
    """Raise for an unsupported attribute or operand, naming the first of these that is in use."""
    for name, value in options.items():
        if value is not None and (not isinstance(value, int) or value):
            raise NoKernel(f"the option {name} is not supported")


def like_first(x: TensorType, *_: Type | None, **attributes: Any) -> TensorType:
    return x.with_shape(x.shape)


def with_columns(x: Any, count: Any) -> TensorType:
    result: TensorType = x.with_shape(x.shape and (*x.shape[:-1], count))
    return result


def plus(x: Array, *terms: Array | None) -> Array:
    """The sum of those that are given, widened."""
    return sum((widened(term) for term in terms if term is not None), widened(x))


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)
