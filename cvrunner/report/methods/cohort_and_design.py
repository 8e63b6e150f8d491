"""Writes the methods text on the data, the splits and the software."""

from cvrunner.core.phrases import counted, in_groups
from cvrunner.core.units import units_of
from cvrunner.core.versions import VERSION
from cvrunner.report import temporal
from cvrunner.report.results import Results
from cvrunner.report.wording import listed
from cvrunner.runs.stored import StoredRun

SCAN_SUFFIXES = {"DICOM": r"(?i)\.dcm(?:#|$)", "NIfTI": r"(?i)\.nii(?:\.gz)?(?:#|$)"}
SLICE_PLANE = r"(?i)#(axial|coronal|sagittal|frame)-\d+$"
DEFAULT_DISPLAY = {
    "DICOM": "Greyscale DICOM was then mapped to 8 bits by its header's lookup table or window, or else by its range.",
    "NIfTI": (
        "NIfTI was then mapped to 8 bits by its header's display range, or by the range of the volume where there was "
        "none or it would have wiped out the tissue."
    ),
}


def compared_predictions(results: Results) -> list[str]:
    data = results.predictions
    origin = "They came from runs of cvrunner, whose own reports give their methods."
    if results.imported:
        origin = "They were made beforehand; this analysis cannot tell whether their training kept those patients out."
    return [f"We compared {len(data.probabilities)} sets of predictions for {results.scored_in_groups}.", origin]


def cohort(results: Results) -> list[str]:
    record, images, row = results.record, results.stored.images, results.row_noun
    units = units_of(images)
    classes = ", ".join(f"{name}: {(units['label'] == label).sum():,}" for label, name in enumerate(results.classes))
    classes = classes if results.target.predicts_classes else results.target.counts(units["label"])
    of_patients = f" from {units['patient'].nunique():,} patients" if results.has_units else ""
    groups = in_groups(units["group"].nunique(), units["patient"].nunique())
    kind = f"synthetic {row}" if record.synthetic else row
    scored = f"{len(units):,} {results.noun}s"
    # Rows that are each a patient of a table, or each a unit, are counted once.
    is_one_count = results.noun == row or (record.is_table_alone and len(images) == len(units))
    held = counted(len(units), kind) if results.noun == row else scored
    held = held if is_one_count else f"{counted(len(images), kind)} of {scored}"
    sentences = [
        f"The cohort comprised {held} ({classes}){of_patients}{groups}.",
        *(
            [f"The outcome variable was {name}."]
            if (name := results.target_name) and record.config.label_column
            else []
        ),
        f"The data were split by {'group' if groups else 'patient'}, so none was in both training and testing.",
    ]
    sentences += [*results.target.describe_classes(results.classes), *results.target.describe_labels(units["label"])]
    if results.noun == "unit":
        sentences.append(f"A unit was one {' and '.join(record.config.unit or ['row'])} of a patient.")
    if results.has_units:
        sentences.append(f"Each {results.noun} was labelled and scored, and those of one patient were kept together.")
    if record.left_out:
        reasons = (f"{counted(each.images, row)} because {each.reason}" for each in record.left_out)
        sentences.append(f"Beforehand we left out {listed(reasons)}.")
    if record.trained_arms and record.has_image_files:
        sentences += _intensity_scaling(results.stored)
    if record.site_column and not results.sites_held_out:
        values = images[record.site_column].nunique()
        site = results.names.of(record.site_column)
        sentences.append(f"Patients with the same {site} ({values:,} values) were also kept together.")
    if record.audit and not record.is_table_alone:
        outcome = "but patients who shared any were not kept together on that account"
        if record.config.duplicates == "join":
            outcome = "and any patients who shared identical ones, other than blanks, were kept together"
        sentences.append(f"{row.capitalize()}s were checked for duplicates across patients, {outcome}.")
    return sentences


