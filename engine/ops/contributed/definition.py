"""What defines a contributed operator: a kernel, and a type rule without which no size would be known after it.

Both take the operands, and then the attributes by ONNX Runtime's names. If there are several results they give a tuple.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from passlens.engine.errors import IllTyped, NoKernel
from passlens.engine.ir import ANY, Array, Kernel, TensorType, TupleType, Type
from passlens.engine.ops.kernels.precision import widened

if TYPE_CHECKING:
    from passlens.engine.ops.foreign import Unknown

TypeRule: TypeAlias = Callable[..., Type | tuple[Type, ...]]
K = TypeVar("K", bound=Kernel)


class Definition(NamedTuple):
    run: Kernel
    rule: TypeRule

    def infer(self, op: Unknown, operands: Sequence[Type | None]) -> Type:
        """ANY where the node does not fit the rule: no schema of ours says that such a node is wrong."""
        try:
            found = _as_tuple(self.rule(*operands, **dict(op.attributes)))
        except (IllTyped, AttributeError, TypeError, LookupError, ValueError, ZeroDivisionError):
            found = ()
        results = (*found, *[ANY] * op.outputs)[: op.outputs]
        return results[0] if op.outputs == 1 else TupleType(results)

    def kernel(self, op: Unknown, operands: Sequence[object]) -> Kernel:
        attributes, count = dict(op.attributes), max((at + 1 for at, given in enumerate(operands) if given), default=0)
        try:
            inspect.signature(self.run).bind(*operands[:count], **attributes)
        except TypeError as error:
            raise NoKernel(f"there is no kernel for this form of {op.op_type} ({error})") from None

        def run(*arrays: Any) -> Any:
            results = _as_tuple(self.run(*arrays[:count], **attributes))
            if len(results) < op.outputs:
                raise NoKernel(f"there is no kernel for {op.op_type} with {op.outputs} results")
            return results[0] if op.outputs == 1 else results[: op.outputs]

        return run


#: By domain and name.
DEFINITIONS: dict[tuple[str, str], Definition] = {}


def defines(name: str, rule: TypeRule = lambda *_, **__: ANY, domain: str = "com.microsoft") -> Callable[[K], K]:
    def register(kernel: K) -> K:
        DEFINITIONS[domain, name] = Definition(kernel, rule)
        return kernel

    return register


def refuse(**options: Any) -> None:
    """Names the first of these attributes and operands that is in use."""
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
