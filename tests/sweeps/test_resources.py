"""Allocation of cores and GPUs. NVML is mocked, so these tests need no GPU."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

import pynvml
import pytest

from rltui.config.draft import ConfigDraft
from rltui.launch.gpus import _query_cuda_devices, list_visible_gpus
from rltui.launch.resources import ResourceAllocator, count_required_cores, list_usable_cores
from rltui.processes.fork_server import ForkServer
from rltui.runs.store import RunStore
from rltui.utils import cgroups
from tests.support.mock_cuda import make_uuid, mock_nvml, mock_torch_cuda_in_device_query
from tests.support.stored_runs import CARTPOLE_INFO


def make_config(**settings):
    return ConfigDraft.open(
        "blocking", {key.replace("__", "."): value for key, value in settings.items()}
    ).to_config()


@pytest.fixture
def mock_cpus(monkeypatch, tmp_path):
    """Mock eight cores, and return a function that writes cgroup files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8, 16)))
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    cgroups.CGROUP_MEMBERSHIP_PATH.write_text("4:cpu,cpuacct:/job\n0::/user/job\n")

    def write_cgroup_files(files):
        for name, text in files.items():
            (cgroups.CGROUP_ROOT / name).parent.mkdir(parents=True, exist_ok=True)
            (cgroups.CGROUP_ROOT / name).write_text(f"{text}\n")

    return write_cgroup_files


@pytest.fixture
def mock_gpus(monkeypatch, tmp_path):
    """NVML's order is a, b, c, d, and CUDA's is c, b, a, d. torch has no kernels for d."""
    mock_nvml(monkeypatch, {"a": 10, "b": 30, "c": 20, "d": 40})
    capabilities = {"c": (9, 0), "b": (8, 9), "a": (7, 5), "d": (6, 1)}
    mock_torch_cuda_in_device_query(monkeypatch, tmp_path / "site", capabilities)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module", autouse=True)
def isolate_device_cache():
    _query_cuda_devices.cache_clear()
    yield
    _query_cuda_devices.cache_clear()


def allocate_all_gpus(directory):
    """Return the CUDA_VISIBLE_DEVICES of each "cuda" run that can start at the same time."""
    allocator, selectors = ResourceAllocator(directory), []
    with ExitStack() as cleanup:
        while allocation := allocator.try_allocate(make_config(run__device="cuda")):
            selectors.append(
                cleanup.enter_context(closing(allocation)).environment_variables["CUDA_VISIBLE_DEVICES"]
            )
    return selectors


