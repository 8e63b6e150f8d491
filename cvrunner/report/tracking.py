"""Sends training curves to TensorBoard and MLflow as epochs finish, and the metrics when the run does."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from cvrunner.config.config import Config, shown_settings
from cvrunner.core.errors import RunError
from cvrunner.core.progress import Progress
from cvrunner.core.versions import require
from cvrunner.models.fit import History
from cvrunner.runs.folder import RunFolder

Points = list[tuple[str, int, float]]  # name, epoch, value
METRICS = "metrics"  # the title of the final metrics, which all lie at epoch 0
EXPERIMENT = "cvrunner"
BATCH = 500
MAX_RUNS = 50_000
DATABASE = "mlflow.db"
PARENT = "mlflow.parentRunId"


class Tracker(ABC):
    name: ClassVar[str]

    @abstractmethod
    def send(self, title: str, points: Points) -> None:
        """Takes all of a fit's points so far, and sends those of the epochs that are new."""

    @abstractmethod
    def end(self, finished: bool) -> None: ...


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)


class TensorBoard(Tracker):
    """Writes one event file for each fit, which grows as it trains."""

    name = "TensorBoard"

    def __init__(self, folder: RunFolder) -> None:
        self._store = folder.store / "tensorboard"
        self._store.clear()
        self._files: dict[str, Path] = {}
        self._last_epoch: dict[str, int] = {}

    def send(self, title: str, points: Points) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, events = time.time(), []
        if title not in self._files:
            self._files[title] = self._store.reserve(f"{title}/events.out.tfevents.{now:.6f}.cvrunner")
            self._files[title].parent.mkdir(parents=True, exist_ok=True)
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
        last = self._last_epoch.get(title, -1)
        for name, epoch, value in (point for point in points if point[1] > last):
            scalar = Summary(value=[Summary.Value(tag=name, simple_value=value)])
            events.append(Event(wall_time=now, step=epoch, summary=scalar))
            self._last_epoch[title] = epoch
        with self._files[title].open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())

    def end(self, finished: bool) -> None:
        """Does nothing, because every file is whole after each `send`."""


class MLflow(Tracker):
    """Keeps one MLflow run for the study, with one inside it for each fit. A repeated command carries on in them."""

    name = "MLflow"

    def __init__(self, folder: RunFolder, config: Config, identity: str) -> None:
        self._folder, self._config, self._identity = folder, config, identity
        self._uri = config.mlflow_uri or f"sqlite:///{folder.store.reserve(DATABASE)}"
        self._last_epoch: dict[str, int] = {}

    def send(self, title: str, points: Points) -> None:
        if self._study.info.status == "FINISHED":
            return
        from mlflow.entities import Metric

        if title not in self._runs:
            tags = {PARENT: self._runs[METRICS]}
            self._runs[title] = self._client.create_run(self._experiment, tags=tags, run_name=title).info.run_id
        last, now = self._last_epoch.get(title, -1), int(1000 * time.time())
        metrics = [Metric(name, value, now, epoch) for name, epoch, value in points if epoch > last]
        for start in range(0, len(metrics), BATCH):
            self._client.log_batch(self._runs[title], metrics[start : start + BATCH])
        self._last_epoch[title] = max([last, *(metric.step for metric in metrics)])

    def end(self, finished: bool) -> None:
        if "_runs" in vars(self):
            for run in reversed(self._runs.values()):
                self._client.set_terminated(run, "FINISHED" if finished else "KILLED")

    @cached_property
    def _client(self) -> Any:
        # Or MLflow reports its use to its makers.
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        from mlflow import MlflowClient

        return MlflowClient(self._uri)

    @cached_property
    def _experiment(self) -> str:
        if found := self._client.get_experiment_by_name(EXPERIMENT):
            return found.experiment_id
        artifacts = None if self._config.mlflow_uri else self._folder.store.path("mlflow").as_uri()
        return self._client.create_experiment(EXPERIMENT, artifacts)

    @cached_property
    def _study(self) -> Any:
        if found := self._client.search_runs([self._experiment], f"tags.identity = '{self._identity}'"):
            return max(found, key=lambda run: run.info.status == "FINISHED")
        run = self._client.create_run(
            self._experiment, tags={"identity": self._identity}, run_name=self._folder.path.name
        )
        from mlflow.entities import Param

        settings = shown_settings(self._config)
        self._client.log_batch(run.info.run_id, params=[Param(key, str(value)) for key, value in settings.items()])
        return run

    @cached_property
    def _runs(self) -> dict[str, str]:
        """This maps each run's title to its id, with the study's first."""
        runs = {METRICS: self._study.info.run_id}
        self._client.update_run(runs[METRICS], status="RUNNING")
        query = f"tags.`{PARENT}` = '{runs[METRICS]}'"
        for run in self._client.search_runs([self._experiment], query, max_results=MAX_RUNS):
            runs[run.info.run_name] = run.info.run_id
            self._last_epoch[run.info.run_name] = len(self._client.get_metric_history(run.info.run_id, "train_loss"))
        return runs


