"""Searches on an env whose return is determined by the searched setting."""

import signal
import statistics
import sys
from pathlib import Path

import pytest

from rltui.config.draft import ConfigDraft
from rltui.config.presets import find_preset
from rltui.launch.backends import select_backend
from rltui.runs.models import RunState
from rltui.runs.store import RunStore
from rltui.sweeps.objective import Objective
from rltui.sweeps.store import find_group


def test_search_prunes_trials_and_winner_is_evaluated_on_held_out_seeds_and_saved(
    limit_cores, run_cli, write_sweep
):
    # One core keeps a trial's second seed queued while pruning is decided on its first.
    limit_cores(1)
    sweep = write_sweep("""
        seeds = [0, 1]
        [set]
        run.total_steps = 100
        run.eval_interval = 10
        run.eval_episodes = 1
        env.kwargs = { step_reward = 0 }
        [search]
        trials = 9
        final_seeds = 3
        [ranges]
        env.kwargs.base_reward = { low = 0.0, high = 10.0 }
        agent.ent_coef = { low = 0, high = 1 }
        agent.net_arch = [[8], [8, 8]]
    """)
    result = run_cli("sweep", sweep)
    assert result.exit_code == 0, result.stderr
    snapshot = find_group(RunStore(), "study-1").read_snapshot()
    *trials, winner = snapshot.arms
    base_rewards = {arm.label: arm.settings["env.kwargs.base_reward"] for arm in snapshot.arms}
    pruned = [arm for arm in trials if arm.is_pruned]
    assert len(trials) == 9 and pruned and snapshot.done_run_count == snapshot.total_run_count == 21
    assert any(run_snapshot.state.steps < 100 for arm in pruned for run_snapshot in arm.run_snapshots)
    assert all(0 < arm.settings["agent.ent_coef"] < 1 for arm in trials[:4])

    assert base_rewards[winner.source_trial_label] == base_rewards["winner"] == max(base_rewards.values())
    assert [
        (run_snapshot.record.seed, run_snapshot.state.status) for run_snapshot in winner.run_snapshots
    ] == [(n, "finished") for n in (2, 3, 4)]
    assert winner.objective_value == statistics.fmean(
        run_snapshot.state.best_eval_return for run_snapshot in winner.run_snapshots
    )
    assert f"Winner: {winner.source_trial_label}" in result.stdout and "3 held-out seeds" in result.stdout

    assert run_cli("save", "study-1", "tuned").exit_code == 0
    saved, trained = ConfigDraft.open("tuned").to_config(), winner.members[0].run.read_config()
    # The preset keeps env.backend and env.action_mask as "auto", which the run has resolved.
    saved = saved.replace_settings("env", backend=select_backend(saved.env), action_mask=False)
    assert (saved.agent, saved.env) == (trained.agent, trained.env)
    assert "# One episode." in find_preset("tuned").read_text()


def test_killed_search_resumes_after_failed_trial_and_minimizes_metric(
    limit_cores, start_detached_group, run_cli, write_sweep, wait_until, list_started_processes
):
    limit_cores(1)
    # The second trial fails, and later ones block until the file "unblock" exists.
    count = "len(list(pathlib.Path('../runs').glob('*.s0')))"
    fault = f"n = {count}; assert n != 2; self.block_at_step = 0 if n > 2 else 999"
    sweep = write_sweep(f"""
        seeds = 1
        objective = "info/cost"
        goal = "minimize"
        [set]
        run.total_steps = 20
        env.kwargs.fault = "{fault}"
        [search]
        trials = 6
        final_seeds = 1
        prune = false
        [ranges]
        env.kwargs.base_reward = {{ low = 0.0, high = 10.0 }}
    """)
    group = start_detached_group("sweep", sweep)
    wait_until(
        lambda: len(arms := group.read_snapshot().arms) == 3 and arms[2].members[0].status == "running"
    )
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for process in list_started_processes():
            process.send_signal(signal_number)
    interrupted_snapshot = wait_until(
        lambda: (snapshot := group.read_snapshot()).status == "interrupted" and snapshot
    )
    assert "no winner yet" in run_cli("save", group.name, "early").assert_input_error()

    Path("unblock").touch()
    assert run_cli("resume", group.name).exit_code == 0
    *trials, winner = group.read_snapshot().arms
    assert [arm.members for arm in trials[:2]] == [arm.members for arm in interrupted_snapshot.arms[:2]]
    assert [arm.record.outcome for arm in trials] == ["scored", "failed", *["scored"] * 4]
    base_rewards = [arm.settings["env.kwargs.base_reward"] for arm in trials]
    assert len(set(base_rewards)) == 6
    assert winner.objective_value == pytest.approx(
        min(abs(base_reward - 3) for base_reward in [base_rewards[0], *base_rewards[2:]])
    )


def test_resume_retries_trials_if_all_failed(run_cli, write_sweep):
    sweep = write_sweep("""
        seeds = 1
        set.env.kwargs.fault = "open('data').close()"
        search = { trials = 2, final_seeds = 1 }
        ranges.env.kwargs.step_reward = [1, 2]
    """)
    result = run_cli("sweep", sweep)
    assert result.exit_code == 1 and "no winner" in result.stderr and "FileNotFoundError" in result.stderr
    Path("data").touch()
    assert run_cli("resume", "study-1", "--json").json["counts"] == {"finished": 3}


def test_unreported_metric_ends_search_early(run_cli, write_sweep):
    result = run_cli(
        "sweep", write_sweep('seeds = 1\nobjective = "info/cots"\n[ranges]\nenv.kwargs.step_reward = [1, 2]')
    )
    assert result.exit_code == 1 and "info/cots, but the env reports info/cost" in result.stderr
    assert len(find_group(RunStore(), "study-1").read_snapshot().arms) <= 6


def test_missing_optuna_error_includes_install_command(run_cli, write_sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    message = run_cli("sweep", write_sweep("[ranges]\nenv.kwargs.step_reward = [1, 2]")).assert_input_error()
    assert "pip install" in message and "[optuna]" in message


@pytest.mark.parametrize(("name", "solved", "unsolved"), [("steps", 400, 2000), ("seconds", 1.5, 8)])
def test_objective_of_unsolved_run_is_twice_its_duration(name, solved, unsolved):
    state, objective = (
        RunState(status="finished", steps=1000, seconds=4),
        Objective(name=name, maximize=False),
    )
    assert objective.compute_value(None, state) == unsolved
    state.solved_at_step, state.solved_at_seconds = 400, 1.5
    assert objective.compute_value(None, state) == solved
    state.status = "stopped"
    assert objective.compute_value(None, state) is None
