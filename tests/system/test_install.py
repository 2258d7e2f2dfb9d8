"""Offline installation outside the checkout. The new venv uses the current venv's dependencies."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OFFLINE_OPTIONS = [
    "--no-deps",
    "--no-build-isolation",
    "--no-index",
    "--no-cache-dir",
    "--disable-pip-version-check",
]


def run_command(*command, exit_code=0):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert result.returncode == exit_code, result.stdout + result.stderr
    return result


def package_as_wheel(source):
    """Return the pip requirement, and the origin expected in an extra's install command."""
    run_command(sys.executable, "-m", "pip", "wheel", *OFFLINE_OPTIONS, "--wheel-dir", source.parent, source)
    [wheel] = source.parent.glob("*.whl")
    return wheel, wheel.as_uri()


def package_as_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run_command(*git, "init")
    run_command(*git, "add", ".")
    run_command(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Everything")
    url = f"git+{source.as_uri()}"
    return url, f"{url}@{run_command(*git, 'rev-parse', 'HEAD').stdout.strip()}"


@pytest.mark.parametrize("package", [package_as_wheel, package_as_git_url])
def test_installed_package_finds_presets_trains_and_reports_its_origin(package, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, venv_directory = tmp_path / "source", tmp_path.resolve() / "venv"
    for directory in ("rltui", "presets", "studies"):
        shutil.copytree(ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if not file.name.startswith("."):
            shutil.copy(file, source)
    requirement, origin = package(source)

    venv.create(venv_directory, symlinks=True)
    python, rltui = venv_directory / "bin/python", venv_directory / "bin/rltui"
    [packages] = venv_directory.glob("lib/python*/site-packages")
    # The .pth files in a directory listed here are not processed, so the editable checkout is not importable.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run_command(
        python, "-m", "pip", "install", *OFFLINE_OPTIONS, "--ignore-installed", "--no-compile", requirement
    )
    shutil.rmtree(source)
    assert Path(
        run_command(python, "-c", "import rltui; print(rltui.__file__)").stdout.strip()
    ).is_relative_to(packages)
    assert (packages / "rltui/tui/app.tcss").is_file()

    presets = [Path(entry["path"]) for entry in json.loads(run_command(rltui, "presets", "--json").stdout)]
    assert presets == [packages / "rltui/presets" / path.name for path in sorted(ROOT.glob("presets/*.toml"))]

    short_run_options = ["--set", "run.total_steps=500", "--set", "run.final_episodes=2"]
    assert (
        json.loads(run_command(rltui, "train", "cartpole-a2c", *short_run_options, "--json").stdout)["status"]
        == "finished"
    )

    # Make Box2D unimportable, even if the current venv has it.
    (packages / "Box2D.py").write_text("raise ModuleNotFoundError('No module named Box2D')")
    error_output = run_command(
        rltui, "check", "cartpole-a2c", "--set", "env.id=LunarLander", exit_code=2
    ).stderr
    assert f"{python} -m pip install --no-build-isolation box2d-py" in error_output

    (packages / "ale_py.py").write_text("raise ModuleNotFoundError('No module named ale_py')")
    error_output = run_command(
        rltui, "check", "cartpole-a2c", "--set", "env.id=ALE/Pong-v5", exit_code=2
    ).stderr
    command = shlex.split(error_output.splitlines()[-1])
    assert command == [str(python), "-m", "pip", "install", f"rltui[atari] @ {origin}"]
