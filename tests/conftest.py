import gc
import os
import signal
import sys
import textwrap
import time
from contextlib import nullcontext, suppress
from multiprocessing import resource_tracker

import psutil
import pytest
from hypothesis import settings

from tests.support.zygote import Zygote

# Tests run in parallel, and small networks are slower on more threads.
os.environ["OMP_NUM_THREADS"] = "1"

# Under `&` or nohup these signals are ignored, and the subprocesses that tests signal would inherit that.
for signal_number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, lambda *_: None)

ZYGOTE = Zygote()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Add the `system` and `no_zygote` markers. The `daemons` fixture is the Slurm cluster."""
    for item in items:
        if item.path.parent.name == "system" or "daemons" in item.fixturenames:
            item.add_marker(pytest.mark.system)
        # test_main.py checks the exit codes of the command itself.
        if item.get_closest_marker("system") or item.nodeid.startswith("tests/cli/test_main.py"):
            item.add_marker(pytest.mark.no_zygote)


def pytest_collection_finish(session):
    # All tests share it. If a test started it, `workdir` would kill it as one of that test's processes.
    resource_tracker.ensure_running()
    # Each full collection would otherwise scan every object that torch and the tests have imported.
    gc.freeze()
    # Textual allocates many objects: with the default threshold, collections take a sixth of its CPU time.
    gc.set_threshold(50_000)
    # Hypothesis checks its RNG with gc.get_referrers, which omits frozen objects.
    session.config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fork rltui's child processes from the zygote, in a test and in the fixtures that it sets up."""
    is_enabled = sys.platform == "linux" and not item.get_closest_marker("no_zygote")
    with ZYGOTE.patch_subprocess() if is_enabled else nullcontext():
        return (yield)


def pytest_sessionfinish():
    ZYGOTE.close()


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Give each test its own working, runs and presets directories, and kill its remaining processes."""
    directory = tmp_path / "work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("RLTUI_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("RLTUI_PRESETS", str(tmp_path / "presets"))
    earlier_pids = psutil.pids()
    yield directory
    for process in find_test_processes(tmp_path, earlier_pids):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def find_test_processes(tmp_path, earlier_pids=()):
    """Return the processes that a test started, including detached ones: they inherit its RLTUI_RUNS."""
    processes = []
    for pid in sorted(set(psutil.pids()) - {os.getpid(), *earlier_pids}):
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).environ().get("RLTUI_RUNS") == str(tmp_path / "runs"):
                processes.append(process)
    return processes


@pytest.fixture
def list_started_processes(tmp_path):
    return lambda: find_test_processes(tmp_path)


@pytest.fixture
def write_module(workdir):
    """Write a user module to the working directory."""

    def write(source, name="my_env"):
        path = workdir / f"{name}.py"
        path.write_text(textwrap.dedent(source))
        return path

    return write


@pytest.fixture
def wait_until():
    """Poll `condition` until it returns a truthy value, and return that value."""

    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"The condition was not met within {seconds} s"
            time.sleep(0.02)
        return result

    return wait
