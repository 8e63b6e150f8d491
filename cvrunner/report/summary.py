"""Writes the report's first screen, which the terminal and the Python interface give as sentences."""

from dataclasses import dataclass, replace

import numpy as np

from cvrunner.cohort.scans import sequences_of
from cvrunner.core.model_ids import PAIR
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.units import units_of
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report import permutations, temporal
from cvrunner.report.concerns.scores import near_chance
from cvrunner.report.leaderboard import correction_in_words
from cvrunner.report.results import Results
from cvrunner.report.verdicts import Verdicts, describe_verdicts
from cvrunner.report.wording import ESTIMATE, capitalised, decimals, fixed, listed, percent
from cvrunner.targets.metrics import Metric, class_in_words, with_article

# Sensitivity and specificity can be traded for each other, so neither has a no-skill value of its own.
COUNTERPART = {"sensitivity": "specificity", "specificity": "sensitivity"}


@dataclass(frozen=True)
class HeadlineMetric:
    """The summary prints this estimate beside its interval and the score of a model without skill."""

    metric: Metric
    name: str  # as it stands within a sentence
    estimate: float
    low: float
    high: float
    no_skill: float
    meaning: str

    @property
    def title(self) -> str:
        return capitalised(self.name)

    @property
    def interval(self) -> str:
        return "" if np.isnan(self.low) else f"{self.printed(self.low)} to {self.printed(self.high)}"

    @property
    def no_skill_text(self) -> str:
        if np.isnan(self.no_skill):
            return ""
        other = COUNTERPART.get(self.metric.name)
        return f"no skill{f', at this {other}' if other else ''}: {self.printed(self.no_skill)}"

    def printed(self, value: float) -> str:
        """Returns a value of this metric, to the decimals that suit the estimate."""
        digits = decimals(self.metric.digits, self.estimate, self.low, self.high)
        return percent(value) if self.metric.is_percentage else fixed(value, digits)

    def __str__(self) -> str:
        details = "; ".join(filter(None, [self.interval, self.no_skill_text]))
        return f"{self.name} {self.printed(self.estimate)}" + (f" ({details})" if details else "")


def headline_metrics(results: Results) -> list[HeadlineMetric]:
    """Returns the discrimination, and then the target's headline metrics, its proper score and the primary metric."""
    names = [results.discrimination, *results.target.headline_metrics, results.proper_score, results.primary_metric]
    names = list(map(results.within_folds, names))
    return [_headline(results, results.target.metric(name)) for name in dict.fromkeys(names)]


def _headline(results: Results, metric: Metric) -> HeadlineMetric:
    clinical = results.clinical
    scores = model_rows(results.metrics, results.primary_model).set_index("metric")
    name, row, no_skill = metric.phrase, scores.loc[metric.name], clinical.no_skill_score(metric.name)
    meaning = metric.explain(results.classes, results.noun)
    if metric.name in COUNTERPART:
        group = class_in_words(results.classes[metric.name == "sensitivity"])
        meaning = f"The proportion of {group} {results.noun}s correctly classified, at {results.decision_rule}."
        # Random decisions have a sensitivity and a specificity that sum to 1.
        no_skill = 1 - scores.loc[COUNTERPART[metric.name], "estimate"]
    elif metric.name == results.discrimination and (row_of_sites := clinical.mean_of_sites) is not None:
        pooled, sites = results.target.metric(row_of_sites["metric"]), model_rows(clinical.sites, results.primary_model)
        count = sites.loc[(sites["scope"] == "site") & (sites["metric"] == pooled.name), "estimate"].count()
        name, row = f"mean {pooled.title} of {counted(count, 'site')}", row_of_sites
    estimate, low, high = row[ESTIMATE]
    return HeadlineMetric(metric, name, estimate, low, high, no_skill, meaning)


SYNTHETIC = "These data are synthetic: the numbers say nothing about real patients."
KINDS = {"cv": "Cross-validation report", "fixed-split": "Fixed-split report (exploratory)"}


