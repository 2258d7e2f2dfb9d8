"""The user's own `VectorEnv`, in every autoreset mode."""

import numpy as np
import pytest

import rltui
from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.backends import create_env_batch
from rltui.evaluation.command import evaluate_run
from rltui.evaluation.episodes import evaluate_policy
from tests.support.helpers import (
    FunctionPolicy,
    get_toy_env_id,
    read_untimed_history,
    train_run,
    train_with_interruptions,
)

TOY_ID, ARRAY_ID = (f"tests.support.vector_envs:{name}" for name in ("ToyVectorEnv", "ArrayCueEnv"))
MODES = ["NextStep", "SameStep", "Disabled"]


def make_batch(env_id, kwargs, size=3, max_steps=None, **settings):
    factory = EnvFactory(EnvSettings(id=env_id, kwargs=kwargs, **settings))
    return create_env_batch(factory, size, seed=0, max_episode_steps=max_steps)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "kwargs", "action_mask", "max_steps"),
    [
        ("RandomWalkEnv", {"limit": 6}, False, None),
        ("RandomWalkEnv", {"continuous": True}, False, 4),
        ("RecallEnv", {"view": "dict"}, False, None),
        ("ImageWalkEnv", {"limit": 4}, False, None),
        ("ActionMaskEnv", {}, True, None),
    ],
)
def test_steps_equal_those_of_separate_envs(mode, name, kwargs, action_mask, max_steps):
    options = {"max_steps": max_steps, "action_mask": action_mask}
    batches = (
        make_batch(TOY_ID, {"name": name, "mode": mode, **kwargs}, **options),
        make_batch(get_toy_env_id(name), kwargs, **options),
    )
    layout, rng, envs, episode_count = batches[1].layout, np.random.default_rng(0), [0, 1, 2], 0
    # SyncVectorEnv seeds its sub-envs with consecutive numbers.
    actual_rows, rows = (batch.reset(envs, [7, 8, 9]) for batch in batches)
    np.testing.assert_equal(actual_rows, rows)
    for _ in range(40):
        actions = layout.actions.allocate_batch(3)
        actions.flat = (
            layout.observations.get_action_masks(rows).argmax(1) if action_mask else rng.integers(2, size=3)
        )
        actual, expected = (batch.step(envs, actions) for batch in batches)
        np.testing.assert_equal(actual, expected)
        rows, episode_count = expected.observations, episode_count + len(expected.episodes)
        if ended_indices := list(expected.episodes):
            actual_rows, rows[ended_indices] = (batch.reset(ended_indices) for batch in batches)
            np.testing.assert_equal(actual_rows, rows[ended_indices])
    assert episode_count > 10


@pytest.mark.filterwarnings("ignore:.*missing AutoresetMode")
@pytest.mark.parametrize("mode", MODES)
def test_env_that_declares_no_mode_gives_true_final_observations(mode):
    kwargs, results = {"name": "RandomWalkEnv", "mode": mode, "limit": 1}, []
    for env_id in ("tests.support.vector_envs:UndeclaredModeEnv", TOY_ID):
        batch, env = make_batch(env_id, kwargs), EnvFactory(EnvSettings(id=env_id, kwargs=kwargs)).make()
        batch.reset([0, 1, 2], [7, 8, 9])
        env.reset(seed=7)
        results.append((batch.step([0, 1, 2], np.zeros(3, int)), env.step(0)))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("name", "error_class", "message"),
    [
        ("FixedSizeEnv", rltui.InputError, "was constructed with num_envs=1, but its num_envs is 2"),
        ("ColumnRewardEnv", rltui.TrainingError, r"rewards of shape \(4,\), not \(4, 1\)"),
    ],
)
def test_wrong_batch_shape_is_named(name, error_class, message):
    with pytest.raises(error_class, match=message):
        train_run(f"tests.support.vector_envs:{name}", "a2c")


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_completes_every_episode_and_repeats(mode):
    batch = make_batch(TOY_ID, {"name": "RandomLengthEnv", "mode": mode})
    policy = FunctionPolicy(lambda rows: np.zeros(len(rows), int))
    first, second = (evaluate_policy(batch, policy, range(1, 21)) for _ in range(2))
    assert first == second and set(first.returns) == {1, 30}
    assert first.returns == [episode.length for episode in first.episodes]


@pytest.mark.parametrize(("name", "best_return"), [("ActionMaskEnv", 6), ("MixedActionEnv", -1)])
def test_masks_and_nested_actions_train(name, best_return):
    is_masked = name == "ActionMaskEnv"
    run = train_run(
        TOY_ID, "ppo", kwargs={"name": name, "mode": "SameStep"}, action_mask=is_masked, steps=1500
    )
    assert run.read_state().best_eval_return >= best_return


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_array_env_trains_resumes_and_evaluates(algorithm):
    run = train_with_interruptions([100], ARRAY_ID, algorithm, steps=2000)
    assert "a vector env cannot be saved" in run.read_state().warnings["approximate"]
    assert run.read_record().env.code and read_untimed_history(run)["length"].max() == 5
    assert evaluate_run(run, episodes=7, seed=0)["mean"] == 5
    assert evaluate_run(run, episodes=50, seed=0, baseline="random")["mean"] < 2


def test_next_step_env_without_partial_resets_is_an_error():
    with pytest.raises(rltui.TrainingError, match=r'ignores options\["reset_mask"\]'):
        train_run(ARRAY_ID, "a2c", kwargs={"mode": "NextStep"})


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("reinforce", {}, "Set env.n_envs to 1"),
        ("a2c", {"processes": 2}, "Set env.processes to 0"),
        ("a2c", {"wrappers": ["gymnasium.wrappers:ClipReward"]}, "takes no wrappers"),
        ("a2c", {"atari_preprocessing": True}, 'needs an id such as "ALE/Pong-v5"'),
    ],
)
def test_unsupported_settings_are_rejected(algorithm, settings, message):
    with pytest.raises(rltui.InputError, match=message):
        train_run(ARRAY_ID, algorithm, **settings)


def test_reinforce_trains_on_one_sub_env():
    assert train_run(ARRAY_ID, "reinforce", n_envs=1, steps=600).read_state().updates > 5
