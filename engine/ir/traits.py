"""What an operator declares about itself, so that passes and analyses need not know it by name."""

from __future__ import annotations

from enum import Enum
from typing import ClassVar


class Scaling(Enum):
    """How a factor s passes through an operator f."""

    #: It does not pass.
    NONE = "none"
    #: f(s x, y) = s f(x, y) for s > 0.
    POSITIVE = "positive"
    #: f(s x, y) = s f(x, y).
    FIRST = "first"
    #: f(s x, y) = f(x, s y) = s f(x, y).
    EITHER = "either"
    #: f(s x, s y) = s f(x, y).
    ALL = "all"


class Traits:
    """The traits of an operator. An operator sets those that hold; docs/operators.md is made from these comments."""

    #: False for the structure of a program: variables, constants, functions, lets and so on.
    computes: ClassVar[bool] = True
    #: Passes may fold and merge it. False for markers, and for operators that we do not know.
    transparent: ClassVar[bool] = True
    #: It decodes a storage form, so a constant derived by it is a constant stored in that form.
    decodes_storage: ClassVar[bool] = False
    #: A following Relu or Clip may be fused into it, as `activation`.
    takes_activation: ClassVar[bool] = False
    #: Positions of the operands that configure it, such as a shape, axes or pads.
    static_operands: ClassVar[tuple[int, ...]] = ()
    #: Positions of the operands that say how large its result is, or how often it repeats.
    size_operands: ClassVar[tuple[int, ...]] = ()

    #: Each element of its result depends only on the operands' elements at the same, broadcast, position.
    pointwise: ClassVar[bool] = False
    #: It only moves elements, and cannot fail once it is well typed.
    rearranges: ClassVar[bool] = False
    #: It copies, picks, counts or resamples elements, and is taken to cost no arithmetic and to add no rounding.
    moves_data: ClassVar[bool] = False
    #: Each element of its result comes from a sum of products, as in a convolution.
    sums_products: ClassVar[bool] = False
    #: It is a nonlinearity between layers, whose slope is not much above 1.
    is_activation: ClassVar[bool] = False
    #: Each element of its result is the least or the greatest of its operands' elements, or lies between bounds.
    clamps: ClassVar[bool] = False
    #: Its second operand is a divisor, so it fails on an integer 0.
    divides: ClassVar[bool] = False

    #: The order of its operands does not matter.
    commutative: ClassVar[bool] = False
    #: A factor passes through it: a positive one, or any on its first operand, on either, or on all at once.
    scaling: ClassVar[Scaling] = Scaling.NONE
    #: It is the product of its operands, raised to these powers.
    exponents: ClassVar[tuple[float, ...]] = ()
    #: It ends by multiplying by its second operand and adding its third, by channel, as a normalisation does.
    ends_in_scale: ClassVar[bool] = False
    #: A zero stays a zero whose sign depends on its own, and what is tiny stays tiny.
    keeps_zero: ClassVar[bool] = False
    #: Channels that are padded with zeros stay finite, so it can run on packed tensors.
    keeps_finite: ClassVar[bool] = False
    #: Its result is about as large as its operands.
    keeps_magnitude: ClassVar[bool] = False

    #: The least and the greatest first operand for which its result is not NaN.
    defined_on: ClassVar[tuple[float, float] | None] = None
    #: Its float result jumps at some values of its operands, as Floor's does. The types tell of any other step.
    discontinuous: ClassVar[bool] = False
    #: Positions of the operands in which it has no bounded slope near 0, such as a divisor.
    amplified_operands: ClassVar[tuple[int, ...]] = ()
    #: How far runtimes' kernels may be off where its result is near 0, in addition to their relative error.
    absolute_error: ClassVar[float] = 0
