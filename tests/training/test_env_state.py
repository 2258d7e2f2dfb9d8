"""Env state that persists between episodes is restored by resumes, forks and evaluation."""

import asyncio
from pathlib import Path

import pytest

from rltui.envs.user_modules import use_module_search_path
from rltui.evaluation.command import evaluate_run
from rltui.forks.create import create_fork
from rltui.playback.protocol import PlaybackOptions
from rltui.playback.session import Playback
from rltui.runs.store import RunStore
from tests.support.helpers import (
    assert_same_run,
    read_untimed_history,
    resume_run,
    run_cli_command,
    train_run,
    train_until_stopped,
    train_with_interruptions,
    write_preset,
)

FRAME_STACK = {"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}
COUNTING_WRAPPER = {"path": "tests.support.stateful_envs:CountingWrapper"}
SETTINGS = {"n_envs": 2, "steps": 300, "run": {"eval_interval": 60, "eval_episodes": 2, "final_episodes": 4}}


def get_env_id(name):
    return f"tests.support.stateful_envs:{name}"


@pytest.mark.parametrize(
    ("name", "wrappers"),
    [
        ("Curriculum", []),
        ("Curriculum", [COUNTING_WRAPPER, FRAME_STACK]),
        ("StateDictCurriculum", [COUNTING_WRAPPER, FRAME_STACK]),
        ("NestedCurriculum", []),
        ("ContainerCurriculum", []),
        ("FrozenCurriculum", []),
        ("LazyConnection", []),
        ("TaskTable", []),
    ],
)
@pytest.mark.parametrize("pieces", [[1, 1, 1, 17, 1, 1, 1], [19, 22, 50]])
def test_resumed_curriculum_equals_an_uninterrupted_one(name, wrappers, pieces):
    resumed = train_with_interruptions(pieces, get_env_id(name), "a2c", wrappers=wrappers, **SETTINGS)
    assert [launch.approximate for launch in resumed.read_state().launches if launch.approximate] == []
    assert read_untimed_history(resumed)["info/level"][-1] == 3
    assert_same_run(resumed, train_run(get_env_id(name), "a2c", wrappers=wrappers, **SETTINGS))


@pytest.mark.parametrize(
    ("name", "settings"), [("UnseededCurriculum", {}), ("Curriculum", {"action_log_limit": 0})]
)
def test_level_survives_an_approximate_resume(name, settings):
    run = train_with_interruptions([71], get_env_id(name), "a2c", n_envs=2, steps=200, **settings)
    assert run.read_state().launches[-1].approximate
    assert read_untimed_history(run)["info/level"][-10:].tolist() == [3] * 10


def test_unrestorable_attribute_is_named_in_warnings():
    run = train_with_interruptions([71], get_env_id("IteratorCurriculum"), "a2c", n_envs=2, steps=200)
    assert "env.episode_numbers could not be restored" in run.read_state().warnings["approximate"]
    assert "Cannot copy env.episode_numbers" in run.read_state().warnings["env state"]


def test_class_and_module_attributes_survive_a_resume_in_another_process(write_module):
    write_module(
        """
        from tests.support.stateful_envs import Curriculum
        step_total = 0

        class Global(Curriculum):
            episode_total = 0
            def count_episode(self):
                Global.episode_total += 1
                return Global.episode_total // 3
            def step(self, action):
                global step_total
                step_total += 1
                *result, info = super().step(action)
                return *result, info | {"step_total": step_total}
        """
    )
    Path("tests").symlink_to(Path(__file__).parents[1])
    preset = write_preset("my_env:Global", "a2c", n_envs=2, steps=200, run={"eval_interval": 50})
    run_cli_command("train", preset, "--name", "global")
    run_cli_command("resume", "global", "--set", "run.total_steps=300")
    run = RunStore().find("global")
    episodes = read_untimed_history(run)
    assert run.read_state().launches[-1].approximate is None
    assert episodes["info/level"][-1] == 3
    # Evaluation's steps are not counted.
    assert episodes["info/step_total"][1::2].tolist() == episodes["step"][1::2].tolist()


@pytest.mark.parametrize(
    "name", ["Curriculum", "StateDictCurriculum", "NestedCurriculum", "FrozenCurriculum"]
)
def test_evaluation_and_playback_use_the_training_level(name):
    run = train_run(get_env_id(name), "a2c", **SETTINGS)
    assert read_untimed_history(run, "evaluations")["info/level"][-2:].tolist() == [3, 3]
    with use_module_search_path([Path.cwd()]):
        for options in ({}, {"last": True}, {"baseline": "random"}):
            assert evaluate_run(run, episodes=2, **options)["metrics"]["info/level"] == 3
        changed = evaluate_run(run, episodes=2, overrides={"env.kwargs.max_episode_steps": "9"})
        assert changed["metrics"]["info/level"] == 0 and "does not inherit" in changed["warnings"][0]
        playback = Playback(run)
        playback.start_episode(PlaybackOptions())
    assert playback.resumable_env.env.unwrapped.level == 3


def test_best_policy_and_solved_status_are_reevaluated_on_level_change():
    settings = {"eval_interval": 8, "eval_episodes": 1, "final_episodes": 4, "target_return": -2.9}
    run = train_until_stopped(1500, get_env_id("Curriculum"), "a2c", n_envs=8, steps=2000, run=settings)
    assert read_untimed_history(run, "evaluations")["return"][0] > -2.9
    resume_run(run)
    state = run.read_state()
    assert state.solved_at_step is None and state.best_eval_return <= -6
    # A policy from an easier level would have kept its return.
    assert state.best_eval_step > 8 * 3 * 3 * 7


@pytest.mark.parametrize(("overrides", "origin"), [({"env.n_envs": 3}, "latest"), ({"run.seed": 5}, "best")])
def test_fork_continues_at_the_parents_level(overrides, origin):
    parent = train_run(get_env_id("Curriculum"), "a2c", **SETTINGS)
    Path("tests").symlink_to(Path(__file__).parents[1])
    fork, lock = asyncio.run(
        create_fork(parent, RunStore(), {**overrides, "run.total_steps": 330}, origin, None, None)
    )
    lock.close()
    resume_run(fork)
    episodes = read_untimed_history(fork)
    assert set(episodes["info/level"][episodes["step"] > fork.read_record().parent.step]) == {3}


def test_unsavable_episode_state_resumes_in_a_subprocess_without_a_warning(write_module):
    write_module(
        """
        from fractions import Fraction
        from gymnasium.envs.classic_control import CartPoleEnv

        class Traffic(CartPoleEnv):
            def reset(self, **options):
                self.positions = []
                return super().reset(**options)

            def step(self, action):
                self.positions.append(Fraction(action))
                return super().step(action)
        """
    )
    settings = {"n_envs": 1, "steps": 4, "processes": 1, "run": {"eval_interval": 1, "eval_episodes": 1}}
    state = train_with_interruptions([2], "my_env:Traffic", "a2c", **settings).read_state()
    assert (state.status, state.warnings) == ("finished", {})
