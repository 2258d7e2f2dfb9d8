import asyncio
import shutil

import numpy as np
import pytest

from rltui.checkpoints.io import read_sections
from rltui.forks.create import find_parent_run, plan_fork
from rltui.launch.config_changes import ForkRequiredError
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from tests.support.forks import fork_and_train
from tests.support.helpers import (
    ALL_ALGORITHMS,
    assert_same_run,
    read_untimed_history,
    resume_run,
    train_run,
    train_until_stopped,
)

SHORT_RUN_SETTINGS = {"steps": 600, "run": {"eval_interval": 150, "eval_episodes": 2, "final_episodes": 2}}


def train_partial_run(algorithm, env="CartPole-v1", **settings):
    run = train_until_stopped(120, env, algorithm, **SHORT_RUN_SETTINGS, **settings)
    assert 150 < run.read_state().steps < 600
    return run


def read_agent_state(run, path=None):
    return read_sections(path or run.checkpoint_path, "agent")["agent"]


def read_files(run):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in run.path.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_fork_without_overrides_equals_resumed_parent(algorithm):
    parent = train_partial_run(algorithm)
    before, step = read_files(parent), parent.read_state().steps
    fork = fork_and_train(parent)
    assert read_files(parent) == before
    assert (fork.read_record().parent.step, find_parent_run(fork.read_snapshot())) == (step, parent)
    assert not fork.parent_checkpoint_path.exists()
    assert [path.name for path in RunStore().path.glob(".*")] == [".places"]
    resume_run(parent)
    assert_same_run(fork, parent)


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("dqn", {"env.n_envs": 3, "agent.target_network": "none"}),
        ("reinforce", {"env.n_envs": 7, "agent.baseline": "moving-average"}),
        ("actor-critic", {"run.seed": 5, "agent.optimizer": "rmsprop"}),
        ("dqn", {"agent.prioritized_replay": True}),
        ("sac", {"agent.gamma": 0.9}),
        ("td3", {"env.n_envs": 3}),
        ("reinforce", {"agent.algorithm": "a2c"}),
        ("a2c", {"agent.algorithm": "ppo", "agent.n_steps": 8}),
        ("ppo", {"agent.algorithm": "reinforce", "agent.n_episodes": 2}),
    ],
)
def test_fork_with_overrides_inherits_policy_and_history(algorithm, overrides):
    parent = train_partial_run(algorithm, agent={"net_arch": [16]})
    fork = fork_and_train(parent, overrides, poll_count=0)
    np.testing.assert_equal(read_agent_state(fork)["policy"], read_agent_state(parent)["policy"])
    np.testing.assert_equal(read_untimed_history(fork), read_untimed_history(parent))
    resume_run(fork)
    state = fork.read_state()
    assert (state.status, state.updates > parent.read_state().updates) == ("finished", True)
    assert {change.step for change in state.changes} == {parent.read_state().steps}


def test_fork_of_sac_inherits_its_critics_and_entropy_coefficient():
    parent = train_partial_run("sac")
    fork = fork_and_train(parent, {"agent.gamma": 0.9}, poll_count=0)
    assert {"critic", "replay"} <= {*fork.read_record().parent.carried}
    for key in ("critic", "target_critic", "log_alpha", "alpha_optimizer"):
        np.testing.assert_equal(read_agent_state(fork)[key], read_agent_state(parent)[key])


def test_recurrent_policy_forks_only_to_an_algorithm_with_an_lstm():
    parent = train_partial_run("a2c", agent={"lstm_hidden_size": 8})
    fork = fork_and_train(parent, {"agent.algorithm": "ppo"}, poll_count=0)
    np.testing.assert_equal(read_agent_state(fork)["policy"], read_agent_state(parent)["policy"])
    with pytest.raises(ForkRequiredError, match="reinforce cannot use the weights of a2c"):
        fork_and_train(parent, {"agent.algorithm": "reinforce"})


def test_fork_with_different_backend_starts_new_episodes():
    parent = train_until_stopped(20, "CartPole-v1", "a2c", n_envs=16, **SHORT_RUN_SETTINGS)
    assert parent.read_config().env.backend == "native"
    fork = fork_and_train(parent, {"env.kwargs.max_episode_steps": 50, "env.n_envs": 2})
    assert (fork.read_config().env.backend, fork.read_state().status) == ("gymnasium", "finished")
    [dropped] = fork_and_train(parent, {"env.backend": "gymnasium"}).read_record().parent.left
    assert dropped == "unfinished episodes (env.backend changed)"


def test_added_target_network_is_initialized_from_policy():
    parent = train_partial_run("dqn", agent={"target_network": "none"})
    fork = read_agent_state(fork_and_train(parent, {"agent.target_network": "polyak"}, poll_count=0))
    np.testing.assert_equal(fork["target"], fork["policy"])
    np.testing.assert_equal(fork["optimizer"], read_agent_state(parent)["optimizer"])


@pytest.mark.parametrize("size", [40, 1000])
def test_resized_replay_buffer_keeps_newest_transitions(size):
    parent = train_partial_run("dqn", agent={"buffer_size": 100})
    old, new = (
        read_agent_state(parent)["replay"],
        read_agent_state(fork_and_train(parent, {"agent.buffer_size": size}, poll_count=0))["replay"],
    )
    kept_count = min(size, 100)
    assert new["added"] == kept_count
    for column in ("observations", "actions", "terminated"):
        newest = old[column].take(range(old["added"] - kept_count, old["added"]), axis=0, mode="wrap")
        np.testing.assert_equal(new[column][:kept_count], newest)


