"""Storing the constant weight of a matrix product in tiles."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from passlens.engine.errors import ExportError, PassError
from passlens.engine.formats.files import writing
from passlens.engine.ir import Module, Ref, known, require
from passlens.engine.ops import MatMulPacked
from passlens.engine.passes.common.gemm import add_gemm_bias, as_gemm, times
from passlens.engine.passes.layout.converting import largest_divisor
from passlens.engine.rewrite import ROUNDING, Rewriter, Rule, RulePass, apply_rules, const, op, optional, rule

#: From a product and the shape [K, N] of its weight: the columns of a tile, and its rows or None for all.
Choice = Callable[[Ref, int, int], tuple[int, int | None]]

_COLUMNS = (32, 16, 8, 4)
_SIDES = (16, 8, 4)
_TUNING_ROWS = 64
_TUNING_RUNS = 3
_EXAMPLE = """
fn main(%x: f32[n, 24]) {
  %hidden = Relu(Gemm(%x, random f32[64, 24], random f32[64], transB=1))
  MatMul(%hidden, random f32[64, 12])
}
"""


@rule(op.MatMul("x", const("w")), op.Gemm("x", const("w"), optional("bias")).any_attrs(), fidelity=ROUNDING)
def tile_weight(b: Rewriter, root: Ref, x: Ref, w: Ref, bias: Ref | None, choose: Choice) -> Ref:
    """A product with a constant matrix multiplies by that matrix's tiles."""
    require(w.rank == 2, "{} [is|is not] a matrix", w, found=w.type)
    gemm = as_gemm(root)
    plain = b.Transpose(w, perm=(1, 0)) if gemm.transB else w
    tiles = b.fold(MatMulPacked.tiling(*choose(root, *plain.static_shape)).stage(b, plain))
    y = b.MatMulPacked(b.Transpose(x, perm=(1, 0)) if gemm.transA else x, tiles)
    return add_gemm_bias(b, times(b, y, gemm.alpha), bias, gemm)


def _widest_columns(root: Ref, depth: int, width: int) -> tuple[int, None]:
    return known(
        largest_divisor(width, _COLUMNS), "4 [divides|does not divide] the columns of the weight", found=width
    ), None


class AutoSchedulerLayoutRewrite(RulePass):
    """Stores the weight of a matrix product in tiles of up to 32 columns."""

    opt_level = 3
    example = _EXAMPLE
    rules = (tile_weight.given(choose=_widest_columns),)


class TileDatabase:
    """A JSON object from keys such as "MatMul f32[64, 12]" to the pair [k, n] for a weight of that shape, as stored."""

    def __init__(self, path: str | None, tune: bool) -> None:
        self.path, self.tune = path, tune
        self.records: dict[str, object] = {}
        self.tuned = False
        if path is not None and not (tune and not os.path.exists(path)):
            try:
                self.records = json.loads(Path(path).read_bytes())
            except (OSError, ValueError, RecursionError) as error:
                raise PassError(f"cannot read the tile database {path}: {error}") from error
            if not isinstance(self.records, dict):
                raise PassError(f"the tile database {path} must hold a JSON object")

    def choose(self, root: Ref, depth: int, width: int) -> tuple[int, int]:
        weight = root.operands[1]
        key = f"{root.op.name} {weight.type}"
        if key not in self.records:
            pairs = [(k, n) for k, n in product(_SIDES, _SIDES) if depth * width and depth % k == width % n == 0]
            require(pairs, "4 [divides|does not divide] the rows and the columns of {}", weight, found=weight.type)
            if not self.tune:
                return pairs[0][::-1]
            self.records[key] = list(min(pairs, key=lambda pair: _seconds(root, depth, width, *pair)))
            self.tuned = True
        match self.records[key]:
            case [int(k), int(n)] if min(k, n) > 0 and depth % k == width % n == 0:
                return n, k
        raise PassError(f"the tile {self.records[key]} that {self.path} records for {key} does not divide it")

    def save(self) -> None:
        if self.path is None or not self.tuned:
            return
        try:
            with writing(self.path) as file:
                file.write(json.dumps(self.records, indent=1).encode())
        except ExportError as error:
            raise PassError(f"cannot write the tile database: {error}") from error


def _seconds(root: Ref, depth: int, width: int, k: int, n: int) -> float:
    rows = np.ones((_TUNING_ROWS, depth), root.dtype)
    tiles = np.ones((width // n, depth // k, k, n), rows.dtype)

    def once() -> float:
        began = time.perf_counter()
        MatMulPacked().run(rows, tiles)
        return time.perf_counter() - began

    return min(once() for _ in range(_TUNING_RUNS))


class MetaScheduleLayoutRewrite(RulePass):
    """Stores the weight of a matrix product in tiles whose size comes from a database, or from timing them."""

    fidelity = ROUNDING
    opt_level = 3
    example = _EXAMPLE
    #: The path of a JSON file of tile sizes.
    database: str | None = None
    #: Time every tile size for a weight that the database lacks, and record the fastest.
    tune: bool = False

    @property
    def uses_files(self) -> bool:
        return self.database is not None

    def select(self) -> Sequence[Rule]:
        return (tile_weight.given(choose=TileDatabase(None, tune=False).choose),)

    def transform(self, module: Module) -> None:
        database = TileDatabase(self.database, self.tune)
        apply_rules(module, [tile_weight.given(choose=database.choose)])
        database.save()
