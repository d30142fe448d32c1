"""The values that have been computed for the Values tab, and how the user is looking at them."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from passlens.engine.debug.progress import Progress
from passlens.engine.debug.values.elements import Elements, Index, difference, real, stored
from passlens.engine.debug.values.statistics import Statistics, histogram_of, statistics_of
from passlens.engine.ir import Array, Const, Quantisation, Ref, TensorType
from passlens.engine.view.steps.picks import Port, Probe
from passlens.engine.view.steps.probes import node_of, sides_of
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.debug.run import Run
    from passlens.engine.debug.values.non_finite import Origin
    from passlens.engine.debug.verifying.feeds.inputs import Feed, Inputs

#: Values that are no longer on show are kept, up to this many bytes and entries, so that going back runs nothing.
KEPT_BYTES, _KEPT_VALUES = 256 << 20, 64
_MOST_OPERANDS = 8
SIDES = ("before", "after", "difference")


class Facet:
    """One way to read a value: as stored, as real numbers, or as a difference. Its figures come later."""

    def __init__(self, elements: Elements) -> None:
        self.elements = elements
        self.statistics: Statistics | None = None
        self.histogram: Array | None = None
        #: The last plane that was reduced to a heat map, and what it came to.
        self.heat: tuple[Hashable, Array] | None = None

    def measure(self, progress: Progress, with_histogram: bool = False) -> Statistics:
        if self.statistics is None:
            self.statistics = statistics_of(self.elements, progress)
        if with_histogram and self.histogram is None:
            self.histogram = histogram_of(self.elements, self.statistics, progress)
        return self.statistics


class Reading:
    """One tensor at one step. `turns` is how often its node had run by then."""

    def __init__(self, array: Array, quant: Quantisation | None, turns: int = 1) -> None:
        self.array = array
        self.quant = quant
        self.turns = turns
        self._stored = Facet(stored(array))
        self._real = Facet(real(array, quant)) if quant else self._stored

    def facet(self, is_real: bool) -> Facet:
        return self._real if is_real else self._stored


class Readings:
    """What a probe found: its value on each side, and the operands from which a result was computed."""

    def __init__(
        self, probe: Probe, sides: Sequence[Reading | None], operands: Mapping[int, Reading], results: int
    ) -> None:
        self.probe = probe
        self.operands = operands
        self.results = results
        self.before, self.after = sides
        self._differences: dict[bool, Facet] = {}

    @property
    def sides(self) -> list[str]:
        """Those of `SIDES` that there are to choose from."""
        before, after = self.before, self.after
        if before is after:
            return ["after"] if after else []
        comparable = before and after and before.array.shape == after.array.shape
        return [side for side, exists in zip(SIDES, (before, after, comparable), strict=True) if exists]

    def side(self, wanted: str) -> str:
        return next(side for side in (wanted, "after", "before") if side in self.sides)

    def reading(self, side: str) -> Reading:
        """The reading of one side. A difference takes the type and the shape of the value after."""
        reading = self.before if self.side(side) == "before" else self.after
        assert reading
        return reading

    def facet(self, side: str, is_real: bool) -> Facet:
        if self.side(side) != "difference":
            return self.reading(side).facet(is_real)
        if is_real not in self._differences:
            old, new = (self.facet(each, is_real).elements for each in SIDES[:2])
            self._differences[is_real] = Facet(difference(old, new))
        return self._differences[is_real]


class Viewpoint(NamedTuple):
    """How the user is looking at the selected node's values. It outlasts a step."""

    port: Port = Port()
    side: str = "after"
    #: Quantised tensors are shown as the real numbers that they stand for.
    is_real: bool = True
    #: The element under the cursor. None stands for the one that matters most: a NaN, or the worst of a difference.
    cursor: Index | None = None
    #: The axes that are rows and columns, if the user chose them.
    plane: tuple[int, ...] | None = None
    #: What looks like an image is drawn as one, and not as a heat map.
    is_picture: bool = True
    #: In a loop's body, which turn. None is the last.
    turn: int | None = None


class Watched(NamedTuple):
    """One line of the watch list. Without a `probe`, the value does not exist at this step."""

    name: str
    probe: Probe | None
    statistics: Statistics | None = None
    #: Of what the step changed in it.
    change: Statistics | None = None


class ValuesState(NamedTuple):
    """All that the Values tab shows."""

    viewpoint: Viewpoint = Viewpoint()
    probe: Probe | None = None
    readings: Readings | None = None
    #: Why there are no readings, or empty while they are to come.
    failure: str = ""
    watched: Sequence[Watched] = ()
    #: The step that was searched for NaNs and infinities, and where they appear.
    origins: tuple[int, Sequence[Origin]] | None = None
    is_seeded: bool = True


