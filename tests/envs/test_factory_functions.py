import pytest

from rltui.envs.lookup import list_envs
from tests.support.envs import GRID, get_error_message, inspect_env, write_distribution
from tests.support.helpers import assert_same_run, train_run, train_with_interruptions

SOURCE = f"""{GRID}
    import os
    from functools import partial
    from os import mkdir
    def make_env(steps=20): return gym.make("CartPole-v1", max_episode_steps=steps)
    def make_thunk(): return make_env
    def make_grid(): return Grid()
    def make_vector_env(): return gym.make_vec("CartPole-v1")
    make_partial, instance, size = partial(gym.make, "CartPole-v1"), Grid(), 3
"""


@pytest.fixture(autouse=True)
def write_functions(write_module):
    write_module(SOURCE)


def test_function_trains_and_resumes_as_its_env_does():
    run = train_with_interruptions([10], "my_env:make_env", "a2c", kwargs={"steps": 9}, steps=100)
    settings = {"kwargs": {"max_episode_steps": 9}, "steps": 100}
    assert_same_run(run, train_run("CartPole-v1", "a2c", **settings))


@pytest.mark.parametrize(
    ("name", "kwargs", "limit"),
    [("make_thunk", {}, 20), ("make_partial", {}, 500), ("make_grid", {"max_episode_steps": 4}, 4)],
)
def test_time_limit_of_the_returned_env_is_found(name, kwargs, limit):
    assert inspect_env(f"my_env:{name}", kwargs=kwargs).episode_limit == limit


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("make_vector_env", "must return one gymnasium.Env"),
        ("instance", "Name a function that returns a new one"),
        ("size", "nor a function that returns an env"),
    ],
)
def test_other_objects_are_rejected(name, expected):
    assert expected in get_error_message(f"my_env:{name}")


@pytest.mark.parametrize("env_id", ["os:mkdir", "my_env:mkdir", "my_env:os.mkdir", "numpy:save"])
def test_library_function_is_never_called(env_id, workdir):
    assert "Call it from a function in your own module" in get_error_message(env_id, kwargs={"path": "made"})
    assert not (workdir / "made").exists()


def test_function_of_an_env_package_is_called(tmp_path, monkeypatch):
    write_distribution(tmp_path / "target", "gym-grids", {"grids.py": SOURCE})
    monkeypatch.syspath_prepend(tmp_path / "target")
    assert inspect_env("grids:make_grid").action_space == "Discrete(2)"


def test_list_envs_includes_functions_by_their_name(workdir):
    assert list_envs(workdir)[:2] == ["my_env:Grid", "my_env:make_env"]
