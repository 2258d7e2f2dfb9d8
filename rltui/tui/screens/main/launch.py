"""Launching runs and sweeps, and the dialogs for it. Launch modules are imported after the first paint."""

import asyncio
import shlex
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from textual.app import App

from rltui.errors import InputError
from rltui.processes.prewarmed_worker import PrewarmedWorker
from rltui.runs.directory import Run
from rltui.runs.models import ForkOrigin
from rltui.runs.slurm_status import SlurmOptions
from rltui.runs.store import RunStore
from rltui.sweeps.directory import Group
from rltui.sweeps.parser import read_sweep_entry
from rltui.tui.dialogs.base import DialogButton, InputDialog
from rltui.tui.dialogs.sweeps import SweepConfirmDialog, SweepPicker
from rltui.tui.form.launch_options import LaunchRequest
from rltui.tui.workers import ThreadedCoroutine

# Loading torch for the next run should not compete with the start of this one.
PREWARM_DELAY_SECONDS = 1.5

_LOCAL_BUTTON, _SLURM_BUTTON = DialogButton("y", "Run locally"), DialogButton("s", "Submit to Slurm")
_SLURM_HELP = "Options per job, such as: partition=gpu time=2h gpus=1 cpus=4. Others are passed to sbatch."


class Launcher:
    def __init__(self, store: RunStore, *, prewarm_worker: bool) -> None:
        self._store, self._is_prewarming_enabled = store, prewarm_worker
        self._prewarmed_worker: PrewarmedWorker | None = None
        self._prewarm_task: asyncio.Task[None] | None = None
        self._active_launch: ThreadedCoroutine[Any] | None = None

    def prewarm_worker(self, delay: float = 0) -> None:
        if self._is_prewarming_enabled and self._prewarm_task is None and self._active_launch is None:
            self._prewarm_task = asyncio.create_task(self._prewarm_after_delay(delay))

    async def launch(self, request: LaunchRequest, preset: str, slurm: SlurmOptions | None) -> Run | Group:
        from rltui.launch.local import launch_run
        from rltui.launch.slurm import launch_job
        from rltui.sweeps.launch import launch_seeds

        config, store, name = request.config, self._store, request.name
        if request.grid or request.seed_count > 1:
            return await self._run_launch(
                launch_seeds(
                    config,
                    store,
                    request.seed_count,
                    grid=request.grid,
                    preset=preset,
                    name=name,
                    slurm=slurm,
                )
            )
        if slurm:
            return await self._run_launch(launch_job(config, store, slurm, preset=preset, name=name))
        return await self._run_launch(
            launch_run(config, store, preset=preset, name=name, prewarmed_worker=self._prewarmed_worker)
        )

    async def launch_sweep(self, path: str, slurm: SlurmOptions | None, name: str | None) -> Group:
        from rltui.sweeps.launch import launch_sweep

        return await self._run_launch(launch_sweep(path, self._store, name=name, slurm=slurm))

    async def resume(self, run: Run, overrides: Mapping[str, Any]) -> None:
        from rltui.launch.config_changes import ForkRequiredError
        from rltui.sweeps.controllers import get_controller

        try:
            await self._run_launch(get_controller(run).resume(overrides, self._prewarmed_worker))
        except ForkRequiredError as error:
            raise InputError(*error.problems, "Press f to fork it with other settings.") from None

    async def fork(self, parent: Run, overrides: Mapping[str, Any], origin: ForkOrigin) -> Run:
        from rltui.forks.create import fork_run

        return await self._run_launch(
            fork_run(parent, self._store, overrides, origin=origin, prewarmed_worker=self._prewarmed_worker)
        )

    def cancel_launch(self) -> None:
        if self._active_launch:
            self._active_launch.cancel()

    def close(self) -> None:
        self._is_prewarming_enabled = False
        self.cancel_launch()
        self._cancel_prewarm()
        if self._prewarmed_worker:
            self._prewarmed_worker.close()

    async def _run_launch[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        self._cancel_prewarm()
        self._active_launch = launch = ThreadedCoroutine(coroutine)
        try:
            return await launch.wait_for_result()
        finally:
            self._active_launch = None
            self.prewarm_worker(PREWARM_DELAY_SECONDS)

    async def _prewarm_after_delay(self, delay: float) -> None:
        await asyncio.sleep(delay)
        if self._prewarmed_worker is None or not self._prewarmed_worker.is_idle:
            # If no process can be started, the next launch reports the error.
            with suppress(OSError):
                self._prewarmed_worker = await asyncio.to_thread(PrewarmedWorker)
        await asyncio.to_thread(import_module, "rltui.sweeps.launch")

    def _cancel_prewarm(self) -> None:
        """Cancel the prewarm task. A worker under construction loses its reference, which closes it."""
        if self._prewarm_task:
            self._prewarm_task.cancel()
            self._prewarm_task = None


class LaunchPrompts:
    def __init__(self) -> None:
        self._slurm_text = "time=60"

    async def prompt_for_sweep(self, app: App[Any]) -> tuple[str, SlurmOptions | None] | None:
        """Return the sweep file's path and its Slurm options, or None if the user cancels."""
        if not (path := await app.push_screen_wait(SweepPicker())):
            return None
        entry = await asyncio.to_thread(read_sweep_entry, Path(path).stem, Path(path))
        button = await app.push_screen_wait(SweepConfirmDialog(entry, _LOCAL_BUTTON, _SLURM_BUTTON))
        slurm = await self.prompt_for_slurm_options(app) if button == _SLURM_BUTTON else None
        return (path, slurm) if button == _LOCAL_BUTTON or slurm else None

    async def prompt_for_slurm_options(self, app: App[Any]) -> SlurmOptions | None:
        input_text = await app.push_screen_wait(
            InputDialog("Submit to Slurm", _SLURM_HELP, self._slurm_text, _describe_slurm_input)
        )
        if input_text is None:
            return None
        self._slurm_text = input_text
        return _parse_slurm_input(input_text)


def _parse_slurm_input(input_text: str) -> SlurmOptions:
    from rltui.launch.slurm import parse_slurm_options

    pairs = [word.removeprefix("--").partition("=") for word in shlex.split(input_text)]
    for name, equals, _ in pairs:
        if not (name and equals):
            raise InputError(f'Expected NAME=VALUE, got "{name}".')
    return parse_slurm_options({name: value for name, _, value in pairs})


def _describe_slurm_input(input_text: str) -> str:
    options = _parse_slurm_input(input_text)
    return f"Time limit: {options.minutes:,} min. A job that reaches it is checkpointed and requeued."
