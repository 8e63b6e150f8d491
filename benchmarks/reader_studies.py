"""How often the tests of a reader study find a difference that is not there, and how often their intervals cover.

    python -m benchmarks.reader_studies [--studies 1000]

The ratings are synthetic, after Roe and Metz: a sum of normal effects of the case, the reader and the condition, with
a mean AUROC of 0.85. docs/readers.md holds the table.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from cvrunner.cohort.ratings import ReaderStudy, Reading
from cvrunner.cohort.ratings.model_scores import ModelScores
from cvrunner.cohort.ratings.scale import RatingScale
from cvrunner.evaluation.readers import MATCHED, ReaderResults

SEPARATION, GAIN, THRESHOLD = 1.5, 0.4, 0.75
# Variances. Those that involve the case add up to 1. A reader's effects are drawn for each class.
CASE, CASE_BY_CONDITION, CASE_BY_READER, ERROR = 0.3, 0.3, 0.2, 0.2
READER = READER_BY_CONDITION = 0.03
SPREAD = np.sqrt(1 + READER + READER_BY_CONDITION)  # of the ratings of one class, over cases and readers
GRADES = [-0.25, 0.25, THRESHOLD, 1.5]


@dataclass(frozen=True)
class Design:
    name: str
    readers: int = 5
    negatives: int = 50
    positives: int = 50
    share_read: float = 1  # each reader reads this share of each class, drawn at random
    cases_a_patient: int = 1  # they share the effects of the case
    has_model: bool = False
    is_graded: bool = False  # whether the ratings are cut into five grades


DESIGNS = [
    Design("fully crossed"),
    Design("3 readers", readers=3),
    Design("15 positive cases", negatives=85, positives=15),
    Design("partly crossed", readers=8, negatives=100, positives=100, share_read=0.4),
    Design("two cases a patient", cases_a_patient=2),
    Design("model", has_model=True),
    Design("model, 15 positive cases", negatives=85, positives=15, has_model=True),
    Design("model, partly crossed", readers=8, negatives=100, positives=100, share_read=0.4, has_model=True),
    Design("model, five grades", has_model=True, is_graded=True),
]


def synthetic_study(random: np.random.Generator, design: Design, gain: float) -> ReaderStudy:
    """Returns a study in which the second condition, or the model, separates the classes by `gain` more."""
    labels = np.repeat([False, True], [design.negatives, design.positives])
    cases, groups = len(labels), np.arange(len(labels)) // design.cases_a_patient

    def of_patients(variance: float) -> np.ndarray:
        return random.normal(0, variance**0.5, cases)[groups]

    def of_classes(variance: float) -> np.ndarray:
        return random.normal(0, variance**0.5, (design.readers, 2))[:, labels.astype(int)]

    def noise(variance: float) -> np.ndarray:
        return random.normal(0, variance**0.5, (design.readers, cases))

    case = of_patients(CASE)
    shared = case + of_classes(READER) + noise(CASE_BY_READER)
    classes = [np.flatnonzero(labels == side) for side in (False, True)]
    read = [
        np.concatenate([random.choice(each, round(design.share_read * len(each)), replace=False) for each in classes])
        for _ in range(design.readers)
    ]
    readings = {}
    for condition, separation in enumerate([SEPARATION] if design.has_model else [SEPARATION, SEPARATION + gain]):
        values = shared + separation * labels + of_patients(CASE_BY_CONDITION)
        values += of_classes(READER_BY_CONDITION) + noise(ERROR)
        ratings = np.digitize(values, GRADES) if design.is_graded else values
        readings[str(condition)] = {
            str(reader): Reading(own, ratings[None, reader, own], values[None, reader, own] >= THRESHOLD)
            for reader, own in enumerate(read)
        }
    model = None
    if design.has_model:
        scores = ((SEPARATION + gain) * labels + case + random.normal(0, np.sqrt(SPREAD**2 - CASE), cases))[None]
        model = ModelScores("", scores, scores >= THRESHOLD, THRESHOLD, pd.DataFrame(), False, [])
    return ReaderStudy(labels, groups, readings, RatingScale("", "", cases, THRESHOLD), model)


def true_differences(gain: float) -> dict[str, float]:
    """Returns the differences over all readers and cases, before any cut into grades."""
    sensitivity = ndtr((SEPARATION - THRESHOLD) / SPREAD)
    return {
        "auroc": ndtr((SEPARATION + gain) / (2**0.5 * SPREAD)) - ndtr(SEPARATION / (2**0.5 * SPREAD)),
        "sensitivity": ndtr((SEPARATION + gain - THRESHOLD) / SPREAD) - sensitivity,
        "specificity": 0,
        MATCHED: ndtr(((SEPARATION + gain) / SPREAD - THRESHOLD) / SPREAD) - sensitivity,
    }


def simulate(design: Design, gain: float, studies: int, seed: int) -> pd.DataFrame:
    """Returns each metric's mean error, and the per cent of studies that reject 0 and that cover the truth."""
    random = np.random.default_rng(seed)
    tests = pd.concat(ReaderResults(synthetic_study(random, design, gain)).tests for _ in range(studies))
    truth = tests["metric"].map(true_differences(gain))
    outcomes = {
        "bias": tests["difference"] - truth,
        "rejected": 100 * (tests["p"] < 0.05),
        "covered": 100 * ((tests["low"] <= truth) & (truth <= tests["high"])),
    }
    return tests[["metric"]].assign(**outcomes).groupby("metric", sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    studies = parser.parse_args().studies
    for seed, design in enumerate(DESIGNS):
        null = simulate(design, 0, studies, 3 * seed)
        if design.has_model:  # at the readers' specificities, the model equals them with a slightly larger separation
            null.loc[MATCHED] = simulate(design, SEPARATION * (SPREAD - 1), studies, 3 * seed + 1).loc[MATCHED]
        gained = simulate(design, GAIN, studies, 3 * seed + 2)
        table = {"bias": null["bias"], "false positives": null["rejected"], "coverage": gained["covered"]}
        print(design.name, pd.DataFrame(table | {"power": gained["rejected"]}).round(3), sep="\n", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
