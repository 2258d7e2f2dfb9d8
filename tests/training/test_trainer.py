import json
import os
import random
import re
import signal
import time
import tracemalloc

import numpy as np
import pytest
import torch

import rltui
from rltui.checkpoints.io import read_sections
from rltui.envs.factory import EnvFactory
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from tests.support import toy_envs
from tests.support.helpers import (
    ALL_ALGORITHMS,
    assert_same_run,
    get_toy_env_id,
    make_agent,
    read_untimed_history,
    run_agent_steps,
    run_cli_command,
    train_run,
    train_with_interruptions,
    write_preset,
)


@pytest.fixture
def counters(monkeypatch):
    monkeypatch.setattr(toy_envs.StepCountingEnv, "instances", [])
    return toy_envs.StepCountingEnv.instances


def get_action_space(run):
    return EnvFactory(run.read_config().env).make().action_space


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_no_transition_spans_episodes(algorithm, counters):
    batches, _ = run_agent_steps(*make_agent(get_toy_env_id("StepCountingEnv"), algorithm, n_envs=2), 300)
    for batch in batches:
        assert batch.observations[:, 0].tolist() == batch.times.tolist()
        assert batch.next_observations[:, 0].tolist() == (batch.times + 1).tolist()
        assert batch.terminated.tolist() == (batch.times + 1 == np.array([3, 5])[batch.envs]).tolist()


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_step_count_and_episode_lengths_match_env_calls(algorithm, counters):
    run = train_run(get_toy_env_id("StepCountingEnv"), algorithm, n_envs=2, steps=300)
    # One copy for the inspection, two for training, and then those for evaluation.
    assert run.read_state().steps == sum(env.step_count for env in counters[1:3])
    assert 300 <= run.read_state().steps < 302
    episodes = read_untimed_history(run)
    assert set(episodes["length"]) == {3, 5}
    assert episodes["return"].tolist() == episodes["length"].tolist()
    assert run.read_state().episodes == len(episodes["length"])


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_intervals_do_not_drift_when_not_divisible_by_n_envs(algorithm):
    intervals = {"eval_interval": 100, "keep_policy_interval": 250, "log_interval": 130}
    run = train_run(get_toy_env_id("ToyEnv"), algorithm, n_envs=7, steps=1000, run=intervals)
    assert (read_untimed_history(run, "evaluations")["step"] // 100).tolist() == list(range(1, 11))
    policy_steps = sorted(int(path.stem.removeprefix("step-")) for path in (run.path / "policies").iterdir())
    assert [step // 250 for step in policy_steps] == [1, 2, 3, 4]
    assert rltui.load_policy(run.get_periodic_policy_path(policy_steps[0]))([0]) in get_action_space(run)
    assert (read_untimed_history(run, "updates")["step"] // 130).tolist()[:8] == list(range(8))
    assert {name: getattr(run.read_config().run, name) for name in intervals} == intervals


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_the_same_seed_gives_the_same_run_and_another_does_not(algorithm):
    first, repeated, other = (
        train_run(get_toy_env_id("GlobalRngWalkEnv"), algorithm, steps=500, run={"seed": s})
        for s in (3, 3, 4)
    )
    assert_same_run(first, repeated)
    assert read_untimed_history(first)["length"].tolist() != read_untimed_history(other)["length"].tolist()


def test_python_and_the_command_line_give_the_same_run():
    preset = write_preset("CartPole-v1", "ppo", steps=2000, run={"eval_interval": 500, "seed": 5})
    cli_result = json.loads(run_cli_command("train", preset, "--json").stdout)
    assert_same_run(Run(rltui.train(preset).path), RunStore().find(cli_result["name"]))


@pytest.mark.parametrize("algorithm", ["reinforce", "a2c"])
def test_envs_in_subprocesses_give_the_same_run(algorithm, write_module, list_started_processes):
    write_module("from gymnasium.envs.classic_control import CartPoleEnv")
    assert_same_run(*(train_run("my_env:CartPoleEnv", algorithm, n_envs=5, processes=n) for n in (0, 2)))
    assert list_started_processes() == []


def test_training_restores_global_rngs_and_thread_count():
    def sample_global_state():
        return random.random(), np.random.random(), torch.rand(1).item(), torch.get_num_threads()

    def seed_rngs():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed_rngs()
    expected = sample_global_state()
    seed_rngs()
    rltui.load_policy(train_run(get_toy_env_id("GlobalRngWalkEnv"), "a2c", steps=50, run={"threads": 2}).path)
    assert sample_global_state() == expected


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_infinite_episode_respects_total_steps_and_warns_of_truncation(algorithm):
    run = train_run(
        get_toy_env_id("ToyEnv"),
        algorithm,
        kwargs={"length": -1},
        steps=1200,
        n_envs=1,
        run={"eval_episode_cap": 40},
    )
    state = run.read_state()
    assert (state.status, state.steps, state.best_eval_return) == ("finished", 1200, 40)
    assert "truncated 20 of 20 episodes at 40 steps" in state.warnings["cut"]
    assert ("episode cap" in state.warnings) == (algorithm == "reinforce")
    assert read_untimed_history(run).get("length", np.array([])).tolist() == (
        [1000] if algorithm == "reinforce" else []
    )


def test_infinite_episode_uses_bounded_memory():
    def measure_peak_memory(steps):
        tracemalloc.start()
        settings = {"agent": {"n_steps": 100}, "run": {"eval_episode_cap": 5}, "action_log_limit": 100}
        train_run(get_toy_env_id("ToyEnv"), "a2c", kwargs={"length": -1}, steps=steps, n_envs=8, **settings)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    measure_peak_memory(800)
    assert measure_peak_memory(24_000) < measure_peak_memory(2400) + 100_000


def test_numbers_in_info_become_metrics():
    run = train_run(get_toy_env_id("RandomWalkEnv"), "a2c", steps=500)
    episodes, evaluations = read_untimed_history(run), read_untimed_history(run, "evaluations")
    assert list(episodes) == ["step", "return", "length", "info/is_success", "info/where/x"] + [
        f"info/{key}/{statistic}" for key in ("is_success", "where/x") for statistic in ("sum", "mean", "max")
    ]
    assert episodes["info/is_success"].tolist() == (abs(episodes["info/where/x"]) <= 2.5).tolist()
    assert 0 <= evaluations["info/is_success"][0] <= 1


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_non_finite_number_fails_the_run_and_the_last_checkpoint_stays(algorithm, field):
    with pytest.raises(rltui.TrainingError):
        train_run(get_toy_env_id("NonFiniteEnv"), algorithm, kwargs={"field": field, "step": 123}, n_envs=1)
    [snapshot] = RunStore().list_runs().snapshots
    assert snapshot.state.status == "failed"
    assert re.match(rf"At step 123: The env's {field} (is inf|contains NaN)", snapshot.state.error)
    assert (
        read_sections(snapshot.run.checkpoint_path, "agent")["agent"]["steps"]
        == snapshot.state.checkpoint_step
        < 123
    )


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_a_non_finite_loss_fails_the_run(algorithm):
    with pytest.raises(rltui.TrainingError):
        train_run(
            get_toy_env_id("RandomWalkEnv"),
            algorithm,
            kwargs={"step_reward": 1e30},
            agent={"reward_scale": 1e30},
        )
    [snapshot] = RunStore().list_runs().snapshots
    assert re.match(r"At step \d+: The loss is not finite: .*loss is (nan|inf)", snapshot.state.error)
    assert rltui.load_policy(snapshot.run.path)([0, 0]) in get_action_space(snapshot.run)


def test_ctrl_c_saves_and_then_interrupts_the_caller(monkeypatch):
    def compute_reward(env, action):
        if env.t == 50:
            os.kill(os.getpid(), signal.SIGINT)
        return 1.0

    monkeypatch.setattr(toy_envs.ToyEnv, "compute_reward", compute_reward)
    with pytest.raises(KeyboardInterrupt):
        train_run(get_toy_env_id("ToyEnv"), "a2c", kwargs={"length": -1}, n_envs=1)
    state = RunStore().list_runs().snapshots[0].state
    assert (state.status, state.steps, state.checkpoint_step) == ("stopped", 51, 51)


def test_unseeded_env_resumes_exactly_and_is_evaluated_on_same_task():
    run = train_with_interruptions([200], get_toy_env_id("UnseededEnv"), "a2c", n_envs=1, steps=400)
    assert_same_run(run, train_run(get_toy_env_id("UnseededEnv"), "a2c", n_envs=1, steps=400))
    step_rewards = [
        (rows["return"] / rows["length"])[0]
        for rows in (read_untimed_history(run), read_untimed_history(run, "evaluations"))
    ]
    assert step_rewards[0] == pytest.approx(step_rewards[1])


def test_time_profile_attributes_waiting_to_the_activity_that_waits(monkeypatch):
    monkeypatch.setattr(toy_envs.ToyEnv, "compute_reward", lambda *_: time.sleep(0.01) or 1.0)
    state = train_run(get_toy_env_id("ToyEnv"), "a2c", steps=100, run={"final_episodes": 20}).read_state()
    profile = state.time_profile
    assert profile.env >= 1 and profile.evaluation >= 0.3 and profile.acting > 0 < profile.learning
    assert profile.env + profile.acting + profile.learning + profile.evaluation <= state.seconds + 0.01
    assert 0 < profile.cpu < state.seconds - 1


def test_cpu_time_includes_env_subprocesses(write_module):
    write_module(
        """
        import time
        from gymnasium.envs.classic_control import CartPoleEnv

        class BusyEnv(CartPoleEnv):
            def step(self, action):
                end_time = time.process_time() + 0.02
                while time.process_time() < end_time:
                    pass
                return *super().step(action)[:3], True, {}
        """
    )
    settings = {"eval_episodes": 1, "final_episodes": 1}
    run = train_run("my_env:BusyEnv", "a2c", steps=40, n_envs=1, processes=1, run=settings)
    assert run.read_state().time_profile.cpu >= 40 * 0.02