def _intensity_scaling(stored: StoredRun) -> list[str]:
    """Returns sentences on how the files' values became 8-bit pixels."""
    record, names, sentences = stored.record, stored.images["image"], []
    present = {kind: names.str.contains(suffix).any() for kind, suffix in SCAN_SUFFIXES.items()}
    # DICOM files need no suffix, but only they have a PatientID to audit.
    present["DICOM"] |= any(finding.check == "PatientID" for finding in record.audit)
    if scans := [kind for kind in present if present[kind]]:
        planes = names.str.extract(SLICE_PLANE)[0].dropna().str.lower().unique()
        parts = [plane if plane == "frame" else f"{plane} slice" for plane in planes]
        sentences += [f"Each {' or '.join(parts)} was one image."] if parts else []
        sentences.append(f"{listed(scans)} values were rescaled as their headers state.")
    if window := record.scale.window:
        values = "Rescaled values" if scans else "Pixel values"
        sentences.append(
            f"{values} from {window[0]:.10g} to {window[1]:.10g} were mapped linearly to 8 bits, and those outside "
            "were clipped."
        )
    elif ends := record.scale.percentiles:
        between = f"between its own percentiles {ends[0]:g} and {ends[1]:g}"
        sentences.append(f"Each image was scaled to 8 bits {between}. Any padding did not count.")
    else:
        sentences += [DEFAULT_DISPLAY[kind] for kind in scans]
        if record.scale.depth > 8:
            other = "In any other file of more than 8 bits, values" if scans else "Values"
            sentences.append(f"{other} of {record.scale.depth} bits were scaled linearly to 8.")
    return sentences


def design(results: Results) -> list[str]:
    is_cv = results.record.design == "cv"
    describe = temporal.methods if results.record.is_temporal else _cross_validation if is_cv else _fixed_split
    sentences = describe(results)
    if smaller := sorted(set(results.stored.curve.get("share", ())) - {1}):
        shares = listed(f"{100 * share:g}" for share in smaller)
        whose = "each fold's" if is_cv else "the"
        sentences.append(
            f"For a learning curve, the training was repeated on about {shares} % of {whose} "
            f"{results.grouped('training groups')}, and the same held-out {results.noun}s were scored."
        )
    return sentences


def _fixed_split(results: Results) -> list[str]:
    stored, noun = results.stored, results.noun
    config, sizes = stored.record.config, stored.splits["role"].value_counts()
    train, validation, test = (f"{sizes[role]:,}" for role in ("train", "validation", "test"))
    if config.splits:
        # The user's file need not name a validation set, so only the test set is known to be predefined.
        return [
            f"We held out a predefined test set of {test} {noun}s; the others formed a training set of {train} and a "
            f"validation set of {validation} (seed {config.seed})."
        ]
    split = f"{train} training, {validation} validation and {test} test"
    strata = results.target.words.strata
    return [f"We split the cohort once, stratified by {strata}, into {split} {noun}s (seed {config.seed})."]


def _cross_validation(results: Results) -> list[str]:
    record, data = results.record, results.predictions
    kind = "predefined" if record.config.splits else "stratified"
    again = f", repeated {len(data.folds)} times" if len(data.folds) > 1 else ""
    ran = f"ran {kind} {data.fold_count:g}-fold cross-validation{again}"
    if results.sites_held_out:
        column = results.names.of(str(record.site_column))
        ran = f"held out each of the {len(results.sites_held_out)} sites (the column {column}) in turn"
    sentences, others = [f"We {ran} (seed {record.config.seed})."], ""
    if always_training := results.run_results.patients_never_held_out:
        sentences.append(f"The splits kept {counted(always_training, 'patient')} in training throughout, unscored.")
        others = "other "
    return [
        *sentences,
        f"Each fold's {others}training patients formed {results.stored.splits['inner'].nunique()} inner folds, and one "
        f"model (a member) was trained without each; a held-out {results.noun}'s {results.target.words.prediction} is "
        "the mean over these members.",
    ]


def software(results: Results) -> list[str]:
    analysis = f"The analysis used cvrunner {VERSION}"
    if not results.run:
        return [f"{analysis}."]
    record = results.record
    used = {"python", "scikit-learn", *(["torch"] if record.trained_arms else [])}
    used |= {backbone.encoder for backbone in record.backbones.values()}
    named = [f"{name} {version}" for name, version in record.packages.items() if name in used]
    return [f"{analysis}. The run used {listed(named)}." if named else f"{analysis}."]
