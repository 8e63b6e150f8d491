"""The printed names of arms, methods, classes and metrics. Files keep the code names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from cvrunner.core.model_ids import ModelId, Pair, model_name

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "auroc_per_fold": "AUROC per fold",
    "auprc": "AUPRC",
    "brier": "Brier",
    "nll": "NLL",
    "ece": "ECE",
    "rps": "RPS",
    "quadratic_kappa": "Quadratic kappa",
    "mae": "MAE",
}
IN_A_SENTENCE = {"brier": "Brier score", "rps": "ranked probability score", "accuracy": "accuracy", "nll": "log loss"}
ZOOM = re.compile(r"[x×]?\s*\d+([.,]\d+)?\s*[x×]?", re.IGNORECASE)


def metric_name(metric: str) -> str:
    """As it stands within a sentence."""
    return IN_A_SENTENCE.get(metric) or METRIC_NAMES.get(metric, metric)


@dataclass(frozen=True)
class Names:
    """`labels` is the config's. A key is an arm, a method, `ARM/METHOD`, a class or a column."""

    labels: Mapping[str, str] = field(default_factory=dict)

    def of(self, text: str) -> str:
        return self.labels.get(text, text)

    arm = method = of

    def series(self, series: ModelId, separator: str = " / ") -> str:
        if (whole := model_name(series)) in self.labels:
            return self.labels[whole]
        arm, method = map(self.of, series)
        return f"{arm}{separator}{method}" if arm and not arm.endswith(":") else arm + method

    def model(self, series: ModelId) -> str:
        """For a sentence, where an arm's name alone stands for its plain mean."""
        arm, method = series
        if method == "mean" and arm and not arm.endswith(":") and model_name(series) not in self.labels:
            return self.of(arm)
        return self.series(series, "/")

    def pair(self, pair: Pair) -> str:
        method, reference = pair
        if method[0] == reference[0] and model_name(reference) not in self.labels:
            return f"{self.series(method, '/')} against {self.of(reference[1])}"
        name = self.model if method[1] == reference[1] else partial(self.series, separator="/")
        return f"{name(method)} against {name(reference)}"

    def magnification(self, column: str | None, values: Iterable[str]) -> str:
        """What tells a patient's images apart. It is called a magnification only if it looks like one."""
        if "magnification" in self.labels:
            return self.labels["magnification"]
        if column and column.casefold() != "magnification":
            return self.of(column)
        return "magnification" if all(map(ZOOM.fullmatch, values)) else "image type"
