"""Configuring MuJoCo, if an env has imported it: where it logs, and how it renders without a display."""

import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOG_PATH = Path("MUJOCO_LOG.TXT")
_HEADLESS_BACKENDS = ("egl", "osmesa")
_GL_PROBE_SOURCE = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
_GL_PROBE_TIMEOUT_SECONDS = 60


@contextmanager
def redirect_mujoco_log() -> Iterator[None]:
    """Send MuJoCo's warnings to stderr, and not to a file in the working directory, from this block on."""
    is_redirected = _set_warning_handler()
    had_log = is_redirected or _LOG_PATH.exists()
    try:
        yield
    finally:
        # The block may have imported MuJoCo and compiled a model.
        if _set_warning_handler() and not had_log:
            _LOG_PATH.unlink(missing_ok=True)


def _set_warning_handler() -> bool:
    """Return whether MuJoCo is imported. A handler that the user has set stays."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
    return mujoco is not None


def select_gl_backend() -> str | None:
    """Set MUJOCO_GL if there is no display. Return what to install if no backend works."""
    mujoco = sys.modules.get("mujoco")
    is_configured = any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")))
    if mujoco is None or is_configured or sys.platform != "linux":
        return None
    backend = next(filter(_can_create_context, _HEADLESS_BACKENDS), None)
    if backend is None:
        return (
            "MuJoCo needs EGL or OSMesa to render without a display: install libosmesa6 (apt), "
            "mesa-libOSMesa (dnf) or mesalib (conda)."
        )
    os.environ["MUJOCO_GL"] = backend
    # Gymnasium reads the variable at the first render, but mujoco.Renderer has read it on import.
    importlib.reload(sys.modules[mujoco.Renderer.__module__].gl_context)
    return None


def _can_create_context(backend: str) -> bool:
    """Try `backend` in a new process, because PyOpenGL stays bound to the first one that it loads."""
    with suppress(subprocess.SubprocessError):
        subprocess.run(
            [sys.executable, "-P", "-c", _GL_PROBE_SOURCE],
            env=os.environ | {"MUJOCO_GL": backend},
            capture_output=True,
            timeout=_GL_PROBE_TIMEOUT_SECONDS,
            check=True,
        )
        return True
    return False
