"""The methods paragraph and the provenance, from a run's own settings."""

from typing import Any

import cvrunner
from cvrunner.config import shown_settings
from cvrunner.errors import counted
from cvrunner.evaluation.metrics import BOOTSTRAP_DRAWS
from cvrunner.report.results import Results
from cvrunner.report.stored import SEARCHABLE
from cvrunner.report.wording import pair_name


def methods_paragraph(results: Results) -> str:
    if not results.run:
        data = results.predictions
        opening = (
            f"We compared {len(data.probabilities)} sets of predictions for {len(data.patients):,} patients in "
            f"{counted(data.group_count, 'group')}. They were made beforehand; this analysis cannot tell whether their "
            "training kept those patients out."
        )
        return " ".join([opening, *_statistics(results)])
    record = results.run.stored.record
    return " ".join(
        [*_design(results), *_training(record), *_search(results), *_aggregation(record), *_statistics(results)]
    )


def _design(results: Results) -> list[str]:
    stored = results.of_run.stored
    config, images = stored.record["config"], stored.images
    patients = images.drop_duplicates("patient")
    classes = ", ".join(f"{(patients['label'] == n).sum():,} {name}" for n, name in enumerate(results.classes))
    cohort = (
        f"The cohort held {len(images):,} {'synthetic ' * stored.record['synthetic']}images of "
        f"{len(patients):,} patients ({classes}) in {patients['group'].nunique():,} groups; no split cut a group."
    )
    if any(finding["check"] == "Identical images" for finding in stored.record.get("audit", [])):
        joined = ", and the groups of patients who shared identical ones were joined" * (config["duplicates"] == "join")
        cohort += f" Images were checked for duplicates across patients{joined}."
    if stored.record["design"] != "cv":
        sizes = stored.splits["role"].value_counts()
        split = f"{sizes['train']:,} training, {sizes['validation']:,} validation and {sizes['test']:,} test patients"
        how = "as set beforehand" if config.get("splits") else "by class"
        return [cohort, f"We split it once, {how}, into {split} (seed {config['seed']})."]
    kind = "predefined" if config.get("splits") else "stratified"
    return [
        cohort,
        f"We ran {kind} group {config['folds']}-fold cross-validation with {counted(config['repeats'], 'repeat')} "
        f"(seed {config['seed']}). Each fold's training patients formed {config['inner_folds']} inner folds, and one "
        "member was trained without each; a held-out patient's probability is the mean over these members.",
    ]


def _training(record: dict[str, Any]) -> list[str]:
    config, size = record["config"], record["config"]["image_size"]
    start = {
        name: "pretrained" if config["pretrained"] or facts["from_file"] else "randomly initialised"
        for name, facts in record["backbones"].items()
    }
    backbones = ", ".join(f"{name} ({origin})" for name, origin in start.items())
    sentences = [
        f"The {'backbones were' if len(start) > 1 else 'backbone was'} {backbones}, run in {record['precision']}; "
        f"images were scored on a central {size}-pixel crop."
    ]
    searched = [name for name in SEARCHABLE if (config.get("search") or {}).get(name)]
    stated = {name: "as searched" if name in searched else f"{config.get(name, 1):g}" for name in SEARCHABLE}
    weights = "weighted so that each class, and each patient within a class, counted equally"
    if config["frozen"]:
        c = f"C {'= ' * (not searched)}{stated['probe_c']}"
        probe = f"an L2 logistic regression ({c}) was fitted on the standardised features"
        return [*sentences, f"Weights were frozen, and {probe}, {weights}."]
    strength = stated["augmentation_strength"]
    schedule = f"for {counted(config['epochs'], 'epoch')} on a cosine schedule"
    if config["schedule"] == "plateau":
        schedule = (
            f"for at most {counted(config['epochs'], 'epoch')}, halving the rate on a plateau of validation image "
            f"macro-F1 (patience {config['plateau_patience']}), stopping at patience {config['stop_patience']} and "
            "keeping the best epoch"
        )
    return [
        *sentences,
        f"Training used Adam (learning rate {stated['learning_rate']}, weight decay {stated['weight_decay']}, "
        f"batch {config['batch_size']}) {schedule}. The loss was binary cross-entropy, {weights}.",
        f"Augmentation was a random resized crop (area {config['min_crop_area']:g} to 1), horizontal and vertical "
        f"flips (probability {config['flip_probability']:g}), rotation up to {config['rotation_degrees']:g}°, and "
        f"brightness, contrast and saturation ±{config['colour_jitter']:g}.",
        *[f"The crop, rotation and colour ranges were scaled by a strength ({strength})."] * (strength != "1"),
    ]


