"""Resolves `run.device = "auto"`."""

import itertools

from rltui.config.algorithms import ALGORITHMS, get_base_algorithm
from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.launch.gpus import list_visible_gpus, read_free_memory
from rltui.launch.resources import is_gpu_reserved

# Weight count * batch size. Below this, a gradient step takes under about 1 ms on one CPU core. The low GPU
# speedup at that size is estimated from transfer latency; measure it with benchmarks.speed.gpu.
MIN_GPU_MULTIPLICATIONS_PER_BATCH = 10_000_000
# For the CUDA context, cuDNN's workspaces and the graphs of a CNN.
MIN_FREE_GPU_BYTES = 2 * 2**30
# The multiplications of the Atari CNN for each value in its input.
_MULTIPLICATIONS_PER_PIXEL = 330


def select_device(config: Config, env: EnvInfo, group_core_count: int | None = None) -> str:
    """Return the device for `config` on this machine. Checking its GPUs takes seconds.

    A GPU trains one run of a group at a time, so a group is assigned GPUs only if they outperform
    `group_core_count` runs in parallel.
    """
    if config.run.device != "auto":
        return config.run.device
    speedup = _estimate_gpu_speedup(config, env)
    # NVML responds at once, so a machine without a GPU never waits for torch.
    if speedup <= 1 or not read_free_memory():
        return "cpu"
    gpus = list_visible_gpus()
    free_bytes_by_index = {
        index: gpu.free_bytes
        for index, gpu in enumerate(gpus)
        # A MIG instance, or a GPU that shares the host's memory, reports 0.
        if gpu.is_usable and not 0 < gpu.free_bytes < MIN_FREE_GPU_BYTES
    }
    if speedup * len(free_bytes_by_index) <= (group_core_count or 0):
        return "cpu"
    index = max(
        free_bytes_by_index,
        key=lambda index: (not is_gpu_reserved(gpus[index].uuid), free_bytes_by_index[index]),
    )
    return f"cuda:{index}" if index and not group_core_count else "cuda"


def describe_auto_device(config: Config, env: EnvInfo) -> str:
    """Explain what `auto` selects for `config`, without checking the GPUs."""
    if config.agent.algorithm not in ALGORITHMS:
        return "auto is the CPU for a custom agent, which may not support a GPU."
    if _estimate_gpu_speedup(config, env) <= 1:
        return "auto is the CPU: this network and batch are too small to gain from a GPU."
    return (
        f"auto is a GPU, if one is usable, because of the {'images' if env.has_images else 'network size'}."
    )


def count_weights(config: Config, env: EnvInfo) -> int:
    """Return the number of weights in the hidden layers of the largest network."""
    agent = config.agent
    lstm_size: int = getattr(agent, "lstm_hidden_size", 0) if get_base_algorithm(agent) else 0
    return 4 * lstm_size * (env.features + lstm_size) + max(
        sum(
            a * b for a, b in itertools.pairwise([lstm_size or env.features, *agent.get_layer_sizes(network)])
        )
        for network in ("pi", "vf")
    )


def _estimate_gpu_speedup(config: Config, env: EnvInfo) -> float:
    """Return roughly how many times faster a GPU is than one core, or 0 for a custom agent."""
    agent = config.agent
    if agent.algorithm not in ALGORITHMS:
        return 0
    batch_size: int = getattr(agent, "batch_size", None) or config.env.n_envs * getattr(agent, "n_steps", 1)
    multiplication_count = (
        count_weights(config, env) + _MULTIPLICATIONS_PER_PIXEL * env.observation_bytes * env.has_images
    )
    return max(multiplication_count * batch_size / MIN_GPU_MULTIPLICATIONS_PER_BATCH, 2 * env.has_images)
