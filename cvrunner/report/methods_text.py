"""The methods paragraph and the provenance, from a run's own settings."""

from typing import Any

from cvrunner.core.phrases import counted
from cvrunner.core.units import units_of
from cvrunner.core.versions import VERSION
from cvrunner.evaluation.metrics import BOOTSTRAP_DRAWS
from cvrunner.plan.config import Config, shown_settings
from cvrunner.report.results import Results
from cvrunner.report.wording import pair_name
from cvrunner.runs.record import RunRecord

AS_SEARCHED = "as searched"


def methods_paragraph(results: Results) -> str:
    if not results.run:
        data = results.predictions
        opening = (
            f"We compared {len(data.probabilities)} sets of predictions for "
            f"{results.scored.replace('held-out ', '')} in "
            f"{counted(data.group_count, 'group')}. They were made beforehand; this analysis cannot tell whether their "
            "training kept those patients out."
        )
        return " ".join([opening, *_statistics(results)])
    record = results.run.stored.record
    parts = _cohort(results), _design(results), _training(record), _search(results), _aggregation(record)
    return " ".join(sentence for part in (*parts, _statistics(results)) for sentence in part)


def _cohort(results: Results) -> list[str]:
    record, images = results.of_run.stored.record, results.of_run.stored.images
    units = units_of(images)
    classes = record.outcome.counts(units["label"])
    of_patients = f" from {units['patient'].nunique():,} patients" if "unit" in units else ""
    kind = "synthetic images" if record.synthetic else "images"
    sentences = [
        f"The cohort held {len(images):,} {kind} of {len(units):,} {results.noun}s ({classes}){of_patients} in "
        f"{units['group'].nunique():,} groups; no split cut a group."
    ]
    if "unit" in units:
        sentences.append(
            f"A unit was one {' and '.join(record.config.unit)} of a patient. Units were labelled and scored, and "
            "each patient's units were kept together."
        )
    if record.left_out:
        sentences.append(f"{counted(sum(each.images for each in record.left_out), 'other image')} had been left out.")
    if window := record.scale.window:
        sentences.append(f"Stored values from {window[0]:.10g} to {window[1]:.10g} were scaled to 8 bits.")
    elif ends := record.scale.percentiles:
        sentences.append(f"Each image was scaled to 8 bits between its own percentiles {ends[0]:g} and {ends[1]:g}.")
    if record.site_column:
        values = images[record.site_column].nunique()
        sentences.append(f"Patients with the same {record.site_column} ({values:,} values) were also kept together.")
    if any(finding.check == "Identical images" for finding in record.audit):
        checked = "Images were checked for duplicates across patients"
        if record.config.duplicates == "join":
            checked += ", and the groups of patients who shared identical ones were joined"
        sentences.append(f"{checked}.")
    return sentences


def _design(results: Results) -> list[str]:
    stored = results.of_run.stored
    config = stored.record.config
    if stored.record.design == "fixed-split":
        sizes = stored.splits["role"].value_counts()
        split = f"{sizes['train']:,} training, {sizes['validation']:,} validation and {sizes['test']:,} test"
        how = "as set beforehand" if config.splits else "by class"
        return [f"We split it once, {how}, into {split} {results.noun}s (seed {config.seed})."]
    kind = "predefined" if config.splits else "stratified"
    return [
        f"We ran {kind} group {config.folds}-fold cross-validation with {counted(config.repeats, 'repeat')} "
        f"(seed {config.seed}). Each fold's training patients formed {config.inner_folds} inner folds, and one "
        f"member was trained without each; a held-out {results.noun}'s probability is the mean over "
        "these members."
    ]


def _training(record: RunRecord) -> list[str]:
    config = record.config
    start = {
        name: "pretrained" if config.pretrained or backbone.from_file else "randomly initialised"
        for name, backbone in record.backbones.items()
    }
    backbones = ", ".join(f"{name} ({origin})" for name, origin in start.items())
    sentences = [
        f"The {'backbones were' if len(start) > 1 else 'backbone was'} {backbones}, run in {record.precision}; "
        f"images were scored on a central {config.image_size}-pixel crop."
    ]
    spelt_out = {"probe": _probe, "finetune": _fine_tuning}
    for learner, description in {arm.learner: arm.description for arm in record.arms.values()}.items():
        sentences += spelt_out[learner](config) if learner in spelt_out else [f"The backbones were {description}."]
    return sentences


def _stated(config: Config, name: str) -> str:
    return AS_SEARCHED if config.search and name in config.search.space else f"{getattr(config, name):g}"


def _noun(config: Config) -> str:
    return "unit" if config.unit else "patient"


def _weighted(config: Config) -> str:
    return f"weighted so that each class, and each {_noun(config)} within a class, counted equally"


def _probe(config: Config) -> list[str]:
    c = _stated(config, "probe_c")
    probe = f"an L2 logistic regression (C {c if c == AS_SEARCHED else f'= {c}'})"
    return [f"Weights were frozen, and {probe} was fitted on the standardised features, {_weighted(config)}."]


def _fine_tuning(config: Config) -> list[str]:
    schedule = f"for {counted(config.epochs, 'epoch')} on a cosine schedule"
    if config.schedule == "plateau":
        schedule = (
            f"for at most {counted(config.epochs, 'epoch')}, halving the rate on a plateau of validation image "
            f"macro-F1 (patience {config.plateau_patience}), stopping at patience {config.stop_patience} and "
            "keeping the best epoch"
        )
    rate, decay, strength = (_stated(config, key) for key in ("learning_rate", "weight_decay", "augmentation_strength"))
    sentences = [
        f"Training used Adam (learning rate {rate}, weight decay {decay}, batch {config.batch_size}) {schedule}. "
        f"The loss was binary cross-entropy, {_weighted(config)}.",
        f"Augmentation was a random resized crop (area {config.min_crop_area:g} to 1), horizontal and vertical "
        f"flips (probability {config.flip_probability:g}), rotation up to {config.rotation_degrees:g}°, and "
        f"brightness, contrast and saturation ±{config.colour_jitter:g}.",
    ]
    if strength != "1":
        sentences.append(f"The crop, rotation and colour ranges were scaled by a strength ({strength}).")
    return sentences


