"""Tables of each model's own results."""

import numpy as np
import pandas as pd

from cvrunner.report.names import METRIC_NAMES
from cvrunner.report.results import Results
from cvrunner.report.tables.text_table import Cell, Table, estimates
from cvrunner.report.wording import capitalised, number, rows_of

DECISIONS = ("accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity", "quadratic_kappa", "mae")
PROBABILITIES = ("auroc", "auroc_per_fold", "auprc", "brier", "rps", "nll", "ece")
MOST_MODELS = 16
TERMS = {
    "auroc_per_fold": "AUROC per fold is the mean of the folds' own.",
    "auprc": "AUPRC is the area under the precision-recall curve.",
    "rps": "RPS is the ranked probability score, and lower is better.",
    "nll": "NLL is the log loss, and lower is better.",
    "ece": "ECE is the mean gap between predicted and observed risk, and is descriptive only.",
    "balanced_accuracy": "Balanced accuracy is the mean of the classes' sensitivities.",
    "macro_f1": "Macro-F1 is the mean over classes of the harmonic mean of sensitivity and precision.",
    "mae": "MAE is the mean number of steps between the predicted class and the true one.",
}


def models(results: Results) -> Table:
    of_kind = {"binary": ["sensitivity", "specificity"], "multiclass": ["balanced_accuracy"]}
    decided = of_kind.get(results.target.kind, ["balanced_accuracy", "quadratic_kappa"])
    metrics = ["auroc", *decided, results.proper_score]
    title = "Each model's results" + (", pooled over sites" if results.run and results.run.sites_held_out else "")
    caption = (
        f"Estimates with 95 % intervals. No skill is what giving every {results.noun} the classes' shares would score."
    )
    table = Table(title, caption, ["Model", *(METRIC_NAMES[metric] for metric in metrics)])
    for series in (results.leading if results.run else list(results.predictions.probabilities))[:MOST_MODELS]:
        rows = rows_of(results.metrics, series)
        if results.target.is_binary:  # these are at the chosen threshold, and replace those at 0.5
            rows = pd.concat([rows, rows_of(results.clinical.operating_points, series)])
        table.add(results.names.model(series), *estimates(rows, metrics))
    table.add("No skill", *_no_skill(results, metrics))
    return table


def classes(results: Results) -> Table | None:
    if results.target.is_binary:
        return None
    ordinal = results.target.kind == "ordinal"
    table = Table(
        f"{results.names.model(results.reference)}, class by class",
        f"Each class against the rest, with 95 % intervals. A {results.noun} is given its likeliest class. "
        "Sensitivity is the share of the class that was found, and specificity that of the rest not mistaken for it.",
        ["Class", f"{results.noun.capitalize()}s", "AUROC", "Sensitivity", "Specificity"],
    )
    table.columns += ["AUROC, this class or above"] if ordinal else []
    metrics, points = (rows_of(t, results.reference) for t in (results.metrics, results.clinical.operating_points))
    for label, name in enumerate(results.target.classes):
        table.add(
            results.classes[label],
            f"{(results.predictions.labels == label).sum():,}",
            *estimates(metrics, [f"auroc_{name}"]),
            *estimates(points[points["class"] == name], ["sensitivity", "specificity"]),
            *estimates(metrics, [f"auroc_from_{name}"] if ordinal else []),
        )
    return table


def probabilities(results: Results) -> Table:
    table = _of_every_method(f"{results.noun.capitalize()} probabilities", results.metrics, PROBABILITIES, results)
    table.add("No skill", *_no_skill(results, _shown(results.metrics, PROBABILITIES, results)), section="For scale")
    return table


def decisions(results: Results) -> Table:
    how = "at a threshold of 0.5" if results.target.is_binary else "for the likeliest class"
    return _of_every_method(f"{results.noun.capitalize()} decisions {how}", results.metrics, DECISIONS, results)


def images(results: Results) -> Table | None:
    return _of_images("Held-out", results.of_run.image_metrics, results)


def validation_probabilities(results: Results) -> Table | None:
    title, scores = f"Validation {results.noun}s: probabilities", results.of_run.validation
    return _of_every_method(title, scores[0], PROBABILITIES, results) if scores else None


def validation_decisions(results: Results) -> Table | None:
    title, scores = f"Validation {results.noun}s: decisions", results.of_run.validation
    return _of_every_method(title, scores[0], DECISIONS, results) if scores else None


def validation_images(results: Results) -> Table | None:
    return _of_images("Validation", scores[1], results) if (scores := results.of_run.validation) else None


def _no_skill(results: Results, metrics: list[str]) -> list[str]:
    return ["" if np.isnan(score) else number(score) for score in map(results.clinical.without_skill, metrics)]


def _shown(metrics: pd.DataFrame, wanted: tuple[str, ...], results: Results) -> list[str]:
    there = set(metrics["metric"]) - ({"auroc_per_fold"} if results.predictions.fold_count == 1 else set())
    return [metric for metric in wanted if metric in there]


def _of_every_method(title: str, metrics: pd.DataFrame, wanted: tuple[str, ...], results: Results) -> Table:
    shown = _shown(metrics, wanted, results)
    caption = " ".join(["Estimates with unadjusted 95 % intervals.", *(TERMS[m] for m in shown if m in TERMS)])
    table = Table(title, caption, ["Method", *(METRIC_NAMES[metric] for metric in shown)])
    for (arm, method), own in metrics.groupby(["backbone", "method"], sort=False):
        table.add(results.names.method(method), *estimates(own, shown), section=results.names.arm(arm))
    return table


def _of_images(whose: str, metrics: pd.DataFrame, results: Results) -> Table | None:
    if metrics.empty:
        return None
    run, row_noun = results.of_run, results.of_run.row_noun
    names = {"accuracy": "Accuracy", "mean_patient_accuracy": "Per-patient accuracy"}
    others = ("macro_f1", "quadratic_kappa", "auroc", "brier", "nll", "ece")
    names |= {name: METRIC_NAMES[name] for name in others if name in metrics}
    contrasted = bool(run.stored.contrasted_magnifications)
    table = Table(
        f"{whose} {row_noun}s",
        f"After calibration. Per-patient accuracy is the mean over patients of the share of their {row_noun}s called "
        f"correctly. A patient's {row_noun}s are not independent, so there are no intervals.",
        [capitalised(run.magnification_noun) if contrasted else "", f"{row_noun.capitalize()}s", *names.values()],
    )
    for _, row in (metrics if contrasted else metrics.query("magnification == 'all'")).iterrows():
        cells = (Cell(number(row[name]), note=row["note"] if np.isnan(row[name]) else "") for name in names)
        section = results.names.arm(row["backbone"])
        table.add(results.names.of(row["magnification"]), f"{row['images']:,}", *cells, section=section)
    return table
