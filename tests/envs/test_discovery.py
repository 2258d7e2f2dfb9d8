import sys

import pytest

from rltui.envs.lookup import list_envs
from tests.support.envs import GRID, get_error_message, inspect_env, write_distribution
from tests.support.helpers import run_cli_command, write_preset


def make_registering_source(env_id):
    return f"{GRID}    gym.register('{env_id}', entry_point=Grid)"


@pytest.fixture
def target(tmp_path, monkeypatch):
    (directory := tmp_path / "target").mkdir()
    monkeypatch.syspath_prepend(directory)
    return directory


@pytest.mark.parametrize("path", ["mazes.py", "mazes/__init__.py", "mazes/envs/__init__.py"])
def test_id_is_found_without_importing_other_packages(path, target):
    parents = {"mazes/__init__.py": ""} if "/" in path else {}
    write_distribution(target, "gym-mazes", parents | {path: make_registering_source("Labyrinth-v0")})
    write_distribution(target, "arcade", {"arcade.py": make_registering_source("Pinball-v0")})
    assert inspect_env("labyrinth").id == "Labyrinth-v0"
    assert "arcade" not in sys.modules


def test_plugin_entry_point_is_called(target):
    source = f"{GRID}    def register_envs(): gym.register('Tiny/Grid-v0', Grid)"
    entry_points = "[gymnasium.envs]\nTiny = tiny:register_envs"
    write_distribution(target, "tiny", {"tiny.py": source}, requires="numpy", entry_points=entry_points)
    assert inspect_env("Tiny/Grid-v0").id == "Tiny/Grid-v0"


def test_list_includes_installed_ids_and_skips_broken_packages_and_libraries(target, workdir):
    write_distribution(target, "broken", {"broken.py": f"    import absent{make_registering_source('B-v0')}"})
    write_distribution(target, "learner", {"learner.py": "import gymnasium"})
    write_distribution(target, "mazes", {"mazes.py": make_registering_source("Labyrinth-v0")})
    listed = list_envs(workdir)
    assert "Labyrinth-v0" in listed and "GymV26Environment-v0" not in listed
    assert "learner" not in sys.modules
    assert "Importing broken failed: ModuleNotFoundError: No module named 'absent'" in get_error_message(
        "B-v0"
    )


@pytest.mark.no_zygote
def test_legacy_atari_id_is_found_in_a_new_process():
    run_cli_command("check", write_preset("Pong-v4", "ppo"))
