"""The line of progress that a long compilation shows."""

import io
import sys
import threading

import pytest

from symcomp.backends import progress


class Terminal(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.has_reported = lambda: is_terminal, threading.Event()

    def write(self, text):
        if "symcomp: compiling f(x): linking" in text:
            self.has_reported.set()
        return super().write(text)


def test_a_long_compilation_is_shown_and_then_erased(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal(True))
    monkeypatch.setattr(progress, "PATIENCE", 0)
    threads = threading.active_count()
    with progress.compiling("f(x)") as report:
        report("linking")
        assert screen.has_reported.wait(60)
    assert screen.getvalue().endswith("    \r") and "\n" not in screen.getvalue()
    assert threading.active_count() <= threads


@pytest.mark.parametrize(("is_terminal", "patience"), [(True, 600), (False, 0)])
def test_a_short_or_unwatched_one_is_silent(monkeypatch, is_terminal, patience):
    monkeypatch.setattr(sys, "stderr", screen := Terminal(is_terminal))
    monkeypatch.setattr(progress, "PATIENCE", patience)
    with progress.compiling("f(x)") as report:
        report("linking")
        screen.has_reported.wait(0.5)
    assert not screen.getvalue()
