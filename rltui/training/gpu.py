"""CUDA device setup, and the error for a GPU that is out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rltui.config.schema import Config
from rltui.utils.formatting import format_bytes, join_alternatives


@contextmanager
def use_cuda_device(device: torch.device) -> Iterator[None]:
    """Make `device` the current CUDA device, and make cuDNN deterministic."""
    cudnn = torch.backends.cudnn
    torch.cuda.init()
    previous_flags = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = False, True
    try:
        with torch.cuda.device(device):
            yield
    finally:
        cudnn.benchmark, cudnn.deterministic = previous_flags


def describe_out_of_memory(config: Config) -> str:
    """Name the memory in use, and the settings that can reduce it on a resume."""
    usage = ""
    if torch.cuda.is_initialized():
        total_bytes = torch.cuda.get_device_properties(config.run.device).total_memory
        run_bytes = torch.cuda.max_memory_reserved(config.run.device)
        usage = f" (this run used up to {format_bytes(run_bytes)} of {format_bytes(total_bytes)})"
    values = config.to_flat_dict()
    batch_key = next((key for key in ("agent.batch_size", "agent.n_steps") if key in values), None)
    suggestions = [f"a lower {batch_key}"] if batch_key else []
    if config.run.replay_on_device and config.agent.has_replay_buffer:
        suggestions.append("run.replay_on_device=false")
    suggestions.append("run.device=cpu")
    return f"The GPU is out of memory{usage}. Free GPU memory, or use {join_alternatives(suggestions)}."
