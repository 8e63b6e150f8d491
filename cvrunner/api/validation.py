"""The object that `cvrunner.validate` returns."""

from pathlib import Path

from cvrunner.core.phrases import printable
from cvrunner.report.build import PAGE
from cvrunner.report.validation.results import Validation
from cvrunner.report.validation.summary import validation_lines


class ExternalValidation:
    """`tables` has each of the report's CSV files by name. Their first column is the `cohort`."""

    def __init__(self, validation: Validation, folder: Path | None) -> None:
        self.tables = validation.tables
        self.patients, self.metrics, self.comparisons = (
            self.tables[name] for name in ("patients", "metrics", "comparisons")
        )
        self.summary, self.warnings = validation_lines(validation), list(map(str, validation.concerns))
        self.report = folder and folder / PAGE

    def __repr__(self) -> str:
        return printable("\n".join([*self.summary, *(f"Warning: {warning}" for warning in self.warnings)]))
