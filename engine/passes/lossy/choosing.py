"""Choosing a form for each layer, from the harm and the cost of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from passlens.engine.passes.lossy.forms import LayerForm

#: Unless an accuracy is stated, the gentler forms may add these shares to the time and the size of the plainest choice.
_TIME_BUDGET, _SIZE_BUDGET = 0.06, 0.08
#: And each must remove this share of the error that is left.
_WORTHWHILE = 0.015


class Option(NamedTuple):
    """One form of one layer."""

    form: LayerForm
    #: Error over signal at the outputs, if only this layer is quantised.
    harm: float
    #: In multiplications of floats.
    time: float
    nbytes: float


def choose(options: Mapping[int, Sequence[Option]], goal: float, is_required: bool) -> dict[int, Option]:
    """An option for each layer, so that their harms add up to `goal` at most, if the budgets allow.

    Each layer starts at its first option. The move that removes the most harm for its cost is made, again and again.
    There are no budgets if the goal `is_required`.
    """
    chosen = {id: each[0] for id, each in options.items()}
    whole_time = sum(each.time for each in chosen.values()) or 1
    whole_size = sum(each.nbytes for each in chosen.values()) or 1
    time_left, size_left = _TIME_BUDGET, _SIZE_BUDGET
    while (harm := sum(min(each.harm, 1e30) for each in chosen.values())) > goal:
        moves = []
        for id, now in chosen.items():
            for option in options[id]:
                gain = min(now.harm, 1e30) - min(option.harm, 1e30)
                time, size = (option.time - now.time) / whole_time, (option.nbytes - now.nbytes) / whole_size
                is_affordable = time <= time_left and size <= size_left and gain > _WORTHWHILE * harm
                # A layer that alone leaves less than 10 dB is of no use at any speed.
                if gain > 0 and (is_required or is_affordable or now.harm > 0.1 or (time <= 0 and size <= 0)):
                    moves.append((gain / (max(time, 0) + max(size, 0) + 1e-3), id, option, time, size))
        if not moves:
            break
        _, id, option, time, size = max(moves, key=lambda move: move[0])
        chosen[id] = option
        time_left, size_left = time_left - time, size_left - size
    return chosen
