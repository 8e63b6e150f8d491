"""The methods text on the data, the splits and the software."""

from cvrunner.core.phrases import counted
from cvrunner.core.units import units_of
from cvrunner.core.versions import VERSION
from cvrunner.report.arm_text import packages_used
from cvrunner.report.results import Results
from cvrunner.report.wording import listed
from cvrunner.runs.stored import StoredRun

SCAN = r"(?i)\.(?:dcm|nii|nii\.gz)(?:#|$)"


def imported(results: Results) -> list[str]:
    data = results.predictions
    origin = "They came from runs of cvrunner, whose own reports give their methods."
    if results.imported:
        origin = "They were made beforehand; this analysis cannot tell whether their training kept those patients out."
    return [
        f"We compared {len(data.probabilities)} sets of predictions for {results.scored} in "
        f"{counted(data.group_count, 'group')}.",
        origin,
    ]


def cohort(results: Results) -> list[str]:
    run = results.of_run
    record, images = run.stored.record, run.stored.images
    units = units_of(images)
    classes = ", ".join(f"{name}: {(units['label'] == label).sum():,}" for label, name in enumerate(results.classes))
    of_patients = f" from {units['patient'].nunique():,} patients" if "unit" in units else ""
    kind = f"synthetic {run.row_noun}" if record.synthetic else run.row_noun
    sentences = [
        f"The cohort held {counted(len(images), kind)} of {len(units):,} {results.noun}s ({classes}){of_patients} in "
        f"{units['group'].nunique():,} groups; no split cut a group."
    ]
    if results.target.kind == "ordinal":
        sentences.append("The classes were ordered as listed.")
    if "unit" in units:
        sentences.append(
            f"A unit was one {' and '.join(record.config.unit)} of a patient. Units were labelled and scored, and "
            "each patient's units were kept together."
        )
    if record.left_out:
        reasons = (f"{counted(each.images, run.row_noun)} because {each.reason}" for each in record.left_out)
        sentences.append(f"Beforehand we left out {listed(reasons)}.")
    if record.has_image_files:
        sentences += _pixels(run.stored)
    if record.site_column and not run.sites_held_out:
        values = images[record.site_column].nunique()
        sentences.append(f"Patients with the same {record.site_column} ({values:,} values) were also kept together.")
    if any(finding.check.startswith("Identical") for finding in record.audit):
        checked = f"{run.row_noun.capitalize()}s were checked for duplicates across patients"
        if record.config.duplicates == "join":
            checked += ", and the groups of any patients who shared identical ones were joined"
        sentences.append(f"{checked}.")
    return sentences


def _pixels(stored: StoredRun) -> list[str]:
    record, sentences = stored.record, []
    # DICOM files need no suffix, but only they have a PatientID to audit.
    has_scans = stored.images["image"].str.contains(SCAN).any() or any(f.check == "PatientID" for f in record.audit)
    if has_scans:
        plane = f"{record.config.orientation} " if record.config.orientation else ""
        sentences.append(
            f"DICOM and NIfTI values were rescaled as their headers state, and each {plane}slice was one image."
        )
    if window := record.scale.window:
        sentences.append(f"Stored values from {window[0]:.10g} to {window[1]:.10g} were scaled to 8 bits.")
    elif ends := record.scale.percentiles:
        sentences.append(f"Each image was scaled to 8 bits between its own percentiles {ends[0]:g} and {ends[1]:g}.")
    elif has_scans:
        sentences.append("They were scaled to 8 bits by the header's lookup table or window, or else by their range.")
    elif record.scale.depth > 8:
        sentences.append(f"Values of {record.scale.depth} bits were scaled linearly to 8.")
    return sentences


def design(results: Results) -> list[str]:
    run, noun = results.of_run, results.noun
    record = run.stored.record
    config = record.config
    if record.design == "fixed-split":
        sizes = run.stored.splits["role"].value_counts()
        split = f"{sizes['train']:,} training, {sizes['validation']:,} validation and {sizes['test']:,} test"
        how = "as set beforehand" if config.splits else "by class"
        sentences = [f"We split the cohort once, {how}, into {split} {noun}s (seed {config.seed})."]
    else:
        data = results.predictions
        kind = "predefined" if config.splits else "stratified"
        ran = f"ran {kind} group {data.fold_count:g}-fold cross-validation with {counted(len(data.folds), 'repeat')}"
        if run.sites_held_out:
            ran = f"held out each of the {len(run.sites_held_out)} sites (the column {record.site_column}) in turn"
        sentences = [
            f"We {ran} (seed {config.seed}). Each fold's training patients formed "
            f"{run.stored.splits['inner'].nunique()} inner folds, and one model (a member) was trained without each; "
            f"a held-out {noun}'s probability is the mean over these members."
        ]
    if len(curve := run.stored.curve):
        shares = listed(f"{100 * share:g}" for share in sorted(curve["share"].unique()))
        sentences.append(
            f"For a learning curve, the training was repeated on {shares} % of each fold's training groups, and the "
            f"same held-out {noun}s were scored."
        )
    return sentences


def software(results: Results) -> list[str]:
    analysis = f"The analysis used cvrunner {VERSION}"
    if not results.run:
        return [f"{analysis}."]
    record = results.run.stored.record
    used = {"python", "scikit-learn"}.union(*(packages_used(results, name) for name in record.trained_arms))
    named = [f"{name} {version}" for name, version in record.packages.items() if name in used]
    return [f"{analysis}. The models were trained with {listed(named)}." if named else f"{analysis}."]
