import numpy as np
import pytest

from rltui.checkpoints.io import read_sections
from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.sync import SyncEnvBatch
from rltui.evaluation.episodes import evaluate_policy
from tests.support.helpers import (
    ALL_ALGORITHMS,
    FunctionPolicy,
    assert_same_training,
    get_toy_env_id,
    make_agent,
    read_untimed_history,
    train_run,
)


def test_evaluation_episodes_do_not_depend_on_env_count():
    def get_episode_lengths(size):
        env_batch = SyncEnvBatch(
            EnvFactory(EnvSettings(id=get_toy_env_id("RandomLengthEnv"))), range(size), 0, None, 0
        )
        result = evaluate_policy(env_batch, FunctionPolicy(lambda rows: np.zeros(len(rows), int)), range(60))
        return [episode.length for episode in result.episodes]

    assert get_episode_lengths(1) == get_episode_lengths(7) == get_episode_lengths(100)
    assert set(get_episode_lengths(7)) == {1, 30}


def test_evaluation_clears_the_recurrent_state_between_episodes():
    env = get_toy_env_id("RandomWalkEnv")
    agent, collector = make_agent(env, "a2c", kwargs={"continuous": True}, lstm_hidden_size=8)
    agent.optimizer.weights.normal_(std=0.3)
    together = evaluate_policy(collector.env_batch, agent.policy, range(20))
    for seed, episode in enumerate(together.episodes):
        [alone] = evaluate_policy(collector.env_batch, agent.policy, [seed]).episodes
        assert episode.metrics == pytest.approx(alone.metrics, abs=1e-3)


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_evaluating_never_changes_training(algorithm):
    rarely_evaluated, often_evaluated = (
        train_run(get_toy_env_id("GlobalRngWalkEnv"), algorithm, steps=600, run={"eval_interval": n})
        for n in (999, 50)
    )
    assert len(read_untimed_history(often_evaluated, "evaluations")["step"]) == 12
    assert_same_training(rarely_evaluated, often_evaluated)


def test_best_policy_is_saved_and_reported_on_held_out_episodes():
    run = train_run(
        get_toy_env_id("NoisyRewardEnv"),
        "a2c",
        kwargs={"mean": 0},
        run={"eval_interval": 20, "final_episodes": 400},
    )
    state, evaluations = run.read_state(), read_untimed_history(run, "evaluations")
    best_index = evaluations["return"].argmax()
    assert read_sections(run.best_policy_path, "policy")["policy"]["step"] == evaluations["step"][best_index]
    assert state.best_eval_step == evaluations["step"][best_index]
    assert evaluations["return"][best_index] > 0.4
    assert state.best_is_fresh and abs(state.best_eval_return) < 0.15


def test_policy_just_below_target_fails_solve_check():
    # Of 200 evaluations, several reach the target over 100 episodes.
    run = train_run(
        get_toy_env_id("NoisyRewardEnv"),
        "a2c",
        kwargs={"mean": 0.86},
        run={"eval_interval": 5, "target_return": 1},
    )
    assert (read_untimed_history(run, "evaluations")["return"] >= 1).sum() > 30
    assert run.read_state().solved_at_step is None


def test_only_marginal_solve_check_runs_confirmation_episodes():
    def count_solve_check_episodes(mean):
        run = train_run(
            get_toy_env_id("NoisyRewardEnv"),
            "a2c",
            kwargs={"mean": mean},
            run={"eval_interval": 20, "target_return": 1, "stop_at_target": True},
        )
        assert run.read_state().solved_at_step == run.read_state().steps < 1000
        return read_sections(run.checkpoint_path, "judge")["judge"]["best_episodes"]

    assert (count_solve_check_episodes(1.05), count_solve_check_episodes(2)) == (500, 100)


def test_solved_run_continues_and_keeps_solving_policy_as_best():
    run = train_run(
        get_toy_env_id("CueMatchEnv"), "a2c", steps=400, run={"eval_interval": 100, "target_return": 1}
    )
    state = run.read_state()
    assert (state.steps, state.solved_at_step, state.best_eval_step, state.best_eval_return) == (
        400,
        100,
        100,
        1,
    )
