"""Encoding a run's history as TensorBoard events, for an export or while the run trains."""

import io
import math
import os
import socket
import time
from collections.abc import Mapping
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.runs.history import HistoryReader
from rltui.utils.files import DIRECTORY_MODE, create_file
from rltui.utils.formatting import escape_control_characters


class EventWriter:
    """A row's wall time is the run's creation time plus its `seconds`."""

    def __init__(self, run: Run, file: BinaryIO) -> None:
        self.run, self._records = run, RecordWriter(file)
        self._start_time = run.read_record().created.timestamp()
        self.scalar_count = 0
        self.write_event(file_version="brain.Event:2")
        # Indented, so that TensorBoard renders it as a Markdown code block.
        config = "".join(f"    {line}\n" for line in run.read_config().to_toml(redacted=True).splitlines())
        self.write_event(summary=text_pb("config/text_summary", [config]))

    def write_event(self, seconds: float = 0, **fields: Any) -> None:
        self._records.write(Event(wall_time=self._start_time + seconds, **fields).SerializeToString())

    def write_row(self, table: str, row: Mapping[str, float]) -> None:
        values = [
            Summary.Value(tag=f"{table}/{escape_control_characters(name)}", simple_value=value)
            for name, value in row.items()
            if name not in ("step", "seconds") and not math.isnan(value)
        ]
        if values and math.isfinite(step := row.get("step", math.nan)):
            self.write_event(row.get("seconds", 0), step=int(step), summary=Summary(value=values))
            self.scalar_count += len(values)

    def write_history(self) -> None:
        for table in HISTORY_TABLES:
            reader = HistoryReader(self.run.get_history_path(table))
            while not reader.is_at_end:
                columns = {name: column.tolist() for name, column in reader.read().items()}
                for values in zip(*columns.values(), strict=True):
                    self.write_row(table, dict(zip(columns, values, strict=True)))


class LiveEventWriter(EventWriter):
    """Appends to a new file in the run's tensorboard/. Events stay in memory until the disk accepts them."""

    def __init__(self, run: Run, step: int) -> None:
        """The history on the disk ends at `step`."""
        self._unwritten = io.BytesIO()
        super().__init__(run, self._unwritten)
        # TensorBoard reads the files in the order of their names.
        name = f"events.out.tfevents.{int(time.time())}.{time.time_ns() % 10**9:09}.{socket.gethostname()}"
        self._path = run.path / "tensorboard" / name
        if any(self._path.parent.glob("events.*")):
            # Discards the events after `step`, which a resume has rolled back.
            self.write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        else:
            self.write_history()

    def flush(self) -> None:
        while data := self._unwritten.getvalue():
            self._path.parent.mkdir(DIRECTORY_MODE, exist_ok=True)
            create_file(self._path)
            with self._path.open("ab", buffering=0) as file:
                written_count = os.write(file.fileno(), data)
            self._unwritten.seek(0)
            self._unwritten.write(data[written_count:])
            self._unwritten.truncate()
