"""Everything that the report says of an arm that depends on its learner or on its kind of input."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cvrunner.config.training import Training
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.models.bag_backbone import ATTENTION, DROPOUT, HIDDEN
from cvrunner.sources.pixel_cache import short_side

if TYPE_CHECKING:
    from cvrunner.report.results import Results

AS_SEARCHED = "as searched"


def arm_in_words(results: Results, name: str) -> str:
    """Returns a noun phrase for the arm's model, such as `a logistic regression on age`."""
    record = results.of_run.stored.record
    if name not in record.arms:
        return f"whichever arm did best on each fold's training {results.noun}s"
    arm = record.arms[name]
    columns = truncated_list(map(results.names.of, arm.columns), 6)
    if name not in record.backbones:
        return f"a logistic regression on {columns}"
    if arm.bags:
        kinds = {"mil": "an attention network over each bag's features", "probe": "a regression on each bag's mean"}
        model = kinds.get(arm.learner, f"{arm.description}, on each bag's features")
    else:
        kinds = {"probe": "frozen, with a regression fitted on its features", "finetune": "fine-tuned on these data"}
        model = f"the network {record.backbones[name].architecture}, {kinds.get(arm.learner, arm.description)}"
    return f"{model}, combined with {columns}" if columns else model


def input_cells(results: Results, name: str) -> tuple[str, str]:
    """Returns the arm's cells under Input and Normalisation in the table of arms."""
    record = results.of_run.stored.record
    if record.arms[name].bags:
        return "feature files", ""
    if not (network := record.backbones.get(name)):
        return "columns", ""
    source = f", from {network.normalisation_source}" if network.normalisation_source else ""
    normalisation = f"mean {_per_channel(network.mean)}; SD {_per_channel(network.std)}{source}"
    return f"{network.image_size} × {network.image_size} pixels", normalisation


def parameter_count(results: Results, name: str) -> str:
    """Returns the size of a trained arm's backbone, such as `11.2 M`, or nothing if it has no backbone."""
    record = results.of_run.stored.record
    return "" if record.arms[name].bags else f"{record.backbones[name].parameters / 1e6:.1f} M"


def trains_in_epochs(results: Results, name: str) -> bool:
    """Returns whether a trained arm's fits should have recorded a history."""
    return not results.of_run.stored.record.arms[name].frozen


def underfitting_advice(results: Results, name: str) -> str:
    """Returns what to try when a trained arm does no better than a constant prediction."""
    arm = results.of_run.stored.record.arms[name]
    if arm.learner == "mil":
        return "Try more `epochs`, another `learning_rate` or other features, or check the labels."
    if arm.frozen:
        return f"Try {'other features' if arm.bags else 'another backbone'} or a larger `probe_c`, or check the labels."
    return "Try more `--epochs`, `--frozen`, or another `--learning-rate` (1e-3 suits a small cohort)."


def packages_used(results: Results, name: str) -> set[str]:
    """Returns the packages that a trained arm needed, beyond Python and scikit-learn."""
    record = results.of_run.stored.record
    return {"torch"} if record.arms[name].bags else {"torch", record.backbones[name].encoder}


def model_warnings(results: Results, name: str) -> list[str]:
    """Returns the warnings that were recorded when a trained arm's model was loaded."""
    return list(results.of_run.stored.record.backbones[name].warnings)


def weights_digest(results: Results, name: str) -> str:
    """Returns the hash of the weights that a trained arm started from."""
    return results.of_run.stored.record.backbones[name].digest


