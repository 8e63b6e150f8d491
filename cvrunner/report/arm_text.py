"""What the report says of an arm's learner and input, from the text that they wrote of themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cvrunner.backbones.backbone import Backbone
from cvrunner.core.phrases import truncated_list
from cvrunner.runs.record import ArmText

if TYPE_CHECKING:
    from cvrunner.report.results import Results


def _text(results: Results, name: str) -> ArmText | None:
    return results.run_results.stored.record.arms[name].text


def _backbone(results: Results, name: str) -> Backbone | None:
    return results.run_results.stored.record.backbones.get(name)


def arm_in_words(results: Results, name: str) -> str:
    """Returns a noun phrase for the arm's model, such as `a logistic regression on age`."""
    arms = results.run_results.stored.record.arms
    if name not in arms:
        whose = "each fold's training" if results.run_results.stored.record.design == "cv" else "the validation"
        return f"whichever arm did best on {whose} {results.noun}s"
    columns = truncated_list(map(results.names.of, arms[name].columns), 6)
    if not (text := _text(results, name)):
        return f"a logistic regression on {columns}"
    return f"{text.model}, combined with {columns}" if columns else text.model


def input_cells(results: Results, name: str) -> tuple[str, str]:
    """Returns the arm's cells under Input and Normalisation in the table of arms."""
    return (text.size, text.normalisation) if (text := _text(results, name)) else ("columns", "")


def parameter_count(results: Results, name: str) -> str:
    """Returns the size of the arm's backbone, such as `11.2 M`, or nothing if it has none."""
    return f"{backbone.parameters / 1e6:.1f} M" if (backbone := _backbone(results, name)) else ""


def trains_in_epochs(results: Results, name: str) -> bool:
    """Returns whether the arm's fits should have recorded a history."""
    return results.run_results.stored.record.arms[name].epochs > 0


def underfitting_advice(results: Results, name: str) -> str:
    """Returns what to try when the arm does no better than a constant prediction."""
    return text.advice if (text := _text(results, name)) else ""


def packages_used(results: Results, name: str) -> set[str]:
    """Returns the packages that a trained arm needed, beyond Python and scikit-learn."""
    return {"torch", backbone.encoder} if (backbone := _backbone(results, name)) else {"torch"}


def model_warnings(results: Results, name: str) -> list[str]:
    """Returns the warnings that were recorded when the arm's backbone was loaded."""
    return backbone.warnings if (backbone := _backbone(results, name)) else []


def weights_digest(results: Results, name: str) -> str:
    """Returns the hash of the weights that the arm's backbone started from."""
    return backbone.digest if (backbone := _backbone(results, name)) else "none"


def input_sentences(results: Results, name: str) -> list[str]:
    """Returns the methods text on what the arm read, and on any network that it started from."""
    text = _text(results, name)
    return [f"The arm {results.names.arm(name)} {text.source}.", *text.preparation] if text else []


def training_sentences(results: Results, name: str) -> list[str]:
    """Returns the methods text on how the arm was trained. Arms with the same text share a paragraph."""
    return text.training if (text := _text(results, name)) else []
