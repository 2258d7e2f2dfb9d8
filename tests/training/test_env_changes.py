"""Evaluation results and experience are discarded when the task changes."""

import asyncio
import shutil
from pathlib import Path

import pytest

import rltui
from rltui.checkpoints.io import read_sections
from rltui.config.draft import ConfigDraft
from rltui.config.presets import load_preset
from rltui.envs.source_snapshot import compute_fingerprint
from rltui.forks.components import ForkComponent
from rltui.forks.create import plan_fork
from rltui.launch.local import resume_local_run
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from tests.support.helpers import assert_same_run, resume_run, train_run, train_until_stopped
from tests.support.workers import wait_for_run_end

ENV_SOURCE = """
    import gymnasium as gym
    from rewards import REWARDS, THRESHOLD

    class Bandit(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def __init__(self, scale=1):
            self.scale = scale

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, self.scale * REWARDS[action], True, False, {}

    gym.registry.pop("Bandit-v0", None)
    gym.register("Bandit-v0", entry_point=Bandit, reward_threshold=THRESHOLD)
"""
SETTINGS = {"steps": 3000, "run": {"eval_interval": 200, "eval_episodes": 2}}
STORED_RUNS_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1"


@pytest.fixture
def write_rewards(write_module):
    write_module(ENV_SOURCE)
    return lambda rewards, threshold=9: write_module(
        f"REWARDS, THRESHOLD = {rewards}, {threshold}", "rewards"
    )


@pytest.fixture
def solved_run(write_rewards):
    write_rewards((0, 10))
    run = train_until_stopped(200, "my_env:Bandit-v0", "dqn", **SETTINGS)
    assert run.read_state().best_eval_return == 10 and run.read_state().solved_at_step
    return run


def test_edited_reward_resets_best_solved_and_replay(solved_run, write_rewards):
    run, before = solved_run, solved_run.read_state()
    write_rewards((1, 0))
    # The reset must hold through a second interruption.
    resume_run(run, poll_count=30)
    resume_run(run)
    state = run.read_state()
    assert (state.best_eval_return, state.solved_at_step, rltui.load_policy(run.path)(0)) == (1, None, 0)
    assert rltui.load_policy(run.get_periodic_policy_path(before.best_eval_step))(0) == 1
    replay = read_sections(run.checkpoint_path, "agent")["agent"]["replay"]
    assert (replay["added"], replay["rewards"].max()) == (state.steps - before.steps, 1)
    assert ForkComponent.BEST_POLICY in asyncio.run(plan_fork(run, RunStore(), {})).parent.carried


def test_reset_is_repeated_if_its_checkpoint_was_never_written(solved_run, write_rewards):
    checkpoint = solved_run.checkpoint_path.read_bytes()
    write_rewards((1, 0))
    resume_run(solved_run, poll_count=0)
    solved_run.checkpoint_path.write_bytes(checkpoint)
    resume_run(solved_run)
    assert solved_run.read_state().best_eval_return == 1


def test_edited_data_file_causes_reevaluation_of_best_policy(write_rewards, write_module):
    write_module(ENV_SOURCE.replace("REWARDS[action]", 'int(open("rewards.txt").read().split()[action])'))
    write_rewards(())
    Path("rewards.txt").write_text("0 10")
    run = train_until_stopped(200, "my_env:Bandit-v0", "dqn", **SETTINGS)
    assert run.read_state().best_eval_return == 10
    Path("rewards.txt").write_text("5 -100")
    resume_run(run)
    assert (run.read_state().best_eval_return, run.read_state().solved_at_step) == (5, None)


def test_edited_config_file_resets_evaluation_results(solved_run):
    text = solved_run.config_path.read_text()
    solved_run.config_path.write_text(text.replace("\nkwargs = {}", "\nkwargs = { scale = -1 }"))
    resume_run(solved_run)
    state = solved_run.read_state()
    assert (state.best_eval_return, state.solved_at_step) == (0, None)
    assert "env.kwargs changed" in state.warnings["task"]