class ValueStore:
    """Computes the values of one run on one feed, and keeps the latest. Any thread may ask."""

    def __init__(self, run: Run, inputs: Inputs) -> None:
        self._run = run
        #: By the number of edits that each has been carried through.
        self._feeds: dict[int, Feed] = {}
        self.inputs = inputs
        self._kept: dict[Hashable, list[Reading]] = {}
        self._lock = threading.Lock()

    def feed(self, snapshot: Snapshot) -> Feed:
        from passlens.engine.debug.recording.carrying import edits_up_to, feeds_at
        from passlens.engine.debug.verifying.feeds.inputs import first_feed
        from passlens.engine.debug.verifying.losses.storage import stored_feed

        step = snapshot.step
        if (edits := len(edits_up_to(self._run, step))) not in self._feeds:
            self._feeds[edits] = feeds_at(self._run, step, lambda module: [first_feed(module, self.inputs)])[0]
        return stored_feed(self._feeds[edits], snapshot.module)

    def running(self) -> Any:
        """The context to run the model in. On seeded inputs it bounds loops, which might never end."""
        from passlens.engine.execute import bounded_turns

        return bounded_turns() if self.inputs is None else nullcontext()

    def read(
        self, moment: Moment, probe: Probe, progress: Progress, turn: int | None = None, with_operands: bool = True
    ) -> Readings:
        node, port = node_of(moment, probe), probe.port
        has_operands = with_operands and node.op.computes and not port.is_operand
        sources = dict(enumerate(node.node.inputs[:_MOST_OPERANDS])) if has_operands else {}
        sides: list[Reading | None] = [None, None]
        operands = {}
        results = 0
        result = 0 if port.is_operand else port.position
        for side, id in enumerate(sides_of(moment, probe)):
            if id is None:
                continue
            is_own = side == probe.pick.side or moment.diff is None
            others = list(filter(None, sources.values())) if is_own else []
            found = self._values(moment.side(side), id, others, turn, progress)
            sides[side] = next(iter(found[id][result:]), None)
            if is_own:
                operands = {at: found[source][0] for at, source in sources.items() if found.get(source)}
                results = len(found[id])
        return Readings(probe, sides, operands, results)

    def _values(
        self, snapshot: Snapshot, id: int, others: Sequence[int], turn: int | None, progress: Progress
    ) -> dict[int, list[Reading]]:
        """The tensors of a node at its `turn`, and those that some other nodes hold then."""
        from passlens.engine.debug.values.reading import run_for
        from passlens.engine.execute.values import arrays_in

        module = snapshot.module

        def key(each: int) -> Hashable:
            op = module.nodes[each].op
            return op.tensor if isinstance(op, Const) else (snapshot.step, each, turn and (id, turn))

        with self._lock:
            found = {each: self._kept[key(each)] for each in (*others, id) if key(each) in self._kept}
        missing = {id, *others} - found.keys()
        values = {each: module[each].array for each in missing if module[each].is_const}
        if computed := missing - values.keys():
            computed |= {id} if turn else set()
        turns = dict.fromkeys(computed, 0)

        def take(each: int, value: Any) -> None:
            values[each] = value
            turns[each] += 1

        if computed:
            with self.running():
                run_for(module, self.feed(snapshot), computed, take, progress, lambda: turns.get(id, 0) == turn)
        for each in missing:
            quant = _quantisation(module[each])
            found[each] = [Reading(array, quant, turns.get(each, 1)) for array in arrays_in(values.get(each))]
        self._keep({key(each): readings for each, readings in found.items()})
        return found

    def _keep(self, latest: Mapping[Hashable, list[Reading]]) -> None:
        with self._lock:
            kept = {key: each for key, each in self._kept.items() if key not in latest} | dict(latest)
            held = sum(map(_bytes_of, kept.values()))
            while len(kept) > 1 and (held > KEPT_BYTES or len(kept) > _KEPT_VALUES):
                held -= _bytes_of(kept.pop(next(iter(kept))))
            self._kept = kept


def _bytes_of(readings: Sequence[Reading]) -> int:
    return sum(reading.array.nbytes for reading in readings)


def _quantisation(value: Ref) -> Quantisation | None:
    from passlens.engine.debug.values.reading import quantisation_of

    return quantisation_of(value) if isinstance(value.type, TensorType) else None
