"""The methods text on each arm's model, training and search, and on what turns its outputs into a prediction."""

from collections import defaultdict

from cvrunner.report.arm_text import input_sentences, training_sentences
from cvrunner.report.results import Results
from cvrunner.report.wording import listed

RANGES = {"choice": "one of {all}", "uniform": "uniform from {0} to {1}", "loguniform": "log-uniform from {0} to {1}"}


def arms(results: Results) -> list[tuple[str, list[str]]]:
    """Arms that were trained alike share a paragraph."""
    trained_alike = defaultdict(list)
    for name in results.of_run.stored.record.arms:
        trained_alike[*training_sentences(results, name), *_search(results, name), *_columns(results, name)].append(
            name
        )
    paragraphs = []
    for training, names in trained_alike.items():
        heading = f"{'Arms' if len(names) > 1 else 'Arm'} {listed(map(results.names.arm, names))}"
        paragraphs.append((heading, [*(part for name in names for part in input_sentences(results, name)), *training]))
    return paragraphs


def aggregation(results: Results) -> list[str]:
    run, noun = results.of_run, results.noun
    record, row, names = run.stored.record, run.row_noun, list(map(results.names.arm, run.stored.record.trained_arms))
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
    if name in record.trained_arms:
        source = "inner out-of-fold" if record.design == "cv" else "validation"
        sentences.append(
            f"A shrunk logistic regression on {source} scores combined it with each method's score of the "
            f"{results.of_run.row_noun}s."
        )
    return sentences
