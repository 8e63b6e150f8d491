"""Cohorts of 82 patients for benchmarks/simulation.py: synthetic, or drawn from a frozen run's real embeddings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.inputs.images.embedded import EmbeddingCache
from cvrunner.runs.folder import RunFolder

PATIENTS = 82
# Patients in each group of each class. Two classes have BreakHis's 24 and 58 patients, in 16 and 54 groups.
GROUP_SIZES = {
    2: ([3, 3, 2, 2, 2, 2] + [1] * 10, [3, 2, 2] + [1] * 51),
    3: ([3, 2, 2] + [1] * 9, [3, 2, 2] + [1] * 19, [3, 2, 2] + [1] * 33),
}
# BreakHis has 38 to 235 images a patient. With so few, a patient's score is noisier, and the rules differ more.
IMAGES = (4, 14)
MAGNIFICATION_NOISE = np.array([0.8, 1.0, 1.2, 1.6])
FEATURES = 6


@dataclass(frozen=True)
class Cohort:
    patients: pd.DataFrame
    index: PatientIndex
    features: dict[str, np.ndarray]  # for each arm, (images, features)

    @property
    def labels(self) -> np.ndarray:
        return self.patients["label"].to_numpy()


def synthetic_cohort(
    random: np.random.Generator, signals: tuple[float, ...], classes: int, scale: int = 1, graded: bool = False
) -> Cohort:
    """For each arm, its signal is the distance between two classes, in standard deviations of a patient.

    The cohort has `scale` times 82 patients.
    """
    sizes, patients = np.repeat(np.concatenate(GROUP_SIZES[classes]), scale), scale * PATIENTS
    group = np.repeat(np.arange(len(sizes)), sizes)
    label = np.repeat(np.arange(classes), [scale * len(each) for each in GROUP_SIZES[classes]])[group]
    patient = np.repeat(np.arange(patients), random.triangular(IMAGES[0], *IMAGES, patients).astype(int))
    magnification = np.arange(len(patient)) % len(MAGNIFICATION_NOISE)

    def patient_effect() -> np.ndarray:
        """Half of the variance is shared by the patient's group."""
        return (random.normal(size=(len(sizes), FEATURES))[group] + random.normal(size=(patients, FEATURES))) / 2**0.5

    # Grades lie along one line, and other classes each in a direction of their own.
    directions = np.outer(label, np.eye(FEATURES)[0]) if graded else np.eye(FEATURES)[label]
    # Half of a patient's effect is seen by every arm: a hard case is hard for all backbones.
    common, features = patient_effect(), {}
    for index, signal in enumerate(signals):
        centres = (common + patient_effect() + signal * directions) / 2**0.5
        noise = random.normal(size=(len(patient), FEATURES)) * MAGNIFICATION_NOISE[magnification, None]
        features[f"arm{index}"] = (centres[patient] + noise).astype(np.float32)
    table = pd.DataFrame({"patient": np.arange(patients), "group": group, "label": label})
    return Cohort(table, PatientIndex(patient, magnification, patients, len(MAGNIFICATION_NOISE)), features)


@dataclass(frozen=True)
class Population:
    """It holds the patients of a finished frozen run. One whose units differ in class has the highest."""

    patient: np.ndarray  # of each image
    labels: np.ndarray
    embeddings: list[np.ndarray]  # of each arm

    @classmethod
    def of_run(cls, path: Path) -> "Population":
        folder = RunFolder(path)
        record, images = folder.require_record(), folder.images()
        root = record.config.cache or folder.scratch.store.path()
        caches = [EmbeddingCache(root, backbone.key(record.precision)) for backbone in record.backbones.values()]
        patient = pd.factorize(images["patient"], sort=True)[0]
        labels = images["label"].groupby(patient).max().to_numpy()
        return cls(patient, labels, [cache.features(images["pixel_hash"]) for cache in caches])

    def two_cohorts(self, random: np.random.Generator, arms: tuple[tuple[int, int], ...]) -> list[Cohort]:
        """Draws two disjoint cohorts. An arm is the first so many features of one of the run's arms."""
        drawn = random.permutation(len(self.labels))[: 2 * PATIENTS].reshape(2, -1)
        return [self._cohort(np.sort(chosen), arms) for chosen in drawn]

    def _cohort(self, chosen: np.ndarray, arms: tuple[tuple[int, int], ...]) -> Cohort:
        rows, everyone = np.flatnonzero(np.isin(self.patient, chosen)), np.arange(PATIENTS)
        index = PatientIndex(np.searchsorted(chosen, self.patient[rows]), np.zeros(len(rows), int), PATIENTS, 1)
        features = {f"arm{n}": self.embeddings[arm][rows, :count] for n, (arm, count) in enumerate(arms)}
        return Cohort(
            pd.DataFrame({"patient": everyone, "group": everyone, "label": self.labels[chosen]}), index, features
        )
