"""`PolicyInspector` outputs, on envs whose true values are known."""

from pathlib import Path

import numpy as np
import pytest

from rltui.checkpoints.io import write_sections
from rltui.checkpoints.policy import snapshot_policy
from rltui.playback.policy_inspector import PolicyInspector
from rltui.playback.protocol import ActionEntry, select_top_actions
from tests.support.helpers import ALL_ALGORITHMS, get_toy_env_id, make_agent, run_agent_steps


def inspect_agent(agent, observation, mask=None):
    path = Path("policy.safetensors").absolute()
    write_sections(path, {"policy": snapshot_policy(agent)})
    inspector, layout = PolicyInspector(path), agent.task.layout.observations
    rows = layout.allocate_rows(1)
    layout.pack(np.float32(observation), rows[0], mask)
    states = inspector.policy.allocate_states(1)
    return inspector.compute_output(rows, states, inspector.policy.act_with_states(rows, states)[0])


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_state_value_is_in_unscaled_reward_units(algorithm):
    extra_settings = {"baseline": "learned"} if algorithm == "reinforce" else {}
    agent, collector = make_agent(
        get_toy_env_id("ToyEnv"), algorithm, reward_scale=0.25, learning_rate=0.003, **extra_settings
    )
    run_agent_steps(agent, collector, 800)
    assert inspect_agent(agent, 0).value == pytest.approx(1, abs=0.1)


def test_an_agent_without_a_critic_has_no_value():
    agent, _ = make_agent(get_toy_env_id("ToyEnv"), "reinforce", baseline="none")
    assert inspect_agent(agent, 0).value is None


@pytest.mark.parametrize("algorithm", ["dqn", "a2c"])
def test_a_masked_action_is_marked_and_never_chosen(algorithm):
    agent, _ = make_agent(get_toy_env_id("ActionMaskEnv"), algorithm, masked=True)
    for allowed in np.eye(3, dtype=bool).tolist():
        output = inspect_agent(agent, 1, allowed)
        assert [(option.allowed, option.chosen) for option in output.action_entries] == [
            (a, a) for a in allowed
        ]
        number = output.action_entries[allowed.index(True)].value
        assert number == (output.value if algorithm == "dqn" else 1)


def test_multi_discrete_labels_use_env_action_values():
    agent, _ = make_agent(get_toy_env_id("ActionSpaceEnv"), "a2c", kwargs={"kind": "multi-discrete"})
    output = inspect_agent(agent, 0)
    assert output.action == "10 -1"
    assert {option.label: option.value for option in output.action_entries} == pytest.approx(
        {
            "[0] = 10": 0.5,
            "[0] = 11": 0.5,
            "[1] = -1": 0.25,
            "[1] = 0": 0.25,
            "[1] = 1": 0.25,
            "[1] = 2": 0.25,
        }
    )


def test_box_means_and_stds_are_in_env_units():
    agent, _ = make_agent(
        get_toy_env_id("ActionSpaceEnv"),
        "a2c",
        kwargs={"kind": "uneven-box"},
        log_std_init=np.log(0.5).item(),
    )
    means_and_stds = [(option.value, option.std) for option in inspect_agent(agent, 0).action_entries]
    np.testing.assert_allclose(means_and_stds, [(0.4, 0.15), (-10, 10)], rtol=1e-5)


def test_mixed_actions_show_probabilities_and_means_by_path():
    agent, _ = make_agent(get_toy_env_id("MixedActionEnv"), "ppo", lstm_hidden_size=4)
    output = inspect_agent(agent, 0)
    assert (output.kind, output.action, output.value) == ("mixed", "0 0 -1 0 0", 0)
    labels = [entry.label for entry in select_top_actions(output.action_entries, 5)]
    assert labels == ["move.0 = -1", "move.1[0] = 0", "move.1[1] = 0", "aim[0]", "aim[1]"]


@pytest.mark.parametrize(("algorithm", "std"), [("sac", 2 * np.tanh(1)), ("td3", 0)])
def test_squashed_actions_are_in_env_units(algorithm, std):
    agent, _ = make_agent("Pendulum-v1", algorithm)
    [entry] = inspect_agent(agent, [1, 0, 0]).action_entries
    assert (entry.value, entry.std) == pytest.approx((0, std), abs=0.05)


def test_select_top_actions_keeps_chosen_and_highest_in_order():
    options = [ActionEntry(label=str(n), value=n, fraction=0, chosen=n == 1) for n in (5, 1, 2, 9, 3)]
    assert [option.label for option in select_top_actions(options, 3)] == ["5", "1", "9"]
