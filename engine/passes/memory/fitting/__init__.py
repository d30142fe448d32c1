"""FitMemory: lowering the peak of a model's activations.

`meters` says what memory and time are on the target. `schedule` reduces one scope to steps that read and make bytes.
Three kinds of move are planned on it: `ordering`, `recomputing`, and splitting. For the last, `strips` knows how each
operator computes a part of its result, `members` which operators can do so together, and `stages` unrolls a run of
them into one of the `emitters`. `covering` chooses the runs. `planning` weighs all moves, and `fit_memory` is the pass.
"""
