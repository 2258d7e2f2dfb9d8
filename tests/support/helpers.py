"""Training small runs in this process, and comparing them."""

import contextlib
import itertools
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tomlkit
import torch

import rltui
from rltui.agents.base import Task
from rltui.agents.registry import load_agent_class
from rltui.checkpoints.io import read_sections
from rltui.config.algorithms import ALGORITHMS
from rltui.config.schema import EnvSettings
from rltui.config.validation import build_config
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.sync import SyncEnvBatch
from rltui.runs.directory import DescriptorRun, Run
from rltui.runs.directory_handle import DirectoryHandle
from rltui.runs.history import read_history
from rltui.training.collector import Collector
from rltui.training.commands import CommandListener
from rltui.training.session import run_training
from rltui.training.trainer import Trainer

ALL_ALGORITHMS = list(ALGORITHMS)
POLICY_GRADIENT_ALGORITHMS = [name for name, spec in ALGORITHMS.items() if spec.required_actions is None]
TWIN_CRITIC_ALGORITHMS = ["sac", "td3"]
DISCRETE_ALGORITHMS = ["dqn", *POLICY_GRADIENT_ALGORITHMS]

# Updates early and often, so that a few hundred steps exercise everything.
FREQUENT_UPDATE_SETTINGS = {
    "dqn": {"learning_starts": 32, "batch_size": 32},
    "reinforce": {"n_episodes": 8},
    "actor-critic": {"n_steps": 4},
    "a2c": {"n_steps": 4},
    "ppo": {"n_steps": 8, "n_epochs": 2},
    "sac": {"learning_starts": 32, "batch_size": 32, "gradient_steps": 1},
    "td3": {"learning_starts": 32, "batch_size": 32, "gradient_steps": 1},
}


def get_toy_env_id(name):
    return f"tests.support.toy_envs:{name}"


def get_action_wrappers(algorithm):
    """Return the wrappers with which `algorithm` can also train on an env that has Discrete actions."""
    return [{"path": get_toy_env_id("ContinuousActions")}] if algorithm in TWIN_CRITIC_ALGORITHMS else []


def write_preset(env, algorithm, *, kwargs=None, steps=1000, n_envs=4, agent=None, run=None, **env_settings):
    path = Path("preset.toml").absolute()
    if wrappers := env_settings.get("wrappers", []) + get_action_wrappers(algorithm):
        env_settings["wrappers"] = wrappers
    document = {
        "env": {"id": env, "n_envs": n_envs, "kwargs": kwargs or {}, **env_settings},
        "agent": {"algorithm": algorithm, **FREQUENT_UPDATE_SETTINGS.get(algorithm, {}), **(agent or {})},
        "run": {"total_steps": steps, "eval_interval": 10**9, "final_episodes": 20, **(run or {})},
    }
    path.write_text(tomlkit.dumps(document))
    return path


def train_run(env, algorithm, **settings):
    return Run(rltui.train(write_preset(env, algorithm, **settings)).path)


@contextlib.contextmanager
def stop_after_polls(poll_count):
    """Request a stop after `poll_count` command polls: there is one per training or evaluation step."""
    counter, poll = itertools.count(), Trainer._poll_commands_and_write_progress

    def count_and_poll(trainer):
        if next(counter) >= poll_count:
            trainer.command_listener.request_stop()
        poll(trainer)

    with mock.patch.object(Trainer, "_poll_commands_and_write_progress", count_and_poll):
        yield


def train_until_stopped(poll_count, env, algorithm, **settings):
    with stop_after_polls(poll_count):
        return train_run(env, algorithm, **settings)


def train_with_interruptions(poll_counts, env, algorithm, **settings):
    """Stop and resume after each count in `poll_counts`, then train to the end."""
    run = train_until_stopped(poll_counts[0], env, algorithm, **settings)
    for poll_count in [*poll_counts[1:], float("inf")]:
        assert run.read_state().status == "stopped"
        resume_run(run, poll_count)
    return run


def resume_run(run, poll_count=float("inf")):
    state = run.read_stored_state()
    state.status = "running"
    run.write_state(state)
    with stop_after_polls(poll_count), contextlib.closing(DirectoryHandle(run.path)) as directory:
        pinned_run = DescriptorRun(directory.descriptor_path)
        run_training(pinned_run, CommandListener(pinned_run))


def read_untimed_history(run, table="episodes"):
    """Return the columns of `table` except `seconds`, which differs between identical runs."""
    rows = read_history(run.get_history_path(table))
    return {name: column for name, column in rows.items() if name != "seconds"}


def assert_same_training(first, second):
    assert len(read_untimed_history(first)["return"]) > 0
    np.testing.assert_equal(read_untimed_history(first), read_untimed_history(second))
    np.testing.assert_equal(*(read_sections(run.checkpoint_path, "agent") for run in (first, second)))


def assert_same_run(first, second):
    assert_same_training(first, second)
    for table in ("updates", "evaluations"):
        np.testing.assert_equal(read_untimed_history(first, table), read_untimed_history(second, table))
    np.testing.assert_equal(*(read_sections(run.best_policy_path, "policy") for run in (first, second)))
    fields = {"status", "steps", "episodes", "updates", "mean_return", "best_eval_return", "solved_at_step"}
    assert first.read_state().model_dump(include=fields) == second.read_state().model_dump(include=fields)


def make_agent(
    env,
    algorithm,
    *,
    kwargs=None,
    n_envs=4,
    steps=1000,
    masked=False,
    device="cpu",
    capture=True,
    **settings,
):
    """Return an agent and its collector, without a run directory."""
    values = {
        f"agent.{name}": value for name, value in {**FREQUENT_UPDATE_SETTINGS[algorithm], **settings}.items()
    }
    config = build_config({"env.id": env, "agent.algorithm": algorithm, **values})
    factory = EnvFactory(
        EnvSettings(id=env, kwargs=kwargs or {}, action_mask=masked, wrappers=get_action_wrappers(algorithm))
    )
    agent_class = load_agent_class(algorithm)
    collector = Collector(
        SyncEnvBatch(factory, range(n_envs), 0, agent_class.get_max_episode_steps(config.agent), 0), seed=0
    )
    collector.start_episodes(0)
    torch.manual_seed(0)
    layout = collector.env_batch.layout
    task = Task(layout, n_envs, steps, 0, torch.device(device), replay_on_device=device == "cuda")
    agent = agent_class(config.agent, task)
    if capture:
        agent.enable_capture()
    return agent, collector


class FunctionPolicy:
    """A stateless policy for `evaluate_policy`, from a function of the observation rows."""

    def __init__(self, select_actions):
        self.select_actions = select_actions

    def allocate_states(self, count):
        return np.zeros((count, 0))

    def act_with_states(self, rows, states, rng):
        return self.select_actions(rows), states


def run_agent_steps(agent, collector, steps):
    """Return every batch of transitions, and the metrics of every update."""
    batches, update_metrics = [], []
    end = agent.steps + steps
    while agent.steps < end:
        transitions, _ = collector.step(agent)
        agent.steps += len(transitions.envs)
        agent.observe(transitions)
        batches.append(transitions)
        if (metrics := agent.update()) is not None:
            update_metrics.append(metrics)
    return batches, update_metrics


def run_cli_command(*arguments, check=True, **options):
    """Run `rltui` in a subprocess."""
    argv = [sys.executable, "-P", "-m", "rltui", *map(str, arguments)]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def is_running(process):
    with contextlib.suppress(Exception):
        return process.is_running() and process.status() != "zombie"
    return False
