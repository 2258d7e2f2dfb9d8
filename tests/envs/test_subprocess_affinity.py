"""The cores on which env subprocesses run."""

import os
from contextlib import closing

import pytest

from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.backends import create_env_batch


@pytest.fixture
def two_cores():
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("Needs two cores")
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield sorted(cores)[:2]
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("process_count", [1, 2, 3])
def test_subprocesses_are_pinned_only_if_there_is_one_for_each_core(two_cores, process_count):
    factory = EnvFactory(EnvSettings(id="CartPole-v1", processes=process_count))
    with closing(create_env_batch(factory, 4, seed=0, max_episode_steps=None)) as env_batch:
        affinities = [sorted(os.sched_getaffinity(shard.process.pid)) for shard in env_batch.shards]
    assert affinities == (
        [[core] for core in two_cores] if process_count == 2 else [two_cores] * process_count
    )
    assert sorted(os.sched_getaffinity(0)) == two_cores