@dataclass(frozen=True)
class Summary:
    """A summary says what was predicted, how well, and which comparisons have a verdict."""

    kind: str
    title: str
    task: list[str]  # what was predicted, in whom, and by which design
    scored: str  # introduces the metrics
    metrics: list[HeadlineMetric]
    caveats: list[str]  # without which the metrics would mislead
    verdicts: Verdicts
    has_groups: bool = False  # whether some patients share a group

    @property
    def paragraphs(self) -> list[str]:
        """The Word file shows the summary in this form."""
        performance = f"{self.scored}: {', '.join(map(str, self.metrics))}. Intervals are 95 %."
        return [" ".join(self.task), *([performance] if self.metrics else []), *self.caveats, *self._verdicts]

    @property
    def lines(self) -> list[str]:
        """The terminal shows the summary in this form."""
        metrics = [f"{self.scored}, with 95 % intervals:", *(f"  {metric}" for metric in self.metrics)]
        return [*self.task, *metrics, *self.caveats, *self._verdicts]

    @property
    def _verdicts(self) -> list[str]:
        return [*map(str, self.verdicts.declared), *self.verdicts.remarks, *self.verdicts.how_to_declare]


def summary_lines(results: Results) -> list[str]:
    """Returns the summary as lines of plain text."""
    return build_summary(results).lines


def build_summary(results: Results) -> Summary:
    metrics = headline_metrics(results)
    kind, task, role = "Comparison of predictions", _comparison_task(results), "the first method"
    caveats = near_chance(results, metrics[0])
    if results.run:
        kind, task, role = KINDS[results.record.design], _study_task(results), "the primary model"
        kind = temporal.KIND if results.record.is_temporal else kind
        caveats = [*([SYNTHETIC] if results.record.synthetic else []), *caveats, *_fixed_split_caveat(results)]
    verdicts = describe_verdicts(results)
    if len(rows := results.leaderboard):
        verdicts = replace(
            verdicts, remarks=[correction_in_words(rows, results.target, results.names), *verdicts.remarks]
        )
    caveats += results.added.summary
    if tested := permutations.summary(results):
        verdicts = replace(verdicts, remarks=[*tested, *verdicts.remarks])
    scored = scored_by(results, role)
    return Summary(kind, study_title(results), task, scored, metrics, caveats, verdicts, results.has_groups)


def study_title(results: Results) -> str:
    return results.target.describe_task(results.classes, results.target_name)


def scored_by(results: Results, role: str) -> str:
    """Returns the clause that introduces the metrics of the primary model, which it calls by `role`."""
    return f"On {results.scored_in_groups}, {role} ({results.names.model(results.primary_model)}) scored"


def class_counts(results: Results, labels: np.ndarray) -> str:
    """Returns the size of each class, as in `3 benign, 5 malignant`, or the target's summary of other labels."""
    if not results.target.predicts_classes:
        return results.target.counts(labels)
    counts = results.target.class_counts(labels)
    names = (name if name[:1].isalpha() else f"in class {name}" for name in results.classes)
    return truncated_list((f"{count:,} {name}" for count, name in zip(counts, names, strict=True)), 8)


def _comparison_task(results: Results) -> list[str]:
    data = results.predictions
    return [
        f"This compares {len(data.probabilities)} sets of predictions for {results.scored} "
        f"({class_counts(results, data.labels)}).",
        *(f"The reference is {results.names.model(reference)}." for _, reference in results.pairs[:1]),
    ]


