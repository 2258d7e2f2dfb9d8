"""The Python interface: training in the calling process, and loading a policy."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltui.checkpoints.policy import LoadedPolicy, read_policy, select_policy_path
from rltui.config.draft import ConfigDraft
from rltui.config.presets import flatten_tables
from rltui.envs.factory import EnvFactory
from rltui.envs.info import ARGUMENTS_DIRECTORY_NAME
from rltui.envs.info_collection import collect_env_info
from rltui.envs.python_objects import PythonObjects
from rltui.envs.source_snapshot import collect_agent_code
from rltui.envs.user_modules import use_module_search_path
from rltui.errors import InputError, InputProblem
from rltui.launch.devices import select_device
from rltui.launch.resolve import resolve_config
from rltui.runs.directory import DescriptorRun, RunSnapshot, get_module_directories, resolve_renamed_entry
from rltui.runs.directory_handle import DirectoryHandle
from rltui.runs.store import RunStore
from rltui.training.callback import CallbackListener
from rltui.training.commands import CommandListener
from rltui.training.session import run_training
from rltui.training.validation import build_validated_config
from rltui.utils.seeding import isolate_global_rng

_UNSAVED_OBJECT = "which exists only in the process that called rltui.train"


class TrainedRun(dict[str, Any]):
    """The fields of `rltui show --json`, by key or as attributes. Also usable as the run's path."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        super().__init__(snapshot.as_json(), path=snapshot.run.path)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __fspath__(self) -> str:
        return str(self["path"])


def train(
    preset: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    runs_dir: str | Path | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> TrainedRun:
    """Train in this process, writing a run directory that the app can monitor.

    Invalid input raises InputError before anything is written. An error during training is recorded in the
    run and re-raised. Ctrl+C saves a checkpoint and raises KeyboardInterrupt; a second Ctrl+C skips the save.
    `callback` gets each logged row, and stops the run by returning False.
    """
    store, listener = RunStore(runs_dir), CallbackListener(callback)
    objects = PythonObjects(flatten_tables(dict(overrides or {})))
    draft = ConfigDraft.open(preset, objects.overrides)
    config = draft.to_config("overrides")
    if name is not None:
        store.check_name(name)
    # Restores the caller's global RNG states on exit.
    with isolate_global_rng(config.run.seed), objects.activate():
        with use_module_search_path([Path.cwd()]):
            config = replace(config, agent=build_validated_config(config.to_flat_dict()).agent)
            env = collect_env_info(factory := EnvFactory(config.env))
            if objects.unsaved_names or not factory.is_builtin:
                # A subprocess would lack what the caller has registered or patched.
                env.step_seconds = 0.0
            env.sources |= collect_agent_code(config.agent).files
        config = config.replace_settings("run", device=select_device(config, env))
        config = resolve_config(config, env, store.path)
        if config.env.processes and objects.unsaved_names:
            message = f"env.processes cannot be used with {objects.unsaved_names[0]}, {_UNSAVED_OBJECT}."
            raise InputError(InputProblem("env.processes", message))
        run, lock = store.create(config, env, preset=draft.run_name_prefix, name=name, pid=os.getpid())
        with lock, lock.maintain_heartbeat(), closing(DirectoryHandle(run.path)) as directory:
            pinned_run = DescriptorRun(directory.descriptor_path)
            _save_objects(objects, pinned_run)
            with (
                _defer_stop_signals(pinned_run) as command_listener,
                listener.listen(command_listener.request_stop) as row_listeners,
            ):
                run_training(pinned_run, command_listener, row_listeners)
            return TrainedRun(resolve_renamed_entry(run, directory).read_snapshot())


def load_policy(run: str | os.PathLike[str], *, last: bool = False) -> LoadedPolicy:
    """Load the best greedy policy of `run` (a name or path), or with `last` its checkpoint's policy.

    `run` may also be the path of a policy file, such as one in a run's policies/. No env is created.
    """
    path = Path(run).expanduser()
    if path.suffix == ".safetensors":
        with use_module_search_path([Path.cwd()]):
            return LoadedPolicy(read_policy(path)[0])
    stored_run = RunStore().find(os.fspath(run))
    with use_module_search_path(get_module_directories(stored_run.read_snapshot())):
        return LoadedPolicy(read_policy(select_policy_path(stored_run, last=last))[0])


def _save_objects(objects: PythonObjects, run: DescriptorRun) -> None:
    if names := objects.unsaved_names:
        state = run.read_stored_state()
        state.warnings["objects"] = (
            f"The env needs {', '.join(names)}, {_UNSAVED_OBJECT}. To evaluate, watch or resume this run, "
            "define the env in a module."
        )
        run.write_state(state)
    objects.save(run.get_code_path(ARGUMENTS_DIRECTORY_NAME))


@contextmanager
def _defer_stop_signals(run: DescriptorRun) -> Iterator[CommandListener]:
    """Defer SIGINT and SIGTERM until the run is saved. Only the main thread can install handlers."""
    signal_numbers = (
        (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    )
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in signal_numbers}
    handlers = {
        signal_number: handler
        for signal_number, handler in handlers.items()
        if handler not in (None, signal.SIG_IGN)
    }
    received_signals: list[int] = []

    def restore_handlers() -> None:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(signal_number: int, _: object) -> None:
        if is_interrupting.is_set():
            raise KeyboardInterrupt
        received_signals.append(signal_number)
        command_listener.request_stop()
        restore_handlers()

    def interrupt_env() -> None:
        # The watchdog replaces the KeyboardInterrupt with its own exception.
        if handlers.get(signal.SIGINT) is signal.default_int_handler:
            is_interrupting.set()
            signal.pthread_kill(training_thread, signal.SIGINT)

    training_thread, is_interrupting = threading.get_ident(), threading.Event()
    command_listener = CommandListener(run, interrupt_env)
    for signal_number in handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield command_listener
    finally:
        restore_handlers()
    if received_signals:
        signal.raise_signal(received_signals[0])
