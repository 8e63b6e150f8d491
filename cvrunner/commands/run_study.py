"""`cvrunner cv` and `cvrunner fixed-split`: does what is left of a study, and writes its report."""

from functools import partial

from cvrunner.config.config import Config
from cvrunner.config.nouns import describe_cohort
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.engine.backlog import Backlog, plan_at_its_precision
from cvrunner.engine.cohort_checks import checked_splits
from cvrunner.engine.recording import keys_of, recall_intake, record_plan
from cvrunner.engine.resources.allocation import Allocation
from cvrunner.engine.resources.disk import plan_bytes, tidy_scratch
from cvrunner.engine.resources.estimate import describe_plan
from cvrunner.engine.resources.machines import Machines, open_executor, require_local_resources
from cvrunner.engine.site_checks import check_sites, record_drops, with_sites
from cvrunner.engine.tasks import run_pending
from cvrunner.engine.thumbnails import keep_errors, keep_thumbnails, thumbnail_names
from cvrunner.inputs.intake import Intake, load_inputs
from cvrunner.inputs.workspace import Workspace
from cvrunner.plan.plan import Plan, count_fits
from cvrunner.plan.study import Study
from cvrunner.report.build import IN_RUN_FOLDER, refresh_report, remove_patient_pictures
from cvrunner.report.results import Results, analyse_run
from cvrunner.report.tracking import Tracking, require_trackers, tracked_names, tracking
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.status_file import StatusFile
from cvrunner.runs.stored import read_run

WHEN_FULL = "Free some space, choose another --out, or set `keep_weights: none`."


def run_study(study: Study, progress: Progress) -> Results:
    config, folder = study.config, RunFolder(study.config.out_path.absolute())
    require_trackers(config)
    require_local_resources(config)
    for line in describe_cohort(config, study.cohort):
        progress.say(line)
    status = StatusFile(folder, progress)
    writes = [*IN_RUN_FOLDER, *thumbnail_names(study.cohort, folder), *tracked_names(config)]
    with (
        folder.claimed(writes),
        status.recording_final_state(),
        tidy_scratch(folder),
        tracking(folder, progress) as tracked,
    ):
        for key in _train(study, folder, progress, status, tracked).fits:
            folder.scratch.drop_checkpoint(key)
        folder.scratch.inputs.clear()  # the report may need their room
        if config.examples and study.cohort.has_image_files:
            keep_errors(read_run(folder), study.cohort, folder)
        if config.report:
            progress.say("Writing the report.")
        results = refresh_report(folder, config.figures) if config.report else analyse_run(read_run(folder))
        tracked.finish(results.metrics)
    return results


def _train(study: Study, folder: RunFolder, progress: Progress, status: StatusFile, tracked: Tracking) -> Plan:
    config, keys, inputs = study.config, keys_of(folder), [arm.input for arm in study.arms]
    embeddings = config.cache or folder.scratch.local_folder
    workspace = Workspace(
        study.cohort, config, folder.scratch.inputs, progress, WHEN_FULL, embeddings, keys.shuffle_seed
    )
    for each in inputs:
        each.fetch(workspace)
    intake = load_inputs(inputs, workspace, recall=partial(recall_intake, study.cohort, folder))
    splits = checked_splits(study, intake, folder, progress)
    intake = with_sites(intake, sites := check_sites(study, intake, splits, progress))
    for line in describe_plan(study, splits):
        progress.say(line)

    executor = open_executor(config, workspace.scratch.path(), progress, status.refresh)
    with Machines(config, count_fits(splits, study.arms), executor, progress) as machines:
        plan = plan_at_its_precision(partial(Plan, study, intake.cohort.images, splits, keys), config, folder, machines)
        backlog, allocation = Backlog(plan, folder), Allocation(plan, machines, progress)
        progress.tasks |= backlog.states()
        progress.say(f"{counted(len(backlog.fits), 'fit')} to do, {len(plan.fits) - len(backlog.fits)} reused.")
        if backlog.fits:
            allocation.allocate(backlog.fits)
            needed = plan_bytes(plan, backlog.fits, machines.slots())
            workspace.require_space(needed, "The fits and their checkpoints need")

        record = record_plan(plan, intake, machines.hardware() if backlog.fits else None, folder)
        keep_or_remove_pictures(intake, config, folder, progress)
        tracked.begin(plan.config, {key: fit.title for key, fit in plan.fits.items()}, record.identity)
        run_pending(backlog, workspace, allocation, tracked.epoch_ended)
    record_drops(sites, plan, intake, workspace, folder)
    return plan


def keep_or_remove_pictures(intake: Intake, config: Config, folder: RunFolder, progress: Progress) -> None:
    if config.examples and intake.cohort.has_image_files:
        keep_thumbnails(intake, folder)
    elif left := truncated_list(remove_patient_pictures(folder)):
        progress.say(f"Warning: these files were changed by hand, and may still show patients: {left}.")
