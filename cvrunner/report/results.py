"""Computes the tables of numbers that a report rests on."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import pandas as pd

from cvrunner.cohort.nouns import Nouns
from cvrunner.config.nouns import nouns_of, unit_noun
from cvrunner.core.model_ids import PAIR, ModelId, Pair
from cvrunner.core.phrases import counted, in_groups
from cvrunner.evaluation.image_level import calibration_table, ensemble, image_metrics_table, member_scores
from cvrunner.evaluation.leaderboard import TargetScores, has_skill, leaderboard_table
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.paired import OMITTED, comparisons_table
from cvrunner.evaluation.predictions import MODEL_COLUMNS, Predictions, model_rows, with_decisions
from cvrunner.evaluation.refits import Refits
from cvrunner.report.additions import AddedResults
from cvrunner.report.clinical_results import ClinicalResults
from cvrunner.report.concerns import Concern, find_concerns
from cvrunner.report.pairs import calibrated_models, pairs_of_run, redundant_models
from cvrunner.report.wording import DisplayNames, capitalised
from cvrunner.runs.record import RunRecord
from cvrunner.runs.stored import StoredRun
from cvrunner.targets.binary import Binary
from cvrunner.targets.classification import Classification
from cvrunner.targets.interface import Target
from cvrunner.targets.metrics import Metric

FEATURED_METHODS = ("hierarchical", "platt", "attention", "attention_anchored")
MAX_FEATURED = 6
UNNAMED_TARGETS = ("label", "labels", "class", "target", "y", "event", "status")

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunResults:
    """A run has these results beyond its patients' probabilities. An arm of columns alone has no row in them."""

    stored: StoredRun

    @property
    def has_trained_arms(self) -> bool:
        return bool(self.stored.record.trained_arms)

    @property
    def has_columns(self) -> bool:
        """This is true if any arm uses clinical columns."""
        return any(arm.columns for arm in self.stored.record.arms.values())

    @property
    def magnification_noun(self) -> str:
        """The report uses this word for what tells a patient's images apart, such as stain or view."""
        config, names = self.stored.record.config, DisplayNames(self.stored.record.printed_names)
        return names.magnification(config.magnification_column, self.stored.magnifications)

    @property
    def attention_methods(self) -> list[str]:
        """These methods ran, and stored a weight for each row of the cohort."""
        return [name for name in self.stored.image_predictions if name in self.stored.record.rules]

    def arms_ranked(self, rank: str) -> list[str]:
        """Returns the arms that any fold took as its `primary` or its `secondary`, for the methods that use those."""
        temperatures = self.stored.temperatures
        return temperatures.loc[temperatures["rank"] == rank, "backbone"].unique().tolist()

    @property
    def patients_never_held_out(self) -> int:
        """So many patients train every model, as the user's own folds may ask, and so are never scored."""
        splits = self.stored.splits
        return int(splits["role"].eq("train").groupby(splits["patient"]).all().sum())

    @cached_property
    def held_out_images(self) -> pd.DataFrame:
        return self._images("test")

    @cached_property
    def calibration(self) -> pd.DataFrame:
        if not self.has_trained_arms:
            return pd.DataFrame()
        record = self.stored.record
        return calibration_table(self.held_out_images, self.stored.temperatures, record.config.ece_bins, record.target)

    @cached_property
    def image_metrics(self) -> pd.DataFrame:
        return self._image_metrics(self.held_out_images)

    @cached_property
    def members(self) -> pd.DataFrame:
        if not self.has_trained_arms:
            return pd.DataFrame()
        return member_scores(self._image_predictions, self.stored.images, self.stored.record.target)

    @cached_property
    def validation(self) -> tuple[pd.DataFrame, pd.DataFrame] | None:
        """A fixed split has these patient and image metrics of its validation set."""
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
        if not self.has_trained_arms:
            return pd.DataFrame()
        return ensemble(self._image_predictions, self.stored.images, role, self.stored.record.target)

    def _image_metrics(self, scored: pd.DataFrame) -> pd.DataFrame:
        record = self.stored.record
        return image_metrics_table(scored, record.config.ece_bins, record.target) if len(scored) else pd.DataFrame()


