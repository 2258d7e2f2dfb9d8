import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltui
from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.runs.history import read_history
from rltui.runs.store import RunStore
from rltui.training.trainer import Trainer
from tests.support.forks import fork_and_train
from tests.support.helpers import get_toy_env_id, resume_run, train_until_stopped, write_preset

ENV_ID = get_toy_env_id("RandomWalkEnv")
RUN_SETTINGS = {"tensorboard": True, "eval_interval": 200, "eval_episodes": 1, "final_episodes": 1}


def read_scalars(run, tag):
    events = EventAccumulator(str(run.path / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def assert_events_match_history(run):
    for table, name in (("episodes", "return"), ("updates", "entropy"), ("evaluations", "return")):
        history = read_history(run.get_history_path(table))
        expected = list(zip(history["step"], np.float32(history[name]), strict=True))
        assert expected and read_scalars(run, f"{table}/{name}") == expected


def test_events_are_readable_during_training(monkeypatch):
    finish_run, scalar_counts = Trainer._finish_run, []

    def count_then_finish(trainer):
        trainer.recorder.write_progress()
        scalar_counts.append(len(read_scalars(trainer.recorder.run, "episodes/return")))
        finish_run(trainer)

    monkeypatch.setattr(Trainer, "_finish_run", count_then_finish)
    result = rltui.train(write_preset(ENV_ID, "a2c", steps=400, run=RUN_SETTINGS))
    assert scalar_counts == [result.episodes]


def test_resume_discards_the_events_after_its_checkpoint():
    run = train_until_stopped(30, ENV_ID, "a2c", steps=400, run=RUN_SETTINGS)
    checkpoint = run.checkpoint_path.read_bytes()
    resume_run(run, 15)
    run.checkpoint_path.write_bytes(checkpoint)
    resume_run(run)
    assert_events_match_history(run)


def test_fork_that_enables_events_includes_the_inherited_history():
    parent = train_until_stopped(60, ENV_ID, "a2c", steps=400, run=RUN_SETTINGS | {"tensorboard": False})
    assert not (parent.path / "tensorboard").exists()
    assert_events_match_history(fork_and_train(parent, {"run.tensorboard": True}))


def test_callback_receives_every_logged_row():
    rows = []
    run = Run(rltui.train(write_preset(ENV_ID, "a2c", steps=300), callback=rows.append).path)
    for table in HISTORY_TABLES:
        history = read_history(run.get_history_path(table))
        for name in ("step", "seconds", "entropy" if table == "updates" else "return"):
            assert [row[name] for row in rows if row["table"] == table] == history[name].tolist()


@pytest.mark.parametrize("limit", [100, np.int64(100)])
def test_callback_that_returns_false_saves_and_stops(limit):
    result = rltui.train(write_preset(ENV_ID, "a2c"), callback=lambda row: row["step"] < limit)
    assert result.status == "stopped" and 100 <= result.checkpoint_step == result.steps < 130


def test_callback_error_is_raised_after_the_run_is_saved():
    with pytest.raises(ZeroDivisionError):
        rltui.train(write_preset(ENV_ID, "a2c"), callback=lambda row: 1 / (row["step"] < 100))
    [snapshot] = RunStore().list_runs().snapshots
    assert snapshot.state.status == "stopped" and snapshot.state.checkpoint_step >= 100


def test_callback_must_be_callable():
    with pytest.raises(rltui.InputError, match="callback must be a function"):
        rltui.train(write_preset(ENV_ID, "a2c"), callback=[print])
    assert not RunStore().list_runs().snapshots
