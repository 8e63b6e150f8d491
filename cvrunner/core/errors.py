"""The ways in which a command or a task fails."""

from cvrunner.core.phrases import printable


class QuotingError(Exception):
    """An error whose message may quote a user's file, so control characters in it are escaped."""

    def __str__(self) -> str:
        return printable(super().__str__()).rstrip(" ")  # a suggestion may be empty


class InputError(QuotingError, ValueError):
    """The user's data or settings are wrong. It is raised before any training, and gives exit status 2."""


class RunError(QuotingError, RuntimeError):
    """Work that had started could not finish. It gives exit status 1."""


class TaskError(RuntimeError):
    """A task that would fail in the same way if it were tried again. The message says what to change."""


class GpuOutOfMemory(TaskError):
    """A task ran out of GPU memory. It may succeed if fewer tasks share the GPU."""


class RankLost(RuntimeError):
    """Another of the processes that share a fit stopped answering. The fit may succeed if it is tried again."""
