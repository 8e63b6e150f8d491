"""Makes the tables of each model's own results."""

import numpy as np
import pandas as pd

from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.results import Results
from cvrunner.report.tables.table import Cell, Table, estimates
from cvrunner.report.wording import capitalised, number

MAX_MODELS = 16


def models(results: Results) -> Table:
    """Returns the main models' headline metrics. Accuracy is left out, as it flatters where classes are unequal."""
    target = results.target
    headline = [each.name for each in target.overall_metrics if each.name in {*target.headline_metrics} - {"accuracy"}]
    lead = target.discrimination_metric if results.sites_held_out else results.discrimination
    headline = [results.within_folds(name) for name in headline]
    metrics = list(dict.fromkeys([lead, *headline, results.proper_score, results.primary_metric]))
    title = "Each model's results" + (", pooled over sites" if results.sites_held_out else "")
    caption = f"Estimates with 95 % intervals. No skill is what giving every {results.noun} {target.words.no_skill}"
    table = Table(title, f"{caption} would score.", ["Model", *results.titles(metrics)])
    if target.predicts_classes:
        table.caption += f" Decisions are by {results.decision_rule}."
    listed = results.main_models if results.run else results.models
    if len(listed) > MAX_MODELS:
        table.caption += f" These are the first {MAX_MODELS} of {len(listed):,} models; metrics.csv has them all."
    for model in listed[:MAX_MODELS]:
        table.add(results.names.model(model), *estimates(model_rows(results.metrics, model), metrics))
    table.add("No skill", *_no_skill(results, metrics))
    return table


def classes(results: Results) -> Table:
    at_cut = {cut.labels[0]: cut.auroc_name for cut in results.target.classification.cuts}
    table = Table(
        f"{results.names.model(results.primary_model)}, class by class",
        f"Each class against the rest, with 95 % intervals. Decisions are by {results.decision_rule}. "
        "Sensitivity is the proportion of the class that was identified, and specificity that of the rest not mistaken "
        "for it.",
        ["Class", f"{results.noun.capitalize()}s", "AUROC", "Sensitivity", "Specificity"],
    )
    if results.predictions.fold_count > 1:
        table.caption += " These AUROCs pool the folds, which tends to lower them."
    table.columns += ["AUROC, this class or above"] if at_cut else []
    metrics, points = (
        model_rows(t, results.primary_model) for t in (results.metrics, results.clinical.operating_points)
    )
    for label, dichotomy in enumerate(results.target.one_vs_rest):
        table.add(
            results.classes[label],
            f"{(results.predictions.labels == label).sum():,}",
            *estimates(metrics, [dichotomy.auroc_name]),
            *estimates(points[points["class"] == dichotomy.name], ["sensitivity", "specificity"]),
            *estimates(metrics, [at_cut.get(label, "")] if at_cut else []),
        )
    return table


def probabilities(results: Results) -> Table:
    title = f"{results.noun.capitalize()} {results.target.words.predictions}"
    table = _method_table(results, title, results.metrics, of_decisions=False)
    table.add("No skill", *_no_skill(results, _metrics(results, of_decisions=False)), section="For scale")
    return table


def decisions(results: Results) -> Table:
    title = f"{results.noun.capitalize()} decisions by {results.decision_rule}"
    return _method_table(results, title, results.metrics, of_decisions=True)


def images(results: Results) -> Table | None:
    return _image_table("Held-out", results.run_results.image_metrics, results)


def validation_patients(kind: str, results: Results) -> Table | None:
    """Returns the validation set's metrics of one kind, which is `probabilities` or `decisions`."""
    scored = kind if kind == "decisions" else results.target.words.predictions
    title, scores = f"Validation {results.noun}s: {scored}", results.run_results.validation
    return _method_table(results, title, scores[0], kind == "decisions") if scores else None


def validation_images(results: Results) -> Table | None:
    return _image_table("Validation", scores[1], results) if (scores := results.run_results.validation) else None


def _no_skill(results: Results, metrics: list[str]) -> list[str]:
    return ["" if np.isnan(score) else number(score) for score in map(results.clinical.no_skill_score, metrics)]


def _metrics(results: Results, of_decisions: bool) -> list[str]:
    """Returns the names of the target's overall metrics of decisions, or else of those of probabilities."""
    names = [metric.name for metric in results.target.overall_metrics if metric.scores_decisions == of_decisions]
    return [name for name in names if name != "auroc_per_fold" or results.predictions.fold_count > 1]


def _method_table(results: Results, title: str, scores: pd.DataFrame, of_decisions: bool) -> Table:
    metrics = _metrics(results, of_decisions)
    definitions = filter(None, (results.target.metric(name).definition for name in metrics))
    caption = " ".join(["Estimates with unadjusted 95 % intervals.", *definitions])
    table = Table(title, caption, ["Method", *results.titles(metrics)])
    for (arm, method), rows in results.shown(scores).groupby(["backbone", "method"], sort=False):
        table.add(results.names.of(method), *estimates(rows, metrics), section=results.names.of(arm))
    return table


def _image_table(role: str, metrics: pd.DataFrame, results: Results) -> Table | None:
    if metrics.empty:
        return None
    run, row_noun, target = results.run_results, results.row_noun, results.target
    names, accuracy = {}, ""
    if target.predicts_classes:
        names = {"accuracy": "Accuracy", "mean_patient_accuracy": "Per-patient accuracy"}
        accuracy = (
            f"Per-patient accuracy is the mean over patients of the share of their {row_noun}s classified correctly, "
            f"by {target.classification.decision_rule}. "
        )
    wanted = ["macro_f1", target.agreement_metric, *_metrics(results, of_decisions=False)]
    names |= {name: target.metric(name).title for name in wanted if name in target.image_metrics}
    contrasted = bool(results.stored.contrasted_magnifications)
    table = Table(
        f"{role} {row_noun}s",
        f"After calibration. {accuracy}A patient's {row_noun}s are not independent, so there are no intervals.",
        [capitalised(run.magnification_noun) if contrasted else "", f"{row_noun.capitalize()}s", *names.values()],
    )
    for _, row in (metrics if contrasted else metrics.query("magnification == 'all'")).iterrows():
        cells = (Cell(number(row[name]), note=row["note"] if np.isnan(row[name]) else "") for name in names)
        section = results.names.of(row["backbone"])
        table.add(results.names.of(row["magnification"]), f"{row['images']:,}", *cells, section=section)
    return table
