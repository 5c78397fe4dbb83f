"""How long jobs report on themselves without printing. The command line listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]


class Listener:
    """Ignores everything; subclass it to show progress."""

    def task(self, label: str, total: float | None) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount: None)

    def note(self, text: str) -> None:
        pass


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)


def task(label: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """``with task("building", total) as advance:`` then ``advance(amount)`` as work is done."""
    return _listener.get().task(label, total)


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
