"""The printed names of arms, methods, classes and metrics. Files keep the code names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from cvrunner.core.series import Pair, Series, series_name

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
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
IN_A_SENTENCE = {"brier": "Brier score", "rps": "ranked probability score", "accuracy": "accuracy"}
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

    def series(self, series: Series, separator: str = " / ") -> str:
        if (whole := series_name(series)) in self.labels:
            return self.labels[whole]
        arm, method = map(self.of, series)
        return f"{arm}{separator}{method}" if arm and not arm.endswith(":") else arm + method

    def pair(self, pair: Pair) -> str:
        method, reference = pair
        if method[0] == reference[0] and series_name(reference) not in self.labels:
            return f"{self.series(method, '/')} against {self.of(reference[1])}"
        return f"{self.series(method, '/')} against {self.series(reference, '/')}"

    def magnification(self, column: str | None, values: Iterable[str]) -> str:
        """What tells a patient's images apart. It is called a magnification only if it looks like one."""
        if "magnification" in self.labels:
            return self.labels["magnification"]
        if column and column.casefold() != "magnification":
            return self.of(column)
        return "magnification" if all(map(ZOOM.fullmatch, values)) else "image type"
