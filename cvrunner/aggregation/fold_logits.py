"""What one outer fold's members said of each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.lineup import Lineup
from cvrunner.aggregation.rules.interface import Rule
from cvrunner.aggregation.thresholds import Target
from cvrunner.core.design import Design
from cvrunner.core.outcome import Outcome

Logits = dict[str, np.ndarray]  # each arm's name, to (images, width)


@dataclass(frozen=True)
class FoldLogits:
    design: Design
    outcome: Outcome
    bags: Bags  # of the whole cohort
    labels: np.ndarray  # one a patient
    groups: np.ndarray
    roles: np.ndarray  # (members, patients): train, validation, test or unused
    logits: list[Logits]  # one a member, of the arms that have images
    rules: Sequence[Rule]
    select: bool
    seed: int
    arms: Sequence[str] = ()  # in their order; by default, those of `logits`
    columns: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of the arms that have them; one row a patient
    affine: bool = False
    operating_point: Target | None = None

    @cached_property
    def lineup(self) -> Lineup:
        without_images = [name for name in self.columns if name not in self.logits[0]]
        return Lineup(self.arms or list(self.logits[0]), list(self.columns), without_images, self.select)

    @cached_property
    def column_models(self) -> dict[str, list[ColumnModel]]:
        """Each member's, fitted on its training patients."""
        return self.column_models_of(np.ones(len(self.labels), bool))

    def column_models_of(self, patients: np.ndarray) -> dict[str, list[ColumnModel]]:
        """The same, on those of them that are in a mask."""
        trains = (self.roles == "train") & patients
        return {
            name: [ColumnModel.fit(table[train], self.labels[train], self.outcome) for train in trains]
            for name, table in self.columns.items()
        }

    @cached_property
    def member_logits(self) -> list[Logits]:
        """`logits`, and those of the columns."""
        return [
            logits | column_logits(self.column_models, member, self.columns, self.lineup, self.bags)
            for member, logits in enumerate(self.logits)
        ]

    def part(self, patients: np.ndarray, logits: Logits) -> tuple[Bags, Logits]:
        """The images of the patients in a mask."""
        images = patients[self.bags.patient]
        renumbered = (np.cumsum(patients) - 1)[self.bags.patient[images]]
        bags = replace(
            self.bags, patient=renumbered, magnification=self.bags.magnification[images], patients=int(patients.sum())
        )
        return bags, {name: values[images].astype(np.float64) for name, values in logits.items()}

    def out_of_fold(self) -> Logits:
        """Each image's logit from the member that validated on it.

        In a fixed split, the training patients' logits come from its only member, and are in-sample.
        """
        member = (self.roles == "validation").argmax(axis=0)[self.bags.patient]
        images, members = np.arange(len(member)), self.member_logits
        return {name: np.stack([logits[name] for logits in members])[member, images] for name in members[0]}

    @property
    def held_out(self) -> np.ndarray:
        return self.roles[0] == "test"

    @property
    def validated(self) -> np.ndarray:
        return (self.roles == "validation").any(axis=0)


def column_logits(
    models: Mapping[str, list[ColumnModel]], member: int, tables: Mapping[str, pd.DataFrame], lineup: Lineup, bags: Bags
) -> Logits:
    """Each image stands for its patient, so that these pass through a fold as the logits of images do."""
    return {lineup.logits_key(name): own[member].logits(tables[name])[bags.patient] for name, own in models.items()}
