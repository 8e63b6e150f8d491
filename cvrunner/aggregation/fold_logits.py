"""What one outer fold's members said of each image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.rules.interface import Rule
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
    roles: np.ndarray  # (members, patients): train, validation or test
    logits: list[Logits]  # one a member
    rules: Sequence[Rule]
    select: bool
    seed: int

    def part(self, patients: np.ndarray, logits: Logits) -> tuple[Bags, Logits]:
        """The images of the patients in a mask."""
        images = patients[self.bags.patient]
        renumbered = (np.cumsum(patients) - 1)[self.bags.patient[images]]
        bags = Bags(renumbered, self.bags.magnification[images], int(patients.sum()), self.bags.magnifications)
        return bags, {name: values[images].astype(np.float64) for name, values in logits.items()}

    def out_of_fold(self) -> Logits:
        """Each image's logit from the member that validated on it.

        In a fixed split, the training patients' logits come from its only member, and are in-sample.
        """
        member = (self.roles == "validation").argmax(axis=0)[self.bags.patient]
        images = np.arange(len(member))
        return {name: np.stack([logits[name] for logits in self.logits])[member, images] for name in self.logits[0]}

    @property
    def held_out(self) -> np.ndarray:
        return self.roles[0] == "test"

    @property
    def validated(self) -> np.ndarray:
        return (self.roles == "validation").any(axis=0)
