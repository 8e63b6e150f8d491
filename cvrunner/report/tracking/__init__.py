"""Sends training curves to TensorBoard and MLflow as epochs finish, and the metrics when the run does."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pandas as pd

from cvrunner.config.config import Config
from cvrunner.core.errors import RunError
from cvrunner.core.progress import Progress
from cvrunner.core.versions import require
from cvrunner.models.fit import History
from cvrunner.report.tracking.trackers import DATABASE, METRICS, MLflow, Points, TensorBoard, Tracker, safe_name
from cvrunner.runs.folder import RunFolder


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

    def finish(self) -> None:
        """Sends the report's metrics, and whatever could not be sent before."""
        self._sender.shutdown()
        for tracker in self._trackers:
            table = pd.read_parquet(self._folder.report.path("metrics.parquet")).dropna(subset="estimate")
            metrics = [(f"{m.metric}/{safe_name(m.backbone)}/{m.method}", 0, m.estimate) for m in table.itertuples()]
            try:
                for key, history in self._stored_curves():
                    tracker.send(safe_name(self._titles[key]), _points(history))
                tracker.send(METRICS, metrics)
                tracker.end(finished=True)
            except Exception as error:  # a client, its database and its HTTP library each have their own types
                self._failed.add(tracker)
                raise RunError(
                    f"The report is in {self._folder.report.path()}, but {tracker.name} failed: {error}"
                ) from error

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
    """Yields a `Tracking`, and finishes it or, after an error, abandons it."""
    tracked = Tracking(folder, progress)
    try:
        yield tracked
    except BaseException:
        tracked.abandon()
        raise
    tracked.finish()


def _points(history: History) -> Points:
    return [(name, int(epoch["epoch"]), epoch[name]) for epoch in history for name in epoch if name != "epoch"]
