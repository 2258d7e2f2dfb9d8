import ctypes.util
from importlib.util import find_spec

import pytest
from PIL import Image

from tests.support.helpers import run_cli_command, train_run, write_preset

pytestmark = pytest.mark.skipif(not find_spec("mujoco"), reason="needs the mujoco extra")


@pytest.fixture
def headless_run(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    kwargs = {"max_episode_steps": 2, "width": 32, "height": 32}
    return train_run("InvertedPendulum-v5", "a2c", kwargs=kwargs, steps=4, n_envs=1)


def test_warning_leaves_no_log_even_if_the_env_imports_mujoco_late(write_module, workdir):
    write_module("import gymnasium\ndef make_env(): return gymnasium.make('HalfCheetah-v5')")
    run_cli_command("check", write_preset("my_env:make_env", "ppo"))
    assert not (workdir / "MUJOCO_LOG.TXT").exists()


@pytest.mark.skipif(
    not any(map(ctypes.util.find_library, ("EGL_mesa", "OSMesa"))), reason="needs Mesa's EGL or OSMesa"
)
def test_gif_is_rendered_without_a_display(headless_run):
    run_cli_command("export", headless_run.path, "--gif", "out.gif")
    assert len(Image.open("out.gif").convert("L").getcolors()) > 5


def test_missing_gl_backend_is_reported_in_one_line(headless_run, monkeypatch):
    # MuJoCo rejects both of its headless backends for another platform.
    monkeypatch.setenv("PYOPENGL_PLATFORM", "glx")
    result = run_cli_command("export", headless_run.path, "--gif", "out.gif", check=False)
    [line] = result.stderr.splitlines()
    assert "install libosmesa6" in line
