"""Running jobs on Dask: a cluster of this machine's own, or the user's scheduler."""

import importlib.util
import logging
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from kvloom.spec import progress
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.tools.extras import install_command

J = TypeVar("J")
R = TypeVar("R")
LOOPBACK = "127.0.0.1"
CONNECT_S = 10

_LOCAL_SETTINGS = {
    # Dask always opens an HTTP port beside each of its own; these leave it with no page.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # Compiled code holds the interpreter, and a silent worker is not a dead one.
    "distributed.scheduler.worker-ttl": None,
}


def require_dask(what: str, *more: str) -> None:
    if not all(map(importlib.util.find_spec, ("distributed", "cryptography", *more))):
        raise ToolError(f"{what}; run: {install_command('sweep')}")


def check_workers(scheduler: str | None, workers: int | None) -> None:
    if workers is not None and (scheduler is not None or workers < 1):
        raise InputError("--workers takes 1 or more, and does not go with --scheduler")


def run_jobs(
    work: Callable[[J], R],
    jobs: Sequence[J],
    *,
    failed: Callable[[str], R],
    scheduler: str | None,
    workers: int | None,
) -> Generator[tuple[J, R]]:
    """Start the jobs in order, and yield each with its outcome as it finishes.

    Dask runs a dead worker's jobs again. ``failed`` makes the outcome of one that never ends well.
    """
    from distributed import KilledWorker, as_completed

    with _client(scheduler, workers, len(jobs)) as client:
        pending = {
            client.submit(work, job, pure=False, priority=-n): job for n, job in enumerate(jobs)
        }
        arriving: Any = as_completed(pending, client.loop, with_results=True, raise_errors=False)
        for future, outcome in arriving:
            job = pending.pop(future)
            if future.status == "error":
                kind, error, _ = outcome
                died = "every worker that ran this point died; out of memory?"
                yield job, failed(died if kind is KilledWorker else f"{kind.__name__}: {error}")
            elif isinstance(outcome, BaseException):
                raise ToolError("the scheduler has gone; run the command again to finish the rest")
            else:
                yield job, outcome
            future.release()


@contextmanager
def _client(scheduler: str | None, workers: int | None, jobs: int) -> Iterator[Any]:
    import dask.config
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if scheduler is not None:
            yield stack.enter_context(_connect(scheduler))
            return
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        # A worker that is stopped in a build cannot delete its scratch files.
        scratch = stack.enter_context(
            TemporaryDirectory(prefix="kvloom-", ignore_cleanup_errors=True)
        )
        with _deaf_children():
            cluster = LocalCluster(
                n_workers=min(workers or CPU_COUNT, jobs),
                threads_per_worker=1,
                memory_limit=0,  # Results are small, so there is nothing for Dask to spill.
                local_directory=scratch,
                env={"TMPDIR": scratch},
                host=LOOPBACK,
                security=True,  # A fresh TLS key: other users of the machine cannot submit code.
                dashboard_address=None,  # type: ignore[arg-type]
                worker_dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Threads and processes started here never see Ctrl-C, which the caller alone handles."""
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({error}); "
            "check the address, or leave out --scheduler"
        ) from None
    if not client.nthreads():
        progress.note(f"waiting for workers to join {address}")
    return client
