"""`cvrunner audit`: the checks of a run and the measured leak, without training a backbone."""

import fnmatch
import io
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import cast

import pandas as pd

from cvrunner.audit import BACKBONE, Finding
from cvrunner.audit.leak import folds_of_images, split_scores
from cvrunner.audit.sites import site_checks
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.config import Config
from cvrunner.config.nouns import describe_cohort
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.formats import table_files, table_names
from cvrunner.core.progress import Progress
from cvrunner.core.store import Store
from cvrunner.core.units import unit_names, unit_noun
from cvrunner.inputs.images.embedded import Embedded
from cvrunner.inputs.intake import load_inputs
from cvrunner.inputs.interface import Input
from cvrunner.inputs.volumes import is_volumetric
from cvrunner.inputs.volumes.embedded import EmbeddedScans
from cvrunner.inputs.workspace import Workspace, temporary_scratch
from cvrunner.models.dataset import Vectors
from cvrunner.models.device import best_precision, has_usable_gpu
from cvrunner.plan.arms import scan_inputs, vector_inputs
from cvrunner.plan.defaults import with_defaults
from cvrunner.report.figures.attribution_maps import DPI
from cvrunner.report.figures.leakage import scores_by_split
from cvrunner.report.figures.scans import SCANS_PER_SHEET, contact_sheet
from cvrunner.report.figures.style import figure_files, figure_names, styled
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.splits.cross_validation import CrossValidation

OF_CHECKS = table_names("audit", "duplicates")
OF_SCORES = [*table_names("split_scores"), *figure_names("leak")]


def audit(config: Config, cohort: Cohort, out: Path, scores: bool, progress: Progress) -> None:
    config, _ = with_defaults(config, cohort)
    cohort = replace(cohort, notes=[*cohort.notes, *cohort.target.check_labels(cohort.units["label"].to_numpy())])
    if RunFolder(out).record():
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    store, scores = output_store(out), scores and not cohort.is_table_alone  # which has no images to split by
    sheets = _sheet_names(len(cohort.images)) if config.mask_column else []
    store.require_free([*OF_CHECKS, *sheets, *(OF_SCORES if scores else ())])
    for line in describe_cohort(config, cohort):
        progress.say(line)
    store.local.root.mkdir(parents=True, exist_ok=True)
    with temporary_scratch(store.local.root) as scratch:
        workspace = Workspace(cohort, config, scratch, progress, "Free some space, or choose another --out.")
        inputs = _inputs(config, cohort, scores)
        for each in inputs[:1] if scores else ():
            each.fetch(workspace)
        intake = load_inputs(inputs, workspace, keep_pixels=scores)
        sites, findings = site_checks(intake.cohort, config), intake.audit.findings
        of_sites = [check.finding if scores else check.unmeasured for check in sites]
        _write_findings([*findings, *of_sites], store)
        _say_findings([*findings, *of_sites], progress)
        store.write_all(table_files("duplicates", intake.audit.duplicates))
        _write_contact_sheets(inputs if config.examples else [], intake.cohort, store, progress)
        if not scores:
            return
        scheme = CrossValidation(config.folds, config.repeats, config.inner_folds, config.seed)
        folds = folds_of_images(intake.cohort, scheme)  # refuses too small a cohort before the slow part
        scored, gpu = inputs[0], has_usable_gpu()
        name = scored.arm if scored.backbone else f"the mean of {scored.arm}"
        progress.say(f"Scoring each way to split with {name}.")
        features = cast(Vectors, scored.read(workspace, scored.settings.precision_under(best_precision(gpu)), gpu))

    table = split_scores(intake.cohort, folds, features.values, config.probe_c)
    store.write_all(table_files("split_scores", table))
    noun, title = unit_noun(cohort.images), cohort.target.concordance_name[1]
    for block, _, of_images, of_patients in table.groupby("split_by", sort=False).mean().itertuples():
        progress.say(f"Split by {block}: image {title} {of_images:.2f}, {noun} {title} {of_patients:.2f}")
    for position, check in enumerate(sites):
        if check.is_measurable and check.column != cohort.site_column:  # which the table has already
            of_sites[position] = check.measured(features.values, name)
            _say_findings([of_sites[position]], progress)
    _write_findings([*findings, *of_sites], store)
    store.remove(*figure_names("leak"))
    if config.figures:
        kind = f"synthetic {cohort.row_noun}s" if cohort.synthetic else f"{cohort.row_noun}s"
        about = f"{len(cohort.images):,} {kind} of {len(cohort.group_of):,} patients"
        with styled():
            store.write_all(figure_files("leak", scores_by_split(table, name, about, noun, title)))
        progress.say(f"Figure: {out / 'leak.png'}")


def _inputs(config: Config, cohort: Cohort, scores: bool) -> list[Input]:
    """Returns the inputs to audit, each as one vector a row. The first is the one that is scored."""
    inputs = vector_inputs(config)
    if of_scans := scan_inputs(config):
        # The first is scored, so it must give one vector a scan.
        first = of_scans[0].settings.model_copy(
            update={"slices": None, "size": None, "spacing": None, "model_arguments": {}}
        )
        frozen = [name for name in config.backbones if not is_volumetric(name)]
        first = first.model_copy(update={"pretrained": config.pretrained})
        inputs = [*([EmbeddedScans("slices", first, (frozen or [BACKBONE])[0])] if scores else []), *of_scans, *inputs]
    elif scores and cohort.has_image_files:
        inputs.insert(0, Embedded(None, config, (config.backbones or [BACKBONE])[0]))
    return inputs


def _sheet_names(scans: int) -> list[str]:
    return [f"masks-{page + 1}.png" if page else "masks.png" for page in range(-(-scans // SCANS_PER_SHEET))]


def _write_contact_sheets(inputs: list[Input], cohort: Cohort, store: Store, progress: Progress) -> None:
    """Draws the masks of the first input that has any, and removes the sheets of an earlier audit."""
    store.remove(*fnmatch.filter(buckets.names_in(store.root), "masks*.png"))
    names, titles = _sheet_names(len(cohort.images)), unit_names(cohort.images).tolist()
    slices = next(filter(None, (each.masked_slices(cohort) for each in inputs)), None)
    for page, name in enumerate(names if slices else ()):
        own = list(islice(slices or (), SCANS_PER_SHEET))
        with styled():
            contact_sheet(own, titles[page * SCANS_PER_SHEET :]).savefig(png := io.BytesIO(), format="png", dpi=DPI)
        store.write(name, png.getvalue())
        progress.say(f"Masks over their scans: {store.path(name)}")


def _say_findings(findings: list[Finding], progress: Progress) -> None:
    for finding in findings:
        progress.say(f"{finding.verdict}: {finding.check}. {finding.text} {finding.advice}".strip())


def _write_findings(findings: list[Finding], store: Store) -> None:
    store.write_all(table_files("audit", pd.DataFrame(map(asdict, findings))))