def input_sentences(results: Results, name: str) -> list[str]:
    """Returns the methods text on what the arm read, and on any network that it started from."""
    record, printed = results.of_run.stored.record, results.names.arm(name)
    if not (network := record.backbones.get(name)):
        return []
    if record.arms[name].bags:
        width = f" of {network.arguments['width']:,} features" if "width" in network.arguments else ""
        return [f"The arm {printed} took bags of vectors{width}, which had been computed beforehand."]
    config = record.settings_of(name)
    start = "pretrained" if config.pretrained or network.from_file else "randomly initialised"
    if network.weights_source not in ("", network.architecture):
        start += f": {network.weights_source}"
    facts = [network.encoder, f"{network.parameters / 1e6:.1f} million parameters", start]
    facts += [f"{key} = {value}" for key, value in config.model_arguments.items()]
    pooled = f", and its features were {network.pooling_in_words}" if network.pooling else ""
    return [
        f"The arm {printed} used {network.architecture} ({'; '.join(facts)}) in {record.precision_of(name)}{pooled}.",
        f"Images were resized bilinearly to a short side of {short_side(network.image_size)} pixels and scored on a "
        f"central {network.image_size}-pixel crop; values from 0 to 1 were normalised by a mean of "
        f"{_per_channel(network.mean)} and a standard deviation of {_per_channel(network.std)}.",
    ]


def training_sentences(results: Results, name: str) -> list[str]:
    """Returns the methods text on how the arm was trained. Arms with the same text share a paragraph."""
    record = results.of_run.stored.record
    arm, config = record.arms[name], record.settings_of(name)
    if name not in record.backbones:
        return []
    weighted = f"weighted so that each class, and each {results.noun} within a class, counted equally"
    if arm.learner == "probe":
        c = _stated(config, "probe_c")
        probe = f"L2 logistic regression (C {c if c == AS_SEARCHED else f'= {c}'})"
        if arm.bags:
            return [f"An {probe} was fitted on each bag's mean vector, standardised, and {weighted}."]
        return [f"Weights were frozen, and an {probe} was fitted on the standardised features, {weighted}."]
    loss = f"The loss was {'binary ' if results.target.is_binary else ''}cross-entropy, {weighted}."
    if arm.learner == "finetune":
        return [f"All weights were fine-tuned. {_optimiser(config, 'image')}", loss, *_augmentation(config)]
    if arm.learner == "mil":
        return [
            "A gated attention network (Ilse, Tomczak and Welling 2018) was trained on the standardised vectors, "
            f"with {HIDDEN} hidden units, {ATTENTION} attention units and a dropout of {DROPOUT:g}. It saw at most "
            f"{config.max_bag_size:,} of a bag's vectors, drawn anew each epoch, and scored the whole bag.",
            _optimiser(config, "bag"),
            loss,
        ]
    return [f"The backbones were {arm.description}."]


def _stated(config: Training, name: str) -> str:
    return AS_SEARCHED if config.search and name in config.search.space else f"{getattr(config, name):g}"


def _optimiser(config: Training, row: str) -> str:
    schedule = f"for {counted(config.epochs, 'epoch')} on a cosine schedule"
    if config.schedule == "plateau":
        schedule = (
            f"for at most {counted(config.epochs, 'epoch')}, halving the rate on a plateau of validation {row} "
            f"macro-F1 (patience {config.plateau_patience}), stopping at patience {config.stop_patience} and "
            "keeping the best epoch"
        )
    rate, decay = _stated(config, "learning_rate"), _stated(config, "weight_decay")
    return f"Training used Adam (learning rate {rate}, weight decay {decay}, batch {config.batch_size}) {schedule}."


def _augmentation(config: Training) -> list[str]:
    sentences = [
        f"Augmentation was a random resized crop (area {config.min_crop_area:g} to 1), horizontal and vertical "
        f"flips (probability {config.flip_probability:g}), rotation up to {config.rotation_degrees:g}°, and "
        f"brightness, contrast and saturation ±{config.colour_jitter:g}."
    ]
    if (strength := _stated(config, "augmentation_strength")) != "1":
        sentences.append(f"The crop, rotation and colour ranges were scaled by a strength ({strength}).")
    return sentences


def _per_channel(values: list[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in values)
