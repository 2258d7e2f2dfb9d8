"""Evaluating in the training env, for an env of which only one instance can exist."""

from collections.abc import Iterator
from contextlib import contextmanager

from rltui.agents.base import Agent
from rltui.envs.resumable import get_env_states
from rltui.envs.vector.base import EnvBatch
from rltui.envs.vector.sync import SyncEnvBatch
from rltui.training.collector import Collector
from rltui.utils.seeding import isolate_global_rng


@contextmanager
def suspend_training_episode(
    env_batch: EnvBatch | None,
    collector: Collector,
    agent: Agent,
    max_episode_steps: int | None,
    interruption: type[BaseException],
) -> Iterator[None]:
    """Free `env_batch` for episodes of at most `max_episode_steps`, and then restore it as a resume does.

    If the unfinished episode cannot be restored, a new one starts. After an exception other than
    `interruption` the run ends, and the env is not called again. Without `env_batch`, do nothing.
    """
    if env_batch is None:
        yield
        return
    assert isinstance(env_batch, SyncEnvBatch), "env.processes is rejected for such an env"
    [env] = env_batch.resumable_envs
    state, training_max_steps = collector.state_dict(), env.max_episode_steps

    def restore_episode() -> None:
        env.max_episode_steps = training_max_steps
        with isolate_global_rng(0):
            problem = collector.restore(state)
        if problem and not problem.is_episode_intact:
            agent.abandon_episodes()
            collector.start_episodes(agent.steps, get_env_states(state))

    env.max_episode_steps = max_episode_steps
    try:
        yield
    except interruption:
        restore_episode()
        raise
    restore_episode()
