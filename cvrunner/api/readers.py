"""The Python interface of a reader study."""

from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.cohort.ratings.options import ReaderOptions
from cvrunner.commands import readers as command
from cvrunner.config.fields import as_list
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.paths import location
from cvrunner.core.phrases import did_you_mean, printable
from cvrunner.report.build import PAGE
from cvrunner.report.readers import ReaderReport


class Readers:
    """It holds a reader study's results, as reader_tests.csv, reader_means.csv and the others do."""

    def __init__(self, report: ReaderReport, folder: Path | None) -> None:
        results = report.results
        self.tests, self.means = results.tests, results.means
        self.metrics, self.agreement = results.by_reader, results.agreement
        self.summary, self.warnings = report.summary.lines, list(map(str, report.concerns))
        self.report = folder and folder / PAGE

    def __repr__(self) -> str:
        return printable("\n".join([*self.summary, *(f"Warning: {warning}" for warning in self.warnings)]))


@buckets.afresh
def readers(
    ratings: str | PathLike[str] | pd.DataFrame,
    out: str | PathLike[str] | None = None,
    *,
    model: str | PathLike[str] | pd.DataFrame | None = None,
    **settings: Any,
) -> Readers:
    """Runs `cvrunner readers`. `settings` are its flags, as in `positive_rating=3`. It writes only to an `out`."""

    def source(table: str | PathLike[str] | pd.DataFrame) -> Path | pd.DataFrame:
        return table if isinstance(table, pd.DataFrame) else location(table)

    folder, scores = location(out) if out else None, None if model is None else source(model)
    return Readers(command.readers(source(ratings), scores, folder, _options(settings)), folder)


def _options(settings: dict[str, Any]) -> ReaderOptions:
    """Returns the settings with the types that the flags give them, so that `positive_rating=3` is the text 3."""
    defaults, typed = {each.name: each.default for each in fields(ReaderOptions)}, dict[str, Any]()
    for name, value in settings.items():
        if name not in defaults:
            raise InputError(f"readers does not take `{name}`. {did_you_mean(name, defaults)}")
        if value is None:
            continue
        if defaults[name] == ():
            typed[name] = list(map(str, as_list(value)))
        else:
            typed[name] = value if name in ("seed", "model_threshold") else str(value)
    return ReaderOptions(**typed)
