"""The order of a GPU's training step, in which the envs step during the update, run on the CPU."""

from dataclasses import replace

import pytest
import torch

import rltui
from rltui.agents.off_policy import OffPolicyAlgorithm
from rltui.envs.vector.sync import SyncEnvBatch
from tests.support.helpers import (
    assert_same_run,
    get_toy_env_id,
    make_agent,
    train_run,
    train_with_interruptions,
)

ENV_ID = get_toy_env_id("RandomWalkEnv")


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_envs_step_during_each_update_and_the_run_resumes_exactly(algorithm, monkeypatch):
    monkeypatch.setattr(OffPolicyAlgorithm, "can_overlap_updates", True)
    calls = []

    def record_calls(owner, name, letter):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: calls.append(letter) or method(*arguments))

    record_calls(OffPolicyAlgorithm, "learn", "L")
    record_calls(SyncEnvBatch, "step", "E")
    record_calls(OffPolicyAlgorithm, "finish_update", "F")
    settings = {"steps": 200, "run": {"eval_interval": 1000, "final_episodes": 1}}
    reference = train_run(ENV_ID, algorithm, **settings)
    assert "".join(calls).count("LEF") == calls.count("L") == reference.read_state().updates > 30
    assert_same_run(reference, train_with_interruptions([20, 11], ENV_ID, algorithm, **settings))


def test_subclass_that_overrides_update_keeps_the_plain_order():
    class LoggingDQN(rltui.DQN):
        def update(self):
            return super().update()

    agent, _ = make_agent(ENV_ID, "dqn")
    assert not agent.can_overlap_updates
    agent.task = replace(agent.task, device=torch.device("cuda"))
    assert agent.can_overlap_updates
    agent.__class__ = LoggingDQN
    assert not agent.can_overlap_updates