def _search(results: Results) -> list[str]:
    stored = results.of_run.stored
    if stored.trials.empty:
        return []
    config, cv = stored.record["config"], stored.record["design"] == "cv"
    spelt = {
        "choice": "one of {all}",
        "uniform": "uniform from {0} to {1}",
        "loguniform": "log-uniform from {0} to {1}",
    }
    ranges = []
    for name, (kind, values) in stored.search_space.items():
        numbers = [f"{value:g}" for value in values]
        ranges.append(f"{name} {spelt[kind].format(*numbers, all=', '.join(numbers))}")
    where = "each outer fold and backbone" if cv else "each backbone"
    judges = "the first inner fold, training on the other inner folds" if cv else "the validation patients"
    sentences = [
        f"For {where}, a random search of {stored.trials['trial'].nunique()} trials (Ray Tune; {'; '.join(ranges)}) "
        f"minimised the patient NLL of the uncalibrated mean probability on {judges}."
    ]
    if not config["frozen"] and (grace := config["search"]["grace_epochs"]) < config["epochs"]:
        sentences.append(
            f"ASHA stopped weak trials (first rung at epoch {grace}, reduction factor "
            f"{config['search']['reduction_factor']}), with rungs of each search's own."
        )
    trained = "The fold's members were" if cv else "The backbone was"
    return [*sentences, f"{trained} then trained with the winning settings; no held-out patient informed the choice."]


def _aggregation(record: dict[str, Any]) -> list[str]:
    config, names, cv = record["config"], list(record["backbones"]), record["design"] == "cv"
    source = "each fold's out-of-fold predictions" if cv else "the validation patients"
    sentences = [
        f"Image probabilities became patient probabilities by these methods: {', '.join(config['methods'])}.",
        f"One temperature a backbone, and any weights or regressions of those methods, were fitted on {source}.",
    ]
    if any(method.startswith("attention") for method in config["methods"]):
        sentences.append(
            "Attention networks were trained on the same predictions, with one inner fold set aside to stop them."
            if cv
            else "Attention networks were trained on the training patients' in-sample predictions, and stopped on the "
            "validation patients."
        )
    if len(names) > 1 and config["select"] == "validation":
        sentences.append(
            f"The primary and secondary backbones were the best two by patient macro-F1, then AUROC, on {source}."
        )
    elif len(names) > 1:
        sentences.append(f"The primary backbone was {names[0]} and the secondary {names[1]}.")
    return sentences


def _statistics(results: Results) -> list[str]:
    data = results.predictions
    tests = "a paired t-test over patients, clustered by group"
    if data.fold_count > 1:
        tests += ", and Nadeau and Bengio's corrected t-test over folds, taking the larger p and the wider interval"
    clustered = " in Obuchowski's clustered form" if data.group_count < len(data.patients) else ""
    sentences = [
        "A patient was called positive at a probability of 0.5 or more.",
        *["Metrics were computed within each repeat and then averaged."] * (len(data.folds) > 1),
        "The 95 % intervals are Wilson's for proportions (counting groups), a score interval for AUROC, t intervals "
        f"for the Brier score and NLL, and otherwise a bootstrap of groups within class ({BOOTSTRAP_DRAWS:,} draws); "
        f"ECE used {results.bins} equal-width bins.",
        "The Brier score was the primary metric.",
        f"Differences were tested by {tests}; AUROCs by DeLong's test{clustered}.",
    ]
    if results.brier["p_refit"].notna().any():
        sentences.append(
            "Standard errors of differences were doubled, to allow for each patient's part in training the other "
            "folds, except between rules over one backbone (other than mean_uncalibrated and mean_logit)."
        )
    family = f"the {counted(len(results.brier), 'comparison')} of each metric"
    if results.declared:
        when = (
            "before training" if results.of_run.stored.record["declared_before_training"] else "after results existed"
        )
        names = "; ".join(map(pair_name, results.declared))
        family = f"the comparisons declared {when} ({names}), and separately to the exploratory ones"
    return [
        *sentences,
        f"Holm's correction was applied to {family}. The analysis used cvrunner {cvrunner.__version__}.",
    ]


def provenance(results: Results) -> dict[str, str]:
    if not results.run:
        return {"Report": f"cvrunner {cvrunner.__version__}", "Bootstrap seed": str(results.seed), **results.sources}
    stored = results.run.stored
    record = stored.record

    def listed(facts: dict[str, Any]) -> str:
        return "; ".join(f"{key}: {value}" for key, value in facts.items() if value not in (None, []))

    devices = sorted({f"{fit['device']} with {counted(fit['threads'], 'thread')}" for fit in stored.fits.values()})
    return {
        "Last command": f"{record['design']}, {record['started']}",
        "Data fingerprint": record["data_fingerprint"],
        "Starting weights": listed({name: facts["digest"] for name, facts in record["backbones"].items()}),
        "Fits": f"{len(stored.fits):,} on {', '.join(devices)}",
        "Hardware": listed(record["hardware"]),
        "Software": listed(record["packages"]),
        "Settings": listed(shown_settings(record["config"])),
    }
