"""What one outer fold's members predicted for each image, and who may be fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.column_model import USUAL_PENALTY, ColumnModel
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.core.model_ids import Design
from cvrunner.targets.interface import Target, ThresholdCriterion
from cvrunner.targets.penalty import Penalty

# Each arm's (replicates, images, width) logits; without the first axis, they are the same in every replicate.
Logits = dict[str, np.ndarray]
# Each arm's column models, by member
ColumnModels = dict[str, list[ColumnModel]]


@dataclass(frozen=True)
class FoldLogits:
    """This is all that a `FoldPredictor` is fitted on.

    Each row of the (replicates, patients) `weights` is a replicate of the fold, which is fitted only on the patients
    who have a 1 in that row. By default there is one row, of everyone.
    """

    design: Design
    target: Target
    index: PatientIndex  # of the whole cohort
    labels: np.ndarray  # one a patient
    groups: np.ndarray
    roles: np.ndarray  # (members, patients): train, validation, test or unused
    logits: list[Logits]  # one a member, of the arms that have images
    rules: Sequence[Aggregator]
    select: bool
    seed: int
    arms: Sequence[str] = ()  # in their order; by default, those of `logits`
    columns: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of the arms that have them; one row a patient
    affine: bool = False
    operating_point: ThresholdCriterion | None = None  # for any other thresholds too
    weights: np.ndarray | None = None
    penalties: Mapping[str, Penalty] = field(default_factory=dict)  # of the regressions on `columns`

    @cached_property
    def arm_set(self) -> ArmSet:
        without_images = [name for name in self.columns if name not in self.logits[0]]
        return ArmSet(self.arms or list(self.logits[0]), list(self.columns), without_images, self.select)

    @cached_property
    def patient_weights(self) -> np.ndarray:
        return np.ones((1, len(self.labels))) if self.weights is None else self.weights.astype(float)

    @cached_property
    def held_out(self) -> np.ndarray:
        return self.roles[0] == "test"

    @cached_property
    def validated(self) -> np.ndarray:
        """This mask marks the patients who have out-of-fold logits."""
        return (self.roles == "validation").any(axis=0)

    @property
    def inner_folds(self) -> np.ndarray:
        """Each patient has the number of the member that validated on it, or 0 if none did."""
        return (self.roles == "validation").argmax(axis=0)

    @cached_property
    def column_models(self) -> ColumnModels:
        """Each is fitted on the training patients of its member."""

        def fit(arm: str, rows: np.ndarray) -> ColumnModel:
            table, penalty = self.columns[arm][rows], self.penalties.get(arm, USUAL_PENALTY)
            weights = self.patient_weights[:, rows]
            return ColumnModel.fit(table, self.labels[rows], self.target, penalty, self.groups[rows], weights)

        return {arm: [fit(arm, rows) for rows in self.roles == "train"] for arm in self.columns}

    @cached_property
    def member_logits(self) -> list[Logits]:
        """These are `logits`, together with those of the columns."""
        return [
            with_column_logits(logits, self.index, self.column_models, member, self.columns)
            for member, logits in enumerate(self.logits)
        ]

    def of_member(self, member: int, patients: np.ndarray) -> tuple[PatientIndex, Logits]:
        """Returns one member's logits for the patients in a mask."""
        images, logits = patients[self.index.patient], self.member_logits[member]
        return self.index.subset(patients), {key: z[..., images, :].astype(float) for key, z in logits.items()}

    def out_of_fold(self, patients: np.ndarray) -> tuple[PatientIndex, Logits]:
        """Returns the logits of the patients in a mask, each from the member that validated on that patient.

        In a fixed split, the training patients' logits come from its only member, and are in-sample.
        """
        images = np.flatnonzero(patients[self.index.patient])
        members = self.inner_folds[self.index.patient[images]]
        pooled = {
            key: np.empty((len(self.patient_weights), len(images), self.target.width)) for key in self.member_logits[0]
        }
        for member, logits in enumerate(self.member_logits):
            for key, z in logits.items():
                pooled[key][:, members == member] = z[..., images[members == member], :]
        return self.index.subset(patients), pooled


def columns_key(arm: str) -> str:
    """Returns the key of the columns' logits, for an arm that has images too."""
    return f"{arm}:columns"


def with_column_logits(
    logits: Logits, index: PatientIndex, models: ColumnModels, member: int, tables: Mapping[str, pd.DataFrame]
) -> Logits:
    """Adds a member's logits of each arm's columns. Each image gets its patient's, so they pool as any others do."""
    added = {}
    for arm, members in models.items():
        added[columns_key(arm) if arm in logits else arm] = members[member].logits(tables[arm])[:, index.patient]
    return logits | added
