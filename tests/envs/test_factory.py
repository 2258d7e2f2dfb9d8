import os
import subprocess
import sys

import gymnasium as gym
import pytest
from gymnasium import spaces

from rltui.envs.lookup import list_envs
from tests.support import toy_envs
from tests.support.envs import GRID, get_error_message, inspect_env
from tests.support.helpers import get_toy_env_id, read_untimed_history, train_run


@pytest.mark.parametrize("env_id", ["CartPole-v1", "cartpole-v1", "CartPole"])
def test_id_lookup_ignores_case_and_missing_version(env_id):
    info = inspect_env(env_id)
    assert (info.id, info.threshold, info.episode_limit, info.code) == ("CartPole-v1", 475, 500, None)
    assert "dqn" in info.supported_algorithms


def test_box_actions_exclude_dqn():
    info = inspect_env("Pendulum-v1")
    assert info.action_space == "Box(-2, 2, (1,))"
    assert info.supported_algorithms == ["reinforce", "actor-critic", "a2c", "ppo", "sac", "td3"]


def test_user_env_is_found_by_class_or_by_id(write_module):
    write_module(GRID + "    gym.register('Grid-v0', Grid, max_episode_steps=7, reward_threshold=3)")
    assert inspect_env("my_env:Grid", kwargs={"max_episode_steps": 9}).episode_limit == 9
    by_id = inspect_env("my_env:grid-v0")
    assert (by_id.id, by_id.episode_limit, by_id.threshold) == ("my_env:Grid-v0", 7, 3)
    assert by_id.code.files == ["my_env.py"]


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        ("CartPol-v1", 'Did you mean "CartPole-v1"'),
        ("Taxi-v3", 'Did you mean "Taxi-v4"'),
        ("my_env:Grod", 'Did you mean "Grid"'),
        ("myenv:Grid", 'Did you mean "my_env"'),
        ("my_env.py:Grid", 'Did you mean "my_env"'),
        ("os:system", "not a subclass of gymnasium.Env"),
    ],
)
def test_invalid_id_error_gives_suggestion_or_cause(env_id, expected, write_module):
    write_module(GRID)
    assert expected in get_error_message(env_id)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import no_such_package", ["my_env.py", "line 1", "No module named 'no_such_package'"]),
        ("x = (", ["my_env.py", "SyntaxError"]),
        ("import sys; sys.exit(3)", ["SystemExit: 3"]),
        (GRID.replace("self.reward = reward", "len(5)"), ["my_env.py", "line 5", "has no len()"]),
        (GRID.replace("*, seed=None, options=None", ""), ["must take seed and options", "old gym"]),
        (GRID.replace("return 0, {}", "return 0"), ["must return (observation, info)", "old gym"]),
        (GRID.replace("return 0, {}", "return 3, {}"), ["observation is 3, which is outside its space"]),
        (GRID.replace("observation_space, action_space", "_"), ["observation_space", "is not set"]),
    ],
)
def test_error_in_user_module_is_reported(source, expected, write_module):
    write_module(source)
    message = get_error_message("my_env:Grid")
    assert all(part in message for part in expected), message


def test_env_for_the_old_gym_package_is_rejected(write_module):
    write_module("class Env: pass", "gym")
    write_module("import gym\nclass Grid(gym.Env): pass")
    assert "written for the old gym package" in get_error_message("my_env:Grid")


def test_wrapper_type_is_checked_before_it_is_called():
    wrappers = [{"path": "os:mkdir", "kwargs": {}}]
    assert "not a subclass of gymnasium.Wrapper" in get_error_message("CartPole-v1", wrappers=wrappers)


def test_unknown_kwarg_error_names_the_argument():
    assert "unexpected keyword argument 'color'" in get_error_message("CartPole-v1", kwargs={"color": 1})


def test_missing_extra_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    message = get_error_message("ALE/NoSuchGame-v5")
    assert "-m pip install" in message and "[atari]" in message


def test_missing_action_mask_is_rejected():
    assert 'info["action_mask"] is missing' in get_error_message("CartPole-v1", action_mask=True)


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)]
)
def test_unsupported_space_is_rejected_naming_its_key(space, monkeypatch):
    nested = spaces.Dict(supported=spaces.Discrete(2), task=spaces.Tuple([space]))
    monkeypatch.setattr(toy_envs.ToyEnv, "observation_space", nested)
    assert f"observation['task'][0] is a {type(space).__name__} space" in get_error_message(
        get_toy_env_id("ToyEnv")
    )


def test_oversized_space_is_rejected_naming_the_limit(monkeypatch):
    monkeypatch.setattr(toy_envs.ToyEnv, "observation_space", spaces.Discrete(10**9))
    assert "the limit is 100,000" in get_error_message(get_toy_env_id("ToyEnv"))


def test_edited_module_is_reimported_despite_unchanged_mtime(write_module):
    path = write_module(GRID)
    original_stat = path.stat()
    first = train_run("my_env:Grid", "a2c", steps=10)
    write_module(GRID.replace("reward=1", "reward=2"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    second = train_run("my_env:Grid", "a2c", steps=10)
    assert [set(read_untimed_history(run)["return"]) for run in (first, second)] == [{1}, {2}]
    assert first.read_record().env.code.hash != second.read_record().env.code.hash


def test_code_hash_covers_only_imported_files(workdir, write_module):
    (workdir / "world").mkdir()
    write_module("", "world/__init__")
    write_module("SIZE = 1", "world/rules")
    write_module("", "world/plots")
    write_module("    from . import rules" + GRID, "world/grid")
    before = inspect_env("world.grid:Grid").code
    assert before.files == ["world/__init__.py", "world/grid.py", "world/rules.py"]
    write_module("x = 1", "world/plots")
    assert inspect_env("world.grid:Grid").code == before
    write_module("SIZE = 2", "world/rules")
    assert inspect_env("world.grid:Grid").code.hash != before.hash


def test_git_commit_and_modified_flag_are_recorded(write_module):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.run(
            ["git", *identity, *arguments], capture_output=True, text=True, check=True
        ).stdout

    write_module(GRID)
    run_git("init"), run_git("add", "."), run_git("commit", "-m", "Add")
    code = inspect_env("my_env:Grid").code
    assert (code.git_commit, code.git_modified) == (run_git("rev-parse", "HEAD").strip(), False)
    write_module(GRID + "    # Edited")
    assert inspect_env("my_env:Grid").code.git_modified


def test_list_envs_finds_user_classes_without_importing_them(workdir, write_module):
    write_module("    raise SystemError" + GRID)
    listed = list_envs(workdir)
    assert listed[0] == "my_env:Grid" and "CartPole-v1" in listed and "CartPole-v0" not in listed


def test_edited_dependency_of_registered_env_is_reimported_and_changes_the_hash(
    workdir, write_module, monkeypatch
):
    (workdir / "src").mkdir()
    monkeypatch.syspath_prepend(workdir / "src")
    write_module("    from external_rules import REWARD" + GRID.replace("reward=1", "reward=REWARD"))
    gym.register("External-v0", "my_env:Grid")
    runs = []
    for reward in (1, 50):
        write_module(f"REWARD = {reward}", "src/external_rules")
        runs.append(train_run("External-v0", "a2c", steps=10))
    assert [set(read_untimed_history(run)["return"]) for run in runs] == [{1}, {50}]
    assert runs[0].read_record().env.code.hash != runs[1].read_record().env.code.hash
