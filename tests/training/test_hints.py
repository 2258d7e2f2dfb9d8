"""Triggers each hint in a real run. A benchmark checks that the presets trigger none."""

import pytest

import rltui
from rltui.runs.store import RunStore
from tests.support.forks import fork_and_train, request_agent_change
from tests.support.helpers import get_toy_env_id, resume_run, train_run, train_until_stopped

SHORT_EVALUATION = {"final_episodes": 2, "eval_episodes": 2}


def get_single_hint(run):
    [hint] = run.read_state().hints
    assert "\n" not in hint.text
    assert all(f"{key}={value}" in hint.text for key, value in hint.settings.items())
    return hint


def test_entropy_collapse_gives_hint_and_suggested_fork_learns():
    run = train_run(
        "CartPole-v1",
        "a2c",
        steps=5000,
        n_envs=8,
        agent={"learning_rate": 1, "n_steps": 16},
        run=SHORT_EVALUATION,
    )
    hint = get_single_hint(run)
    assert (hint.kind, hint.origin, hint.settings) == ("entropy", "start", {"agent.learning_rate": "0.002"})
    assert "(0.69 to 0)" in hint.text
    fork = fork_and_train(run, hint.settings)
    assert (fork.read_record().parent.origin, fork.read_state().hints) == ("start", [])
    assert fork.read_state().mean_return > 3 * run.read_state().mean_return


def test_entropy_collapse_to_optimal_policy_gives_no_hint():
    run = train_run(
        get_toy_env_id("CueMatchEnv"),
        "a2c",
        steps=1200,
        agent={"learning_rate": 0.005, "ent_coef": 0},
        run=SHORT_EVALUATION,
    )
    assert (run.read_state().mean_return, run.read_state().hints) == (1, [])


def test_q_values_out_of_bounds_give_target_network_hint():
    agent = {"target_network": "none", "n_steps": 1, "gamma": 0.95, "double_q": False}
    run = train_run("CartPole-v1", "dqn", steps=2000, agent=agent, run=SHORT_EVALUATION)
    hint = get_single_hint(run)
    assert (hint.kind, hint.settings) == ("q-values", {"agent.target_network": "polyak"})
    assert "bound them to at most 21." in hint.text


def test_critic_hint_clears_after_learning_rate_is_raised():
    settings = {"steps": 4000, "agent": {"critic_learning_rate": 0, "n_steps": 8}, "run": SHORT_EVALUATION}
    run = train_until_stopped(500, "CartPole-v1", "a2c", **settings)
    hint = get_single_hint(run)
    assert (hint.kind, hint.settings) == ("critic", {"agent.critic_learning_rate": "0.01"})
    request_agent_change(run, critic_learning_rate=0.01)
    resume_run(run)
    assert run.read_state().hints == []


def test_no_signal_hint_requires_constant_returns():
    no_signal_run = train_run("MountainCar-v0", "a2c", steps=1200, run=SHORT_EVALUATION)
    hint = get_single_hint(no_signal_run)
    assert (hint.kind, hint.origin, [*hint.settings]) == ("no-signal", None, ["agent.ent_coef"])
    assert "had a reward of -1" in hint.text
    # CartPole's reward is also constant, but its episode lengths vary.
    assert train_run("CartPole-v1", "a2c", steps=1200, run=SHORT_EVALUATION).read_state().hints == []


def test_return_drop_gives_hint_and_suggested_fork_recovers():
    settings = {"steps": 12_000, "agent": {"n_steps": 16}, "n_envs": 8}
    run_settings = {**SHORT_EVALUATION, "eval_interval": 2000, "target_return": 200, "eval_episode_cap": 150}
    run = train_until_stopped(1400, "CartPole-v1", "a2c", run=run_settings, **settings)
    assert run.read_state().hints == []
    request_agent_change(run, learning_rate=10)
    resume_run(run)
    hint = get_single_hint(run)
    assert (hint.kind, hint.origin) == ("fall", "best")
    state_at_fork = fork_and_train(run, hint.settings, hint.origin).read_state()
    assert state_at_fork.hints == []
    assert state_at_fork.mean_return > 4 * run.read_state().mean_return


def test_nan_failure_gives_divergence_hint_with_start_origin():
    with pytest.raises(rltui.TrainingError, match="not finite"):
        train_run("Pendulum-v1", "a2c", steps=400, agent={"learning_rate": 1000}, run=SHORT_EVALUATION)
    run = RunStore().list_runs().snapshots[0].run
    hint = get_single_hint(run)
    assert (hint.kind, hint.origin) == ("divergence", "start")
    assert fork_and_train(run, hint.settings).read_state().status == "finished"


def test_extreme_learning_rate_gives_hint_without_q_value_violation():
    run = train_run(
        "CartPole-v1",
        "dqn",
        steps=4000,
        n_envs=16,
        agent={"learning_rate": 0.5, "gamma": 1},
        run=SHORT_EVALUATION,
    )
    hint = get_single_hint(run)
    assert (hint.kind, hint.origin) == ("learning-rate", "start")
    assert "250 times the default" in hint.text


def test_sac_hints_name_the_critics_rate_and_the_noise_correlation():
    agent = {"critic_learning_rate": 100}
    hints = train_run("Pendulum-v1", "sac", steps=1000, agent=agent, run=SHORT_EVALUATION).read_state().hints
    assert (hints[0].kind, hints[0].settings) == ("q-values", {"agent.critic_learning_rate": "0.004"})
    run = train_run(get_toy_env_id("RandomWalkEnv"), "sac", kwargs={"step_reward": 0.0}, run=SHORT_EVALUATION)
    assert get_single_hint(run).settings == {"agent.noise_correlation": "0.95"}
