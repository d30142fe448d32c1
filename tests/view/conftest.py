import time

import pytest

from passlens.engine.view.control.opening import Opening
from passlens.engine.view.session import Session


class WaitingSession(Session):
    """Each command returns once its work is done, and a crash inside a job fails the test."""

    def play(self, *commands):
        for command in commands:
            self.do(*command.split(" ", 1))
            self.wait()
            if self.moment:
                self.canvas.scene()
        return self

    def play_until(self, holds):
        deadline = time.monotonic() + 20
        while not holds():
            assert time.monotonic() < deadline
            self.jobs.end_pause()
            time.sleep(0.005)
            self.poll()


@pytest.fixture
def opened():
    sessions = []

    def open_(model, pipeline=None, step=None, **options):
        sessions.append(session := WaitingSession())
        session.open(Opening(model, pipeline, **options), step)
        session.wait()
        session.canvas.scene()
        return session

    yield open_
    for session in sessions:
        assert session.close()
        assert [entry for entry in session.messages.log if "passlens itself failed" in entry] == []