def test_changed_env_code_or_kwargs_drops_replay_buffer_and_best_policy(write_module):
    source = "from gymnasium.envs.classic_control import CartPoleEnv as Pole\n"
    write_module(source)
    parent = train_partial_run("dqn", "my_env:Pole")
    kwargs_fork = fork_and_train(parent, {"env.kwargs.sutton_barto_reward": "true"}, poll_count=0)
    write_module(source + "EDITED = True\n")
    code_fork = fork_and_train(parent, poll_count=0)
    for fork, reason in ((kwargs_fork, "env.kwargs changed"), (code_fork, "env code changed")):
        [dropped] = fork.read_record().parent.left
        assert "replay" in dropped and reason in dropped
        assert read_agent_state(fork)["replay"]["added"] == 0
        assert fork.read_state().best_eval_return is None and not fork.best_policy_path.exists()
        np.testing.assert_equal(read_agent_state(fork)["policy"], read_agent_state(parent)["policy"])
    assert "code differs" in code_fork.read_state().warnings["env code"]


@pytest.mark.parametrize("algorithm", ["dqn", "a2c"])
def test_fork_from_best_inherits_its_networks_and_truncated_history(algorithm):
    parent = train_run("CartPole-v1", algorithm, **SHORT_RUN_SETTINGS)
    step = parent.read_state().best_eval_step
    fork = fork_and_train(parent, {"run.total_steps": 900}, "best", poll_count=0)
    best = read_agent_state(parent, parent.best_policy_path)
    assert "replay" not in best
    for part in ("policy", "optimizer", "target" if algorithm == "dqn" else "critic"):
        np.testing.assert_equal(read_agent_state(fork)[part], best[part])
    steps = read_untimed_history(parent)["step"]
    assert read_untimed_history(fork)["step"].tolist() == steps[steps <= step].tolist()
    assert fork.read_state().steps == step
    # A fork keeps the inherited best checkpoint until it finds a better policy.
    assert fork_and_train(fork, origin="best").read_state().status == "finished"


def test_fork_of_finished_run_extends_total_steps_and_offsets_schedule():
    parent = train_run("CartPole-v1", "a2c", **SHORT_RUN_SETTINGS)
    fork = fork_and_train(parent, {"agent.learning_rate": "0.01 to 0.004"})
    assert fork.read_state().steps == 1200
    values = fork.read_config().to_flat_dict()
    assert values["agent.learning_rate"] == "0.01 to 0.004 over 600 steps from step 600"
    assert (values["agent.critic_learning_rate"], values["run.schedule_steps"]) == ("0.01 to 0.001", 600)


def test_incompatible_weights_are_rejected_and_fork_from_start_equals_new_run():
    parent = train_partial_run("a2c")
    for overrides in ({"agent.net_arch": "8"}, {"agent.algorithm": "dqn"}, {"env.id": "Acrobot-v1"}):
        with pytest.raises(ForkRequiredError, match="weights") as raised:
            asyncio.run(plan_fork(parent, RunStore(), overrides))
        assert raised.value.origin == "start"
    assert RunStore().list_names() == [parent.name]
    fork = fork_and_train(parent, {"agent.net_arch": "8", "run.total_steps": 400}, "start")
    assert_same_run(
        fork, train_run("CartPole-v1", "a2c", agent={"net_arch": [8]}, **SHORT_RUN_SETTINGS | {"steps": 400})
    )


def test_fork_of_read_only_external_parent_resumes_after_parent_is_deleted(tmp_path):
    parent = Run(train_partial_run("a2c").path.rename(tmp_path / "theirs"))
    paths = [parent.path, *parent.path.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    fork = fork_and_train(parent, poll_count=5)
    assert all(path.stat().st_mode & 0o200 for path in fork.path.rglob("*"))
    for path in paths:
        path.chmod(0o700)
    shutil.rmtree(parent.path)
    resume_run(fork)
    assert (fork.read_state().status, find_parent_run(fork.read_snapshot())) == ("finished", None)


def test_fork_stops_at_target_unless_it_inherits_solved_status():
    settings = SHORT_RUN_SETTINGS | {
        "run": SHORT_RUN_SETTINGS["run"] | {"target_return": 5, "stop_at_target": True}
    }
    parent = train_run("CartPole-v1", "a2c", **settings)
    assert parent.read_state().solved_at_step
    for overrides, expected in (
        ({"run.target_return": 5}, False),
        ({"env.kwargs.max_episode_steps": 50}, True),
    ):
        assert asyncio.run(plan_fork(parent, RunStore(), overrides)).config.run.stop_at_target == expected


def test_fork_from_start_resolves_auto_values_for_env_without_threshold():
    settings = SHORT_RUN_SETTINGS | {
        "run": SHORT_RUN_SETTINGS["run"] | {"target_return": -1, "stop_at_target": True}
    }
    parent = train_until_stopped(0, "Pendulum-v1", "a2c", **settings)
    run = asyncio.run(plan_fork(parent, RunStore(), {"run.total_steps": 9000}, "start")).config.run
    assert (run.schedule_steps, run.target_return) == (9000, -1)


def test_fork_does_not_copy_symlink_targets_outside_parent(tmp_path):
    parent, private = train_partial_run("a2c"), tmp_path / "private"
    private.mkdir()
    (private / "key").write_text("secret\n")
    (parent.path / "code").symlink_to(private)
    parent.get_history_path("updates").unlink()
    parent.get_history_path("updates").symlink_to(private / "key")
    fork = fork_and_train(parent, poll_count=0)
    assert [path for path, (contents, _) in read_files(fork).items() if b"secret" in contents] == []
