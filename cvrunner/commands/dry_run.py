"""`--dry-run`: checks the images, writes the cohort and the splits, and estimates the cost. Downloads no weights."""

from cvrunner.core.errors import InputError
from cvrunner.core.progress import Progress
from cvrunner.engine.admission import admit, largest_footprint, may_share
from cvrunner.engine.bag_intake import copy_bytes, copy_name
from cvrunner.engine.estimate import describe_cost
from cvrunner.engine.intake import inspect_cohort
from cvrunner.engine.machines import Machines, open_executor, require_local_room
from cvrunner.engine.plan_summary import describe_plan
from cvrunner.engine.speed_ups import SpeedUps
from cvrunner.engine.splitting import checked_splits
from cvrunner.engine.starting_weights import bag_backbones
from cvrunner.models.networks import fetch
from cvrunner.plan.plan import Plan, count_fits
from cvrunner.plan.study import Study
from cvrunner.report.tracking import require_trackers
from cvrunner.runs.folder import RunFolder


def dry_run(study: Study, progress: Progress) -> None:
    config, folder = study.config, RunFolder(study.config.out_path.absolute())
    require_trackers(config)
    for line in study.cohort.describe():
        progress.say(line)

    with folder.claimed():
        intake = inspect_cohort(study.cohort, config, progress)
        splits = checked_splits(study, intake, folder, progress)
        for line in describe_plan(study, splits):
            progress.say(line)
        if folder.record():
            progress.say(f"Dry run: {folder.path} holds a run already, so nothing was written.")
        else:
            folder.write_cohort(intake.cohort, splits, intake.audit.duplicates)
            progress.say(f"Dry run: wrote images.parquet and splits.csv in {folder.path}.")

        try:
            require_local_room(config)
        except InputError as error:  # the plan may be meant for other machines
            progress.say(f"There is no estimate of the cost. {error}")
            return
        backbones = {
            arm.name: fetch(arm.backbone, arm.settings.image_size, False, config.seed)[0]
            for arm in study.arms
            if arm.backbone
        } | bag_backbones(study, intake.surveys)
        executor = open_executor(config, folder.scratch.inputs.path(), progress, lambda: None)
        with Machines(config, count_fits(splits, study.arms), executor, progress) as machines:
            precision = machines.hardware()["precision"] if config.precision == "auto" else config.precision
            plan = Plan(study, intake.cohort.images, splits, backbones, precision)
            speed_ups, footprint = SpeedUps(plan, machines, progress), None
            if all(arm.has_bags for arm in plan.arms):
                machines.ask_for(machines.small_request())
            timings = speed_ups.timings()
            if trained := [arm for arm in plan.arms if arm.is_fine_tuned]:
                compiled = speed_ups.arms_to_compile(list(plan.fits.values()))
                footprint = largest_footprint(plan, trained, compiled, machines)
                if may_share(plan, machines):
                    admit(footprint, config.pack_gpus, machines, progress)
            of_bags = [(arm.learner, intake.surveys[arm.name]) for arm in plan.arms if arm.has_bags]
            copies = {copy_name(*each): copy_bytes(*each) for each in of_bags}
            for line in describe_cost(plan, timings, footprint, machines.slots(), sum(copies.values())):
                progress.say(line)
