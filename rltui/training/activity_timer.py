"""Measures the time that a launch spends on each activity."""

import time

from rltui.envs.vector.subprocess import get_subprocess_cpu_seconds
from rltui.runs.models import TimeProfile


class ActivityTimer:
    """Each `finish_activity` adds the time since the previous call of either method to one activity."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(TimeProfile.model_fields, 0.0)
        self.resume_timing()

    def resume_timing(self) -> None:
        """Exclude the time since the previous call, such as a pause."""
        self._last_time, self._last_cpu_time = time.perf_counter(), _read_cpu_seconds()

    def finish_activity(self, activity: str) -> None:
        now = time.perf_counter()
        self._seconds[activity] += now - self._last_time
        self._last_time = now

    def read_profile(self) -> TimeProfile:
        cpu_time = _read_cpu_seconds()
        self._seconds["cpu"] += cpu_time - self._last_cpu_time
        self._last_cpu_time = cpu_time
        return TimeProfile(**{name: round(seconds, 3) for name, seconds in self._seconds.items()})


def _read_cpu_seconds() -> float:
    return time.process_time() + get_subprocess_cpu_seconds()
