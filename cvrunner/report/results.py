"""The reducer: everything that a report says, as tables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.aggregation.rules.interface import Traits
from cvrunner.core.model_ids import PAIR, ModelId, Pair
from cvrunner.core.phrases import counted
from cvrunner.core.units import unit_noun
from cvrunner.evaluation.aligned import Predictions, model_ids_in
from cvrunner.evaluation.image_level import calibration_table, ensemble, image_metrics_table, member_scores
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import comparisons_table
from cvrunner.evaluation.refits import Refits
from cvrunner.report.clinical_results import ClinicalResults
from cvrunner.report.concerns import Concern, concerns_of
from cvrunner.report.names import Names
from cvrunner.report.wording import capitalised
from cvrunner.runs.stored import StoredRun
from cvrunner.targets.binary import Binary
from cvrunner.targets.interface import Target

FEATURED_METHODS = ("hierarchical", "platt", "attention", "attention_anchored")
MOST_FEATURED = 6


@dataclass(frozen=True)
class RunResults:
    """What a run has beyond patient probabilities. An arm of columns alone has no row in these tables."""

    stored: StoredRun

    @property
    def has_images(self) -> bool:
        """Whether any arm scores images or bags."""
        return bool(self.stored.record.trained_arms)

    @property
    def magnification_noun(self) -> str:
        config = self.stored.record.config
        return Names(config.labels).magnification(config.magnification_column, self.stored.magnifications)

    @property
    def row_noun(self) -> str:
        """For a row of the cohort: image or bag."""
        return self.stored.record.row_noun

    def in_its_words(self, text: str) -> str:
        """cvrunner's own text, with this study's word for a magnification."""
        noun = self.magnification_noun
        return text.replace("magnification", noun).replace("Magnification", capitalised(noun))

    @property
    def sites_held_out(self) -> list[str]:
        """Under `leave_one_out`."""
        return list(dict.fromkeys(fold.site for fold in self.stored.record.folds if fold.site is not None))

    @cached_property
    def held_out_images(self) -> pd.DataFrame:
        return self._images("test")

    @cached_property
    def calibration(self) -> pd.DataFrame:
        if not self.has_images:
            return pd.DataFrame()
        record = self.stored.record
        return calibration_table(self.held_out_images, self.stored.temperatures, record.config.ece_bins, record.target)

    @cached_property
    def image_metrics(self) -> pd.DataFrame:
        return self._image_metrics(self.held_out_images)

    @cached_property
    def members(self) -> pd.DataFrame:
        if not self.has_images:
            return pd.DataFrame()
        return member_scores(self._image_predictions, self.stored.images, self.stored.record.target)

    @cached_property
    def validation(self) -> tuple[pd.DataFrame, pd.DataFrame] | None:
        """A fixed split's patient and image metrics."""
        record = self.stored.record
        if record.design != "fixed-split":
            return None
        data = Predictions.of(self.stored.patients("validation"), record.target)
        metrics = metrics_table(data, record.config.ece_bins, record.config.seed)
        return metrics, self._image_metrics(self._images("validation"))

    @property
    def _image_predictions(self) -> pd.DataFrame:
        rows = self.stored.image_predictions
        return rows[rows["backbone"].isin(self.stored.record.trained_arms)]

    def _images(self, role: str) -> pd.DataFrame:
        if not self.has_images:
            return pd.DataFrame()
        return ensemble(self._image_predictions, self.stored.images, role, self.stored.record.target)

    def _image_metrics(self, scored: pd.DataFrame) -> pd.DataFrame:
        record = self.stored.record
        return image_metrics_table(scored, record.config.ece_bins, record.target) if len(scored) else pd.DataFrame()


