"""Runs a command in a pseudo-terminal, and emulates its screen."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte

RLTUI_EXECUTABLE = str(Path(sys.executable).with_name("rltui"))
TIMEOUT_SECONDS = 60

# The kitty keyboard protocol, which pyte would print.
UNSUPPORTED_SEQUENCES = re.compile(rb"\x1b\[[<>]\d*u|\x1b\[\?\d+\$p")


class PseudoTerminal:
    """`controlling=False` leaves the command with no controlling terminal, so it never gets SIGHUP.

    A variable that is None in `env` is removed. With `emulates=False`, only the raw `output` is recorded.
    """

    def __init__(self, argv, *, size=(80, 24), env=None, controlling=True, emulates=True):
        self._emulates = emulates
        self._master, self._slave = os.openpty()
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self.output = b""
        self.resize(*size)
        self._initial_attributes = termios.tcgetattr(self._slave)
        default_variables = {"TERM": "xterm-256color", "LANG": "C.UTF-8", "LC_ALL": None, "LC_CTYPE": None}
        variables = {**os.environ, **default_variables, **(env or {})}
        self.process = subprocess.Popen(
            argv,
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env={name: value for name, value in variables.items() if value is not None},
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self._slave)

    @property
    def text(self):
        return "\n".join(self._screen.display)

    @property
    def is_restored(self):
        """Whether echo, the main screen and the cursor are restored, and mouse reporting is off."""
        modes = dict(re.findall(rb"\x1b\[\?(\d+)([hl])", self.output))
        expected_modes = {b"1049": b"l", b"25": b"h", b"1000": b"l", b"1003": b"l", b"2004": b"l"}
        return (
            expected_modes.items() <= modes.items()
            and termios.tcgetattr(self._slave) == self._initial_attributes
        )

    def send_keys(self, keys):
        os.write(self._master, keys if isinstance(keys, bytes) else keys.encode())

    def resize(self, columns, rows):
        self._screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def hang_up(self):
        """Close the master side, as when a terminal window closes or an SSH connection drops."""
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def read(self, seconds=0.05):
        """Read and return the next chunk of output, waiting up to `seconds` for it."""
        if not select.select([self._master], [], [], seconds)[0]:
            return b""
        data = os.read(self._master, 1 << 16)
        self.output += data
        if self._emulates:
            self._stream.feed(UNSUPPORTED_SEQUENCES.sub(b"", data))
        return data

    def wait_for_pattern(self, pattern, seconds=TIMEOUT_SECONDS):
        """Wait until the screen matches the regular expression `pattern`, and return the match."""
        return self.wait_until(lambda: re.search(pattern, self.text), seconds, f"{pattern!r} did not appear")

    def wait_until(self, condition, seconds=TIMEOUT_SECONDS, failure_message="The condition was not met"):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"{failure_message}:\n{self.text}"
            self.read()
        return result

    def wait_for_exit(self, seconds=TIMEOUT_SECONDS):
        """Wait for the process to exit, read its remaining output, and return its exit code."""
        if self._master is None:
            return self.process.wait(seconds)
        self.wait_until(lambda: self.process.poll() is not None, seconds, "The process did not exit")
        while self.read():
            pass
        return self.process.returncode
