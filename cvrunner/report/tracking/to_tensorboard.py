"""Sends to TensorBoard."""

import time
from pathlib import Path

from cvrunner.report.tracking.interface import Points, Tracker
from cvrunner.runs.folder import RunFolder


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
            self._files[title] = self._store.lend(f"{title}/events.out.tfevents.{now:.6f}.cvrunner")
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
