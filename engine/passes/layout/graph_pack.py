"""Packing a region of a network for an accelerator that works on small tiles of batch and channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.driver import attempt
from passlens.engine.errors import PassError
from passlens.engine.ir import Builder, Module, Ref, Refusal, dtypes, require, sizes
from passlens.engine.layout import Placed, Propagation, Site
from passlens.engine.ops import BitUnpack, Conv, ConvInteger, Convolution, ConvTranspose, DequantizeLinear, Relayout
from passlens.engine.passes.layout.base import LayoutPass
from passlens.engine.passes.layout.pack_functions import data_packing, weight_packing

_LARGEST_TILE = 4096
_CONVOLUTIONS = (Conv, ConvInteger, ConvTranspose)


class _Packing(Propagation):
    """The policy of GraphPack."""

    pads = True

    def __init__(self, module: Module, settings: GraphPack) -> None:
        super().__init__(module)
        self.settings, self.way = settings, data_packing(settings.bfactor, settings.cfactor)
        self.entry, self.region, self.obstacle = 0, set[int](), None
        try:
            self._find_region()
        except Refusal as refusal:
            self.obstacle = refusal.condition

    def _find_region(self) -> None:
        wanted = self.settings
        calls = [ref for ref in self.module if ref.op.computes or (wanted.count_meta and ref.is_const)]
        start = _position(calls, wanted.start_name, wanted.start_name_idx, 0)
        stop = _position(calls, wanted.stop_name, wanted.stop_name_idx, start + 1)
        entry = calls[start]
        tiles = entry.rank == 4 and all(map(_divides, (wanted.bfactor, wanted.cfactor), entry.shape))
        require(tiles, "{} [is|is not] [N, C, H, W] in whole tiles of {}", entry, self.way.dst, found=entry.type)
        require(not getattr(entry.op, "layout", ""), "{} [is|is not] in NCHW", entry)
        reached = {entry.id}
        for ref in self.module:
            if ref == calls[stop]:
                break
            if not reached.isdisjoint(ref.node.inputs):
                reached.add(ref.id)
        self.entry, self.region = entry.id, reached - {entry.id}

    def place(self, site: Site) -> Placed | None:
        if self.obstacle:
            raise Refusal(self.obstacle.template, *self.obstacle.subjects, found=self.obstacle.found)
        require(site.call.id in self.region, "{} [lies|does not lie] between the start and the stop", site.call)
        return self._pack_convolution(site) if isinstance(site.call.op, _CONVOLUTIONS) else None

    def lead(self, site: Site, pending: Relayout | None) -> Relayout | None:
        call = site.call
        # The zeros that pad the next weight cancel the padded channels only if those are finite.
        require(call.op.keeps_finite, "{} [can|cannot] run packed", call)
        return self.way if pending or self.entry in call.node.inputs else None

    def _pack_convolution(self, site: Site) -> Placed:
        b, call, conv = site.b, site.call, site.call.as_a(Convolution)
        require(conv.group == 1, "{} has [one group|several groups]", call, found=conv.group)
        require(not conv.operand_ways(), "{} [is|is not] in NCHW", call)
        x, weight, *others = call.inputs
        assert x and weight
        way = weight_packing(conv.weight_leading + "HW", self.settings.cfactor)
        new = conv.replace(layout=str(self.way.dst), weight_layout=str(way.dst))
        site.ways_to(new)  # refuses other ranks
        if isinstance(new, Conv) and isinstance(weight.op, DequantizeLinear) and call.dtype == dtypes.FLOAT32:
            data = site.arrange(x, self.way)
            if _reads_integers(data, weight):
                return self._pack_in_integers(site, new, way, data)
        bias = others.pop() if others and conv.name != "ConvInteger" else None
        # A padded weight must count as zero, so it is filled with its zero point.
        zero = call.input(3) if any(way.padding(weight.shape)) else None
        require(
            not zero or zero.rank == 0,
            "the weight that is padded has [one zero point|several zero points]",
            found=zero and zero.type,
        )
        packed = self._pack_weight(site, weight, way, zero)
        if bias is None:
            return site.like(new, site.arrange(x, self.way), packed, *others)
        product, gone = site.like(new.replace(activation=""), site.arrange(x, self.way), packed)
        require(
            conv.quant is None,
            "{} is [not quantised, so that its bias can|quantised, so its bias cannot] be added apart",
            call,
        )
        return b.Add(product, self._by_channel(site, bias), activation=conv.activation), gone

    def _pack_in_integers(self, site: Site, new: Conv, way: Relayout, data: Ref) -> Placed:
        """A Conv of dequantised operands becomes a ConvInteger of the integers, whose sums are then scaled."""
        b, (_, weight, *bias) = site.b, site.call.operands
        (levels, step, *zero), (weights, steps, *_) = data.operands, weight.operands
        op = ConvInteger(**new.replace(activation="").attrs)
        sums = b.add(op, levels, self._pack_weight(site, weights, way), *zero, name=site.call.node.name)
        b.derived_from[sums.id] = site.call.id
        scale = b.const(np.broadcast_to(step.array.ravel() * steps.array.ravel(), weights.static_shape[:1]).copy())
        result = b.Mul(b.Cast(sums, to=site.call.dtype), self._by_channel(site, scale))
        result = b.Add(result, self._by_channel(site, bias[0])) if bias else result
        return b.activated(result, new.activation) if new.activation else result, self.way

    def _pack_weight(self, site: Site, weight: Ref, way: Relayout, zero: Ref | None = None) -> Ref:
        tiles = site.arrange(weight, way, zero)
        if self.settings.weight_bits < 8:
            packed = attempt(self.pack_bits, site.call, site.b, weight, tiles)
            return packed if isinstance(packed, Ref) else tiles
        return tiles

    def _by_channel(self, site: Site, vector: Ref) -> Ref:
        way = self.way._replace(dst=self.way.dst.with_blocks(N=1))
        return site.arrange(site.b.Reshape(vector, [1, -1, 1, 1]), way)

    def pack_bits(self, call: Ref, b: Builder, weight: Ref, tiles: Ref) -> Ref:
        """The integer weights of a convolution share bytes, if each fits in `weight_bits`."""
        bits, cfactor = self.settings.weight_bits, self.settings.cfactor
        is_plain = weight.is_const and dtypes.is_integer(weight.dtype) and not weight.tensor_type.quant
        require(is_plain, "{} [is|is not] a constant of plain integers", weight, found=weight.type)
        unpack = BitUnpack(bits=bits, to=weight.dtype)
        require(cfactor % unpack.lanes == 0, "{} [divides|does not divide] cfactor", unpack.lanes, found=cfactor)
        values = b.fold(tiles).array.astype(np.int64) - unpack.lowest
        require(
            ((values >= 0) & (values < 1 << bits)).all(), "[each|not every] element of {} fits in {} bits", weight, bits
        )
        return b.add(unpack, b.BitPack(tiles, bits=bits))


def _reads_integers(x: Ref, weight: Ref) -> bool:
    """Whether the data is 8-bit integers on one grid, and the weight on a symmetric one for each output channel."""
    for op, (levels, *grid) in ((each.op, each.operands or [each]) for each in (x, weight)):
        if not isinstance(op, DequantizeLinear) or op.block_size or levels.dtype not in ("i1", "u1"):
            return False
        if not all(each.is_const for each in grid) or levels.tensor_type.quant:
            return False
    _, steps, *zero = weight.operands
    is_by_output = steps.rank == 0 or weight.as_a(DequantizeLinear).axis == 0
    return x.operands[1].rank == 0 and is_by_output and not any(each.array.any() for each in zero)


def _divides(factor: int, size: sizes.Dim) -> bool:
    return sizes.divide_exactly(size, factor) is not None


def _position(calls: list[Ref], name: str, index: int | None, earliest: int) -> int:
    for position in range(earliest, len(calls)):
        if calls[position].op.label == name and index in (None, position):
            return position
    where = "" if index is None else f" at position {index}"
    raise Refusal("the model has [a|no] {}{}{}", name, where, " after the start" if earliest else "")


class GraphPack(LayoutPass):
    """Runs the region between two operators on tiles of batch and channels, as the VTA accelerator does."""

    name = "graph_pack"
    decisions = (*LayoutPass.decisions, _Packing.pack_bits)
    example = """
    fn main(%x: f32[1, 16, 8, 8]) {
      %entry = MaxPool(%x, kernel_shape=[2, 2], strides=[2, 2])
      %wide = Relu(Conv(%entry, random f32[24, 16, 3, 3], random f32[24], pads=[1, 1, 1, 1]))
      %narrow = Conv(%wide, random f32[16, 24, 1, 1])
      GlobalAveragePool(Add(%narrow, %entry))
    }
    """
    #: The sizes of a tile along the batch and along the channels.
    bfactor: int = 1
    cfactor: int = 16
    #: Below 8, integer weights that fit in so many bits share bytes.
    weight_bits: int = 8
    #: The region runs from the result of the first start operator to the operand of the next stop operator.
    start_name: str = "MaxPool"
    stop_name: str = "GlobalAveragePool"
    #: The post-order positions of these two among the operator calls, if the first are not meant.
    start_name_idx: int | None = None
    stop_name_idx: int | None = None
    #: Constants count towards positions too.
    count_meta: bool = False

    def check(self) -> None:
        if not (1 <= self.bfactor <= _LARGEST_TILE and 1 <= self.cfactor <= _LARGEST_TILE):
            raise PassError(f"bfactor and cfactor of graph_pack must be between 1 and {_LARGEST_TILE}")
        if self.weight_bits not in (1, 2, 4, 8):
            raise PassError(f"weight_bits of graph_pack must divide 8, and {self.weight_bits} does not")

    def policy(self, module: Module) -> Propagation:
        return _Packing(module, self)


def graph_pack(module: Module, **parameters: Any) -> Module:
    """The module after `GraphPack` with these parameters."""
    return GraphPack(**parameters)(module)