@dataclass(frozen=True)
class Results:
    """Holds the predictions of a run or of a comparison, and computes each table when it is first needed."""

    held_out: pd.DataFrame
    primary_model: ModelId  # the model that the report leads with
    pairs: list[Pair]  # the standard comparisons
    declared: list[Pair] = field(default_factory=list)  # the comparisons that the config names
    redundant: Collection[ModelId] = ()  # only the CSV files have these models, and their comparisons
    replaced: Collection[Pair] = ()  # and these comparisons, which others answer better
    calibrated: Collection[ModelId] = ()  # see `comparisons_table`
    target: Target = field(default_factory=Binary)
    primary_metric: str = "brier"
    margin: float | None = None
    prevalence: float | None = None  # where the model would be used
    bins: int = 5
    seed: int = 42
    notes: list[str] = field(default_factory=list)
    run: RunResults | None = None
    sources: dict[str, str] = field(default_factory=dict)  # what `compare` read
    labels: Mapping[str, str] = field(default_factory=dict)
    patient_ids: bool = False  # whether figures may show them
    from_runs: bool = False  # whether all that `compare` read were runs
    refits: Refits | None = None  # the jackknife replicates that those runs share

    @property
    def run_results(self) -> RunResults:
        assert self.run, "only a run has images and fits"
        return self.run

    @property
    def stored(self) -> StoredRun:
        return self.run_results.stored

    @property
    def record(self) -> RunRecord:
        return self.stored.record

    @property
    def sites_held_out(self) -> list[str]:
        """These sites were held out in turn. There are none without `leave_one_out`."""
        folds = self.record.folds if self.run else []
        return list(dict.fromkeys(fold.site for fold in folds if fold.site is not None))

    @property
    def imported(self) -> bool:
        """This is true where the predictions were not made by cross-validation or a split of cvrunner's."""
        return not (self.run or self.from_runs)

    @property
    def origin(self) -> str:
        """This clause says why nothing is known of the training of imported predictions."""
        return "These predictions were made elsewhere"

    @cached_property
    def names(self) -> DisplayNames:
        # Labels such as 0 and 1 have become the classes negative and positive, but users know them as they wrote them.
        numbered = enumerate(self.target.classes if self.target.classes == Binary.classes else ())
        by_number = {name: self.labels[str(label)] for label, name in numbered if str(label) in self.labels}
        return DisplayNames(by_number | dict(self.labels))

    @property
    def classes(self) -> tuple[str, ...]:
        """These are the printed names of the classes."""
        return tuple(map(self.names.of, self.target.classes))

    @property
    def target_name(self) -> str | None:
        """This is the printed name of the target or its column, unless that word says nothing of the study."""
        if not self.run:
            return None
        config = self.record.config
        name = self.names.of(column := config.label_column or config.event_column or "label")
        name = self.labels.get("label", name)
        name = self.names.of(column.lower()) if name == column and column.lower() in self.labels else name
        return None if name.lower() in UNNAMED_TARGETS else name

    @cached_property
    def nouns(self) -> Nouns:
        if self.run:
            return self.nouns_of(self.stored.images, self.record.row_noun)
        ids = self.predictions.ids
        return Nouns(unit=unit_noun([], self.labels) if len(ids) > ids["patient"].nunique() else "patient")

    def nouns_of(self, images: pd.DataFrame, stored_row: str) -> Nouns:
        origins = (each for arm in self.record.arms.values() for each in arm.provenance.get("origins", {}).values())
        is_of_slides = any({"mpp", "magnification", "tile_microns"} & set(each) for each in origins)
        return nouns_of(self.record.config, images, stored_row, is_of_slides)

    @property
    def noun(self) -> str:
        """This is the word for what is scored, such as patient or lesion."""
        return self.nouns.unit

    @property
    def has_units(self) -> bool:
        """This is true where some patient is scored more than once."""
        return self.noun != "patient"

    @cached_property
    def has_groups(self) -> bool:
        """This is true where some patients share a group."""
        ids = self.stored.images if self.run else self.predictions.ids
        return (ids["group"].nunique() if self.run else self.predictions.group_count) < ids["patient"].nunique()

    def grouped(self, text: str) -> str:
        """Returns one of the report's own sentences on groups, with patients for groups where those are the same."""
        return text if self.has_groups else re.sub(r"\bgroup(?=s?\b)", "patient", text)

    def characteristic_name(self, name: str) -> str:
        """Returns the printed name of a row of Table 1."""
        is_count = re.fullmatch(rf"units|{self.nouns.stored_row}s( per (unit|patient))?", name)
        if is_count and not self.has_units:
            name = name.replace("unit", "patient")
        return capitalised(self.nouns.reworded(name) if is_count else self.names.of(name))

    @property
    def row_noun(self) -> str:
        """This is the word for a row of the cohort, such as image or slide."""
        return self.nouns.row

    @property
    def scored(self) -> str:
        """This phrase counts what was scored, as in `12 held-out patients` or `20 lesions of 12 patients`."""
        ids = self.predictions.ids
        patients = counted(ids["patient"].nunique(), "held-out patient" if self.run else "patient")
        return f"{counted(len(ids), self.noun)} of {patients}" if self.has_units else patients

    @property
    def scored_in_groups(self) -> str:
        """This is `scored`, with the number of groups where some patients share one."""
        return self.scored + in_groups(self.predictions.group_count, self.predictions.ids["patient"].nunique())

    @property
    def scored_noun(self) -> str:
        """This is `noun`, called held out only where that is known to be true."""
        return self.noun if self.imported else f"held-out {self.noun}"

    @property
    def over_repeats(self) -> str:
        """A caption adds this clause where there are several repeats."""
        repeats = len(self.predictions.folds)
        return f", averaged over {repeats} repeats" if repeats > 1 else ""

    @property
    def decision_rule(self) -> str:
        """This phrase says how the tables classify, as in `a threshold of 0.5`."""
        target = self.target.classification
        if not self.predictions.has_own_decisions:
            return target.decision_rule
        return "each model's own decisions" if self.sources else target.fitted_decision_rule

    @property
    def discrimination(self) -> str:
        """The report leads with the metric of this name, such as the AUROC or the C-index."""
        return self.within_folds(self.target.discrimination_metric)

    def within_folds(self, name: str) -> str:
        """Returns the metric's mean over folds if there is one, because pooling folds lowers an AUROC."""
        data, pooled = self.predictions, name.removesuffix("_per_fold")
        has_mean = any(metric.name == f"{pooled}_per_fold" for metric in self.target.metrics)
        return f"{pooled}_per_fold" if has_mean and data.fold_count > 1 and data.informative_fold_rows else pooled

    def label_in_words(self, label: float) -> str:
        return self.names.of(self.target.describe_label(label))

    @property
    def primary(self) -> Metric:
        """The verdicts rest on this metric."""
        return self.target.metric(self.primary_metric)

    @property
    def proper_score(self) -> str:
        """The metric of this name stands for the quality of the probabilities."""
        return self.target.proper_score(self.primary_metric)

    def titles(self, metrics: Iterable[str]) -> list[str]:
        """Returns the column headings of the metrics of these names."""
        return [self.target.metric(name).title for name in metrics]

    @cached_property
    def models(self) -> list[ModelId]:
        """The report shows these models."""
        return [model for model in self.predictions.probabilities if model not in self.redundant]

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns a table's rows of the models that the report shows."""
        return table[pd.MultiIndex.from_frame(table[MODEL_COLUMNS]).isin(self.models)]

    @cached_property
    def main_models(self) -> list[ModelId]:
        """These are the leading model, what it is mainly compared with, and one of every other arm or source."""
        references = [] if self.run else [reference for _, reference in self.pairs[:1]]
        wanted = [self.primary_model, *references, *(each for pair in self.declared for each in pair)]
        for arm in dict.fromkeys(arm for arm, _ in self.models):
            if arm not in {PAIR, *(name for name, _ in wanted)}:
                own = [model for model in self.models if model[0] == arm]
                wanted.append(min(own, key=lambda model: (model[1] != self.primary_model[1], model[1] != "mean")))
        return list(dict.fromkeys(wanted))

    @cached_property
    def featured_models(self) -> list[ModelId]:
        """A figure has room for these few models. They are chosen by name, and never by score."""
        models, wanted = self.models, list(self.main_models)
        if self.run:
            arms = self.primary_model[0], PAIR
            wanted += [(arm, method) for arm, method in models if arm in arms and method in FEATURED_METHODS]
        return list(dict.fromkeys(wanted + models))[:MAX_FEATURED]

    @cached_property
    def plotted_models(self) -> list[ModelId]:
        """A figure draws these models, from the first on, for as long as it has room."""
        if self.run:
            return self.main_models
        if len({arm for arm, _ in self.models}) == 1:  # a single table, whose methods are what is compared
            return self.featured_models
        # `compare` writes an arm as SOURCE:ARM. Every source comes once before any comes twice.
        firsts: dict[str, ModelId] = {}
        for model in self.main_models:
            firsts.setdefault(model[0].partition(":")[0], model)
        return list(dict.fromkeys([*firsts.values(), *self.main_models]))

    @cached_property
    def patients(self) -> pd.DataFrame:
        return self.target.published(with_decisions(self.held_out, self.target))

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.of(self.held_out, self.target)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return metrics_table(self.predictions, self.bins, self.seed)

    def metric_row(self, model: ModelId, metric: str) -> pd.Series:
        """Returns the row of metrics.csv for one model and metric."""
        rows = model_rows(self.metrics, model)
        return rows[rows["metric"] == metric].iloc[0]

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons_table(
            self.predictions,
            self.pairs,
            self.declared,
            omitted=[pair for pair in self.pairs if pair in self.replaced or {*pair} & {*self.redundant}],
            calibrated=self.calibrated,
            primary_metric=self.primary_metric,
            margin=self.margin,
            refits=self.run.stored.refits if self.run else self.refits,
            imported=self.imported,
        )

    @cached_property
    def shown_comparisons(self) -> pd.DataFrame:
        return self.comparisons[self.comparisons["family"] != OMITTED]

    @cached_property
    def verdict_rows(self) -> pd.DataFrame:
        """These are the report's comparisons of the primary metric, which alone carry a verdict."""
        return self.shown_comparisons[self.shown_comparisons["metric"] == self.primary_metric]

    def is_between_arms(self, comparisons: pd.DataFrame) -> pd.Series:
        """Returns whether each row sets two arms side by side, rather than two ways to aggregate."""
        methods = comparisons["method"].isin(["mean", self.primary_model[1]])
        return methods & (comparisons["backbone"] != comparisons["reference_backbone"])

    @cached_property
    def arm_scores(self) -> TargetScores:
        """A leaderboard ranks these scores of each arm's leading model."""
        data, record, metric = self.predictions, self.record, self.target.metric
        ranked = self.primary_metric if has_skill(self.primary, data.labels) else self.proper_score
        models = [record.leading_model(arm, data.probabilities) for arm in record.arms]
        groups = data.ids["patient"].map(self.stored.images.groupby("patient")["group"].first()).to_numpy()
        metrics = metric(self.within_folds(ranked)), metric(self.discrimination)
        return TargetScores.of(data, groups, models, metrics, self.calibrated)

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """It is empty unless a run has several arms, and the patients to rank them."""
        has_rivals = self.run and len(self.record.arms) > 1 and self.predictions.group_count > 1
        needed = self.metrics["metric"].isin([self.discrimination, self.proper_score, self.primary_metric])
        if not has_rivals or self.metrics["estimate"][needed].isna().any():
            return pd.DataFrame()
        return leaderboard_table([self.arm_scores], self.seed)

    @cached_property
    def clinical(self) -> ClinicalResults:
        return ClinicalResults(self)

    @cached_property
    def added(self) -> AddedResults:
        return AddedResults(self)

    @cached_property
    def concerns(self) -> list[Concern]:
        return find_concerns(self)

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.concerns))


