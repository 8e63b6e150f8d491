"""The options that say how a reader study is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from cvrunner.cohort.sheets import FileOptions
from cvrunner.core.errors import InputError


@dataclass(frozen=True)
class ReaderOptions:
    """Each field is the flag of the same name, which `cvrunner readers --help` explains."""

    patient_column: str | None = None
    unit_column: str | None = None
    group_column: str | None = None
    label_column: str | None = None
    reader_column: str | None = None
    condition_column: str | None = None
    rating_column: Sequence[str] = ()
    group_by: str = "group"
    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    positive_rating: str | None = None
    rating_scale: Sequence[str] = ()
    reference: str | None = None
    method: str | None = None
    score_column: str | None = None
    model_threshold: float | None = None
    sheet: str | None = None
    encoding: str | None = None
    seed: int = 42

    def __post_init__(self) -> None:
        if self.group_by not in ("group", "patient"):
            raise InputError(f"--group-by is group or patient here, and not '{self.group_by}'.")
        if self.group_by == "patient" and self.group_column:
            raise InputError("--group-by patient ignores groups, so it contradicts --group-column.")
        if not isinstance(self.model_threshold, Real | None):
            raise InputError(f"--model-threshold must be a number, and not {self.model_threshold!r}.")
        if not isinstance(self.seed, int) or self.seed < 0:
            raise InputError(f"--seed must be a whole number from 0 up, and not {self.seed!r}.")

    @property
    def file_options(self) -> FileOptions:
        return FileOptions(self.sheet, self.encoding)
