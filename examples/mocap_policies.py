"""A chunking and a pairing of your own.

kvloom mocap llama-3-70b --length 128k --chunks 8 --policy examples/mocap_policies.py:halving
kvloom mocap llama-3-70b --max-length --pairing examples/mocap_policies.py:thirds
"""

from collections.abc import Callable


def halving(length: int, chunks: int, time_s: Callable) -> list[int]:
    """Each chunk takes half of what is left.

    ``time_s(tokens, prefix)`` gives a chunk's time on the slowest stage, should you want it.
    """
    sizes: list[int] = []
    while len(sizes) < chunks - 1 and length - sum(sizes) > 1:
        sizes.append((length - sum(sizes)) // 2)
    return [*sizes, length - sum(sizes)]


def thirds(stages: int) -> list[tuple[int, ...]]:
    """Pools of three, a third of the pipeline apart. A stage that is not named keeps to itself."""
    third = stages // 3
    return [(first, first + third, first + 2 * third) for first in range(third)]
