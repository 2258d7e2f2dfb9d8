"""Prints the package versions in the peers' venv, and the hyperparameters in the RL Zoo package."""

import json
from importlib import import_module, metadata

import yaml

PACKAGES = (
    "stable-baselines3",
    "sb3-contrib",
    "rl_zoo3",
    "sbx-rl",
    "rejax",
    "gymnax",
    "jax",
    "torch",
    "gymnasium",
    "numpy",
)


def read_zoo_settings(algorithm: str) -> dict:
    path = metadata.distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algorithm}.yml")
    return yaml.safe_load(path.read_text())


if __name__ == "__main__":
    # Warm the page cache, so that no timed run reads the libraries from disk.
    for library in ("stable_baselines3", "torch._dynamo", "sb3_contrib", "rejax", "sbx"):
        import_module(library)
    versions = {name: metadata.version(name) for name in PACKAGES}
    zoo = {algorithm: read_zoo_settings(algorithm) for algorithm in ("a2c", "ppo", "dqn", "sac", "td3")}
    print(json.dumps({"versions": versions, "zoo": zoo}))
