import errno
import shutil

import numpy as np
import pytest

from rltui.agents.replay_buffer import ReplayBuffer
from rltui.checkpoints.io import read_sections
from rltui.errors import InputError
from rltui.forks import staging
from rltui.runs.directory import Run
from rltui.training import replay_blocks, trainer
from rltui.training.replay_blocks import ReplayBlockStore, attach_blocks
from tests.support.forks import fork_and_train
from tests.support.helpers import (
    get_toy_env_id,
    make_agent,
    read_untimed_history,
    resume_run,
    run_agent_steps,
    train_run,
    train_until_stopped,
    train_with_interruptions,
)

ENV_ID = get_toy_env_id("ImageWalkEnv")
FRAME_STACK = [{"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}]
SETTINGS = {
    "steps": 500,
    "agent": {"buffer_size": 200, "n_steps": 2, "train_freq": 4},
    "run": {"eval_interval": 1000, "eval_episodes": 1},
}


@pytest.fixture
def use_blocks(monkeypatch):
    """Return a function that makes blocks of 30 slots, and writes them after every step."""

    step = trainer.Trainer._step

    def step_and_write(self):
        step(self)
        if self.replay_blocks:
            self.replay_blocks.write_next_block()

    def enable_blocks():
        slot_bytes = make_agent(ENV_ID, "dqn", buffer_size=8)[0].replay_buffer.slot_bytes
        monkeypatch.setattr(replay_blocks, "BLOCK_BYTES", 30 * slot_bytes)
        monkeypatch.setattr(trainer.Trainer, "_step", step_and_write)

    return enable_blocks


def list_block_files(run):
    return {path.name for path in run.replay_directory.iterdir()}


def read_block_index(run):
    return read_sections(run.checkpoint_path, "agent")["agent"]["replay"]["blocks"]["files"]


def assert_same_learning(first, second):
    for table in ("episodes", "updates"):
        np.testing.assert_equal(read_untimed_history(first, table), read_untimed_history(second, table))
    np.testing.assert_equal(*(read_sections(run.checkpoint_path, "policy") for run in (first, second)))


@pytest.mark.parametrize("wrappers", [[], FRAME_STACK])
def test_run_resumed_from_blocks_equals_uninterrupted_run(use_blocks, wrappers):
    reference = train_run(ENV_ID, "dqn", wrappers=wrappers, **SETTINGS)
    assert not reference.replay_directory.exists()
    use_blocks()
    run = train_with_interruptions([30, 60], ENV_ID, "dqn", wrappers=wrappers, **SETTINGS)
    assert_same_learning(run, reference)
    assert list_block_files(run) == set(read_block_index(run).values())
    assert len(list_block_files(run)) == (8 if wrappers else 7)


def test_checkpoint_with_whole_buffer_resumes_into_blocks(use_blocks):
    reference, run = train_run(ENV_ID, "dqn", **SETTINGS), train_until_stopped(70, ENV_ID, "dqn", **SETTINGS)
    use_blocks()
    resume_run(run)
    assert_same_learning(run, reference)
    assert read_block_index(run)


def test_resume_rewrites_only_changed_blocks(use_blocks):
    use_blocks()
    run = train_until_stopped(80, ENV_ID, "dqn", **SETTINGS)
    before = read_block_index(run)
    resume_run(run, 3)
    after = read_block_index(run)
    assert len(before) == 7 and 1 <= sum(before[start] != after[start] for start in before) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_last_checkpoint_loads_after_every_later_write(use_blocks, tmp_path, seed):
    use_blocks()
    rng = np.random.default_rng(seed)
    agent, collector = make_agent(ENV_ID, "dqn", buffer_size=150, learning_starts=10**6, n_envs=seed * 3 + 1)
    buffer, saved = agent.replay_buffer, None
    store = ReplayBlockStore(buffer, tmp_path / "replay")
    for _ in range(60):
        run_agent_steps(agent, collector, rng.integers(1, 40))
        if rng.random() < 0.1:
            agent.abandon_episodes()
        store.write_next_block()
        if saved is None or rng.random() < 0.15:
            store.write_changed_blocks()
            saved = buffer.state_dict()
            expected = buffer.gather(indices := buffer.sample_indices(500, rng), 3, 0.9)
            store.finish_checkpoint(is_saved=True)
        store._executor.submit(int).result()
        loaded = ReplayBuffer(buffer.size, buffer.n_envs, agent.task.layout)
        agent_state = {"replay": saved}
        attach_blocks(agent_state, store.directory)
        loaded.load_state_dict(agent_state["replay"])
        np.testing.assert_equal(loaded.gather(indices, 3, 0.9), expected)
        assert len(list(store.directory.iterdir())) <= 2 * -(-buffer.capacity // store.block_size)
    store.close()


def test_failed_block_write_keeps_the_checkpoint_and_is_retried(use_blocks, monkeypatch):
    reference = train_run(ENV_ID, "dqn", **SETTINGS)
    use_blocks()
    write_sections, warnings = replay_blocks.write_sections, []
    results = iter([True] * 3 + [False] * 3)

    def write_or_fail(path, sections):
        warnings.append(Run(path.parents[1]).read_stored_state().warnings.get("disk"))
        if not next(results, True):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_sections(path, sections)

    monkeypatch.setattr(replay_blocks, "write_sections", write_or_fail)
    monkeypatch.setattr(trainer, "DISK_RETRY_SECONDS", 0)
    monkeypatch.setattr(trainer, "_IO_INTERVAL_MULTIPLIER", 0)
    run = train_until_stopped(70, ENV_ID, "dqn", **SETTINGS)
    # A stop whose checkpoint failed leaves its command file.
    run.get_command_path("stop").unlink(missing_ok=True)
    resume_run(run)
    assert any("No space left" in str(warning) for warning in warnings)
    assert_same_learning(run, reference)


def test_missing_block_is_named_and_changes_nothing(use_blocks):
    use_blocks()
    run = train_until_stopped(70, ENV_ID, "dqn", **SETTINGS)
    name = read_block_index(run)[30]
    (run.replay_directory / name).unlink()
    files = list_block_files(run)
    with pytest.raises(InputError, match=f"{name} is missing"):
        resume_run(run)
    assert list_block_files(run) == files


@pytest.mark.parametrize("overrides", [{}, {"agent.buffer_size": 120}, {"agent.buffer_size": 40}])
def test_fork_from_blocks_equals_fork_from_whole_buffer(use_blocks, overrides):
    reference = fork_and_train(train_until_stopped(70, ENV_ID, "dqn", **SETTINGS), overrides)
    use_blocks()
    fork = fork_and_train(train_until_stopped(70, ENV_ID, "dqn", **SETTINGS), overrides)
    assert_same_learning(fork, reference)
    has_blocks = overrides in ({}, {"agent.buffer_size": 120})
    files = {path.name for path in fork.replay_directory.glob("*")}
    assert files == (set(read_block_index(fork).values()) if has_blocks else set())


def test_copy_restarts_if_the_parent_replaces_its_checkpoint(use_blocks, monkeypatch, tmp_path):
    use_blocks()
    parent, copy = train_until_stopped(30, ENV_ID, "dqn", **SETTINGS), Run(tmp_path / "copy")
    copy.path.mkdir()

    def copy_then_train(source, target):
        monkeypatch.setattr(staging, "copy_file", shutil.copyfile)
        shutil.copyfile(source, target)
        resume_run(parent)

    monkeypatch.setattr(staging, "copy_file", copy_then_train)
    staging.copy_checkpoint(parent, parent.checkpoint_path, copy)
    assert copy.parent_checkpoint_path.read_bytes() == parent.checkpoint_path.read_bytes()
    assert list_block_files(copy) >= set(read_block_index(parent).values())
