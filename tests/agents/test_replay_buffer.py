import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.agents.base import Transitions
from rltui.agents.replay_buffer import ReplayBuffer
from rltui.checkpoints.io import read_sections
from rltui.envs import info_collection
from rltui.envs.layout import ActionLayout, Layout, ObservationField, ObservationLayout
from tests.support.helpers import get_toy_env_id, make_agent, train_run, train_with_interruptions

LAYOUT = Layout(
    ObservationLayout([ObservationField([], "numbers", [1])]),
    ActionLayout("discrete", [], "int64", [9], [0], [], []),
)
GAMMA = 0.9


def compute_reference_transition(streams, index, n_steps):
    """Each env's steps are a plain list here."""
    time, env = divmod(index, len(streams))
    steps = streams[env][time : time + n_steps]
    steps = steps[: next((k + 1 for k, step in enumerate(steps) if step["ended"]), len(steps))]
    reward = sum(GAMMA**k * step["reward"] for k, step in enumerate(steps))
    discount = 0 if steps[-1]["terminated"] else GAMMA ** len(steps)
    return steps[0]["observation"], steps[0]["action"], reward, discount, steps[-1]["next"]


@given(st.integers(0, 10**6), st.integers(1, 20), st.integers(1, 4), st.integers(1, 5), st.integers(1, 30))
def test_replay_matches_plain_lists(seed, size, n_envs, n_steps, length):
    rng = np.random.default_rng(seed)
    replay, streams = ReplayBuffer(size, n_envs, LAYOUT), [[] for _ in range(n_envs)]
    observations = rng.random((n_envs, 1), np.float32)
    for _ in range(length):
        following, initial = rng.random((2, n_envs, 1), np.float32)
        actions, rewards, draws = rng.integers(9, size=n_envs), rng.normal(size=n_envs), rng.random(n_envs)
        terminated, ended = draws < 0.15, draws < 0.3
        envs = np.arange(n_envs)
        replay.add(
            Transitions(
                observations, actions, rewards, following, terminated, ended & ~terminated, envs, envs
            )
        )
        if rng.random() < 0.2:
            state = copy.deepcopy(replay.state_dict())
            replay = ReplayBuffer(size, n_envs, LAYOUT)
            replay.load_state_dict(state)
        if rng.random() < 0.1:
            replay.truncate_episodes()
            ended[:] = True
        names = ("observation", "action", "reward", "next", "terminated", "ended")
        for env, step in enumerate(
            zip(observations[:, 0], actions, rewards, following[:, 0], terminated, ended, strict=True)
        ):
            streams[env].append(dict(zip(names, step, strict=True)))
        observations = np.where(ended[:, None], initial, following)

    stored_indices = np.arange(length * n_envs)[-size:]
    batch = replay.gather(stored_indices, n_steps, GAMMA)
    for row, index in enumerate(stored_indices):
        expected = compute_reference_transition(streams, index, n_steps)
        columns = 5 if expected[3] else 4
        assert [column[row].item() for column in batch[:columns]] == pytest.approx(
            expected[:columns], abs=1e-5
        )
    sampled = replay.gather(replay.sample_indices(1000, rng), n_steps, GAMMA).observations
    assert set(sampled.ravel()) == set(batch.observations.ravel())
    assert len(replay.final_observations) <= replay.capacity


@pytest.mark.parametrize(("kind", "size"), [("uint8", 3), ("channels-last", 144), ("image-in-dict", 25 + 8)])
def test_bytes_stay_one_byte_each(kind, size):
    agent, _ = make_agent(get_toy_env_id("ObservationSpaceEnv"), "dqn", kwargs={"kind": kind})
    assert agent.replay_buffer.observations.rows[0].nbytes == size


@given(st.integers(0, 10**6), st.integers(1, 20), st.integers(1, 3), st.integers(2, 4), st.integers(1, 40))
def test_storing_frames_once_gives_the_same_batches(seed, size, n_envs, frame_count, length):
    rng, envs = np.random.default_rng(seed), np.arange(n_envs)
    layout = Layout(ObservationLayout([ObservationField([], "numbers", [frame_count, 2])]), LAYOUT.actions)
    reference, replay = (ReplayBuffer(size, n_envs, layout, None, count) for count in (1, frame_count))

    def sample_stacks():
        # Few values, so that unrelated stacks sometimes match.
        return rng.integers(2, size=(n_envs, 2 * frame_count)).astype(np.float32)

    observations = sample_stacks()
    for _ in range(length):
        next_observations, uniform_samples = sample_stacks(), rng.random(n_envs)
        is_stacked = rng.random(n_envs) < 0.9
        next_observations[is_stacked, :-2] = observations[is_stacked, 2:]
        flags = uniform_samples < 0.1, (uniform_samples >= 0.1) & (uniform_samples < 0.2)
        for buffer in (reference, replay):
            buffer.add(
                Transitions(observations, envs, uniform_samples, next_observations, *flags, envs, envs)
            )
        observations = np.where(uniform_samples[:, None] < 0.2, sample_stacks(), next_observations)
        if rng.random() < 0.2:
            state, replay = (
                copy.deepcopy(replay.state_dict()),
                ReplayBuffer(size, n_envs, layout, None, frame_count),
            )
            replay.load_state_dict(state)
        if rng.random() < 0.1:
            reference.truncate_episodes(), replay.truncate_episodes()
            observations = sample_stacks()
        indices = np.arange(replay.added_count)[-size:]
        np.testing.assert_equal(replay.gather(indices, 2, GAMMA), reference.gather(indices, 2, GAMMA))


def test_a_frame_stack_wrapper_is_stored_once_and_trains_the_same(monkeypatch):
    wrappers = [{"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}]
    settings = {"wrappers": wrappers, "steps": 300, "agent": {"buffer_size": 100}}
    run = train_with_interruptions([40], get_toy_env_id("ImageWalkEnv"), "dqn", **settings)
    monkeypatch.setattr(info_collection, "_count_stacked_frames", lambda *_: 1)
    agents = [
        read_sections(each_run.checkpoint_path, "agent")["agent"]
        for each_run in (run, train_run(get_toy_env_id("ImageWalkEnv"), "dqn", **settings))
    ]
    assert [agent["replay"]["observations"].shape[1] for agent in agents] == [192, 3 * 192]
    np.testing.assert_equal(*(agent["policy"] for agent in agents))
