import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

import rltui
from rltui.agents.dqn import DQN
from rltui.agents.networks import MLP
from rltui.agents.off_policy import OffPolicyAlgorithm
from rltui.config.draft import ConfigDraft
from rltui.launch.gpus import list_visible_gpus
from rltui.launch.resources import ResourceAllocator
from rltui.runs.store import RunStore
from rltui.training.capture_check import find_capture_error
from rltui.training.cuda_check import check_cuda_device
from rltui.training.gpu import use_cuda_device
from tests.support import toy_envs
from tests.support.capture_cases import CAPTURE_CASES, assert_captured_equals_eager
from tests.support.helpers import (
    ALL_ALGORITHMS,
    DISCRETE_ALGORITHMS,
    POLICY_GRADIENT_ALGORITHMS,
    assert_same_run,
    assert_same_training,
    get_toy_env_id,
    make_agent,
    read_untimed_history,
    resume_run,
    run_agent_steps,
    run_cli_command,
    train_run,
    train_until_stopped,
    train_with_interruptions,
    write_preset,
)
from tests.support.terminal import PseudoTerminal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
CUDA = {"device": "cuda"}
FRAMES_ENV_ID = "benchmarks.peers.frames:Frames-v0"
EAGER_CUDA = {**CUDA, "capture": False, "replay_on_device": False}


@pytest.mark.parametrize("kind", ["float64", "image-in-dict"])
@pytest.mark.parametrize("algorithm", DISCRETE_ALGORITHMS)
def test_learns_on_cuda_and_the_policy_loads_on_the_cpu(algorithm, kind):
    run = train_run(
        get_toy_env_id("ObservationSpaceEnv"),
        algorithm,
        kwargs={"kind": kind},
        steps=2000,
        n_envs=8,
        run=CUDA,
    )
    policy, encode_cue = rltui.load_policy(run.path), toy_envs.OBSERVATION_CASES[kind][1]
    assert [policy(encode_cue(cue)) for cue in (0, 1)] == [0, 1]
    assert run.read_state().launches[0].device.startswith("cuda (")


@pytest.mark.parametrize("kind", ["multi-discrete", "uneven-box"])
@pytest.mark.parametrize("algorithm", POLICY_GRADIENT_ALGORITHMS)
def test_other_actions_train_on_cuda(algorithm, kind):
    assert (
        train_run(get_toy_env_id("ActionSpaceEnv"), algorithm, kwargs={"kind": kind}, run=CUDA)
        .read_state()
        .updates
        > 0
    )


@pytest.mark.parametrize("algorithm", DISCRETE_ALGORITHMS)
def test_a_run_moves_between_devices(algorithm):
    run = train_until_stopped(50, get_toy_env_id("ActionMaskEnv"), algorithm, action_mask=True, run=CUDA)
    for device, polls in (("cpu", 50), ("cuda", float("inf"))):
        run.config_path.write_text(run.read_config().replace_settings("run", device=device).to_toml())
        resume_run(run, polls)
    assert (run.read_state().status, run.read_state().best_eval_return) == ("finished", 6)


@pytest.mark.parametrize("kind", ["channels-last", "channels-first", "float-image", "frame-stack"])
def test_pixel_preprocessing_is_equal_on_gpu_and_cpu(kind):
    cpu, gpu = (
        make_agent(get_toy_env_id("ObservationSpaceEnv"), "a2c", kwargs={"kind": kind}, device=device)[0]
        for device in ("cpu", "cuda")
    )
    rows = cpu.task.layout.observations.allocate_rows(3)
    rows[:] = np.random.default_rng(0).integers(256, size=rows.shape)
    assert torch.equal(gpu.policy.inputs(rows).images[0].cpu(), cpu.policy.inputs(rows).images[0])


@pytest.mark.parametrize("env", ["RandomWalkEnv", "ImageWalkEnv"])
@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_resumed_run_equals_uninterrupted_run(algorithm, env):
    uninterrupted = train_run(get_toy_env_id(env), algorithm, steps=600, run=CUDA)
    assert_same_run(
        uninterrupted,
        train_with_interruptions([40, 55], get_toy_env_id(env), algorithm, steps=600, run=CUDA),
    )


@pytest.mark.parametrize("name", CAPTURE_CASES)
def test_captured_training_equals_eager_training(name):
    with use_cuda_device(torch.device("cuda")):
        assert_captured_equals_eager(name, "cuda")


def test_first_launch_check_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with use_cuda_device(torch.device("cuda")):
        assert find_capture_error(torch.device("cuda")) is None


@pytest.mark.parametrize("env", ["RandomWalkEnv", "ImageWalkEnv"])
@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_run_equals_eager_cuda_run_and_starts_like_cpu_run(algorithm, env, monkeypatch):
    # Gives the CPU run the GPU's order of acting and updating.
    monkeypatch.setattr(OffPolicyAlgorithm, "can_overlap_updates", True)
    cpu, eager, captured = (
        train_run(get_toy_env_id(env), algorithm, steps=400, run=run)
        for run in ({"device": "cpu"}, EAGER_CUDA, CUDA)
    )
    assert_same_training(captured, eager)
    assert "capture" not in captured.read_state().warnings
    cpu_norms, cuda_norms = (read_untimed_history(run, "updates")["grad_norm"][:3] for run in (cpu, captured))
    # The CNN's bfloat16 has eight bits of precision.
    np.testing.assert_allclose(cuda_norms, cpu_norms, rtol=0.05, atol=1e-4)


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_atari_network_gives_equal_weights_captured_and_eager(algorithm):
    def train_weights(capture):
        with use_cuda_device(torch.device("cuda")):
            agent, collector = make_agent(FRAMES_ENV_ID, algorithm, device="cuda", capture=capture)
            assert run_agent_steps(agent, collector, 800)[1]
        assert bool(agent.policy.graphs.steps) == capture and not agent.graphs.failures
        return agent.optimizer.weights

    assert torch.equal(train_weights(capture=True), train_weights(capture=False))


