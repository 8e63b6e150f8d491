"""The ways in which a command or a task fails."""


class InputError(ValueError):
    """The user's data or settings are wrong. Raised before any training; exit status 2."""


class RunError(RuntimeError):
    """Work that started could not finish; exit status 1."""


class TaskError(RuntimeError):
    """A task that would fail in the same way if it were tried again. The message says what to change."""
