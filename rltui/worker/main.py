"""The worker's entry point. It imports its libraries, and then waits for a run to be assigned."""

import atexit
import ctypes
import faulthandler
import gc
import importlib
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rltui.processes.channel import receive_message
from rltui.utils.garbage_collection import resume_garbage_collection


def load_libraries() -> None:
    """Import torch and the built-in agents, without importing user modules or initializing CUDA."""
    # A C stack would push the user's frame out of the output tail, which is stored as the run's traceback.
    faulthandler.enable(c_stack=False)
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    # Importing torch creates a million long-lived objects; garbage collection passes over them take a
    # fifth of the import time.
    gc.disable()
    from rltui.agents.registry import load_agent_class
    from rltui.config.algorithms import ALGORITHMS

    importlib.import_module("rltui.training.session")
    for algorithm in ALGORITHMS:
        load_agent_class(algorithm)
    resume_garbage_collection()


def fork_rpc_server(channel: socket.socket, client_socket: socket.socket) -> int:
    """Fork an RPC server for env inspection, which shares this process's imports. Return its PID."""
    gc.disable()
    from rltui.config.schema import EnvSettings
    from rltui.worker import tasks

    importlib.import_module("rltui.envs.info_collection")
    EnvSettings.model_rebuild()
    if pid := os.fork():
        client_socket.close()
        return pid
    try:
        os.setsid()
        channel.close()
        # The RPC server must not keep the supervisor's output pipe open.
        for stream in (0, 1, 2):
            os.dup2(client_socket.fileno(), stream)
        if message := receive_message(client_socket):
            client_socket.close()
            resume_garbage_collection()
            os.write(1, b"%d\n" % os.getpid())
            tasks.serve_task(message.payload, message.descriptors[0])
    finally:
        os._exit(0)


def run_worker(channel: socket.socket, rpc_server_pid: int | None = None) -> None:
    from rltui.runs.directory import DescriptorRun
    from rltui.runs.directory_handle import DirectoryHandle
    from rltui.training.commands import CommandListener
    from rltui.training.session import run_training

    channel.set_inheritable(False)
    # The run lock's descriptor stays open until this process exits.
    message = receive_message(channel)
    if message is None:
        return
    if rpc_server_pid:
        # Release the inspected env's resources, such as a port, before the run creates its envs.
        os.kill(rpc_server_pid, signal.SIGKILL)
        os.waitpid(rpc_server_pid, 0)
    run = DescriptorRun(DirectoryHandle.from_file_descriptor(message.descriptors[0]).descriptor_path)
    command_listener = CommandListener(run, interrupt_env=lambda: os.killpg(0, signal.SIGKILL))
    command_listener.watchdog.install_signal_handler()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: command_listener.request_stop())
    threading.Thread(target=_stop_when_orphaned, args=[channel], daemon=True).start()
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    # An env may open files by relative paths.
    with suppress(OSError):
        os.chdir(run.read_record().workdir)
    run_training(run, command_listener)


def _stop_when_orphaned(channel: socket.socket) -> None:
    """Send SIGTERM to this process if the supervisor exits: the heartbeat and the output log depend on it."""
    with suppress(OSError):
        channel.recv(1)
    devnull_fd = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(devnull_fd, stream)
    os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def skip_teardown_on_success() -> Iterator[None]:
    """If the block raises no exception, exit without the interpreter's slow teardown of torch."""
    has_succeeded = False
    # Registered first so that it runs last, after the env's threads and every other exit handler.
    atexit.register(lambda: _skip_teardown() if has_succeeded else None)
    yield
    has_succeeded = True


def _skip_teardown() -> None:
    from rltui.envs.user_modules import has_imported_user_modules

    # Objects of user modules may have finalizers.
    if has_imported_user_modules():
        return
    # gc.get_objects omits the libraries' frozen objects, so this finds only files that the run opened.
    files = [instance for instance in gc.get_objects() if issubclass(type(instance), io.IOBase)]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            file.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(0)


def main() -> None:
    with skip_teardown_on_success():
        channel, *client_sockets = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])
        rpc_server_pid = fork_rpc_server(channel, client_sockets[0]) if client_sockets else None
        load_libraries()
        run_worker(channel, rpc_server_pid)


if __name__ == "__main__":
    main()
