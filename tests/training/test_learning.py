"""Every algorithm on every kind of space, through the whole loop and a loaded policy."""

import gymnasium as gym
import numpy as np
import pytest

import rltui
from rltui.checkpoints.io import read_sections
from tests.support import toy_envs
from tests.support.helpers import (
    ALL_ALGORITHMS,
    DISCRETE_ALGORITHMS,
    POLICY_GRADIENT_ALGORITHMS,
    TWIN_CRITIC_ALGORITHMS,
    assert_same_training,
    get_toy_env_id,
    read_untimed_history,
    train_run,
)


def collect_greedy_rewards(run, env):
    policy, rewards = rltui.load_policy(run.path), []
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        rewards.append(np.sum(env.step(policy(observation))[1]))
    return np.array(rewards)


@pytest.mark.parametrize("algorithm", DISCRETE_ALGORITHMS)
def test_the_builtin_preset_solves_cartpole(algorithm):
    run = rltui.train(f"cartpole-{algorithm}", {"run.stop_at_target": True, "run.seed": 1})
    assert run.solved_at_step == run.steps
    env, policy = gym.make("CartPole-v1"), rltui.load_policy(run)
    steps = 0
    for seed in range(5):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, _, terminated, truncated, _ = env.step(policy(observation))
            steps, done = steps + 1, terminated or truncated
    assert steps / 5 > 400


@pytest.mark.parametrize("algorithm", TWIN_CRITIC_ALGORITHMS)
def test_the_builtin_preset_solves_pendulum(algorithm):
    run = rltui.train(f"pendulum-{algorithm}", {"run.stop_at_target": True, "run.seed": 1})
    assert run.solved_at_step == run.steps


@pytest.mark.parametrize("kind", ["nested-dict", "image-in-dict"])
@pytest.mark.parametrize("algorithm", TWIN_CRITIC_ALGORITHMS)
def test_twin_critics_learn_with_nested_and_image_observations(algorithm, kind):
    run = train_run(
        get_toy_env_id("ObservationSpaceEnv"), algorithm, kwargs={"kind": kind}, steps=1600, n_envs=8
    )
    env = toy_envs.ContinuousActions(toy_envs.ObservationSpaceEnv(kind))
    assert collect_greedy_rewards(run, env).min() == 1


@pytest.mark.parametrize("algorithm", ["reinforce", "actor-critic", "ppo", "sac"])
def test_policy_and_value_networks_have_separate_sizes(algorithm):
    agent = {"net_arch": {"pi": [5], "vf": [7, 9]}, "activation_fn": "gelu"}
    run = train_run("CartPole-v1", algorithm, steps=200, agent=agent)
    snapshot = read_sections(run.checkpoint_path, "policy")["policy"]
    for network, expected in (("state", [5]), ("critic", [7, 9])):
        biases = [values for name, values in sorted(snapshot[network].items()) if name.endswith("bias")]
        assert [values.shape[-1] for values in biases[:-1]] == expected


@pytest.mark.parametrize("kind", toy_envs.OBSERVATION_CASES)
@pytest.mark.parametrize("algorithm", DISCRETE_ALGORITHMS)
def test_learns_with_each_observation_space(algorithm, kind):
    steps, agent = 640, {"learning_rate": 0.005}
    if kind == "bytes-around-image":
        # Two informative bits among 256 uninformative features need more steps and a lower learning rate.
        steps, agent = 2560, {}
    run = train_run(
        get_toy_env_id("ObservationSpaceEnv"),
        algorithm,
        kwargs={"kind": kind},
        steps=steps,
        n_envs=8,
        agent=agent,
    )
    assert collect_greedy_rewards(run, toy_envs.ObservationSpaceEnv(kind)).min() == 1


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [
        ("dqn", "offset"),
        *((name, "uneven-box") for name in TWIN_CRITIC_ALGORITHMS),
        *((name, kind) for name in POLICY_GRADIENT_ALGORITHMS for kind in toy_envs.ACTION_CASES),
    ],
)
def test_learns_valid_actions_in_each_action_space(algorithm, kind):
    # The env itself asserts that each action is in its space.
    is_box = kind == "uneven-box"
    run = train_run(
        get_toy_env_id("ActionSpaceEnv"),
        algorithm,
        kwargs={"kind": kind},
        steps=4000 if is_box else 1200,
        n_envs=8,
    )
    assert collect_greedy_rewards(run, toy_envs.ActionSpaceEnv(kind)).min() >= (-0.25 if is_box else 0)


@pytest.mark.parametrize("algorithm", DISCRETE_ALGORITHMS)
def test_action_masks_apply_in_training_evaluation_and_loaded_policies(algorithm):
    # The env itself asserts that no masked action is taken.
    run = train_run(get_toy_env_id("ActionMaskEnv"), algorithm, action_mask=True, steps=600)
    assert run.read_state().best_eval_return == 6
    policy = rltui.load_policy(run.path)
    assert [policy([1], mask) for mask in np.eye(3)] == [0, 1, 2]
    assert policy([1], {"action_mask": [1, 1, 0]}) == 1
    with pytest.raises(ValueError, match="needs a mask"):
        policy([1])


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_an_env_that_reuses_its_array_gives_the_same_run(algorithm):
    runs = [
        train_run(get_toy_env_id("RandomWalkEnv"), algorithm, kwargs={"reuses_array": reuses}, steps=500)
        for reuses in (False, True)
    ]
    assert_same_training(*runs)


@pytest.mark.parametrize(
    ("algorithm", "agent"),
    [
        ("dqn", {"batch_size": 1}),
        ("reinforce", {"n_episodes": 1, "normalize_advantage": True}),
        ("actor-critic", {"n_steps": 1}),
        ("a2c", {"n_steps": 1}),
        ("ppo", {"n_steps": 1}),
        ("ppo", {"n_steps": 9, "batch_size": 4}),
    ],
)
def test_a_batch_of_one_still_learns_finite_weights(algorithm, agent):
    run = train_run(get_toy_env_id("CueMatchEnv"), algorithm, n_envs=1, steps=100, agent=agent)
    weights = read_sections(run.checkpoint_path, "policy")["policy"]["state"]["network.head.layers.2.weight"]
    assert np.isfinite(weights).all() and weights.any()


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
@pytest.mark.parametrize("agent", [{}, {"reward_scale": 0.001}])
def test_recorded_returns_are_unscaled(algorithm, agent):
    run = train_run(
        get_toy_env_id("RandomWalkEnv"), algorithm, kwargs={"step_reward": 1000.0}, steps=400, agent=agent
    )
    for table in ("episodes", "evaluations"):
        rows = read_untimed_history(run, table)
        np.testing.assert_allclose(rows["return"], 1000 * rows["length"])


@pytest.mark.parametrize("algorithm", DISCRETE_ALGORITHMS)
def test_wrappers_apply_in_training_and_evaluation(algorithm):
    wrappers = [
        {"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}},
        {"path": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.25}},
    ]
    run = train_run(get_toy_env_id("ToyEnv"), algorithm, kwargs={"length": 6}, wrappers=wrappers, steps=100)
    assert {*read_untimed_history(run)["return"], *read_untimed_history(run, "evaluations")["return"]} == {
        1.5
    }
    assert rltui.load_policy(run.path)(np.zeros((3, 1))) in (0, 1)