@dataclass(frozen=True)
class Results:
    held_out: pd.DataFrame  # `label` is the position of a class
    reference: ModelId  # of a run, its primary model
    pairs: list[Pair]
    declared: list[Pair] = field(default_factory=list)
    sharing_a_fit: Collection[ModelId] = ()  # see `comparisons_table`
    target: Target = field(default_factory=Binary)
    primary_metric: str = "brier"
    margin: float | None = None
    thresholds: pd.DataFrame = field(default_factory=pd.DataFrame)  # see `StoredRun`
    prevalence: float | None = None  # where the model would be used
    bins: int = 5
    seed: int = 42
    notes: list[str] = field(default_factory=list)
    run: RunResults | None = None
    sources: dict[str, str] = field(default_factory=dict)  # what `compare` read
    labels: Mapping[str, str] = field(default_factory=dict)
    patient_ids: bool = False  # whether figures may show them
    of_runs: bool = False  # whether all that `compare` read were runs
    refits: Refits | None = None  # of those runs

    @property
    def of_run(self) -> RunResults:
        assert self.run, "only a run has images and fits"
        return self.run

    @property
    def imported(self) -> bool:
        """Whether the predictions were made elsewhere."""
        return not (self.run or self.of_runs)

    @cached_property
    def names(self) -> Names:
        # Labels such as 0 and 1 have become the classes negative and positive, but users know them as they wrote them.
        numbered = enumerate(self.target.classes if self.target == Binary() else ())
        return Names({name: self.labels[str(n)] for n, name in numbered if str(n) in self.labels} | dict(self.labels))

    @property
    def classes(self) -> tuple[str, ...]:
        """As they are printed."""
        return tuple(map(self.names.of, self.target.classes))

    @property
    def noun(self) -> str:
        """For what is scored: patient or unit."""
        return unit_noun(self.held_out)

    @property
    def scored(self) -> str:
        """As in `12 held-out patients` or `20 units of 12 held-out patients`."""
        ids = self.predictions.ids
        patients = counted(ids["patient"].nunique(), "held-out patient" if self.run else "patient")
        return f"{counted(len(ids), 'unit')} of {patients}" if "unit" in ids else patients

    @property
    def proper_score(self) -> str:
        """The one that stands for the quality of the probabilities."""
        if self.primary_metric in ("brier", "nll", "rps"):
            return self.primary_metric
        return "rps" if self.target.kind == "ordinal" else "brier"

    @cached_property
    def leading(self) -> list[ModelId]:
        """The reference, those of the declared comparisons, and one of every other arm or source."""
        wanted = [self.reference, *(each for pair in self.declared for each in pair)]
        in_order = sorted(self.predictions.probabilities, key=lambda series: series[1] != "mean")
        for arm, method in in_order:
            if arm not in {PAIR, *(name for name, _ in wanted)}:
                wanted.append((arm, method))
        return list(dict.fromkeys(wanted))

    @cached_property
    def featured(self) -> list[ModelId]:
        """The few methods that a figure has room for; chosen by name, never by score."""
        series, wanted = list(self.predictions.probabilities), list(self.leading)
        if self.run:
            wanted += [(b, m) for b, m in series if b in (self.reference[0], PAIR) and m in FEATURED_METHODS]
        return list(dict.fromkeys(wanted + series))[:MOST_FEATURED]

    @cached_property
    def patients(self) -> pd.DataFrame:
        return as_published(self.held_out, self.target)

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.of(self.held_out, self.target)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return metrics_table(self.predictions, self.bins, self.seed)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons_table(
            self.predictions,
            self.pairs,
            self.declared,
            sharing_a_fit=self.sharing_a_fit,
            primary_metric=self.primary_metric,
            margin=self.margin,
            refits=self.run.stored.refits if self.run else self.refits,
            imported=self.imported,
        )

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The comparisons that carry a verdict."""
        return self.comparisons[self.comparisons["metric"] == self.primary_metric]

    @cached_property
    def clinical(self) -> ClinicalResults:
        return ClinicalResults(self)

    @cached_property
    def concerns(self) -> list[Concern]:
        return concerns_of(self)

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.concerns))


def reduce_run(stored: StoredRun) -> Results:
    record, config = stored.record, stored.record.config
    held_out = stored.patients("test")
    series = model_ids_in(held_out)
    pairs = standard_pairs(series, record.primary, record.rules)
    return Results(
        held_out,
        reference=(record.primary, "mean"),
        pairs=[pair for pair in pairs if pair[::-1] not in record.primary_comparisons],
        declared=record.primary_comparisons,
        sharing_a_fit=record.sharing_a_fit(series),
        target=record.target,
        primary_metric=record.primary_metric,
        margin=config.margin,
        thresholds=stored.thresholds,
        prevalence=config.prevalence,
        bins=config.ece_bins,
        seed=config.seed,
        notes=record.notes,
        run=RunResults(stored),
        labels=config.labels,
        patient_ids=config.patient_ids,
    )


def as_published(patients: pd.DataFrame, target: Target) -> pd.DataFrame:
    """As users get the table: several classes go by their names, and the likeliest is `predicted`."""
    if target.is_binary:
        return patients
    classes = np.array(target.classes)
    table = patients.assign(label=classes[patients["label"]])
    predicted = target.decisions(target.values(table, "probability"))
    table.insert(list(table).index("method") + 1, "predicted", classes[predicted])
    return table


def standard_pairs(series: Sequence[ModelId], primary: str, rules: Mapping[str, Traits]) -> list[Pair]:
    """Each method against its backbone's `mean`, learned ones against `platt`, and backbones against the primary."""
    pairs = [((b, m), (primary if b == PAIR else b, "mean")) for b, m in series if m != "mean"]
    if (primary, "platt") in series:
        pairs += [((b, m), (primary, "platt")) for b, m in series if rules[m].must_beat_platt]
    return pairs + [((b, m), (primary, "mean")) for b, m in series if m == "mean" and b != primary]
