"""One SBX run. SBX has Stable-Baselines3's API, with the networks and updates in JAX."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import sbx
import torch

from benchmarks.peers.greedy import GreedyPolicy
from benchmarks.peers.sb3_worker import attach_env_transforms, build_model, time_training, train_until_solved
from benchmarks.peers.worker import measure_union_seconds, run_job


def get_train_states(model) -> list:
    policy = model.policy
    return [
        getattr(policy, name) for name in ("actor_state", "qf_state", "vf_state") if hasattr(policy, name)
    ]


def snapshot_policy(model) -> GreedyPolicy:
    """For networks with ReLU. The output layer follows the hidden ones, and SAC's last layer gives log σ."""
    parameters = model.policy.actor_state.params["params"]
    names = [f"Dense_{index}" for index in range(len(model.policy.net_arch_pi) + 1)]
    layers = [(np.array(parameters[name]["kernel"]), np.array(parameters[name]["bias"])) for name in names]
    return attach_env_transforms(
        GreedyPolicy(layers, "relu", is_squashed=not isinstance(model, sbx.PPO)), model
    )


def build_ppo(policy_kwargs: dict, **settings) -> sbx.PPO:
    """Replace RL Zoo's torch activation by JAX's."""
    assert policy_kwargs["activation_fn"] is torch.nn.ReLU
    return sbx.PPO(policy_kwargs=policy_kwargs | {"activation_fn": jax.nn.relu}, **settings)


def measure_speed(job: dict) -> dict:
    """SBX compiles each function at its first call, so `training` includes `compilation`."""
    model, budget = build_model(job, sbx)
    compile_intervals = []

    def record_interval(event: str, start_time: float, end_time: float, **_) -> None:
        # Tracing, lowering and XLA compilation. The intervals of nested functions overlap.
        if event.startswith("/jax/core/compile/"):
            compile_intervals.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(record_interval)
    result = time_training(model, budget, lambda: jax.block_until_ready(get_train_states(model)))
    states = get_train_states(model)
    return result | {
        "compilation": measure_union_seconds(compile_intervals),
        "gradient_steps": max(int(state.step) for state in states),
        "parameters": sum(leaf.size for state in states for leaf in jax.tree.leaves(state.params)),
    }


if __name__ == "__main__":
    # SBX uses SB3's buffers, which return torch tensors.
    torch.set_num_threads(1)
    # On one core, a dispatch thread cannot overlap with Python and only adds context switches.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    library = SimpleNamespace(PPO=build_ppo, SAC=sbx.SAC, TD3=sbx.TD3)
    run_job(
        speed=measure_speed,
        solve=partial(train_until_solved, library=library, snapshot_policy=snapshot_policy),
    )