def inject_nvml_error(monkeypatch, function_name, error_code, *failing_arguments):
    function = getattr(pynvml, function_name)

    def call(*arguments):
        if arguments == failing_arguments:
            raise pynvml.NVMLError(error_code)
        return function(*arguments)

    monkeypatch.setattr(pynvml, function_name, call)


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"user/job/cpu.max": "max 100000"}, 8),
        ({"user/job/cpu.max": "600000 100000", "user/cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu,cpuacct/job/cpu.cfs_quota_us": 300000, "cpu,cpuacct/job/cpu.cfs_period_us": 100000}, 3),
        ({"cpu,cpuacct/job/cpu.cfs_quota_us": -1, "cpu,cpuacct/job/cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_usable_cores_are_affinity_limited_by_smallest_quota(files, count, mock_cpus):
    mock_cpus(files)
    assert list_usable_cores() == list(range(8, 8 + count))


def test_run_needs_cores_for_its_threads_or_its_env_processes():
    assert count_required_cores(make_config(run__threads=3)) == 3
    assert count_required_cores(make_config(env__processes=6, env__n_envs=4)) == 4


def test_large_allocation_is_not_starved_and_is_capped_at_core_count(mock_cpus, tmp_path):
    first_allocator, second_allocator = ResourceAllocator(tmp_path), ResourceAllocator(tmp_path)
    small_allocation = first_allocator.try_allocate(make_config(run__threads=3))
    assert second_allocator.try_allocate(make_config(run__threads=64)) is None
    assert first_allocator.try_allocate(make_config()) is None
    small_allocation.close()
    large_allocation = second_allocator.try_allocate(make_config(run__threads=64))
    assert len(large_allocation.locks) == 8
    large_allocation.close()


def test_gpus_are_allocated_exclusively_in_order_of_free_memory(mock_cpus, mock_gpus, tmp_path, monkeypatch):
    allocator, cuda_config = ResourceAllocator(tmp_path), make_config(run__device="cuda")
    allocations = [allocator.try_allocate(cuda_config) for _ in range(3)]
    assert [allocation.environment_variables["CUDA_VISIBLE_DEVICES"] for allocation in allocations] == list(
        map(make_uuid, "bca")
    )
    assert allocator.try_allocate(cuda_config) is None
    # A run that waits for a GPU does not block CPU runs.
    allocations.append(ResourceAllocator(tmp_path).try_allocate(make_config()))
    allocations.pop(1).close()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aaa,GPU-ccc")
    assert allocator.try_allocate(make_config(run__device="cuda:0")) is None
    allocations.append(allocator.try_allocate(make_config(run__device="cuda:1")))
    assert allocations[-1].environment_variables == {} and allocator.try_allocate(cuda_config) is None
    for allocation in allocations:
        allocation.close()


@pytest.mark.parametrize(
    ("variables", "letter"),
    [({}, "c"), ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "a"), ({"CUDA_VISIBLE_DEVICES": "2,0"}, "a")],
)
def test_indexed_device_locks_the_card_at_that_cuda_index(
    variables, letter, mock_cpus, mock_gpus, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        allocation = ResourceAllocator(tmp_path).try_allocate(make_config(run__device="cuda:0"))
    with closing(allocation):
        assert set(allocate_all_gpus(tmp_path)) == {make_uuid(other) for other in "abc" if other != letter}


@pytest.mark.parametrize(
    ("fault", "expected_selectors"),
    [
        (("nvmlDeviceGetHandleByIndex", pynvml.NVML_ERROR_UNKNOWN, 0), [*map(make_uuid, "bc")]),
        (("nvmlDeviceGetMemoryInfo", pynvml.NVML_ERROR_GPU_IS_LOST, "b"), [*map(make_uuid, "ca")]),
        (("nvmlDeviceGetMemoryInfo", pynvml.NVML_ERROR_NOT_SUPPORTED, "b"), [*map(make_uuid, "cab")]),
        (("nvmlInit", pynvml.NVML_ERROR_LIBRARY_NOT_FOUND), ["0", "1", "2"]),
    ],
)
def test_nvml_error_excludes_only_a_faulty_card(
    fault, expected_selectors, mock_cpus, mock_gpus, tmp_path, monkeypatch
):
    inject_nvml_error(monkeypatch, *fault)
    assert allocate_all_gpus(tmp_path) == expected_selectors


def test_each_mig_instance_is_allocated_to_one_run(mock_cpus, mock_gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-x,MIG-y")
    assert allocate_all_gpus(tmp_path) == ["MIG-x", "MIG-y"]


@pytest.mark.parametrize(
    ("visible", "letters"), [("2,0", "ac"), ("", ""), ("1,-1,2", "b"), ("0,7,1", "c"), ("GPU-bb, 0", "bc")]
)
def test_only_the_visible_gpus_are_used(visible, letters, mock_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert "".join(gpu.uuid[-1] for gpu in list_visible_gpus()) == letters


def test_forked_worker_sees_only_its_gpu_and_holds_allocation_until_exit(mock_gpus, tmp_path, wait_until):
    report = "\"pathlib.Path('devices').write_text(os.environ['CUDA_VISIBLE_DEVICES'])\""
    queued_config = make_config(env__kwargs__fault=report, env__kwargs__block_at_step=1, run__device="cpu")
    run, lock = RunStore().create(queued_config, CARTPOLE_INFO, preset="", name=None, pid=None)
    allocator, same_gpu_config = ResourceAllocator(tmp_path), make_config(run__device="cuda:1")
    allocation = allocator.try_allocate(make_config(run__device="cuda"))
    with closing(ForkServer(tmp_path / "log")) as server, lock, closing(allocation):
        wait_until(server.is_ready)
        server.spawn_worker(run, lock, *allocation)
    wait_until(lambda: Path("devices").exists() and Path("devices").read_text() == make_uuid("b"))
    assert allocator.try_allocate(same_gpu_config) is None
    Path("unblock").touch()
    wait_until(lambda: allocator.try_allocate(same_gpu_config)).close()
    assert run.read_state().status == "finished"
