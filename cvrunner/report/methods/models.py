"""Writes the methods text on each arm's search and columns, and on what turns its outputs into a prediction."""

from collections import defaultdict

from cvrunner.aggregation.column_model import needs_calibration
from cvrunner.core.model_ids import PAIR, SELECTED
from cvrunner.core.phrases import truncated_list
from cvrunner.core.units import units_of
from cvrunner.report.results import Results
from cvrunner.report.wording import listed
from cvrunner.targets.penalty import describe_regression

MAX_NAMED = 20  # columns

# run.json describes every rule in terms of images and magnifications. These are the same in a study's own words.
RULE_TEMPLATES = {
    "mean": "mean of the calibrated {row} {predictions}",
    "vote": "smoothed share of the {row}s' votes",
    "confidence": "mean weighted by each {row}'s confidence",
    "entropy": "mean weighted by one minus each {row}'s entropy",
    "magnification_equal": "mean over {magnification}s of each one's mean",
    "magnification_reliability": "{magnification} means weighted by their Brier skill",
    "hierarchical": "entropy weights within each {magnification}, Brier skill across them",
    "attention": "attention network over each {row}'s reliability features",
    "attention_anchored": "attention over the {row} logits, starting as platt",
    "mean_uncalibrated": "mean of the uncalibrated {row} {predictions}",
    "recalibrated": "penalised {regression} on the mean {row} {logit}",
    "platt": "penalised {regression} on the mean calibrated {logit}",
    "pair_mean": "mean of two arms' means",
    "stack": "{regression} on two arms' mean {logit}s",
    "max": "the highest {row}",
    "top_k": "mean of the {k} highest {row}s",
    "noisy_or": "the chance that any {row} shows it, were the {row}s independent",
}
RANGES = {"choice": "one of {all}", "uniform": "uniform from {0} to {1}", "loguniform": "log-uniform from {0} to {1}"}


def arms(results: Results) -> list[tuple[str, list[str]]]:
    """Returns the heading and the sentences of each paragraph. Arms that were trained alike share one."""
    trained_alike = defaultdict(list)
    inputs: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, arm in results.record.arms.items():
        trained = map(results.nouns.reworded, arm.text.training if arm.text else ())
        training = *trained, *_search(results, name), *_columns(results, name)
        trained_alike[training].append(results.names.of(name))
        if arm.text:
            preparation = map(results.nouns.reworded, arm.text.preparation)
            inputs[training] += [f"The arm {results.names.of(name)} {arm.text.source}.", *preparation]
    return [
        (f"{'Arms' if len(names) > 1 else 'Arm'} {listed(names)}", [*inputs[training], *training])
        for training, names in trained_alike.items()
    ]


def aggregation(results: Results) -> list[str]:
    """Returns sentences on the calibration, on the methods that have results, and on the choice of arms."""
    record, noun, row = results.record, results.noun, results.row_noun
    if not record.trained_arms:
        return []
    is_cv, predictions = record.design == "cv", results.target.words.predictions
    source = "each fold's out-of-fold predictions" if is_cv else f"the validation {noun}s"
    # A rule that joins two arms has no results in a run of one.
    ran = [name for name in record.rules if any(method == name for _, method in results.models)]
    methods = (f"{results.names.of(name)} ({method_in_words(results, name)})" for name in ran)
    scored = "the scored" if noun == row else noun
    sentences = [
        *_calibration(results),
        f"{row.capitalize()} {predictions} became {scored} {predictions} by {listed(methods)}.",
        f"The calibration, and any weights or regressions of those methods, were fitted on {source}.",
    ]
    if len(ran) > 1:
        sentences.append(f"The primary method was {results.names.of(results.primary_model[1])}.")
    if {*ran} & {*results.run_results.attention_methods}:
        sentences.append(
            "Attention networks were trained on the same predictions, with one inner fold set aside to stop them."
            if is_cv
            else f"Attention networks were trained on the training {noun}s' in-sample predictions, which look surer "
            f"than those for a new patient, and stopped on the validation {noun}s."
        )
    return [*sentences, *_choice_of_arms(results, source)]


def methods_left_out(results: Results) -> str:
    """Returns a sentence on the methods that only the CSV files hold, if there are any."""
    shown = {method for _, method in results.models}
    names = dict.fromkeys(results.names.of(name) for _, name in results.predictions.probabilities if name not in shown)
    cause = "here each equals another method, or has no meaning"
    return f"Only the CSV files have {listed(names)}, because {cause}." if names else ""


def method_in_words(results: Results, name: str) -> str:
    """Returns what a method does. Any rule without a template, such as a user's, keeps the words of its author."""
    run, record = results.run_results, results.record
    if name not in RULE_TEMPLATES:
        return record.rules[name].description
    return RULE_TEMPLATES[name].format(
        row=results.row_noun, magnification=run.magnification_noun, k=record.config.top_k, **vars(results.target.words)
    )


