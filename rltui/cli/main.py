"""The `rltui` command."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress

from rltui.cli.app_startup import start_app
from rltui.cli.commands import COMMANDS
from rltui.cli.exit_codes import EXIT_INTERRUPTED, EXIT_INVALID_INPUT, EXIT_RUN_FAILED
from rltui.cli.output import print_stderr
from rltui.errors import InputError, TrainingError
from rltui.utils.formatting import format_suggestion


def run_command(arguments: list[str]) -> int:
    """Run the command given by `arguments` and return its exit code."""
    arguments = _normalize_arguments(arguments)
    first_argument = next(iter(arguments), "")
    opens_preset = first_argument not in COMMANDS and not first_argument.startswith("-")
    suggestion = ""
    if opens_preset:
        suggestion = format_suggestion(first_argument, COMMANDS).replace("mean", "mean the command", 1)
    try:
        if opens_preset and len(arguments) <= 1:
            return start_app(preset=first_argument)
        from rltui.cli.parser import dispatch_command  # Deferred: a tenth of the app's startup time.

        return dispatch_command(arguments, suggestion)
    except InputError as error:
        print_stderr(f"{error}{suggestion}")
        return EXIT_INVALID_INPUT
    except TrainingError as error:
        print_stderr(error)
        return EXIT_RUN_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _normalize_arguments(arguments: list[str]) -> list[str]:
    """Move a leading `--runs-dir` after the command, and translate `help` to `--help`."""
    match arguments:
        case ["--runs-dir", directory, *rest]:
            return [*rest, "--runs-dir", directory]
        case [option, *rest] if option.startswith("--runs-dir="):
            return [*rest, option]
        case ["help", *rest]:
            return [*rest, "--help"]
    return arguments


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        exit_code = run_command(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The pipe's reader exited, as with `| head`. os._exit skips Python's second flush at shutdown.
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        # For example, stdout on a full disk, a closed terminal or an unreadable directory.
        with suppress(OSError):
            print_stderr(f"{error.filename or 'rltui'}: {error.strerror or error}.")
        os._exit(EXIT_RUN_FAILED)
    # Otherwise the garbage collector traverses all imported objects several times at shutdown.
    gc.freeze()
    sys.exit(exit_code)