def analyse_run(stored: StoredRun) -> Results:
    """Returns the results of a stored run, which lead with its primary model."""
    record, config = stored.record, stored.record.config
    held_out = stored.patients("test")
    data = Predictions.of(held_out, record.target)
    pairs, replaced = pairs_of_run(record, list(data.probabilities))
    return Results(
        held_out,
        primary_model=record.primary_model(data.probabilities),
        pairs=pairs,
        declared=record.primary_comparisons,
        redundant=redundant_models(stored, data),
        replaced=replaced,
        calibrated=calibrated_models(record, data.probabilities),
        target=record.target,
        primary_metric=record.primary_metric,
        margin=config.margin,
        prevalence=config.prevalence,
        bins=config.ece_bins,
        seed=config.seed,
        notes=[*record.notes, *stored.additions.notes],
        run=RunResults(stored),
        labels=record.printed_names,
        patient_ids=config.patient_ids,
    )


def for_targets(variants: Mapping[type, Callable[[Results], Result]]) -> Callable[[Results], Result | None]:
    """Declares the types of target that a table or figure suits, each with the function that makes it.

    The first type that matches is used. Where none does, the result is None, and the report goes without.
    """

    def make(results: Results) -> Result | None:
        return next((variant(results) for kind, variant in variants.items() if isinstance(results.target, kind)), None)

    return make


def for_classes(make: Callable[[Results], Result]) -> Callable[[Results], Result | None]:
    """Declares a table or figure that needs a target which predicts classes."""
    return for_targets({Classification: make})