def test_edited_threshold_is_resolved_again_on_resume(solved_run, write_rewards):
    write_rewards((0, 10), threshold=11)
    asyncio.run(resume_local_run(solved_run))
    state = wait_for_run_end(solved_run)
    assert (state.status, state.target_return, state.solved_at_step) == ("finished", 11, None)


def test_comment_and_formatting_edits_are_not_a_task_change(solved_run):
    Path("rewards.py").write_text('"""Rewards."""\n\n# By action.\nREWARDS, THRESHOLD = (\n 0,\n 10,\n), 9\n')
    assert ForkComponent.REPLAY_BUFFER in asyncio.run(plan_fork(solved_run, RunStore(), {})).parent.carried
    resume_run(solved_run)
    assert solved_run.read_state().warnings == {}
    assert_same_run(solved_run, train_run("my_env:Bandit-v0", "dqn", **SETTINGS))


@pytest.mark.parametrize("edited", [b"x = 1.0", b"x = '1'", b"y = 1", b"x = 1\nx += 1", b"x = ("])
def test_fingerprint_changes_with_semantic_edits(edited):
    assert compute_fingerprint({"a.py": edited}) != compute_fingerprint({"a.py": b"x = 1"})


def test_config_of_a_run_is_resolved_again_for_another_env():
    parent = train_run("Acrobot-v1", "reinforce", steps=16)
    overrides = {"env.id": "CartPole-v0", "run.total_steps": 1000}
    config = Run(rltui.train(parent.config_path, overrides).path).read_config()
    assert (config.run.target_return, config.run.eval_episode_cap, config.agent.episode_cap) == (
        195,
        200,
        200,
    )
    assert (config.run.schedule_steps, config.run.log_interval) == (1000, 2)


@pytest.mark.parametrize("source", ["current", "format-1"])
def test_hand_edited_env_id_does_not_keep_the_old_target(source):
    if source == "current":
        path = shutil.copy(train_run("CartPole-v1", "a2c", steps=16, n_envs=8).config_path, "mine.toml")
    else:
        path = shutil.copytree(STORED_RUNS_DIRECTORY / "dqn", Path("dqn")) / "config.toml"
    Path(path).write_text(Path(path).read_text().replace("CartPole-v1", "Acrobot-v1"))
    assert rltui.train(path, {"run.total_steps": 16, "env.backend": "auto"}).target_return == -100


def test_explicit_target_of_a_run_holds_only_for_its_env():
    run = train_run("Pendulum-v1", "a2c", steps=16, run={"target_return": -200})
    assert ConfigDraft.open(run.config_path).to_config().run.target_return == -200
    assert ConfigDraft.open(run.config_path, {"env.id": "CartPole-v1"}).to_config().run.target_return is None
    plan = asyncio.run(plan_fork(run, RunStore(), {"env.id": "CartPole-v1"}, "start"))
    assert plan.config.run.target_return == 475


def test_config_of_an_extended_run_keeps_its_schedule():
    run = train_run("CartPole-v1", "a2c", steps=1000)
    asyncio.run(resume_local_run(run, {"run.total_steps": 2000}))
    wait_for_run_end(run)
    config = ConfigDraft.open(run.config_path).to_config()
    assert (config.run.schedule_steps, config.run.log_interval, config.run.target_return) == (1000, 2, None)


@pytest.mark.parametrize(("algorithm", "rewards"), [("ppo", (0, 1)), ("a2c", (-5, -2))])
def test_run_at_the_maximum_return_gets_no_hint(algorithm, rewards, write_rewards):
    write_rewards(rewards)
    state = train_run("my_env:Bandit", algorithm, steps=8000).read_state()
    assert (state.best_eval_return, state.hints) == (rewards[1], [])


def test_episode_cap_of_a_format_1_run_is_automatic():
    preset = load_preset(STORED_RUNS_DIRECTORY / "reinforce/config.toml")
    assert "agent.episode_cap" in preset.automatic_values
