"""Which operators and element types ONNX Runtime can load on a CPU. It need not be installed.

The table's first line names the release and its newest opset. Each other line is a kernel: an operator, its opsets,
and the element types of each type parameter. `tests/support/runtime_kernels.py` writes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

TABLE = Path(__file__).with_suffix(".txt")


def release() -> str:
    return _rows()["ONNX"][0].split()[1]


def newest_opset() -> int:
    return int(_rows()["ONNX"][0].split()[2])


def has_kernel(operator: str, opset: int, bound: Mapping[str, str]) -> bool:
    """Whether a node loads. `bound` gives the short name of the element type for each type parameter that is known."""
    return any(
        all(_takes(kernel[name], element) for name, element in bound.items() if name in kernel)
        for kernel in _kernels(operator, opset)
    )


def has_kernel_for(operator: str, opset: int, element: str) -> bool:
    """`has_kernel`, for the element type of the operator's data alone."""
    return any(_takes(next(iter(kernel.values()), [element]), element) for kernel in _kernels(operator, opset))


def _takes(elements: list[str], element: str) -> bool:
    # Where it has no float16 kernel, it adds Casts around the float32 one by itself.
    return element in elements or (element == "f16" and "f32" in elements)


def _kernels(operator: str, opset: int) -> Iterator[dict[str, list[str]]]:
    for row in _rows().get(operator, ()):
        opsets, *parameters = row.split()
        first, last = map(int, opsets.split("-"))
        if first <= opset <= last:
            yield {name: elements.split(",") for name, _, elements in (each.partition("=") for each in parameters)}


@cache
def _rows() -> dict[str, list[str]]:
    rows: dict[str, list[str]] = {}
    for line in TABLE.read_text("utf-8").splitlines():
        operator, _, row = line.partition(" ")
        rows.setdefault(operator, []).append(row)
    return rows
