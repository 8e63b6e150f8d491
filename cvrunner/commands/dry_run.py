"""`--dry-run`: checks the inputs, writes the cohort and the splits, and estimates the cost. It downloads no weights."""

from cvrunner.config.nouns import describe_cohort
from cvrunner.core.errors import InputError
from cvrunner.core.progress import Progress
from cvrunner.engine.cohort_checks import checked_splits
from cvrunner.engine.resources.allocation import Allocation
from cvrunner.engine.resources.estimate import describe_cost, describe_plan
from cvrunner.engine.resources.machines import Machines, open_executor, require_local_resources
from cvrunner.engine.site_checks import check_sites
from cvrunner.inputs.intake import load_inputs
from cvrunner.inputs.workspace import Workspace
from cvrunner.plan.keys import Keys
from cvrunner.plan.plan import Plan, count_fits
from cvrunner.plan.study import Study
from cvrunner.report.tracking import require_trackers
from cvrunner.runs.folder import RunFolder


def dry_run(study: Study, progress: Progress) -> None:
    config, folder = study.config, RunFolder(study.config.out_path.absolute())
    require_trackers(config)
    for line in describe_cohort(config, study.cohort):
        progress.say(line)
    with folder.claimed():
        workspace = Workspace(study.cohort, config, folder.scratch.inputs, progress)
        intake = load_inputs([arm.input for arm in study.arms], workspace, keep_pixels=False)
        splits = checked_splits(study, intake, folder, progress)
        check_sites(study, intake, splits, progress)
        for line in describe_plan(study, splits):
            progress.say(line)
        if folder.record():
            progress.say(f"Dry run: {folder.path} holds a run already, so nothing was written.")
        else:
            folder.write_cohort(intake.cohort, splits, intake.audit.duplicates)
            progress.say(f"Dry run: wrote images.parquet and splits.csv in {folder.path}.")
        try:
            require_local_resources(config)
        except InputError as error:  # the plan may be meant for other machines
            progress.say(f"There is no estimate of the cost. {error}")
            return

        for arm in study.arms:
            arm.input.fetch(workspace, download=False)
        executor = open_executor(config, workspace.scratch.path(), progress, lambda: None)
        with Machines(config, count_fits(splits, study.arms), executor, progress) as machines:
            precision = machines.hardware()["precision"] if config.precision == "auto" else config.precision
            plan = Plan(study, intake.cohort.images, splits, Keys(), precision)
            allocation = Allocation(plan, machines, progress)
            footprint = allocation.allocate(list(plan.fits.values()), always_measure=True)
            for line in describe_cost(plan, allocation.timings, footprint, machines.slots()):
                progress.say(line)
