"""Turns what is left of a plan into tasks, and stores what they send back."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cvrunner import work
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.fold import Fold
from cvrunner.aggregation.tables import FoldResult
from cvrunner.cluster.tasks import Request, Task, Work
from cvrunner.cohort.table import ordered_magnifications
from cvrunner.disk import Reserve, is_full, reserve_bytes
from cvrunner.embeddings import Embeddings
from cvrunner.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.inputs import Pixels, weights_file
from cvrunner.plan import Plan, PlannedFit, PlannedFold, recipe_of
from cvrunner.progress import Progress, TaskProgress
from cvrunner.run_folder import RunFolder
from cvrunner.training.finetune import FineTuning
from cvrunner.training.recipe import EpochEnd, FitResult

# Nominal costs, for the order of tasks and the time left.
PROBE_COST, FOLD_COST = 1e10, 6e10


class Execution:
    def __init__(self, plan: Plan, folder: RunFolder, progress: Progress) -> None:
        self.plan, self.folder, self.progress = plan, folder, progress
        self._hashes = plan.images["pixel_hash"]
        # Of each fit's scored images alone.
        stored = {key: folder.logits(key, self._hashes.iloc[plan.rows(fit.scored)]) for key, fit in plan.fits.items()}
        self._logits = {key: found for key, found in stored.items() if found is not None}
        self.fits = [
            fit
            for fit in plan.fits.values()
            if fit.key not in self._logits or (fit.keep_weights and not folder.has_weights(fit.key))
        ]
        self.folds = [fold for fold in plan.folds if not self._is_finished(fold)]
        for fit in plan.fits.values():
            progress.tasks[fit.key] = TaskProgress(fit.title, "fit", state="done")
        for fold in plan.folds:
            progress.tasks[fold.name] = TaskProgress(_title(fold), "fold", state="done")
        for name in (*(fit.key for fit in self.fits), *(fold.name for fold in self.folds)):
            progress.tasks[name].state = "waiting"

    def _is_finished(self, fold: PlannedFold) -> bool:
        facts = self.folder.fold_facts(fold.name)
        redone = _keys(fold) & {fit.key for fit in self.fits}
        return bool(facts and not redone and facts["logits"] == self._logits_fingerprint(fold))

    def _logits_fingerprint(self, fold: PlannedFold) -> str:
        return fingerprint([bytes_fingerprint(self._logits[key].tobytes()) for key in sorted(_keys(fold))])

    def tasks(self, pixels: Pixels, request: Request, compiled: set[str]) -> list[Task]:
        """`compiled` names the backbones to compile."""
        self._images, self._compiled = (pixels.store, pixels.index), compiled
        self._embeddings = Embeddings(self.plan, self._images, self.folder)
        self._reserve = Reserve(self.folder, reserve_bytes(self.plan))
        if not self.plan.config.frozen:
            tasks = [self._fine_tuning(fit, request) for fit in self.fits]
        else:
            tasks = []
            for name in dict.fromkeys(fit.backbone for fit in self.fits):
                embeddings = self._embeddings.tasks(name, request)
                after = frozenset(task.name for task in embeddings)
                tasks += embeddings + [self._probe(fit, after) for fit in self.fits if fit.backbone == name]
        return tasks + [self._aggregation(fold) for fold in self.folds]

    def _save_fit(self, fit: PlannedFit, result: FitResult, place: dict[str, Any]) -> None:
        self._logits[fit.key] = result.logits[self.plan.rows(fit.scored)]
        result = replace(result, facts={"backbone": fit.backbone, **place, **result.facts})
        self._reserve.save(partial(self.folder.save_fit, fit.key, result, self._hashes))

    def _fine_tuning(self, fit: PlannedFit, request: Request) -> Task:
        plan, folder, backbone = self.plan, self.folder, self.plan.backbones[fit.backbone]
        passes = plan.config.epochs * (3 * plan.image_count(fit.train) + plan.image_count(fit.stop)) + len(plan.images)
        state = TaskProgress(fit.title, "fit", passes * backbone.flops, epochs=plan.config.epochs)

        def attempt() -> Work:
            stop = plan.examples(fit.stop) if fit.stop.any() else None
            seed, train = int(fit.key[:8], 16), plan.examples(fit.train)
            tuning = FineTuning(
                *(backbone, recipe_of(plan.config), plan.precision, seed, train, stop, fit.keep_weights),
                scored=plan.rows(fit.scored),
                compile=fit.backbone in self._compiled,
                images_on_gpu=plan.config.images_on_gpu and bool(request.gpus),
            )
            inputs = tuning, self._images, weights_file(backbone, folder)
            if (facts := folder.fit_facts(fit.key)) and folder.has_weights(fit.key):
                earlier = FitResult(np.empty(0), folder.weights(fit.key), facts.pop("history"), facts)
                return partial(work.repredict, *inputs, earlier)
            return partial(work.train, *inputs, folder.checkpoint(fit.key))

        def receive(event: EpochEnd | FitResult, place: dict[str, Any]) -> None:
            if isinstance(event, FitResult):
                self._save_fit(fit, event, place)
                return
            state.epoch = event.epoch
            self.progress.changed(state)
            if event.checkpoint:
                try:
                    folder.save_checkpoint(fit.key, event.checkpoint)
                except OSError as error:
                    if not is_full(error):
                        raise
                    self.progress.say(f"The disk is full: {fit.title} goes on without this checkpoint.")

        return Task(fit.key, state, request, attempt, receive)

    def _probe(self, fit: PlannedFit, after: frozenset[str]) -> Task:
        def attempt() -> Work:
            examples = self.plan.examples(fit.train)
            return partial(work.probe, self._embeddings.features(fit.backbone), examples, self.plan.config.probe_c)

        progress = TaskProgress(fit.title, "fit", PROBE_COST)
        return Task(fit.key, progress, Request(), attempt, partial(self._save_fit, fit), after)

    @cached_property
    def _bags(self) -> Bags:
        names = pd.Index(ordered_magnifications(self.plan.images["magnification"]))
        magnification = names.get_indexer(self.plan.images["magnification"])
        return Bags(self.plan.patient_of_image, magnification, len(self.plan.patients), len(names))

    def _by_image(self, key: str) -> np.ndarray:
        logits = np.full(len(self._hashes), np.nan, np.float32)
        logits[self.plan.rows(self.plan.fits[key].scored)] = self._logits[key]
        return logits

    def _aggregation(self, fold: PlannedFold) -> Task:
        config, patients = self.plan.config, self.plan.patients

        def attempt() -> Work:
            logits = [{name: self._by_image(key) for name, key in member.items()} for member in fold.fits]
            seed = int(np.random.SeedSequence([config.seed, fold.repeat, fold.fold]).generate_state(1)[0])
            cohort = self._bags, patients["label"].to_numpy(), pd.factorize(patients["group"])[0]
            select = config.select == "validation"
            return partial(work.aggregate, Fold(*cohort, fold.roles, logits, config.methods, select, seed))

        def receive(result: FoldResult, _: dict[str, Any]) -> None:
            save = partial(self.folder.save_fold, fold.name, result, patients, self._logits_fingerprint(fold))
            self._reserve.save(save)

        progress = TaskProgress(_title(fold), "fold", FOLD_COST)
        return Task(fold.name, progress, Request(), attempt, receive, _keys(fold))


def _keys(fold: PlannedFold) -> frozenset[str]:
    return frozenset(key for member in fold.fits for key in member.values())


def _title(fold: PlannedFold) -> str:
    return f"aggregators of repeat {fold.repeat} fold {fold.fold}"
