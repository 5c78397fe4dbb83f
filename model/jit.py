"""Numba compilation with a cache that can be trusted.

Numba's own cache misses an edit to a callee in another file. Here each module's machine code is
stored under a digest of everything that it imports, in the user's cache folder.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from numba.core import event
from numba.extending import register_jitable

from kvloom.model.internals import NO_REFERENCE_COUNTING, njit_cached_in
from kvloom.spec import progress
from kvloom.spec.tools.cache import cache_dir
from kvloom.spec.tools.sources import source_digest

F = TypeVar("F", bound=Callable[..., Any])
_COMMON: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _Compiling(event.Listener):
    """Tells the user of a compilation. Numba holds a lock meanwhile, and nests them."""

    def __init__(self) -> None:
        self.open: list[ExitStack] = []

    def on_start(self, event: event.Event) -> None:
        self.open.append(stack := ExitStack())
        if len(self.open) == 1:
            stack.enter_context(progress.detour(progress.COMPILING))

    def on_end(self, event: event.Event) -> None:
        self.open.pop().close()


event.register("numba:compile", _Compiling())


def _jit(function: F, **options: Any) -> F:
    folder = cache_dir("numba", source_digest(function.__module__))
    return njit_cached_in(folder, function, **_COMMON, **options)


def compiled(function: F) -> F:
    """Compile on first call. Division by zero is not checked, nor are array bounds."""
    return _jit(function)


def kernel(function: F) -> F:
    """Compile a function that allocates nothing, leaving out Numba's reference counting.

    Counting references to each array argument can cost more than the work in a hot loop.
    """
    return _jit(function, **NO_REFERENCE_COUNTING)


def inlined(function: F) -> F:
    """A ``kernel`` that is merged into its compiled callers."""
    return _jit(function, forceinline=True, **NO_REFERENCE_COUNTING)


def fragment(function: F) -> F:
    """Like ``inlined``, but Python callers get the plain function.

    Building no entry from Python halves the compile time of functions that take many arrays.
    """
    return cast(F, register_jitable(forceinline=True, **NO_REFERENCE_COUNTING, **_COMMON)(function))
