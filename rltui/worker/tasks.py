"""The RPC server that `rltui.processes.rpc` starts. Each task imports only what it needs."""

import fcntl
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rltui.envs.user_modules import format_user_traceback, use_module_search_path
from rltui.errors import InputError, TrainingError


def list_envs() -> list[dict[str, Any]]:
    from rltui.envs.catalog_collection import collect_catalog

    return [entry.model_dump() for entry in collect_catalog(Path.cwd())]


def inspect_env(settings: dict[str, Any]) -> dict[str, Any]:
    from rltui.config.schema import EnvSettings
    from rltui.envs.factory import EnvFactory
    from rltui.envs.info_collection import collect_env_info

    info = collect_env_info(EnvFactory(EnvSettings(**settings)))
    return info.model_dump() | {"sources": info.sources}


def inspect_env_signature(settings: dict[str, Any]) -> dict[str, Any]:
    from rltui.config.schema import EnvSettings
    from rltui.envs.factory import EnvFactory
    from rltui.envs.parameter_inspection import inspect_signature

    return inspect_signature(EnvFactory(EnvSettings(**settings))).model_dump()


def describe_agent(algorithm: str) -> list[dict[str, Any]]:
    from rltui.agents.registry import load_agent_class
    from rltui.config.fields import describe_settings

    return [
        asdict(info) for info in describe_settings("agent", load_agent_class(algorithm).Settings).values()
    ]


def check_agent(values: dict[str, Any]) -> dict[str, Any]:
    from rltui.envs.source_snapshot import collect_agent_code
    from rltui.training.validation import build_validated_config

    config = build_validated_config(values)
    return {"values": config.to_flat_dict(), "sources": collect_agent_code(config.agent).files}


def evaluate_saved_policy(run_path: str, **options: Any) -> dict[str, Any]:
    from rltui.evaluation.command import evaluate_run
    from rltui.runs.directory import Run

    return evaluate_run(Run(Path(run_path)), **options)


def export_policy(run_path: str, kind: str, path: str, **options: Any) -> dict[str, Any]:
    from rltui.runs.directory import Run

    if kind == "onnx":
        from rltui.export.onnx import export_onnx

        return export_onnx(Run(Path(run_path)), Path(path), last=options["last"])
    from rltui.export.gif import export_gif

    return export_gif(Run(Path(run_path)), Path(path), **options)


def measure_speed(run_path: str) -> float | None:
    from rltui.training.speed_probe import measure_training_speed

    return measure_training_speed(Path(run_path))


def export_events(run_path: str, path: str) -> int:
    from rltui.export.tensorboard import write_tensorboard_events
    from rltui.runs.directory import Run

    return write_tensorboard_events(Run(Path(run_path)), Path(path))


def export_figure(path: str, file_format: str, spec: dict[str, Any]) -> list[str]:
    from rltui.export.figure import write_figure
    from rltui.export.figure_spec import FigureSpec

    return write_figure(FigureSpec.model_validate(spec), Path(path), file_format)


def render_frame(run_path: str, **request: Any) -> dict[str, Any]:
    from rltui.playback.frame_server import get_frame_server

    return get_frame_server(run_path).render_next_frame(**request).model_dump()


_TASKS: tuple[Callable[..., Any], ...] = (
    *(evaluate_saved_policy, export_policy, export_events, export_figure, render_frame, measure_speed),
    *(list_envs, inspect_env, inspect_env_signature, describe_agent, check_agent),
)


def serve_task(name: str, parent_pipe_fd: int) -> None:
    """Call the task `name` for each JSON line on stdin, and write its responses to stdout."""
    task = next(task for task in _TASKS if task.__name__ == name)
    _exit_with_parent(parent_pipe_fd)
    requests, responses = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    # An env's output, including that of C code, must not corrupt a response.
    devnull_fd = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(devnull_fd, stream)
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    for line in requests:
        response = _handle_request(task, json.loads(line))
        print("\n" + json.dumps({"rltui": response}, default=str), file=responses, flush=True)


def _handle_request(task: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
    module_directories = request.pop("module_directories")
    # An env may open files by relative paths.
    with suppress(OSError, IndexError):
        os.chdir(module_directories[0])
    try:
        with use_module_search_path(module_directories):
            return {"result": task(**request)}
    except InputError as error:
        return {"problems": error.problems}
    except (Exception, SystemExit) as error:
        return {"error": str(error) if isinstance(error, TrainingError) else format_user_traceback(error)}


def _exit_with_parent(parent_pipe_fd: int) -> None:
    """Kill this process and the env's subprocesses when the client closes its end of the pipe."""

    def wait_for_pipe_close() -> None:
        os.read(parent_pipe_fd, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait_for_pipe_close, daemon=True).start()
    # An env that hangs in C can hold the GIL and block that thread. SIGIO is fatal on Linux and needs no GIL.
    fcntl.fcntl(parent_pipe_fd, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(parent_pipe_fd, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    serve_task(sys.argv[1], int(sys.argv[2]))
