"""The results of a benchmark, which sum up those of its targets."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pandas as pd

from cvrunner.core.phrases import by_reason, counted, truncated_list
from cvrunner.evaluation.leaderboard import TargetScores, leaderboard_table, skill_table
from cvrunner.report.leaderboard import correction_in_words, ranking_in_words
from cvrunner.report.operating_points import ADDED
from cvrunner.report.results import Results
from cvrunner.report.summary import SYNTHETIC, class_counts, design_in_words, study_title
from cvrunner.report.wording import DisplayNames, capitalised
from cvrunner.runs.record import RunRecord


@dataclass(frozen=True)
class TargetResults:
    """This is the little of one target's results that the benchmark's own report needs."""

    record: RunRecord
    title: str
    scored: str  # as in "80 patients (30 benign, 50 malignant)"
    design: str
    scores: TargetScores
    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    warnings: list[str]
    added: list[str] = field(default_factory=list)  # a phrase for each kind of analysis that was added afterwards

    @classmethod
    def of(cls, results: Results) -> Self:
        labels = results.predictions.labels
        scored = f"{counted(len(labels), results.noun)} ({class_counts(results, labels)})"
        words = study_title(results), scored, design_in_words(results)
        record = results.record.model_copy(update={"folds": [], "curve_folds": []})  # which grow with the fits
        comparisons = results.added.in_comparisons(results.comparisons)
        scores = results.arm_scores, results.metrics, comparisons
        return cls(record, *words, *scores, results.warnings, results.added.phrases)


@dataclass(frozen=True)
class BenchmarkResults:
    targets: dict[str, TargetResults]
    refused: dict[str, str] = field(default_factory=dict)  # why each of the other targets has no results

    @property
    def first(self) -> TargetResults:
        return next(iter(self.targets.values()))

    @property
    def names(self) -> DisplayNames:
        return DisplayNames(self.first.record.printed_names)

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        return leaderboard_table([each.scores for each in self.targets.values()], self.first.record.config.seed)

    @cached_property
    def skill(self) -> pd.DataFrame:
        return skill_table({name: each.scores for name, each in self.targets.items()})

    def stacked(self, table: str) -> pd.DataFrame:
        """Returns every target's `metrics` or `comparisons`, after a column `target`."""
        tables = {name: getattr(each, table) for name, each in self.targets.items()}
        rows = pd.concat(tables, names=["target", None]).reset_index("target").reset_index(drop=True)
        return rows.assign(**{ADDED: rows[ADDED].eq(True)}) if ADDED in rows else rows

    @property
    def title(self) -> str:
        return f"{counted(len(self.leaderboard), 'arm')} on {counted(len(self.targets), 'target')}"

    @property
    def task(self) -> list[str]:
        config = self.first.record.config
        sites = f", and kept each {self.names.of(column)} whole" if (column := self.first.record.site_column) else ""
        return [
            f"This benchmark compares {self.title}.",
            f"{capitalised(self.first.design)}.",
            f"All targets shared one split of the patients{sites * (not config.leave_one_out)}.",
            *([SYNTHETIC] if self.first.record.synthetic else []),
            *self.added,
        ]

    @property
    def added(self) -> list[str]:
        """This sentence says what was added to the targets' reports after the results were known, if anything was."""
        phrases = dict.fromkeys(phrase for each in self.targets.values() for phrase in each.added)
        where = "Added afterwards, and reported apart on the targets' own pages"
        return [f"{where}: {truncated_list(phrases, 6, '; ')}."] if phrases else []

    @property
    def verdicts(self) -> list[str]:
        rows, target = self.leaderboard, self.first.record.target
        if len(rows) == 1:
            return [ranking_in_words(rows, self.names)]
        sentences = [ranking_in_words(rows, self.names), correction_in_words(rows, target, self.names)]
        if not (rows["low"] > 0).any():
            sentences.append("No arm's mean skill is shown to be above 0.")
        if self.first.record.design == "fixed-split":
            sentences.append(
                "One split ranks these fitted models. To rank the ways to train them, use cross-validation."
            )
        return [*sentences, "The ranking holds for these targets. On others it may differ."]

    @property
    def summary(self) -> list[str]:
        return [*self.task, *self.verdicts]

    @property
    def warnings(self) -> list[str]:
        """These name the targets that were left out. Each target has warnings of its own."""
        return refusals(self.refused)

    @property
    def caveats(self) -> list[str]:
        """The page has these in their place, because a reason may name patients."""
        if self.first.record.config.patient_ids or not self.refused:
            return self.warnings
        names = truncated_list(self.refused, len(self.refused))
        return [f"These targets could not be run, and are not in the ranking: {names}. The terminal says why."]


def refusals(reasons: dict[str, str]) -> list[str]:
    return [f"Not run, and not in the ranking: {line}" for line in by_reason(reasons)]
