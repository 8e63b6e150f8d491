"""The analyses that were added after the results existed. They stand apart, and change none of the declared ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.report import operating_points
from cvrunner.report.operating_points import ADDED
from cvrunner.report.wording import listed
from cvrunner.runs.additions import Additions

if TYPE_CHECKING:
    from cvrunner.report.results import Results

HEADING = "Added afterwards"
CAUTION = "These analyses were added after the results were known, so they are post hoc, and only suggest what to test."
VERDICT_COLUMNS = ["verdict", "reference_skill", "note"]


@dataclass(frozen=True)
class AddedResults:
    """Each addition has results of its own, as if it alone had been declared, so the usual tables serve it."""

    results: "Results"

    @property
    def asked(self) -> Additions:
        return self.results.stored.additions if self.results.run else Additions()

    @cached_property
    def of_subgroups(self) -> "Results | None":
        return self._of_columns(self.asked.subgroups, subgroup=self.asked.subgroups)

    @cached_property
    def of_columns(self) -> "Results | None":
        return self._of_columns(self.asked.columns, subgroup=[])

    @cached_property
    def of_metric(self) -> "Results | None":
        """The declared margin is a difference in another metric, so it does not apply."""
        return replace(self.results, primary_metric=self.asked.metric, margin=None) if self.asked.metric else None

    def _of_columns(self, names: list[str], subgroup: list[str]) -> "Results | None":
        if not names:
            return None
        stored, record = self.results.stored, self.results.record
        config = record.config.model_copy(update={"subgroup": subgroup})
        record = record.model_copy(update={"config": config, "characteristics": names})
        stored = replace(stored, record=record, columns=stored.columns_named(names))
        return replace(self.results, run=replace(self.results.run_results, stored=stored))

    @cached_property
    def characteristics(self) -> pd.DataFrame:
        """These are the added columns' rows of Table 1."""
        rows = self.of_columns.clinical.cohort if self.of_columns else pd.DataFrame(columns=["characteristic"])
        return rows[rows["characteristic"].isin(self.asked.columns)]

    def in_files(self, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Returns the rows of the CSV files with the additions, which a column marks in each file that has any."""
        added = {"cohort": self.characteristics}
        added |= {"subgroups": self.of_subgroups.clinical.subgroups} if self.of_subgroups else {}
        tables = dict(tables)
        for name, rows in added.items():
            if len(rows):
                declared = [tables[name].assign(**{ADDED: False})] if name in tables else []
                tables[name] = pd.concat([*declared, rows.assign(**{ADDED: True})], ignore_index=True)
        return tables | {"comparisons": self.in_comparisons(tables["comparisons"])}

    def in_comparisons(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns comparisons.csv with verdicts in the rows of any added metric."""
        if not self.of_metric:
            return rows
        is_added = rows["metric"] == self.asked.metric
        verdicts = {name: rows[name].mask(is_added, self.of_metric.comparisons[name]) for name in VERDICT_COLUMNS}
        return rows.assign(**verdicts, **{ADDED: is_added})

    @property
    def phrases(self) -> list[str]:
        """Each names one kind of addition, as in `results by sex`."""
        asked, results, phrases = self.asked, self.results, []
        if asked.subgroups:
            phrases.append(f"results by {listed(map(results.names.of, asked.subgroups))}")
        if asked.columns:
            names = list(map(results.names.of, asked.columns))
            phrases.append(f"a description of {listed(names) if len(names) <= 6 else f'{len(names)} more columns'}")
        if self.of_metric:
            phrases.append(f"the {self.of_metric.primary.phrase} as a second metric")
        if points := [operating_points.point_in_words(results, point) for point in asked.operating_points]:
            phrases.append(f"decisions for {listed(points)}")
        return phrases

    @property
    def summary(self) -> list[str]:
        return [f"{HEADING}, and reported apart: {'; '.join(self.phrases)}."] if self.asked else []

    @property
    def methods(self) -> list[str]:
        """This is the paragraph of the methods text."""
        if not self.asked:
            return []
        sentences = [
            f"After the results were known, we added these post hoc analyses: {'; '.join(self.phrases)}.",
            "They used the stored predictions, so no model was trained again, and the analyses above did not change.",
        ]
        if self.asked.operating_points:
            sentences.append(operating_points.how_chosen(self.results))
        if self.of_metric:
            sentences.append(
                f"The primary metric remained the {self.results.primary.phrase}, and nothing was adjusted for the use "
                "of a second one."
            )
        return sentences
