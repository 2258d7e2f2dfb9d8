"""A subclass of a built-in algorithm works like the built-in one."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rltui
from rltui.checkpoints.io import read_sections
from rltui.envs.user_modules import use_module_search_path
from rltui.export.onnx import export_onnx
from rltui.playback.policy_inspector import PolicyInspector
from tests.support.forks import fork_and_train
from tests.support.helpers import (
    FREQUENT_UPDATE_SETTINGS,
    assert_same_training,
    get_action_wrappers,
    read_untimed_history,
    train_run,
    train_until_stopped,
    train_with_interruptions,
)

CLASS_NAMES = {
    "dqn": "DQN",
    "reinforce": "Reinforce",
    "actor-critic": "QActorCritic",
    "a2c": "A2C",
    "ppo": "PPO",
    "sac": "SAC",
    "td3": "TD3",
}
SUBCLASS_SOURCE = """
    import numpy as np
    import rltui

    class Plain(rltui.{0}):
        pass

    class Penalized(rltui.{0}):
        def get_penalized_weights(self):
            return (self.critic if isinstance(self, (rltui.SAC, rltui.TD3)) else self.policy).parameters()

        def compute_loss(self, batch):
            penalty = sum(weights.square().sum() for weights in self.get_penalized_weights())
            self.metrics.record(penalty=penalty)
            return super().compute_loss(batch) + 0.01 * penalty

    class Captured(Penalized):
        capture = True

    class Counting(Captured):
        batches = []

        def compute_loss(self, batch):
            self.batches.append(batch)
            self.metrics.record(call_count=self.tensor(np.array(float(len(self.batches)))))
            return super().compute_loss(batch)
"""


def get_settings(algorithm):
    run = {"eval_interval": 200, "eval_episodes": 2, "final_episodes": 2, "log_interval": 1}
    wrappers = get_action_wrappers(algorithm)
    return {"steps": 600, "agent": FREQUENT_UPDATE_SETTINGS[algorithm], "run": run, "wrappers": wrappers}


@pytest.mark.parametrize("algorithm", CLASS_NAMES)
def test_subclass_trains_and_resumes(algorithm, write_module):
    write_module(SUBCLASS_SOURCE.format(CLASS_NAMES[algorithm]), "mine")
    settings = get_settings(algorithm)
    builtin, plain, penalized = (
        train_run("CartPole-v1", name, **settings) for name in (algorithm, "mine:Plain", "mine:Penalized")
    )
    assert_same_training(plain, builtin)
    updates = read_untimed_history(penalized, "updates")
    assert updates["penalty"][-1] < updates["penalty"][0]

    assert_same_training(
        train_with_interruptions([50], "CartPole-v1", "mine:Captured", **settings), penalized
    )


@pytest.mark.parametrize(("algorithm", "component"), [("dqn", "replay"), ("ppo", "critic")])
def test_fork_of_subclass_inherits_what_the_builtin_does(algorithm, component, write_module):
    write_module(SUBCLASS_SOURCE.format(CLASS_NAMES[algorithm]), "mine")
    parent = train_until_stopped(50, "CartPole-v1", "mine:Penalized", **get_settings(algorithm))
    child = fork_and_train(parent, {"agent.gamma": 0.9}, poll_count=0)
    assert {component, "optimiser", "reward scale"} <= {*child.read_record().parent.carried}
    states = [read_sections(run.checkpoint_path, "agent")["agent"][component] for run in (child, parent)]
    key = "observations" if algorithm == "dqn" else "layers.2.weight"
    assert states[1][key].any()
    np.testing.assert_equal(states[0][key], states[1][key])


def test_subclass_runs_eagerly_unless_its_own_body_opts_in(write_module):
    write_module(SUBCLASS_SOURCE.format("DQN"), "mine")
    run = train_run("CartPole-v1", "mine:Counting", **get_settings("dqn"))
    call_counts = read_untimed_history(run, "updates")["call_count"]
    assert call_counts.tolist() == list(range(1, len(call_counts) + 1)) and len(call_counts) > 100


def test_documented_subclass_trains_exports_and_shows_its_values(write_module, workdir):
    write_module((Path(__file__).parents[2] / "docs/examples/l2_ppo.py").read_text(), "l2_ppo")
    run = train_run("CartPole-v1", "l2_ppo:L2PPO", **get_settings("ppo"))
    assert read_untimed_history(run, "updates")["l2_norm"].min() > 0

    observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    export_onnx(run, workdir / "policy.onnx", last=True)
    [actions] = onnxruntime.InferenceSession(workdir / "policy.onnx").run(None, {"observation": observations})
    assert actions.tolist() == list(map(rltui.load_policy(run.path, last=True), observations))
    with use_module_search_path([workdir]):
        output = PolicyInspector(run.checkpoint_path).compute_output(
            observations[:1], np.zeros((1, 0)), actions[:1]
        )
    assert output.value > 0


def test_subclass_of_dqn_rejects_continuous_actions(write_module):
    write_module(SUBCLASS_SOURCE.format("DQN"), "mine")
    with pytest.raises(rltui.InputError, match="DQN needs discrete actions"):
        train_run("Pendulum-v1", "mine:Plain")
