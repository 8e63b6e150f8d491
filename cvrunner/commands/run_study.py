"""`cvrunner cv` and `cvrunner fixed-split`: does what is left of a study, and writes its report."""

from functools import partial

from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.engine.backlog import Backlog, plan_at_its_precision
from cvrunner.engine.intake import bags_of, pixels_of, take_in
from cvrunner.engine.machines import Machines, open_executor, require_local_room
from cvrunner.engine.plan_summary import describe_plan
from cvrunner.engine.recording import record_plan
from cvrunner.engine.speed_ups import SpeedUps
from cvrunner.engine.splitting import checked_splits
from cvrunner.engine.starting_weights import bag_backbones, fetch_backbones, keep_frozen_backbones
from cvrunner.engine.thumbnails import keep_errors, keep_thumbnails, thumbnail_names
from cvrunner.engine.work_off import make_room, tidy_scratch, work_off
from cvrunner.plan.plan import Plan, count_fits
from cvrunner.plan.study import Study
from cvrunner.report.build import IN_RUN_FOLDER, report_run
from cvrunner.report.patient_pictures import remove_patient_pictures
from cvrunner.report.results import Results, reduce_run
from cvrunner.report.tracking import Tracking, require_trackers, tracked_names, tracking
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.status_file import StatusFile
from cvrunner.runs.stored import read_run


def run_study(study: Study, progress: Progress) -> Results:
    config, folder = study.config, RunFolder(study.config.out_path.absolute())
    require_trackers(config)
    require_local_room(config)
    for line in study.cohort.describe():
        progress.say(line)

    status = StatusFile(folder, progress)
    writes = [*IN_RUN_FOLDER, *thumbnail_names(study.cohort, folder), *tracked_names(config)]
    with (
        folder.claimed(writes),
        status.recording_the_end(),
        tidy_scratch(folder),
        tracking(folder, progress) as tracked,
    ):
        for key in _train(study, folder, progress, status, tracked).fits:
            folder.scratch.drop_checkpoint(key)
        folder.scratch.inputs.clear()  # the report may need their room
        if config.examples and study.cohort.has_image_files:
            keep_errors(read_run(folder), study.cohort, folder)

        if not config.report:
            folder.report.clear()  # an earlier command's report must not pass for this one's
            return reduce_run(read_run(folder))
        progress.say("Writing the report.")
        return report_run(folder, draw=config.figures)


def _train(study: Study, folder: RunFolder, progress: Progress, status: StatusFile, tracked: Tracking) -> Plan:
    config = study.config
    backbones = fetch_backbones(study, folder, progress)
    intake = take_in(study, folder, progress)
    backbones |= bag_backbones(study, intake.surveys)
    splits = checked_splits(study, intake, folder, progress)
    for line in describe_plan(study, splits):
        progress.say(line)

    executor = open_executor(config, folder.scratch.inputs.path(), progress, status.refresh)
    with Machines(config, count_fits(splits, study.arms), executor, progress) as machines:
        plan_at = partial(Plan, study, intake.cohort.images, splits, backbones)
        plan = plan_at_its_precision(plan_at, config, folder, machines)
        backlog, speed_ups = Backlog(plan, folder), SpeedUps(plan, machines, progress)
        progress.tasks |= backlog.states()
        progress.say(f"{counted(len(backlog.fits), 'fit')} to do, {len(plan.fits) - len(backlog.fits)} reused.")

        hardware = make_room(backlog, machines, speed_ups, progress)
        record = record_plan(plan, intake, hardware, folder)
        keep_frozen_backbones(plan, folder)
        if config.examples and study.cohort.has_image_files:
            keep_thumbnails(intake, folder)
        elif left := remove_patient_pictures(folder):
            progress.say(
                f"Warning: these files were changed by hand, and may still show patients: {truncated_list(left)}."
            )

        tracked.begin(plan.config, {key: fit.title for key, fit in plan.fits.items()}, record.identity)
        pixels = partial(pixels_of, intake, study, folder, progress)
        work_off(
            backlog,
            pixels,
            partial(bags_of, intake, folder, progress),
            machines,
            speed_ups,
            progress,
            tracked.epoch_ended,
        )
    return plan