def _study_task(results: Results) -> list[str]:
    run, record, noun, units = results.run_results, results.record, results.noun, units_of(results.stored.images)
    inputs = [_rows_in_words(results)] if run.has_trained_arms else []
    inputs += ["the columns of a table"] if run.has_columns else []
    of_patients = f" of {counted(units['patient'].nunique(), 'patient')}" if results.has_units else ""
    sentences = [
        f"The study predicts {results.target.describe_outcome(results.target_name)} for {counted(len(units), noun)}"
        f" ({class_counts(results, units['label'].to_numpy())}){of_patients}, from {listed(inputs)}."
    ]
    if not results.target.predicts_classes:
        sentences += results.target.describe_classes(results.classes)
    if noun == "unit":
        sentences.append(f"A unit is one {' and '.join(record.config.unit or ['row'])} of a patient.")
    if record.row_definition and results.row_noun == record.row_noun:
        sentences.append(record.row_definition)
    arm, method = results.primary_model
    scored = "" if method == "mean" else f" (method: {results.names.of(method)})"
    sentences += [
        f"{capitalised(design_in_words(results))}.",
        *sites_kept_whole(results),
        f"The primary model is {arm_in_words(results, arm)}{scored}.",
    ]
    if point := record.config.deciding_point:
        kind, value = point.criterion
        youden = "the greatest sum of sensitivity and specificity"
        aim = youden if kind == "youden" else f"a {kind} of {100 * value:g} %"
        how = f"fixed at {value:g}" if kind == "threshold" else f"chosen for {aim}, without the held-out {noun}s"
        positive = class_in_words(results.classes[1])
        sentences.append(f"The threshold for classifying {with_article(noun)} as {positive} was {how}.")
    elif "grade_rule" in results.target.analysis_keys and not results.stored.thresholds.empty:
        sentences.append(f"Grades follow from {results.decision_rule}, chosen without the held-out {noun}s.")
    return sentences


def _rows_in_words(results: Results) -> str:
    """Returns what the networks read, as in `100 scans (sequences T1 and T2)`."""
    images = results.stored.images
    rows = f"those {results.row_noun}s" if results.noun == results.row_noun else counted(len(images), results.row_noun)
    return f"{rows} (sequences {listed(sequences)})" if len(sequences := sequences_of(images)) > 1 else rows


def sites_kept_whole(results: Results) -> list[str]:
    """Returns a sentence if no fold trained on a site that it scored. Holding each out in turn has its own."""
    record, images = results.record, results.stored.images
    if not (column := record.site_column) or results.sites_held_out:
        return []
    splits = results.stored.splits.query("inner == 0")
    site = splits["patient"].map(images.groupby("patient")[column].first())
    if (splits["role"] == "test").groupby([splits["repeat"], splits["fold"], site]).nunique().max() > 1:
        return []
    named = "" if column == "site" else f" (the column {results.names.of(column)})"
    splitter = "The folds" if record.design == "cv" and not record.is_temporal else "The split"
    return [
        f"{splitter} kept each of the {images[column].nunique():,} sites{named} whole, so no model was scored on a "
        "site that it was trained on."
    ]


def arm_in_words(results: Results, name: str) -> str:
    """Returns a noun phrase for the arm's model, such as `a logistic regression on age`."""
    if name == PAIR:
        return "a combination of two arms"
    if not (arm := results.record.arms.get(name)):
        whose = "each fold's training" if results.record.design == "cv" else "the validation"
        return f"whichever arm did best on {whose} {results.noun}s"
    columns = truncated_list(map(results.names.of, arm.columns), 6)
    if not arm.text:
        return f"a {results.target.words.regression} on {columns}"
    model = results.nouns.reworded(arm.text.model)
    return f"{model}, combined with {columns}" if columns else model


def design_in_words(results: Results) -> str:
    if results.record.design == "fixed-split":
        return "the cohort was split once, and the test patients were held out of all training"
    if results.record.is_temporal:
        return temporal.design_in_words(results)
    if sites := results.sites_held_out:
        return f"each of {len(sites)} sites was held out in turn, and scored by models trained on the others"
    repeats = len(results.predictions.folds)
    again = f", repeated {repeats} times" if repeats > 1 else ""
    folds = f"{results.predictions.fold_count:g}-fold cross-validation{again}"
    each = "each held-out" if results.run_results.patients_never_held_out else "each"
    return f"in {folds}, {each} {results.noun} was scored by models that were not trained on that patient"


def _fixed_split_caveat(results: Results) -> list[str]:
    if results.record.design != "fixed-split":
        return []
    tested = len(results.predictions.ids)
    weight = (
        f"so one of them moves the accuracy by {100 / tested:.1f} points, " if results.target.predicts_classes else ""
    )
    return [
        f"This fixed split is exploratory. It tests {counted(tested, results.noun)}, {weight}and it shows nothing of "
        "how results vary with the split or the training. Use cross-validation to compare methods."
    ]
