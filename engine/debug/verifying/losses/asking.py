"""The way in: from a user's models and inputs to an explanation or a prediction."""

from __future__ import annotations

import math
from dataclasses import replace

from passlens.engine import formats
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.verifying.feeds.inputs import Feeds, Inputs, feeds_for, seeded_feeds
from passlens.engine.debug.verifying.losses.explaining import explain
from passlens.engine.debug.verifying.losses.predicting import predict
from passlens.engine.debug.verifying.losses.report import Precision
from passlens.engine.debug.verifying.losses.storage import is_lower, narrow_forms
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Module
from passlens.engine.ir.faults import refuse_broken


def precision_of(
    reference: Module, version: Module | None, inputs: Inputs, progress: Progress = silent, min_db: float | None = None
) -> Precision:
    if min_db is not None and not math.isfinite(min_db):
        raise PasslensError("the accuracy to reach must be a finite number of dB")
    for module in filter(None, (reference, version)):
        refuse_broken(module)
    if version is None and "integers" in narrow_forms(reference):
        raise PasslensError("this model is quantised already; give the float model first, and this one after it")
    is_narrower = version is None or is_lower(reference, version)
    if version and not is_narrower and is_lower(version, reference):
        raise PasslensError("the first model has the lower precision; give the float model first")
    # The other seeded feeds are made to be extreme, and would clip on any grid.
    feeds = Feeds(seeded_feeds(reference), True) if inputs is None else feeds_for(reference, inputs)
    with formats.files.weights_intact(reference):
        found = (
            explain(reference, version, feeds, progress, min_db)
            if version
            else predict(reference, feeds, progress, min_db)
        )
    remark = "the second model has no narrower type than the first; `passlens diff --verify` finds a wrong node"
    return found if is_narrower else replace(found, warnings=(*found.warnings, remark))
