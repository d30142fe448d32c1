"""A model and its version in lower precision, run on the same feeds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.debug.progress import Progress
from passlens.engine.debug.verifying.feeds.pairing import paired, paired_inputs
from passlens.engine.debug.verifying.losses.storage import as_real, grid_of, is_real, stored_feed
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import checked_feed
from passlens.engine.execute.feeds import output_nodes
from passlens.engine.ir import Module, Ref, Type, dtypes
from passlens.engine.precision.calibration import Feed
from passlens.engine.precision.noise import Noise, OutputNoise, noise_between
from passlens.engine.precision.probing import outputs_of_both


class OutputAccuracy(NamedTuple):
    """How near one output is to that of the reference, over all feeds."""

    name: str
    db: float
    #: None for an output that is no tensor of real numbers, or has no direction.
    cosine: float | None


class Versions:
    """Both models, with their inputs and outputs paired. The version may take and give narrower types."""

    def __init__(self, reference: Module, version: Module) -> None:
        self.reference, self.version = reference, version
        old, new = output_nodes(reference), output_nodes(version)
        self.outputs = paired(_real_types(old), _real_types(new))
        if missing := [name for name in old if name not in self.outputs]:
            raise ExecutionError(f"the second model has no output like {missing[0]}, so it is no version of the first")
        self._output_grids = {name: (grid_of(old[name]), grid_of(new[other])) for name, other in self.outputs.items()}
        old, new = ({ref.node.value_name: ref for ref in module.inputs} for module in (reference, version))
        names = paired_inputs(reference, version)
        left = [
            _real_types({n: x for n, x in side.items() if n not in done})
            for side, done in ((old, names), (new, names.values()))
        ]
        self.inputs = {name: new[other] for name, other in (names | paired(*left)).items()}

    def converted(self, feed: Feed) -> dict[str, Any]:
        """A feed of the reference as one of the version."""
        checked = zip(self.reference.signature, checked_feed(self.reference, feed), strict=True)
        given = ((self.inputs.get(name), value) for (name, _), value in checked if name in feed)
        return stored_feed({new.node.value_name: value for new, value in given if new}, self.version)

    def accuracy(self, feeds: Sequence[Feed], progress: Progress) -> tuple[list[OutputAccuracy], list[float]]:
        """That of each output, the worst first; and error over signal on each feed."""
        noise, energies, by_feed = OutputNoise(), dict[str, float](), list[float]()
        for expected, found in outputs_of_both(self.reference, self.version, feeds, self.converted):
            progress(len(by_feed), len(feeds))
            own = OutputNoise()
            for name, (old_grid, new_grid) in self._output_grids.items():
                old, new = as_real(expected[name], old_grid), as_real(found[self.outputs[name]], new_grid)
                own[name] = noise_between(old, new)
                noise[name] = noise.get(name, Noise()).plus(own[name])
                if isinstance(new, np.ndarray) and dtypes.is_float(new.dtype) and new.shape == np.shape(old):
                    energies[name] = energies.get(name, 0) + noise_between(new, new).signal
            by_feed.append(own.ratio)
        outputs = [OutputAccuracy(name, each.db, _cosine(each, energies.get(name, 0))) for name, each in noise.items()]
        return sorted(outputs, key=lambda each: each.db), by_feed


def _real_types(ends: Mapping[str, Ref]) -> list[tuple[str, Type]]:
    return [
        (name, ref.tensor_type.with_dtype(dtypes.FLOAT32) if is_real(ref) or grid_of(ref) else ref.type)
        for name, ref in ends.items()
    ]


def _cosine(noise: Noise, energy: float) -> float | None:
    if not noise.signal * energy or not math.isfinite(noise.error):
        return None
    return min((noise.signal + energy - noise.error) / (2 * math.sqrt(noise.signal * energy)), 1.0)
