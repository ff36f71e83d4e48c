"""Learning curves for TensorBoard.

Its own writer works in a thread, where a full disk ends in a traceback. These writes are direct.
"""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Curves:
    """An event file that a run appends its scalars to."""

    def __init__(self, folder: Path, step: int) -> None:
        """Start a file at `step`. TensorBoard then hides any later points of a killed run."""
        from tensorboard.compat.proto.event_pb2 import SessionLog

        folder.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}"
        self._write(file_version="brain.Event:2")
        self._write(step=step + 1, session_log={"status": SessionLog.START})

    def add(self, group: str, values: Mapping[str, float], step: int) -> None:
        points = [{"tag": f"{group}/{name}", "simple_value": v} for name, v in values.items()]
        self._write(step=step, summary={"value": points})

    def _write(self, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), **content).SerializeToString()
        try:
            with self._path.open("ab") as file:
                RecordWriter(file).write(event)
        except OSError as error:
            error.filename = str(self._path)
            raise
