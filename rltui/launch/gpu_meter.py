"""GPU utilization and memory, queried through NVML without initializing CUDA."""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple


class GpuUsage(NamedTuple):
    """Usage of the whole device by all processes. Unreported fields are None, as on a MIG instance."""

    utilization_percent: int | None
    used_bytes: int | None
    total_bytes: int | None


def read_gpu_usage(uuid: str) -> GpuUsage | None:
    """Return the usage of GPU `uuid`, or None if it is not on this host, as for a remote run."""
    import pynvml  # Deferred: runs on the CPU never need it.

    try:
        handle = _get_device_handle(uuid)
    except pynvml.NVMLError:
        return None
    utilization_percent = used_bytes = total_bytes = None
    with suppress(pynvml.NVMLError):
        utilization_percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        used_bytes, total_bytes = memory.used, memory.total
    return GpuUsage(utilization_percent, used_bytes, total_bytes)


@cache
def _get_device_handle(uuid: str) -> Any:
    """Return the NVML handle for `uuid`. NVML stays initialized, since nvmlInit can take a second."""
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)
