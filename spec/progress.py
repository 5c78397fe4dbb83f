"""How long jobs report on themselves without printing. The command line listens."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
COMPILING = "compiling a model (only the first time)"


class Listener:
    """Ignores everything; subclass it to show progress."""

    def task(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount: None)

    def detour(self, label: str) -> AbstractContextManager[None]:
        return nullcontext()

    def note(self, text: str) -> None:
        pass


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)
_detour_s: ContextVar[float] = ContextVar("detour_s", default=0.0)


def task(label: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """``with task("building", total) as advance:`` then ``advance(amount)`` as work is done."""
    return _listener.get().task(label, total)


@contextmanager
def detour(label: str) -> Iterator[None]:
    """Other work that holds up the running task, and is shown in its place."""
    started = time.perf_counter()
    try:
        with _listener.get().detour(label):
            yield
    finally:
        _detour_s.set(_detour_s.get() + time.perf_counter() - started)


def detour_s() -> float:
    """The time spent on detours so far, for a task that times itself."""
    return _detour_s.get()


def note(text: str) -> None:
    """Tell the user something now, such as what is being downloaded."""
    _listener.get().note(text)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
