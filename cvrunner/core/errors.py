"""The ways in which a command or a task fails."""

from cvrunner.core.phrases import printable


class QuotingError(Exception):
    """Its message may quote a user's file, and may reach a terminal through any program."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(QuotingError, ValueError):
    """The user's data or settings are wrong. Raised before any training; exit status 2."""


class RunError(QuotingError, RuntimeError):
    """Work that started could not finish; exit status 1."""


class TaskError(RuntimeError):
    """A task that would fail in the same way if it were tried again. The message says what to change."""


class GpuOutOfMemory(TaskError):
    """A task ran out of GPU memory. It may succeed if fewer tasks share the GPU."""