def require_trackers(config: Config) -> None:
    for name in config.track:
        require(name, name, "Tracking")


def tracked_names(config: Config) -> list[str]:
    """Returns the files that tracking writes under a name that is known beforehand."""
    return [DATABASE] if "mlflow" in config.track and not config.mlflow_uri else []


class Tracking:
    """Sends from a thread of its own, so a slow or dead server holds up no fit. No patient's id is sent."""

    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        self._folder, self._progress, self._sender = folder, progress, ThreadPoolExecutor(1)
        self._trackers: list[Tracker] = []
        self._failed: set[Tracker] = set()
        self._titles: Mapping[str, str] = {}

    def begin(self, config: Config, titles: Mapping[str, str], identity: str) -> None:
        """Opens the trackers, and sends the curves of finished fits. `titles` maps each fit's key to its title."""
        self._titles = titles
        if "tensorboard" in config.track:
            self._trackers.append(TensorBoard(self._folder))
        if "mlflow" in config.track:
            self._trackers.append(MLflow(self._folder, config, identity))
        for key, history in self._stored_curves():
            self.epoch_ended(key, history)

    def epoch_ended(self, key: str, history: History) -> None:
        for tracker in self._trackers:
            self._sender.submit(self._try, tracker, safe_name(self._titles[key]), _points(history))

    def finish(self, table: pd.DataFrame) -> None:
        """Sends the table of metrics, and whatever could not be sent before."""
        self._sender.shutdown()
        rows = table.dropna(subset="estimate").itertuples()
        metrics = [(f"{row.metric}/{safe_name(row.backbone)}/{row.method}", 0, row.estimate) for row in rows]
        for tracker in self._trackers:
            try:
                for key, history in self._stored_curves():
                    tracker.send(safe_name(self._titles[key]), _points(history))
                tracker.send(METRICS, metrics)
                tracker.end(finished=True)
            except Exception as error:  # a client, its database and its HTTP library each have their own types
                self._failed.add(tracker)
                raise RunError(f"The results are in {self._folder.path}, but {tracker.name} failed: {error}") from error

    def abandon(self) -> None:
        """Marks the tracked runs as unfinished."""
        self._sender.shutdown(cancel_futures=True)
        for tracker in set(self._trackers) - self._failed:
            with suppress(Exception):  # the error that ended the run matters more
                tracker.end(finished=False)

    def _stored_curves(self) -> Iterator[tuple[str, History]]:
        for key in self._titles if self._trackers else ():
            if history := (self._folder.fit_facts(key) or {}).get("history"):
                yield key, history

    def _try(self, tracker: Tracker, title: str, points: Points) -> None:
        try:
            if tracker not in self._failed:
                tracker.send(title, points)
        except Exception as error:
            self._failed.add(tracker)
            self._progress.say(f"Warning: {tracker.name} failed, and is tried again when the run ends: {error}")


@contextmanager
def tracking(folder: RunFolder, progress: Progress) -> Iterator[Tracking]:
    """Yields a `Tracking`, and abandons it after an error."""
    tracked = Tracking(folder, progress)
    try:
        yield tracked
    except BaseException:
        tracked.abandon()
        raise


def _points(history: History) -> Points:
    return [(name, int(epoch["epoch"]), epoch[name]) for epoch in history for name in epoch if name != "epoch"]
