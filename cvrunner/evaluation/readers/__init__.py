"""The results of a reader study, as the tables that `cvrunner readers` writes. docs/readers.md explains them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from cvrunner.cohort.ratings import MODEL, ReaderStudy
from cvrunner.evaluation.inference import Estimate, holm, without_rounding
from cvrunner.evaluation.readers.agreement import agreement
from cvrunner.evaluation.readers.matched_sensitivity import case_weights, matched_sensitivities
from cvrunner.evaluation.readers.metrics import AUROC, SENSITIVITY, SPECIFICITY, TOO_FEW_CASES, ReaderMetric
from cvrunner.evaluation.readers.obuchowski_rockette import Resampled, error_with_fixed_readers, mean_over_readers

MATCHED = "sensitivity_at_reader_specificity"
TEST_COLUMNS = [
    *("condition", "reference", "metric", "difference", "low", "high", "F", "degrees_of_freedom", "p", "p_holm"),
    *("p_fixed_readers", "estimate", "reference_estimate", "readers", "note"),
]

# For one reader: the estimate under a condition or of the model, and that under the reference
Paired = tuple[Resampled | None, Resampled | None]


@dataclass(frozen=True)
class ReaderResults:
    study: ReaderStudy
    seed: int = 42

    @property
    def reader_metrics(self) -> list[ReaderMetric]:
        scale = self.study.scale
        return [AUROC] * scale.is_graded + [SENSITIVITY, SPECIFICITY] * (scale.threshold is not None)

    @property
    def model_metrics(self) -> list[ReaderMetric]:
        model = self.study.model
        return [AUROC, *[SENSITIVITY, SPECIFICITY] * (model.decisions is not None)] if model else []

    @cached_property
    def weights(self) -> np.ndarray:
        return case_weights(self.study, self.seed)

    @cached_property
    def matched(self) -> dict[str, dict[str, tuple[Resampled, Resampled]]]:
        """It has, by condition and reader, the model's sensitivity at that reader's specificity, and the reader's."""
        study = self.study
        if not study.model or study.scale.threshold is None:
            return {}
        return {
            condition: {
                reader: matched_sensitivities(reading, study, self.weights)
                for reader, reading in readings.items()
                if SENSITIVITY.jackknifed(reading, study) and SPECIFICITY.jackknifed(reading, study)
            }
            for condition, readings in study.readings.items()
        }

    @cached_property
    def tests(self) -> pd.DataFrame:
        """It has a row for each comparison and metric. Holm's adjustment is over the comparisons of one metric."""
        rows = [
            {"condition": condition, "reference": reference, "metric": metric} | _test(pairs)
            for condition, reference, metric, pairs in (*self._model_against_readers(), *self._between_conditions())
        ]
        table = pd.DataFrame(rows, columns=TEST_COLUMNS)
        return table.assign(p_holm=table.groupby("metric")["p"].transform(lambda p: holm(p.tolist())))

    @cached_property
    def means(self) -> pd.DataFrame:
        """It has the readers' mean under each condition, and the model's own results on all rated cases."""
        study, rows = self.study, []
        for condition, readings in study.readings.items():
            for metric in self.reader_metrics:
                own = [each for reading in readings.values() if (each := metric.jackknifed(reading, study))]
                rows.append((condition, metric.name, len(own), *_mean(own)))
            if self.matched:
                own = [model for model, _ in self.matched[condition].values()]
                rows.append((condition, MATCHED, len(own), *_mean(own)))
        rows += [
            (MODEL, each.name, 0, *each.with_interval(study.model_reading(), study)) for each in self.model_metrics
        ]
        return pd.DataFrame(rows, columns=["condition", "metric", "readers", *Estimate._fields])

    @cached_property
    def by_reader(self) -> pd.DataFrame:
        study, rows = self.study, []
        for condition, readings in study.readings.items():
            for reader, reading in readings.items():
                own = {metric.name: metric.with_interval(reading, study) for metric in self.reader_metrics}
                if self.matched:
                    pair = self.matched[condition].get(reader)
                    own[MATCHED] = Estimate(pair[0].estimate) if pair else Estimate(note=TOO_FEW_CASES)
                counts = len(reading.cases), int(study.labels[reading.cases].sum())
                rows += [(condition, reader, *counts, name, *each) for name, each in own.items()]
        return pd.DataFrame(rows, columns=["condition", "reader", "cases", "positives", "metric", *Estimate._fields])

    @cached_property
    def agreement(self) -> pd.DataFrame:
        rows = [
            (condition, name, *each)
            for condition, readings in self.study.readings.items()
            for name, each in agreement(readings.values(), self.study).items()
        ]
        return pd.DataFrame(rows, columns=["condition", "metric", *Estimate._fields])

    def _between_conditions(self) -> Iterator[tuple[str, str, str, list[Paired]]]:
        study = self.study
        conditions = sorted(study.readings, key=lambda name: name != study.reference)
        for reference, condition in combinations(conditions, 2):
            if study.reference in (None, reference):
                new, old = study.readings[condition], study.readings[reference]
                both = [(new[reader], old[reader]) for reader in new if reader in old]
                for metric in self.reader_metrics:
                    pairs = [(metric.jackknifed(one, study), metric.jackknifed(other, study)) for one, other in both]
                    yield condition, reference, metric.name, pairs

    def _model_against_readers(self) -> Iterator[tuple[str, str, str, list[Paired]]]:
        """Pairs each reader with the model on that reader's own cases."""
        study = self.study
        for condition, readings in study.readings.items():
            for metric in (each for each in self.model_metrics if each in self.reader_metrics):
                pairs = [
                    (metric.jackknifed(study.model_reading(each.cases), study), metric.jackknifed(each, study))
                    for each in readings.values()
                ]
                yield MODEL, condition, metric.name, pairs
            if self.matched:
                yield MODEL, condition, MATCHED, list(self.matched[condition].values())


def _why_no_interval(readers: int) -> str:
    return "fewer than two readers have the ratings for it" if readers < 2 else "nothing varies, so it has no interval"


def _mean(readers: Sequence[Resampled]) -> Estimate:
    mean, error = mean_over_readers(readers)
    if not error:
        return Estimate(mean, note=_why_no_interval(len(readers)))
    return Estimate(mean, max(mean - error.half_width, 0), min(mean + error.half_width, 1))


def _test(pairs: Sequence[Paired]) -> dict[str, object]:
    usable = [(new, old) for new, old in pairs if new and old]
    differences = [new - old for new, old in usable]
    difference, error = mean_over_readers(differences)
    difference = float(without_rounding(difference))
    row: dict[str, object] = {"difference": difference, "readers": len(usable), "note": ""}
    if usable:
        means = np.mean([(new.estimate, old.estimate) for new, old in usable], axis=0)
        row |= {"estimate": means[0], "reference_estimate": means[1]}
    if not error:
        return row | {"note": _why_no_interval(len(usable))}
    ends = {"low": max(difference - error.half_width, -1), "high": min(difference + error.half_width, 1)}
    test = {"F": (difference / error.error) ** 2, "degrees_of_freedom": error.df, "p": error.p(difference)}
    return row | ends | test | {"p_fixed_readers": error_with_fixed_readers(differences).p(difference)}
