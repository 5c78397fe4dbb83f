"""Progress bars on standard error, for tasks that outlast two seconds."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from kvloom.spec.progress import Advance, Listener

QUIET_S = 2.0


class Bars(Listener):
    def __init__(self, console: Console) -> None:
        self.console, self.last_label = console, ""
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
        )

    def note(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    @contextmanager
    def task(self, label: str, total: float | None) -> Iterator[Advance]:
        task = self.bars.add_task(label, total=total, visible=False)

        def show() -> None:
            if self.console.is_terminal:
                self.bars.update(task, visible=True)
                self.bars.start()
            elif label != self.last_label:  # A log needs no line for each of many like tasks.
                self.last_label = label
                self.note(f"{label} ...")

        timer = threading.Timer(QUIET_S, show)
        timer.start()
        try:
            yield lambda amount: self.bars.advance(task, amount)
        finally:
            timer.cancel()
            timer.join()
            self.bars.remove_task(task)
            if not self.bars.tasks and self.bars.live.is_started:
                self.bars.stop()
