"""What a tracker must offer."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

Points = list[tuple[str, int, float]]  # name, epoch, value
METRICS = "metrics"  # the title of the final metrics, which all lie at epoch 0


class Tracker(ABC):
    name: ClassVar[str]

    @abstractmethod
    def send(self, title: str, points: Points) -> None:
        """All of a fit's points so far. It skips the epochs that it has already."""

    @abstractmethod
    def end(self, finished: bool) -> None: ...


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)
