"""The reducer: everything that a report says, as tables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.aggregation.rules.interface import Traits
from cvrunner.core.outcome import Outcome
from cvrunner.core.phrases import counted
from cvrunner.core.series import PAIR, Pair, Series
from cvrunner.core.units import unit_noun
from cvrunner.evaluation.aligned import Predictions, series_in
from cvrunner.evaluation.image_level import calibration_table, ensemble, image_metrics_table, member_scores
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import FEW_GROUPS, comparisons_table
from cvrunner.report.names import Names
from cvrunner.report.run_warnings import run_warnings
from cvrunner.runs.stored import StoredRun

FEATURED_METHODS = ("hierarchical", "platt", "attention", "attention_anchored")
MOST_FEATURED = 6


@dataclass(frozen=True)
class RunResults:
    """What a run has beyond patient probabilities."""

    stored: StoredRun
    held_out_images: pd.DataFrame
    calibration: pd.DataFrame
    image_metrics: pd.DataFrame
    members: pd.DataFrame
    validation: tuple[pd.DataFrame, pd.DataFrame] | None  # a fixed split's patient and image metrics

    @property
    def magnification_noun(self) -> str:
        config = self.stored.record.config
        return Names(config.labels).magnification(config.magnification_column, self.stored.magnifications)

    @property
    def row_noun(self) -> str:
        """For a row of the cohort: image or bag."""
        return "bag" if any(arm.bags for arm in self.stored.record.arms.values()) else "image"


@dataclass(frozen=True)
class Results:
    held_out: pd.DataFrame  # `label` is the position of a class
    reference: Series
    pairs: list[Pair]
    declared: list[Pair] = field(default_factory=list)
    of_one_fit: Collection[Series] = ()  # see `comparisons_table`
    outcome: Outcome = field(default_factory=Outcome)
    primary_metric: str = "brier"
    margin: float | None = None
    bins: int = 5
    seed: int = 42
    notes: list[str] = field(default_factory=list)
    run: RunResults | None = None
    sources: dict[str, str] = field(default_factory=dict)  # what `compare` read
    labels: Mapping[str, str] = field(default_factory=dict)
    patient_ids: bool = False  # whether figures may show them

    @cached_property
    def names(self) -> Names:
        return Names(self.labels)

    @property
    def classes(self) -> tuple[str, ...]:
        """As they are printed."""
        return tuple(map(self.names.of, self.outcome.classes))

    @cached_property
    def patients(self) -> pd.DataFrame:
        """As users get it: several classes go by their names."""
        if self.outcome.is_binary:
            return self.held_out
        table, classes = self.held_out.copy(), np.array(self.outcome.classes)
        predicted = self.outcome.decisions(self.outcome.values(table, "probability"))
        table["label"] = classes[table["label"]]
        table.insert(list(table).index("method") + 1, "predicted", classes[predicted])
        return table

    @property
    def of_run(self) -> RunResults:
        assert self.run, "only a run has images and fits"
        return self.run

    @property
    def noun(self) -> str:
        """For what is scored: patient or unit."""
        return unit_noun(self.held_out)

    @property
    def scored(self) -> str:
        """As in `12 patients` or `20 units of 12 patients`."""
        ids = self.predictions.ids
        patients = counted(ids["patient"].nunique(), "held-out patient")
        return f"{counted(len(ids), 'unit')} of {patients}" if "unit" in ids else patients

    @cached_property
    def featured(self) -> list[Series]:
        """The few methods that a figure has room for; chosen by name, never by score."""
        series = list(self.predictions.probabilities)
        wanted = [self.reference, *(each for pair in self.declared for each in pair)]
        if self.run:
            wanted += [(b, m) for b, m in series if b in (self.reference[0], PAIR) and m in FEATURED_METHODS]
            wanted += [(b, m) for b, m in series if m == "mean"]
        return list(dict.fromkeys(wanted + series))[:MOST_FEATURED]

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.of(self.held_out)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return metrics_table(self.predictions, self.bins, self.seed)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons_table(self.predictions, self.pairs, self.declared, of_one_fit=self.of_one_fit)

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The comparisons that carry a verdict."""
        return self.comparisons[self.comparisons["metric"] == self.primary_metric]

    @property
    def brier(self) -> pd.DataFrame:
        return self.judged

    @property
    def warnings(self) -> list[str]:
        groups = self.predictions.group_count
        few = f"Only {groups} groups were scored; below {FEW_GROUPS}, the intervals and p-values are rough."
        return [few, *self.notes] if groups < FEW_GROUPS else self.notes


def reduce_run(stored: StoredRun) -> Results:
    record, outcome = stored.record, stored.record.outcome
    bins, seed = record.config.ece_bins, record.config.seed
    held_out = ensemble(stored.image_predictions, stored.images, "test", outcome)
    validation = None
    if record.design == "fixed-split":
        validation = (
            metrics_table(Predictions.of(stored.patients("validation")), bins, seed),
            image_metrics_table(ensemble(stored.image_predictions, stored.images, "validation", outcome), bins),
        )
    run = RunResults(
        stored,
        held_out,
        calibration_table(held_out, stored.temperatures, bins),
        image_metrics_table(held_out, bins),
        member_scores(stored.image_predictions, stored.images, outcome),
        validation,
    )
    patients = stored.patients("test")
    series = series_in(patients)
    return Results(
        patients,
        reference=(record.primary, "mean"),
        pairs=standard_pairs(series, record.primary, record.rules),
        declared=record.primary_comparisons,
        of_one_fit=record.of_one_fit(series),
        outcome=outcome,
        primary_metric=record.primary_metric,
        margin=record.config.margin,
        bins=bins,
        seed=seed,
        notes=run_warnings(stored, run.members),
        run=run,
        labels=record.config.labels,
        patient_ids=record.config.patient_ids,
    )


def standard_pairs(series: Sequence[Series], primary: str, rules: Mapping[str, Traits]) -> list[Pair]:
    """Each method against its backbone's `mean`, learned ones against `platt`, and backbones against the primary."""
    pairs = [((b, m), (primary if b == PAIR else b, "mean")) for b, m in series if m != "mean"]
    if (primary, "platt") in series:
        pairs += [((b, m), (primary, "platt")) for b, m in series if rules[m].must_beat_platt]
    return pairs + [((b, m), (primary, "mean")) for b, m in series if m == "mean" and b != primary]
