"""Sends training curves and final metrics to TensorBoard and to MLflow."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

Points = list[tuple[str, int, float]]  # name, epoch, value
METRICS = "metrics"  # the title of the final metrics, which all lie at epoch 0


class Tracker(ABC):
    name: ClassVar[str]

    @abstractmethod
    def send(self, title: str, points: Points) -> None:
        """Takes all of a fit's points so far, and sends those of the epochs that are new."""

    @abstractmethod
    def end(self, finished: bool) -> None: ...


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)
