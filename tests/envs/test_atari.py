"""A bare Atari id, on the real emulator."""

import re
from pathlib import Path

import numpy as np
import pytest

import rltui
from rltui.checkpoints.io import read_sections
from rltui.config.presets import load_preset
from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.info_collection import collect_env_info
from rltui.envs.vector.backends import create_env_batch, create_evaluation_env_batch
from rltui.evaluation.command import evaluate_run
from rltui.evaluation.episodes import evaluate_policy
from rltui.sweeps.parser import load_sweep
from rltui.sweeps.spec import build_arm_config
from rltui.training.collector import Collector
from tests.support.forks import fork_and_train
from tests.support.helpers import FunctionPolicy, train_run, train_with_interruptions

ROOT = Path(__file__).parents[2]


def make_factory(game, **settings):
    return EnvFactory(EnvSettings(id=f"ALE/{game}-v5", **settings))


def select_by_checksum(rows):
    return rows.sum(1, dtype=np.int64) % 4


class ChecksumAgent:
    act = staticmethod(select_by_checksum)

    def get_active_envs(self):
        return None


def collect_steps(game, step_count, **settings):
    collector = Collector(
        create_env_batch(make_factory(game, **settings), 2, seed=0, max_episode_steps=None), 0
    )
    collector.start_episodes(0)
    return [collector.step(ChecksumAgent()) for _ in range(step_count)]


def test_only_a_bare_id_is_preprocessed():
    info = collect_env_info(make_factory("Pong"))
    assert (info.observation_space, info.frame_count, info.episode_limit) == (
        "Box(0, 255, (4, 84, 84), uint8)",
        4,
        27_000,
    )
    assert make_factory("Pong").make().spec.kwargs["repeat_action_probability"] == 0.25
    for settings in ({"atari_preprocessing": False}, {"kwargs": {"frameskip": 2}}):
        assert make_factory("Pong", **settings).make().observation_space.shape == (210, 160, 3)


@pytest.mark.parametrize("name", ["reward_clipping", "life_loss_info", "num_threads", "batch_size"])
def test_kwargs_that_rltui_controls_are_rejected(name):
    with pytest.raises(rltui.InputError, match=f"env.kwargs cannot set {name} with env.atari_preprocessing"):
        make_factory("Pong", atari_preprocessing=True, kwargs={name: 1}).make()


def test_learning_gets_clipped_rewards_and_lives_but_returns_are_whole_games():
    steps = collect_steps("SpaceInvaders", 900)
    end, [game] = next((index, episodes) for index, (_, episodes) in enumerate(steps) if episodes)
    env = steps[end][0].terminated.argmax()
    rewards, terminated, times = (
        np.array([getattr(transitions, name)[env] for transitions, _ in steps[: end + 2]])
        for name in ("rewards", "terminated", "times")
    )
    assert (game.length, terminated.sum(), set(rewards)) == (end + 1, 3, {0, 1})
    # The least valuable invader gives 5 points.
    assert game.episode_return >= 5 * rewards.sum()
    assert ((times[1:] == 0) == terminated[:-1]).all()


def test_steps_do_not_depend_on_the_thread_count():
    np.testing.assert_equal(
        *([step for step, _ in collect_steps("Breakout", 200, processes=count)] for count in (1, 2))
    )


def test_batched_evaluation_equals_single_episodes_and_their_rendering():
    factory, seeds = make_factory("Breakout"), [3, 1, 4]
    batch = create_evaluation_env_batch(factory, 2, seed=0, max_episode_steps=400)
    result, env = evaluate_policy(batch, FunctionPolicy(select_by_checksum), seeds), factory.make()
    assert env.get_action_meanings() == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    for seed, episode in zip(seeds, result.episodes, strict=True):
        observation, rewards, is_done = env.reset(seed=seed)[0], [], False
        while not is_done and len(rewards) < 400:
            observation, reward, is_done, _, _ = env.step(select_by_checksum(observation.reshape(1, -1))[0])
            rewards.append(reward)
        assert (sum(rewards), len(rewards)) == episode[:2]
    assert env.render().shape == (210, 160, 3)
    # The rendering emulator has reached the same frame with the same lives.
    np.testing.assert_equal(*(view.vector_env.step(np.zeros(1, int))[4] for view in (env, env._screen_env)))


def test_dqn_stores_single_frames_resumes_and_plays_in_the_documented_env():
    agent, run_settings = (
        {"buffer_size": 200, "batch_size": 4, "train_freq": 16},
        {"eval_episode_cap": 20, "eval_episodes": 1, "final_episodes": 1},
    )
    run = train_with_interruptions(
        [40], "ALE/Pong-v5", "dqn", steps=400, n_envs=2, agent=agent, run=run_settings
    )
    assert read_sections(run.checkpoint_path, "agent")["agent"]["replay"]["observations"].shape == (
        208,
        84 * 84,
    )
    [example] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guide/atari-and-mujoco.md").read_text(), re.DOTALL
    )
    namespace = {}
    exec(example.replace('"pong-dqn-1"', repr(str(run.path))), namespace)
    assert namespace["observations"].shape == (1, 4, 84, 84)
    assert rltui.load_policy(run.path)(namespace["observations"][0]) in range(6)


def test_a_format_1_run_keeps_its_raw_frames():
    stored_config = next((ROOT / "tests/data/format-1").rglob("dqn/config.toml")).read_text()
    Path("config.toml").write_text(stored_config.replace("CartPole-v1", "ALE/Pong-v5"))
    Path("mine.toml").write_text('env.id = "ALE/Pong-v5"\nagent.algorithm = "dqn"')
    assert load_preset("config.toml").values["env.atari_preprocessing"] is False
    assert "env.atari_preprocessing" not in load_preset("mine.toml").values


def test_kwargs_added_later_keep_the_preprocessing():
    settings = {"eval_episode_cap": 5, "eval_episodes": 1, "final_episodes": 1}
    run = train_run("ALE/Pong-v5", "a2c", steps=4, n_envs=1, run=settings)
    overrides = {"env.kwargs.repeat_action_probability": "0"}
    assert evaluate_run(run, episodes=1, seed=0, overrides=overrides)["mean_length"] == 5
    assert fork_and_train(run, overrides).read_record().env.frame_count == 4


@pytest.mark.parametrize(("group_format", "expected"), [(1, False), (2, None)])
def test_a_format_1_group_keeps_its_raw_frames(group_format, expected):
    Path("sweep.toml").write_text(
        'preset = "cartpole-a2c"\nset.env.id = "ALE/Pong-v5"\ngrid.agent.gamma = [0.9, 0.5]'
    )
    sweep = load_sweep(Path("sweep.toml")).model_copy(update={"format": group_format})
    assert build_arm_config(sweep, sweep.arms[0]).env.atari_preprocessing is expected