def _calibration(results: Results) -> list[str]:
    run, target, row = results.run_results, results.target, results.row_noun
    logits = f"{row} {target.words.logit}s" if run.has_columns else f"{target.words.logit}s"
    calibrated = [results.names.of(name) for name in results.record.arms if _is_calibrated(results, name)]
    excepted = f", but for {listed(calibrated)}" if calibrated else ""
    return [
        target.describe_calibration(logits, row, results.noun, results.record.config.calibration == "affine"),
        *([f"The regressions on columns were not calibrated{excepted}."] if run.has_columns else []),
    ]


def _choice_of_arms(results: Results, source: str) -> list[str]:
    run, record, names = results.run_results, results.record, results.names
    if record.primary in SELECTED:
        eligible = " without columns" if run.has_columns else ""
        sentences = [
            f"The primary and secondary arms were the best two{eligible} by {results.noun} "
            f"{results.target.words.selection_score} on {source}."
        ]
        joined = "those two arms"
    else:
        first = f"The primary arm was the first one listed: {names.of(record.primary)}."
        sentences = [first] if len(record.arms) > 1 else []
        joined = f"the arms {listed(map(names.of, [*run.arms_ranked('primary'), *run.arms_ranked('secondary')]))}"
    if joint := [names.of(method) for arm, method in results.models if arm == PAIR]:
        sentences.append(f"The {'methods' if len(joint) > 1 else 'method'} {listed(joint)} used {joined}.")
    return sentences


def _search(results: Results, name: str) -> list[str]:
    stored, noun = results.stored, results.noun
    config, is_cv = stored.record.settings_of(name), stored.record.design == "cv"
    if not config.search or not (space := stored.search_space_of(name)):
        return []
    ranges, trials = [], stored.trials[stored.trials["backbone"] == name]
    for setting, (kind, values) in space.items():
        numbers = [f"{value:g}" for value in values]
        ranges.append(f"{setting} {RANGES[kind].format(*numbers, all=', '.join(numbers))}")
    validation = "the first inner fold, training on the other inner folds" if is_cv else f"the validation {noun}s"
    startup, *proposed = config.search.batches(count := trials["trial"].nunique())
    sentences = [
        f"{'In each outer fold, we' if is_cv else 'We'} used a {'' if proposed else 'random '}search of {count} trials "
        f"({'; '.join(ranges)}) to minimise the {noun} {results.target.words.search_loss} on "
        f"{validation}."
    ]
    if proposed:
        optuna = " ".join(filter(None, ["Optuna", stored.record.packages.get("optuna")]))
        sentences.append(
            f"The first {len(startup)} trials were drawn at random. The tree-structured Parzen estimator (TPE) of "
            f"{optuna} proposed the other {count - len(startup)}, up to {len(proposed[0])} at a time, from the "
            "scores of that search's earlier trials."
        )
        if all(kind == "choice" for kind, _ in space.values()):
            sentences.append("Where it proposed only settings that had been tried, a random draw took their place.")
    if trials["epochs"].any() and config.search.grace_epochs < config.epochs:
        sentences.append(
            f"Asynchronous successive halving (ASHA) could stop weak trials (first rung at epoch "
            f"{config.search.grace_epochs}, reduction factor {config.search.reduction_factor}), with rungs of each "
            "search's own."
        )
    trained = "The fold's members were" if is_cv else "The model was"
    return [*sentences, f"{trained} then trained with the winning settings; no held-out patient informed the choice."]


def _columns(results: Results, name: str) -> list[str]:
    record = results.record
    if not (columns := record.arms[name].columns):
        return []
    words, named = results.target.words, truncated_list(map(results.names.of, columns), 5)
    named = (
        listed(map(results.names.of, columns)) if len(columns) <= MAX_NAMED else f"{len(columns):,} columns ({named})"
    )
    sentences = [
        f"{describe_regression(words.regression, record.arms[name].penalty)} was fitted on {named}. Within each "
        "member's training data, any numbers were standardised after blanks had taken the median, any categories were "
        "one-hot encoded and not scaled, and each column had an indicator of being blank."
    ]
    if name in record.trained_arms:
        source = "inner out-of-fold" if record.design == "cv" else "validation"
        sentences.append(
            f"For each of the arm's methods, a shrunk {words.regression} on {source} scores combined that "
            f"regression's {words.logit} with the method's."
        )
    elif _is_calibrated(results, name):
        source = "each fold's inner out-of-fold predictions" if record.design == "cv" else "the validation set"
        sentences.append(f"Its {words.logit}s were calibrated by a slope and an intercept, on {source}.")
    return sentences


def _is_calibrated(results: Results, name: str) -> bool:
    """Returns whether this is an arm of so many columns alone that it was calibrated."""
    arm, patients = results.record.arms[name], len(units_of(results.stored.images))
    return not arm.input and needs_calibration(arm.penalty, len(arm.columns), patients)
