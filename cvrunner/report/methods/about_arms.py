"""The methods text on each arm's model, training and search, and on what turns its outputs into a prediction."""

from collections import defaultdict

from cvrunner.config.training import Training
from cvrunner.core.phrases import counted
from cvrunner.models.bag_backbone import ATTENTION, DROPOUT, HIDDEN
from cvrunner.report.results import Results
from cvrunner.report.wording import listed
from cvrunner.sources.pixel_cache import short_side

AS_SEARCHED = "as searched"
RANGES = {"choice": "one of {all}", "uniform": "uniform from {0} to {1}", "loguniform": "log-uniform from {0} to {1}"}


def colours(values: list[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


def arms(results: Results) -> list[tuple[str, list[str]]]:
    """Arms that were trained alike share a paragraph."""
    trained_alike = defaultdict(list)
    for name in results.of_run.stored.record.arms:
        trained_alike[*_training(results, name), *_search(results, name), *_columns(results, name)].append(name)
    paragraphs = []
    for training, names in trained_alike.items():
        heading = f"{'Arms' if len(names) > 1 else 'Arm'} {listed(map(results.names.arm, names))}"
        paragraphs.append((heading, [*(part for name in names for part in _input(results, name)), *training]))
    return paragraphs


def aggregation(results: Results) -> list[str]:
    run, noun = results.of_run, results.noun
    record, row, names = run.stored.record, run.row_noun, list(map(results.names.arm, run.stored.record.backbones))
    if not names:
        return []
    cv = record.design == "cv"
    source = "each fold's out-of-fold predictions" if cv else f"the validation {noun}s"
    affine = record.config.calibration == "affine"
    methods = (f"{results.names.method(name)} ({method_in_words(results, name)})" for name in record.rules)
    sentences = [
        f"Each arm's logits were divided by one temperature{' and shifted by an intercept' if affine else ''}, chosen "
        f"to minimise the cross-entropy of the {row}s.",
        f"{row.capitalize()} probabilities became {noun} probabilities by {listed(methods)}.",
        f"The calibration, and any weights or regressions of those methods, were fitted on {source}.",
    ]
    if "top_k" in record.rules:
        sentences.insert(2, f"For top_k, k was {record.config.top_k}.")
    if any(method in record.rules for method in ("attention", "attention_anchored")):
        sentences.append(
            "Attention networks were trained on the same predictions, with one inner fold set aside to stop them."
            if cv
            else f"Attention networks were trained on the training {noun}s' in-sample predictions, which look surer "
            f"than those for a new patient, and stopped on the validation {noun}s."
        )
    if len(names) > 1 and record.config.select == "validation":
        sentences.append(
            f"The primary and secondary arms were the best two by {noun} macro-F1, then AUROC, on {source}."
        )
    elif len(record.arms) > 1:
        sentences.append(f"The primary arm was the one that the config put first: {results.names.arm(record.primary)}.")
    return sentences


def method_in_words(results: Results, name: str) -> str:
    run = results.of_run
    description = run.stored.record.rules[name].description
    return run.in_its_words(description.replace("image", run.row_noun))


def _input(results: Results, name: str) -> list[str]:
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
        f"{colours(network.mean)} and a standard deviation of {colours(network.std)}.",
    ]


def _training(results: Results, name: str) -> list[str]:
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


def _search(results: Results, name: str) -> list[str]:
    stored, noun = results.of_run.stored, results.noun
    config, cv = stored.record.settings_of(name), stored.record.design == "cv"
    if not config.search or not (space := stored.search_space_of(name)):
        return []
    ranges, trials = [], stored.trials[stored.trials["backbone"] == name]
    for setting, (kind, values) in space.items():
        numbers = [f"{value:g}" for value in values]
        ranges.append(f"{setting} {RANGES[kind].format(*numbers, all=', '.join(numbers))}")
    judges = "the first inner fold, training on the other inner folds" if cv else f"the validation {noun}s"
    sentences = [
        f"For each {'outer fold and ' if cv else ''}arm, a random search of {trials['trial'].nunique()} trials "
        f"({'; '.join(ranges)}) minimised the {noun} log loss of the uncalibrated mean probability on {judges}."
    ]
    if trials["epochs"].any() and config.search.grace_epochs < config.epochs:
        sentences.append(
            f"Asynchronous successive halving (ASHA) stopped weak trials (first rung at epoch "
            f"{config.search.grace_epochs}, reduction factor {config.search.reduction_factor}), with rungs of each "
            "search's own."
        )
    trained = "The fold's members were" if cv else "The model was"
    return [*sentences, f"{trained} then trained with the winning settings; no held-out patient informed the choice."]


def _columns(results: Results, name: str) -> list[str]:
    record = results.of_run.stored.record
    if not (columns := record.arms[name].columns):
        return []
    sentences = [
        f"An L2 logistic regression (C = 1) was fitted on {listed(map(results.names.of, columns))}. Within each "
        "member's training data, missing numbers took the median and a flag, categories were one-hot encoded, and "
        "all were standardised."
    ]
    if name in record.backbones:
        source = "inner out-of-fold" if record.design == "cv" else "validation"
        sentences.append(
            f"A shrunk logistic regression on {source} scores combined it with each method's score of the "
            f"{results.of_run.row_noun}s."
        )
    return sentences
