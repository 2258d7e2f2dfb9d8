from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest

import rltui
from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.backends import create_env_batch, create_evaluation_env_batch
from rltui.envs.vector.sync import SyncEnvBatch
from rltui.errors import InputError
from rltui.evaluation.episodes import evaluate_policy
from rltui.launch.backends import ENVPOOL_IDS, select_backend
from tests.support.helpers import (
    FunctionPolicy,
    assert_same_run,
    resume_run,
    train_run,
    train_until_stopped,
    train_with_interruptions,
)

requires_envpool = pytest.mark.skipif(not find_spec("envpool"), reason="needs the envpool extra")


def make_env_batch(env_id, backend, size, max_steps=None):
    return create_env_batch(
        EnvFactory(EnvSettings(id=env_id, backend=backend)), size, seed=0, max_episode_steps=max_steps
    )


def test_native_backend_matches_gymnasium_for_any_env_subset():
    native, reference = (
        make_env_batch("CartPole-v1", "native", 5, max_steps=25),
        make_env_batch("CartPole-v1", "gymnasium", 5, max_steps=25),
    )
    rng, truncation_flags = np.random.default_rng(0), set()

    def reset(envs, seeds=None):
        native.reset(envs, seeds)
        reference.reset(envs, seeds)
        # The two backends sample initial states differently.
        for env in envs:
            reference.resumable_envs[env].env.unwrapped.state = native.env.state[:, env].copy()

    reset(list(range(5)), [1] * 5)
    for _ in range(400):
        envs = sorted(rng.permutation(5)[: rng.integers(1, 6)].tolist())
        actions = rng.integers(2, size=len(envs))
        actual, expected = native.step(envs, actions), reference.step(envs, actions)
        np.testing.assert_allclose(actual.observations, expected.observations, atol=1e-6)
        np.testing.assert_equal(actual[1:], expected[1:])
        truncation_flags |= {episode.reached_max_steps for episode in actual.episodes.values()}
        if actual.episodes:
            reset([envs[batch_index] for batch_index in actual.episodes])
    assert truncation_flags == {True, False}


@pytest.mark.parametrize("algorithm", ["dqn", "reinforce", "a2c"])
def test_native_backend_resumes_exactly(algorithm):
    settings = {"backend": "native", "steps": 600}
    reference_run = train_run("CartPole-v1", algorithm, **settings)
    assert_same_run(reference_run, train_with_interruptions([37, 51], "CartPole-v1", algorithm, **settings))


@pytest.mark.parametrize(
    ("settings", "backend"),
    [
        ({"n_envs": 16}, "native"),
        ({"n_envs": 4}, "gymnasium"),
        ({"n_envs": 16, "kwargs": {"max_episode_steps": 9}}, "gymnasium"),
        ({"n_envs": 16, "wrappers": ["gymnasium.wrappers:ClipReward"]}, "gymnasium"),
        ({"n_envs": 16, "id": "Acrobot-v1"}, "gymnasium"),
    ],
)
def test_auto_selects_native_only_for_many_unmodified_cartpoles(settings, backend):
    assert select_backend(EnvSettings(**{"id": "CartPole-v1", **settings})) == backend


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"env.id": "Acrobot-v1"}, "runs only CartPole"), ({"env.processes": 2}, "cannot use env.processes")],
)
def test_incompatible_backend_is_rejected(overrides, cause):
    with pytest.raises(InputError, match=cause):
        rltui.train("cartpole-a2c", {"env.backend": "native", **overrides})


@pytest.mark.parametrize(("size", "max_steps"), [(100, None), (7, None), (7, 300)])
def test_native_cartpole_evaluation_matches_sync_env_batch(size, max_steps):
    @FunctionPolicy
    def noisy_policy(rows):
        return (rows @ np.array([0.0, -0.01, 1, 0.01]) > 0.01 * np.sin(1000 * rows[:, 0])).astype(int)

    factory, seeds = EnvFactory(EnvSettings(id="CartPole-v1")), list(range(1, 41))
    batched = create_evaluation_env_batch(factory, size, seed=0, max_episode_steps=max_steps)
    assert not isinstance(batched, SyncEnvBatch)
    actual = evaluate_policy(batched, noisy_policy, seeds)
    assert actual == evaluate_policy(SyncEnvBatch(factory, range(3), 0, max_steps, 0), noisy_policy, seeds)
    assert len({episode.length for episode in actual.episodes}) > 5


@pytest.mark.parametrize(
    "settings",
    [
        {"kwargs": {"sutton_barto_reward": True}},
        {"wrappers": ["gymnasium.wrappers:TimeAwareObservation"]},
        {"id": "gymnasium.envs.classic_control.cartpole:CartPoleEnv"},
        {"id": "Acrobot-v1", "backend": "envpool"},
    ],
)
def test_other_envs_are_evaluated_with_sync_env_batch(settings):
    factory = EnvFactory(EnvSettings(**{"id": "CartPole-v1", **settings}))
    with closing(create_evaluation_env_batch(factory, 3, seed=0, max_episode_steps=None)) as env_batch:
        assert isinstance(env_batch, SyncEnvBatch) and env_batch.size == 3


@requires_envpool
@pytest.mark.parametrize("env_id", ENVPOOL_IDS)
def test_envpool_matches_gymnasium_returns_under_random_policy(env_id):
    if env_id.endswith("-v5"):
        pytest.importorskip("mujoco")

    def run_random_episodes(backend):
        env_batch, rng, results = make_env_batch(env_id, backend, 40), np.random.default_rng(0), []
        envs, actions = list(range(40)), env_batch.layout.actions
        env_batch.reset(envs, envs)
        while envs:
            shape = actions.allocate_batch(len(envs)).shape
            sampled_actions = (
                rng.uniform(-1, 1, shape) if actions.kind == "box" else rng.choice(actions.counts[0], shape)
            )
            ended = env_batch.step(envs, sampled_actions).episodes
            results += [(episode.episode_return, episode.length) for episode in ended.values()]
            envs = [env for batch_index, env in enumerate(envs) if batch_index not in ended]
        return np.array(results)

    actual, expected = run_random_episodes("envpool"), run_random_episodes("gymnasium")
    error = np.sqrt((actual.var(0) + expected.var(0)) / 40)
    assert (np.abs(actual.mean(0) - expected.mean(0)) <= 3 * error).all()


@requires_envpool
@pytest.mark.parametrize("algorithm", ["a2c", "reinforce"])
def test_envpool_run_does_not_depend_on_its_thread_count(algorithm):
    pytest.importorskip("mujoco")
    assert_same_run(*(train_run("Hopper-v5", algorithm, backend="envpool", processes=n) for n in (0, 3)))


@requires_envpool
def test_envpool_run_is_deterministic_and_warns_of_approximate_resume():
    assert_same_run(*(train_run("Acrobot-v1", "a2c", backend="envpool", steps=2400) for _ in range(2)))
    run = train_until_stopped(20, "CartPole-v1", "reinforce", backend="envpool")
    resume_run(run)
    assert run.read_state().status == "finished"
    assert "envpool cannot save" in run.read_state().warnings["approximate"]