@pytest.mark.parametrize(("free_bytes", "is_on_gpu"), [(2**30, True), (2**10, False)])
def test_replay_buffer_is_on_the_gpu_only_if_it_fits(free_bytes, is_on_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 2**30))
    agent, _ = make_agent(get_toy_env_id("ImageWalkEnv"), "dqn", device="cuda", buffer_size=1000)
    assert isinstance(agent.replay_buffer.observations.rows, torch.Tensor) == is_on_gpu


def test_out_of_memory_saves_the_run_and_names_remedies(monkeypatch):
    compute_loss = DQN.compute_loss

    def allocate_too_much(agent, batch):
        if agent.steps == 200:
            torch.empty(2**44, device="cuda")
        return compute_loss(agent, batch)

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(DQN, "compute_loss", allocate_too_much)
        train_run(get_toy_env_id("ImageWalkEnv"), "dqn", steps=400, run=CUDA)
    [snapshot] = RunStore().list_runs().snapshots
    assert snapshot.state.checkpoint_step == 200
    assert "The GPU is out of memory (this run used up to " in snapshot.state.error
    resume_run(snapshot.run)
    assert snapshot.run.read_state().status == "finished"


def test_dropout_is_captured_and_resumes_exactly(monkeypatch):
    forward = MLP.forward
    monkeypatch.setattr(MLP, "forward", lambda mlp, x: forward(mlp, torch.dropout(x, 0.1, mlp.training)))
    arguments = get_toy_env_id("RandomWalkEnv"), "dqn"
    eager = train_run(*arguments, steps=600, run=EAGER_CUDA)
    assert_same_training(eager, train_with_interruptions([40, 55], *arguments, steps=600, run=CUDA))


def test_an_agent_that_uses_the_cuda_rng_resumes_exactly(monkeypatch):
    monkeypatch.setattr(
        DQN, "act", lambda _, rows: torch.randint(2, [len(rows)], device="cuda").cpu().numpy()
    )
    uninterrupted = train_run(get_toy_env_id("RandomWalkEnv"), "dqn", steps=600, run=CUDA)
    assert_same_training(
        uninterrupted,
        train_with_interruptions([40, 55], get_toy_env_id("RandomWalkEnv"), "dqn", steps=600, run=CUDA),
    )


@pytest.fixture
def frames(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
    agent = {"batch_size": 256, "n_steps": 64}
    return lambda steps: write_preset(FRAMES_ENV_ID, "ppo", steps=steps, agent=agent, run=CUDA)


def test_all_seeds_of_a_group_train_on_the_gpu(frames):
    run_cli_command("train", frames(300), "--seeds", 2, "--name", "both")
    for seed in (0, 1):
        state = RunStore().find(f"both.s{seed}").read_state()
        assert state.status == "finished" and state.launches[0].device.startswith("cuda (")


def run_python(source, **variables):
    command_line = [sys.executable, "-c", source]
    return subprocess.run(command_line, env=os.environ | variables, capture_output=True, text=True)


def test_allocated_uuid_selects_the_same_card_in_a_worker(frames, tmp_path):
    uuids = [f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(torch.cuda.device_count())]
    gpus = list_visible_gpus()
    assert [gpu.uuid for gpu in gpus] == uuids
    assert gpus[0].is_usable and gpus[0].free_bytes > 0
    with closing(
        ResourceAllocator(tmp_path).try_allocate(ConfigDraft.open(frames(300)).to_config())
    ) as allocation:
        worker = run_python(
            "import torch; print(f'GPU-{torch.cuda.get_device_properties(0).uuid}')",
            **allocation.environment_variables,
        )
    assert worker.stdout.strip() == allocation.environment_variables["CUDA_VISIBLE_DEVICES"]


def test_check_accepts_a_real_card_and_rejects_a_missing_one():
    check_cuda_device("cuda")
    device_count = torch.cuda.device_count()
    with pytest.raises(rltui.InputError, match=rf"device_count\(\) is {device_count}"):
        check_cuda_device(f"cuda:{device_count}")


def test_check_rejects_a_real_card_that_cannot_load_kernels():
    """With machine code ignored and PTX compilation disabled, CUDA starts but no kernel can be launched."""
    source = "from rltui.training.cuda_check import check_cuda_device; check_cuda_device('cuda')"
    process = run_python(source, CUDA_FORCE_PTX_JIT="1", CUDA_DISABLE_PTX_JIT="1")
    assert "InputError: run.device is cuda, but a test operation on it failed" in process.stderr


def test_the_app_trains_on_the_gpu_and_shows_its_load(frames):
    with PseudoTerminal([sys.executable, "-m", "rltui", frames(10**7)], size=(120, 40)) as terminal:
        terminal.wait_for_pattern("t train")
        terminal.send_keys("t")
        terminal.wait_for_pattern(r"(?s)(?=.*latest \d+).*GPU load \d+% · memory [\d.]+ [MG]B of \d+")
        print(terminal.text)
        terminal.send_keys("x")
        terminal.wait_for_pattern("· stopped")
