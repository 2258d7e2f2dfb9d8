"""One Stable-Baselines3 run."""

import ast
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.peers.evaluation_protocol import PeerEvaluator
from benchmarks.peers.greedy import EpisodeRunner, GreedyPolicy
from benchmarks.peers.memory import read_peak_rss_bytes
from benchmarks.peers.worker import run_job


class RunEnded(Exception):
    pass


class EvaluationCallback(BaseCallback):
    def __init__(self, peer_evaluator: PeerEvaluator, snapshot_policy: Callable) -> None:
        super().__init__()
        self.peer_evaluator, self.snapshot_policy = peer_evaluator, snapshot_policy

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        """Evaluate directly after an update, so the policy is current and is never evaluated twice."""
        if self.peer_evaluator.should_stop(
            self.model.num_timesteps, lambda: self.snapshot_policy(self.model)
        ):
            raise RunEnded

    _on_training_end = _on_rollout_start


def convert_expression(node: ast.expr) -> object:
    """Return the value of a literal, of `dict(...)` or of a class such as `nn.ReLU`."""
    match node:
        case ast.Call(ast.Name("dict"), [], keywords):
            return {keyword.arg: convert_expression(keyword.value) for keyword in keywords}
        case ast.Attribute(ast.Name("nn"), class_name):
            return getattr(torch.nn, class_name)
    return ast.literal_eval(node)


def build_model(job: dict, library: ModuleType = sb3):
    """Return the model and its step budget, from settings in RL Zoo's notation."""
    settings = dict(job["settings"])
    budget, n_envs = int(settings.pop("n_timesteps")), settings.pop("n_envs", 1)
    envs = make_vec_env(lambda: gym.make(job["env"], disable_env_checker=True), n_envs, job["seed"])
    if settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
    for name, value in settings.items():
        if isinstance(value, str) and value.startswith("lin_"):
            settings[name] = LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
        elif isinstance(value, str) and value.startswith("dict("):
            settings[name] = convert_expression(ast.parse(value, mode="eval").body)
    if noise_type := settings.pop("noise_type", None):
        noise_class = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}[
            noise_type
        ]
        shape = envs.action_space.shape
        settings["action_noise"] = noise_class(np.zeros(shape), np.full(shape, settings.pop("noise_std")))
    if settings["policy"] == "MlpLstmPolicy":
        # Imported only here, so that it adds nothing to the start-up time of other runs.
        from sb3_contrib import RecurrentPPO

        model_class = RecurrentPPO
    else:
        model_class = getattr(library, job["algorithm"].upper())
    return model_class(env=envs, seed=job["seed"], device=job.get("device", "cpu"), **settings), budget


def snapshot_policy(model) -> GreedyPolicy:
    policy = model.policy
    if isinstance(model, sb3.DQN):
        modules = policy.q_net.q_net
    elif isinstance(model, sb3.SAC):
        modules = [*policy.actor.latent_pi, *policy.actor.mu.modules()]
    elif isinstance(model, sb3.TD3):
        modules = policy.actor.mu
    else:
        modules = [*policy.mlp_extractor.policy_net, policy.action_net]
    layers = [
        (module.weight.detach().numpy().T.copy(), module.bias.detach().numpy().copy())
        for module in modules
        if isinstance(module, torch.nn.Linear)
    ]
    greedy_policy = GreedyPolicy(
        layers, policy.activation_fn.__name__.lower(), is_squashed=policy.squash_output
    )
    return attach_env_transforms(greedy_policy, model)


def attach_env_transforms(greedy_policy: GreedyPolicy, model) -> GreedyPolicy:
    """Give `greedy_policy` the observation normalizer and the action bounds of `model`."""
    if envs := model.get_vec_normalize_env():
        greedy_policy.normalizer = (
            envs.obs_rms.mean.copy(),
            np.sqrt(envs.obs_rms.var + envs.epsilon),
            envs.clip_obs,
        )
    if isinstance(model.action_space, gym.spaces.Box):
        greedy_policy.bounds = model.action_space.low, model.action_space.high
    return greedy_policy


def train_until_solved(
    job: dict, library: ModuleType = sb3, snapshot_policy: Callable = snapshot_policy
) -> dict:
    model, budget = build_model(job, library)
    peer_evaluator = PeerEvaluator(job, budget, EpisodeRunner(job["env"], job["seed"]))
    with suppress(RunEnded):
        model.learn(budget, EvaluationCallback(peer_evaluator, snapshot_policy))
    return peer_evaluator.finish_run()


def time_training(model, budget: int, synchronize: Callable[[], object]) -> dict:
    """`synchronize` blocks until every asynchronously dispatched update has finished."""
    start_time = time.monotonic()
    model.learn(budget)
    synchronize()
    seconds = time.monotonic() - start_time
    return {"steps": model.num_timesteps, "training": seconds, "memory": read_peak_rss_bytes()}


def measure_speed(job: dict) -> dict:
    model, budget = build_model(job)
    result = time_training(model, budget, torch.get_device_module(model.device).synchronize)
    networks = [model.actor, model.critic] if hasattr(model, "critic") else [model.policy]
    optimizer_state = {
        weights: state for network in networks for weights, state in network.optimizer.state.items()
    }
    # nn.LSTM adds two bias vectors, which are equivalent to rltui's one.
    redundant_count = sum(bias.numel() for name, bias in model.policy.named_parameters() if "bias_hh" in name)
    return result | {
        "gradient_steps": int(max(state["step"] for state in optimizer_state.values())),
        "parameters": sum(parameter.numel() for parameter in optimizer_state) - redundant_count,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_job(solve=train_until_solved, speed=measure_speed)
