"""Trains a run whose lock is held, and records its final status."""

import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import dropwhile
from pathlib import Path

import torch

from rltui.agents.threads import raise_mmap_threshold, set_thread_count
from rltui.envs.user_modules import use_module_search_path
from rltui.envs.watchdog import StoppedByWatchdog
from rltui.errors import InputError, TrainingError
from rltui.runs.directory import DescriptorRun, Run, RunSnapshot, get_module_directories
from rltui.training.commands import CommandListener
from rltui.training.gpu import describe_out_of_memory
from rltui.training.recorder import Recorder, RowListener
from rltui.training.trainer import Trainer
from rltui.training.validation import build_validated_config

MAX_ERROR_CHARACTERS = 2000
MAX_TRACEBACK_CHARACTERS = 20_000


def run_training(
    run: DescriptorRun, command_listener: CommandListener, row_listeners: Sequence[RowListener] = ()
) -> None:
    """Train `run`. An exception is recorded and re-raised, and leaves the last checkpoint intact."""
    state = run.read_stored_state()
    recorder = Recorder(run, state, run.read_config(), row_listeners)
    trainer = None
    module_directories = get_module_directories(RunSnapshot(Run(run.real_path), run.read_record(), state))
    # The final status is written before the envs are closed, because closing may hang.
    with use_module_search_path([*module_directories, run.pinned_sources_path]), ExitStack() as cleanup:
        cleanup.enter_context(closing(recorder))
        try:
            config = build_validated_config(run.read_config_values())
            cleanup.enter_context(set_thread_count(config.run.threads))
            raise_mmap_threshold()
            with torch.enable_grad():
                trainer = Trainer(config, recorder, command_listener, cleanup)
                trainer.prepare()
                trainer.train()
        except StoppedByWatchdog:
            pass
        except KeyboardInterrupt:
            state.mark_ended("stopped")
            raise
        except BaseException as error:
            traceback_text = _format_traceback(error)
            state.mark_ended(
                "failed",
                _describe_error(error, trainer, run).replace(str(run.path), str(run.real_path)),
                None if isinstance(error, InputError) else traceback_text,
            )
            raise
        finally:
            recorder.write_progress()


def _format_traceback(error: BaseException) -> str:
    """Omit the training loop's frames that precede the env's or the agent's code."""
    report = traceback.TracebackException.from_exception(error)
    loop_directories = tuple(
        str(Path(__file__).parents[1] / name) for name in ("training", "evaluation", "envs")
    )
    if frames := list(dropwhile(lambda frame: frame.filename.startswith(loop_directories), report.stack)):
        report.stack[:] = frames
    return "".join(report.format())[-MAX_TRACEBACK_CHARACTERS:]


def _describe_error(error: BaseException, trainer: Trainer | None, run: Run) -> str:
    cause = str(error)[:MAX_ERROR_CHARACTERS]
    is_user_facing = isinstance(error, InputError | TrainingError)
    if isinstance(error, torch.OutOfMemoryError):
        cause = describe_out_of_memory(run.read_config())
    elif not is_user_facing:
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    if trainer is None or isinstance(error, InputError):
        return cause
    if trainer.state.phase in ("evaluating", "scoring"):
        return f"In the evaluation at step {trainer.agent.steps:,}: {cause}"
    if trainer.collector.is_in_env_call:
        # agent.steps does not yet count the step that raised.
        return (
            f"At step {trainer.agent.steps + 1:,}: {cause if is_user_facing else f'the env raised {cause}'}"
        )
    return f"At step {trainer.agent.steps:,}: {cause}"
