"""The only use of accelerate's private names. pyproject.toml bounds its version for this file's sake."""

from collections.abc import Iterator
from contextlib import contextmanager

from accelerate.state import AcceleratorState, GradientState, PartialState


@contextmanager
def own_accelerate_state() -> Iterator[None]:
    """accelerate keeps one device and precision a process, and has no public way to change them.

    Inside this block it starts anew. Afterwards the calling program's own Accelerator is as it was.
    """
    states = [each._shared_state for each in (PartialState, AcceleratorState, GradientState)]
    before = [dict(state) for state in states]
    for state in states:
        state.clear()
    try:
        yield
    finally:
        for state, values in zip(states, before, strict=True):
            state.clear()
            state.update(values)
