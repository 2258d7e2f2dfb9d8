"""What run.device = "auto" selects. NVML and torch.cuda are mocked."""

import asyncio

import pytest

from rltui.config.validation import build_config
from rltui.launch import gpus
from rltui.launch.devices import select_device
from rltui.launch.preflight import PreflightChecker
from rltui.launch.resources import ResourceAllocator, get_gpu_lock_name
from rltui.runs.store import RunStore
from tests.support.helpers import get_toy_env_id
from tests.support.mock_cuda import make_uuid, mock_nvml
from tests.support.stored_runs import CARTPOLE_INFO

GIB = 2**30
ATARI_INFO = CARTPOLE_INFO.model_copy(
    update={"has_images": True, "observation_bytes": 28224, "features": 256}
)
GRID_INFO = ATARI_INFO.model_copy(update={"observation_bytes": 147})


@pytest.fixture
def mock_gpus(monkeypatch):
    def set_gpus(free_bytes, unsupported=""):
        mock_nvml(monkeypatch, free_bytes)
        devices = [(make_uuid(letter), letter not in unsupported) for letter in free_bytes]
        monkeypatch.setattr(gpus, "_query_cuda_devices", lambda *_: devices)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return set_gpus


def make_config(settings=None):
    return build_config({"env.id": "CartPole-v1", "agent.algorithm": "ppo", **(settings or {})})


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (CARTPOLE_INFO, {}, "cpu"),
        (CARTPOLE_INFO, {"agent.net_arch": [512, 512]}, "cuda"),
        (GRID_INFO, {"agent.batch_size": 8}, "cuda"),
        (ATARI_INFO, {}, "cuda"),
        (ATARI_INFO, {"run.device": "cpu"}, "cpu"),
        (ATARI_INFO, {"agent.algorithm": "mine:Agent"}, "cpu"),
    ],
)
def test_auto_takes_a_gpu_for_images_and_large_networks(env, settings, expected, mock_gpus):
    mock_gpus({"a": 8 * GIB})
    assert select_device(make_config(settings), env) == expected


@pytest.mark.parametrize(
    ("free_bytes", "unsupported", "expected"),
    [
        ({}, "", "cpu"),
        ({"a": GIB}, "", "cpu"),
        ({"a": 8 * GIB}, "a", "cpu"),
        ({"a": 4 * GIB, "b": 8 * GIB, "c": 9 * GIB}, "c", "cuda:1"),
    ],
)
def test_auto_takes_the_usable_gpu_with_most_free_memory(free_bytes, unsupported, expected, mock_gpus):
    mock_gpus(free_bytes, unsupported)
    assert select_device(make_config(), ATARI_INFO) == expected


def test_auto_prefers_a_gpu_that_no_run_has_reserved(mock_gpus, workdir):
    mock_gpus({"a": 4 * GIB, "b": 8 * GIB})
    assert select_device(make_config(), ATARI_INFO) == "cuda:1"
    assert not RunStore().path.exists()
    with ResourceAllocator(workdir).try_lock(get_gpu_lock_name(make_uuid("b"))):
        assert select_device(make_config(), ATARI_INFO) == "cuda"


def test_group_takes_gpus_only_if_they_outperform_its_cores(mock_gpus):
    mock_gpus({"a": 4 * GIB, "b": 8 * GIB})
    assert select_device(make_config(), ATARI_INFO, group_core_count=16) == "cuda"
    assert select_device(make_config(), GRID_INFO, group_core_count=16) == "cpu"


def test_launch_uses_local_gpus_but_a_slurm_submission_does_not(
    mock_gpus, workdir, monkeypatch, pytestconfig
):
    mock_gpus({"a": 8 * GIB})
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
    config = make_config({"env.id": get_toy_env_id("ImageWalkEnv")})
    checkers = [PreflightChecker(workdir, is_local=is_local) for is_local in (True, False)]
    devices = [asyncio.run(checker.check_config(config))[0].run.device for checker in checkers]
    assert devices == ["cuda", "cpu"]
