"""Trains Stable-Baselines3 on an RL Zoo entry for a number of steps, and reports its returns."""

import numpy as np
import torch

from benchmarks.peers.greedy import EpisodeRunner
from benchmarks.peers.sb3_worker import build_model, snapshot_policy
from benchmarks.peers.worker import run_job


def measure_returns(job: dict) -> dict:
    model, budget = build_model(job)
    model.learn(budget)
    returns, _ = EpisodeRunner(job["env"], job["seed"]).run_episodes(snapshot_policy(model), job["episodes"])
    return {
        "steps": model.num_timesteps,
        "training": float(np.mean([episode["r"] for episode in model.ep_info_buffer])),
        "greedy": float(returns.mean()),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_job(returns=measure_returns)
