"""The driver under every pass: it repeats work until nothing changes, and makes each decision as an attempt."""

from passlens.engine.driver.attempts import Decide, NotApplicable, Outcome, attempt, is_recording, recorded_attempts
from passlens.engine.driver.fixed_point import Budget, Strategy, drive

__all__ = [
    "Budget", "Decide", "NotApplicable", "Outcome", "Strategy", "attempt", "drive", "is_recording", "recorded_attempts",
]  # fmt: skip
