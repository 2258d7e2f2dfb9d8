import asyncio
import shutil

import numpy as np
import pytest

import rltui
from rltui.checkpoints.io import read_sections
from rltui.launch.local import resume_local_run
from rltui.runs import control
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from tests.support.helpers import (
    ALL_ALGORITHMS,
    POLICY_GRADIENT_ALGORITHMS,
    assert_same_run,
    assert_same_training,
    get_toy_env_id,
    read_untimed_history,
    resume_run,
    train_run,
    train_until_stopped,
    train_with_interruptions,
)

POLL_COUNTS = [21, 5, 17, 64, 40]
FREQUENT_EVALUATION = {"steps": 800, "run": {"eval_interval": 150, "eval_episodes": 3, "log_interval": 70}}
CASES = [
    *((algorithm, "CartPole-v1", {}) for algorithm in ALL_ALGORITHMS),
    *(
        (algorithm, get_toy_env_id("RandomWalkEnv"), {"kwargs": {"continuous": True}})
        for algorithm in POLICY_GRADIENT_ALGORITHMS
    ),
    (
        "dqn",
        get_toy_env_id("RandomWalkEnv"),
        {
            "kwargs": {"limit": 5},
            "agent": {"buffer_size": 50, "target_network": "periodic", "target_update_interval": 90},
        },
    ),
    ("dqn", "CartPole-v1", {"agent": {"prioritized_replay": True, "buffer_size": 150}}),
    ("ppo", get_toy_env_id("RandomWalkEnv"), {"agent": {"lstm_hidden_size": 8, "batch_size": 16}}),
    ("a2c", get_toy_env_id("MixedActionEnv"), {"agent": {"lstm_hidden_size": 8}}),
    ("sac", get_toy_env_id("RandomWalkEnv"), {"agent": {"noise_correlation": 0.9, "policy_delay": 3}}),
    ("dqn", "Taxi-v4", {"action_mask": True, "kwargs": {"max_episode_steps": 20}}),
    ("dqn", get_toy_env_id("ObservationSpaceEnv"), {"kwargs": {"kind": "image-in-dict"}, "n_envs": 16}),
    ("reinforce", "FrozenLake-v1", {"agent": {"baseline": "moving-average", "optimizer": "rmsprop"}}),
    (
        "a2c",
        "CartPole-v1",
        {"wrappers": [{"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}]},
    ),
    ("a2c", get_toy_env_id("StateDictWalkEnv"), {"action_log_limit": 0, "kwargs": {"max_episode_steps": 9}}),
]


@pytest.mark.parametrize(("algorithm", "env", "settings"), CASES)
def test_repeatedly_resumed_run_equals_uninterrupted_run(algorithm, env, settings):
    poll_counts = POLL_COUNTS[:2] if settings.get("n_envs") else POLL_COUNTS
    interrupted = train_with_interruptions(poll_counts, env, algorithm, **FREQUENT_EVALUATION, **settings)
    assert_same_run(interrupted, train_run(env, algorithm, **FREQUENT_EVALUATION, **settings))
    assert [launch.approximate for launch in interrupted.read_state().launches if launch.approximate] == []


def test_envs_in_subprocesses_resume_exactly():
    interrupted = train_with_interruptions([90], "CartPole-v1", "a2c", processes=2, **FREQUENT_EVALUATION)
    assert_same_run(interrupted, train_run("CartPole-v1", "a2c", **FREQUENT_EVALUATION))


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("PrivateRngWalkEnv", {}, "different observations or rewards"),
        ("GlobalRngWalkEnv", {}, "different observations or rewards"),
        ("RandomWalkEnv", {"action_log_limit": 1}, "env.action_log_limit"),
    ],
)
def test_unrestorable_env_resumes_approximately_with_warning(algorithm, env, settings, reason):
    run = train_with_interruptions([201], get_toy_env_id(env), algorithm, steps=1500, **settings)
    state = run.read_state()
    assert state.status == "finished"
    assert reason in state.launches[1].approximate
    assert f"step {state.launches[1].from_step:,} was approximate" in state.warnings["approximate"]
    assert (np.diff(read_untimed_history(run)["step"]) >= 0).all()


def test_resume_after_crash_rolls_back_history_and_policies(tmp_path):
    settings = {"steps": 800, "run": {**FREQUENT_EVALUATION["run"], "keep_policy_interval": 100}}
    run = train_until_stopped(30, "CartPole-v1", "a2c", **settings)
    early_checkpoint = shutil.copy(run.checkpoint_path, tmp_path)
    resume_run(run)
    assert run.best_policy_path.exists()
    # Simulate a worker that was killed while writing a history line, before its next checkpoint.
    shutil.copy(early_checkpoint, run.checkpoint_path)
    with run.get_history_path("episodes").open("a") as file:
        file.write("801,0.5,1")
    (run.path / ".checkpoint.safetensors.77.partial").write_text("half")

    resume_run(run, poll_count=0)
    assert read_untimed_history(run)["step"].max() <= run.read_state().steps < 150
    assert not run.best_policy_path.exists() and run.read_state().best_eval_return is None
    assert all(path.name == "step-100.safetensors" for path in run.path.glob("policies/*"))
    assert list(run.path.glob(".*")) == []
    resume_run(run)
    assert_same_run(run, train_run("CartPole-v1", "a2c", **settings))


def resume_to_completion(run, overrides=None):
    async def resume_and_wait():
        await resume_local_run(run, overrides)
        return await control.wait_for_state(run, lambda state: False, timeout=100)

    return asyncio.run(resume_and_wait())


def test_extended_run_keeps_schedules_and_equals_longer_run():
    agent = {"learning_rate": "0.002 to 0.001", "exploration_fraction": 1, "exploration_final_eps": 0.25}
    run = train_run("CartPole-v1", "dqn", steps=400, agent=agent)
    assert resume_to_completion(run, {"run.total_steps": "1e3"}).steps == 1000
    updates = read_untimed_history(run, "updates")
    assert {*updates["epsilon"][updates["step"] > 400]} == {0.25}
    assert {*updates["learning_rate"][updates["step"] > 400]} == {0.001}
    assert_same_training(
        run, train_run("CartPole-v1", "dqn", steps=1000, agent=agent, run={"schedule_steps": 400})
    )


def test_a_run_that_ended_at_its_target_can_be_extended():
    run = train_run(
        "CartPole-v1", "a2c", run={"eval_interval": 100, "target_return": 5, "stop_at_target": True}
    )
    assert run.read_state().steps == 100
    assert resume_to_completion(run, {"run.total_steps": 300}).steps == 300


@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_corrupt_checkpoint_is_rejected_and_history_is_unchanged(damage):
    run = train_until_stopped(100, "CartPole-v1", "a2c")
    before = {path: path.read_bytes() for path in (run.state_path, run.get_history_path("episodes"))}
    run.checkpoint_path.write_bytes(run.checkpoint_path.read_bytes()[:-9])
    if damage == "missing":
        run.checkpoint_path.unlink()
    with pytest.raises(rltui.InputError, match=r"checkpoint.safetensors is (corrupt|missing)"):
        resume_to_completion(run)
    assert {path: path.read_bytes() for path in before} == before


def test_moved_run_resumes_from_another_directory_with_its_code_copy(monkeypatch, write_module, tmp_path):
    source = write_module("from gymnasium.envs.classic_control import CartPoleEnv as Pole")
    reference_run = train_run("my_env:Pole", "a2c")
    run = train_until_stopped(100, "my_env:Pole", "a2c")
    moved = Run(run.path.rename(tmp_path / "elsewhere"))
    source.unlink()
    monkeypatch.chdir(tmp_path)
    assert resume_to_completion(moved).warnings == {}
    assert_same_run(moved, reference_run)


def test_code_copy_does_not_shadow_importable_package(monkeypatch, tmp_path):
    package = tmp_path / "checkout" / "my_package"
    package.mkdir(parents=True)
    (package / "limit.txt").write_text("9")
    (package / "__init__.py").write_text(
        "from pathlib import Path\n"
        "from gymnasium.envs.classic_control import CartPoleEnv as Pole\n"
        "LIMIT = Path(__file__).with_name('limit.txt').read_text()\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    run = train_until_stopped(100, "my_package:Pole", "a2c")
    assert resume_to_completion(run).status == "finished"


def test_resume_uses_edited_env_code_and_warns(monkeypatch, write_module, tmp_path):
    source = """
        from gymnasium.envs.classic_control import CartPoleEnv
        from reward import REWARD
        class Pole(CartPoleEnv):
            def step(self, action):
                observation, _, *rest = super().step(action)
                return observation, REWARD, *rest
    """
    write_module(source)
    write_module("REWARD = 1", "reward")
    run = train_until_stopped(100, "my_env:Pole", "a2c")
    write_module("REWARD = 7", "reward")
    monkeypatch.chdir(tmp_path)
    state = resume_to_completion(run)
    assert "code differs" in state.warnings["env code"]
    assert read_untimed_history(run)["return"][-1] == 7 * read_untimed_history(run)["length"][-1]
    copies = [(run.get_code_path(launch.code.hash) / "reward.py").read_text() for launch in state.launches]
    assert copies == ["REWARD = 1", "REWARD = 7"]


def test_gpu_run_loads_on_cpu_and_resumes_with_device_override():
    run = train_until_stopped(100, "CartPole-v1", "a2c")
    run.config_path.write_text(run.read_config().replace_settings("run", device="cuda:99").to_toml())
    assert rltui.load_policy(run.path)([0, 0, 0, 0]) in (0, 1)
    with pytest.raises(rltui.InputError, match=r"Set run\.device=cpu"):
        resume_to_completion(run)
    assert resume_to_completion(run, {"run.device": "cpu"}).status == "finished"


def test_checkpoints_hold_no_pickle_and_only_the_latest_and_best_are_kept():
    run = train_run("CartPole-v1", "dqn", run={"checkpoint_seconds": 0.001, "eval_interval": 100})
    assert sorted(path.name for path in run.path.rglob("*.safetensors")) == [
        "best.safetensors",
        "checkpoint.safetensors",
    ]
    assert read_sections(run.checkpoint_path, "agent")["agent"]["replay"]["added"] == 1000
    assert RunStore().list_runs().snapshots[0].state.launches[0].versions.keys() >= {
        "python",
        "rltui",
        "torch",
        "gymnasium",
    }