def _search(results: Results) -> list[str]:
    stored = results.of_run.stored
    search, cv = stored.record.config.search, stored.record.design == "cv"
    if not search:
        return []
    spelt = {
        "choice": "one of {all}",
        "uniform": "uniform from {0} to {1}",
        "loguniform": "log-uniform from {0} to {1}",
    }
    ranges = []
    for name, (kind, values) in search.space.items():
        numbers = [f"{value:g}" for value in values]
        ranges.append(f"{name} {spelt[kind].format(*numbers, all=', '.join(numbers))}")
    where = "each outer fold and backbone" if cv else "each backbone"
    judges = "the first inner fold, training on the other inner folds" if cv else "the validation patients"
    sentences = [
        f"For {where}, a random search of {stored.trials['trial'].nunique()} trials ({'; '.join(ranges)}) "
        f"minimised the {results.noun} NLL of the uncalibrated mean probability on {judges}."
    ]
    if stored.trials["epochs"].any() and search.grace_epochs < stored.record.config.epochs:
        sentences.append(
            f"ASHA stopped weak trials (first rung at epoch {search.grace_epochs}, reduction factor "
            f"{search.reduction_factor}), with rungs of each search's own."
        )
    trained = "The fold's members were" if cv else "The backbone was"
    return [*sentences, f"{trained} then trained with the winning settings; no held-out patient informed the choice."]


def _aggregation(record: RunRecord) -> list[str]:
    names, cv = list(record.backbones), record.design == "cv"
    source = "each fold's out-of-fold predictions" if cv else "the validation patients"
    sentences = [
        f"Image probabilities became {_noun(record.config)} probabilities by these methods: {', '.join(record.rules)}.",
        f"One temperature a backbone, and any weights or regressions of those methods, were fitted on {source}.",
    ]
    if any(method.startswith("attention") for method in record.rules):
        sentences.append(
            "Attention networks were trained on the same predictions, with one inner fold set aside to stop them."
            if cv
            else "Attention networks were trained on the training patients' in-sample predictions, and stopped on the "
            "validation patients."
        )
    if len(names) > 1 and record.config.select == "validation":
        sentences.append(
            f"The primary and secondary backbones were the best two by {_noun(record.config)} macro-F1, then "
            f"AUROC, on {source}."
        )
    elif len(names) > 1:
        sentences.append(f"The primary backbone was {names[0]} and the secondary {names[1]}.")
    return sentences


def _statistics(results: Results) -> list[str]:
    data = results.predictions
    tests = f"a paired t-test over {results.noun}s, clustered by group"
    if data.fold_count > 1:
        tests += ", and Nadeau and Bengio's corrected t-test over folds, taking the larger p and the wider interval"
    clustered = " in Obuchowski's clustered form" if data.group_count < len(data.patients) else ""
    sentences = [f"A {results.noun} was called positive at a probability of 0.5 or more."]
    if len(data.folds) > 1:
        sentences.append("Metrics were computed within each repeat and then averaged.")
    sentences += [
        "The 95 % intervals are Wilson's for proportions (counting groups), a score interval for AUROC, t intervals "
        f"for the Brier score and NLL, and otherwise a bootstrap of groups within class ({BOOTSTRAP_DRAWS:,} draws); "
        f"ECE used {results.bins} equal-width bins.",
        "The Brier score was the primary metric.",
        f"Differences were tested by {tests}; AUROCs by DeLong's test{clustered}.",
    ]
    if results.brier["p_refit"].notna().any():
        doubled = "Standard errors of differences were doubled, to allow for each patient's part in training "
        doubled += "the other folds"
        if results.brier["p_refit"].isna().any():
            doubled += ", except between rules over one backbone (other than mean_uncalibrated and mean_logit)"
        sentences.append(f"{doubled}.")
    family = f"the {counted(len(results.brier), 'comparison')} of each metric"
    if results.declared:
        when = "before training" if results.of_run.stored.record.declared_before_training else "after results existed"
        names = "; ".join(map(pair_name, results.declared))
        family = f"the comparisons declared {when} ({names}), and separately to the exploratory ones"
    return [
        *sentences,
        f"Holm's correction was applied to {family}. The analysis used cvrunner {VERSION}.",
    ]


def provenance(results: Results) -> dict[str, str]:
    if not results.run:
        return {"Report": f"cvrunner {VERSION}", "Bootstrap seed": str(results.seed), **results.sources}
    stored = results.run.stored
    record = stored.record

    def listed(facts: dict[str, Any]) -> str:
        return "; ".join(f"{key}: {value}" for key, value in facts.items() if value not in (None, []))

    devices = sorted({f"{fit['device']} with {counted(fit['threads'], 'thread')}" for fit in stored.fits.values()})
    return {
        "Last command": f"{record.design}, {record.started}",
        "Data fingerprint": record.data_fingerprint,
        "Starting weights": listed({name: backbone.digest for name, backbone in record.backbones.items()}),
        "Fits": f"{len(stored.fits):,} on {', '.join(devices)}",
        "Hardware": listed(record.hardware),
        "Software": listed(record.packages),
        "Settings": listed(shown_settings(record.config)),
    }
