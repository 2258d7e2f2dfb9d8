"""Run directories with synthetic history, written by the real writers, for deterministic screens."""

import math
import os
from datetime import UTC, datetime, timedelta

from rltui.config.validation import build_config
from rltui.envs.info import EnvInfo
from rltui.launch.resolve import resolve_config
from rltui.runs.history import HistoryWriter
from rltui.runs.lock import FileLock
from rltui.runs.store import RunStore
from rltui.sweeps.directory import Group
from rltui.sweeps.models import GroupRecord, GroupState, SearchSpec, StoredPreset, SweepArm
from rltui.sweeps.objective import Objective

CARTPOLE_INFO = EnvInfo(
    id="CartPole-v1",
    observation_space="Box(-inf, inf, (4,))",
    action_space="Discrete(2)",
    discrete_actions=True,
    threshold=475,
    episode_limit=500,
    observation_bytes=16,
    features=4,
    layout_hash="cartpole",
)
BASE_PRESET = '[env]\nid = "CartPole-v1"\n[agent]\nalgorithm = "a2c"\n'
UPDATE_COLUMNS = {
    "a2c": ["policy_loss", "value_loss", "entropy", "grad_norm", "explained_variance", "learning_rate"],
    "dqn": ["loss", "mean_q", "epsilon", "grad_norm", "learning_rate"],
}


class StoredRuns:
    """Holds the locks of the live runs, as their workers would."""

    def __init__(self):
        self.store = RunStore()
        self._locks = {}
        self._created = datetime(2025, 3, 1, 9, 30, tzinfo=UTC)

    def create_run(self, name, settings=None, **state):
        values = {"env.id": "CartPole-v1", "agent.algorithm": "a2c", "run.total_steps": 100_000}
        config = resolve_config(build_config(values | (settings or {})), CARTPOLE_INFO, self.store.path)
        run, self._locks[name] = self.store.create(
            config, CARTPOLE_INFO, preset="", name=name, pid=os.getpid()
        )
        self._created += timedelta(hours=7)
        run.record_path.write_text(
            run.read_record().model_copy(update={"created": self._created}).model_dump_json()
        )
        self.update_state(run, **{"phase": "training", **state})
        return run

    def create_trained_run(self, name, steps=64_000, algorithm="a2c", **state):
        """Create a run with a synthetic CartPole learning curve."""
        run = self.create_run(name, {"agent.algorithm": algorithm})
        episodes, step = [], 0
        while step < steps - 500:
            length = min(
                round(_compute_mean_return(step) * (0.45 + 1.1 * _compute_noise(len(episodes)))), 500
            )
            step += length
            episodes.append({"step": step, "return": length, "length": length})
        self.append_history(run, "episodes", episodes)
        evaluation_steps = range(4000, steps, 4000)
        self.append_history(
            run,
            "evaluations",
            [
                {"step": s, "return": min(round(_compute_mean_return(s + 4000)), 500)}
                for s in evaluation_steps
            ],
        )
        self.append_history(
            run, "updates", [make_update_row(step, algorithm) for step in range(200, steps + 1, 200)]
        )
        metrics = {
            "steps": steps,
            "episodes": len(episodes),
            "updates": steps // 128,
            "seconds": steps / 40_000,
            "steps_per_second": 40_000.0,
            "mean_return": sum(episode["return"] for episode in episodes[-100:]) / len(episodes[-100:]),
            "best_eval_return": 500.0,
            "solved_at_step": 28_000,
            "solved_at_seconds": 0.7,
        }
        self.update_state(run, **metrics | state)
        return run

    def create_evaluated_run(self, name, eval_return, solved_at=None, settings=None, **state):
        """Create a finished run whose training return rises linearly from 10 to `eval_return` in 1k steps."""
        metrics = {
            "status": "finished",
            "steps": 1000,
            "best_eval_return": eval_return,
            "best_is_fresh": True,
            "best_eval_episodes": 100,
            "best_eval_std": 50,
            "solved_at_step": solved_at,
            "solved_at_seconds": solved_at and solved_at / 1000,
        }
        run = self.create_run(name, settings)
        rows = [
            {"step": step, "seconds": step / 500, "return": 10 + (eval_return - 10) * (step - 10) / 990}
            for step in range(10, state.get("steps", 1000) + 1, 10)
        ]
        self.append_history(run, "episodes", rows)
        self.update_state(run, **metrics | state)
        return run

    def create_group(self, name, arms, *, kind="sweep", settings=None, objective="score", study=None):
        """Group existing runs. `arms` and `settings` are by label; a search's last arm is its winner."""
        group = Group(self.store.path / name)
        group.get_command_path("stop").parent.mkdir(parents=True)
        sweep_arms = [
            SweepArm(
                label=label,
                preset="base",
                settings=(settings or {}).get(label, {}),
                runs={seed: run.name for seed, run in enumerate(members)},
                picked_from=next(iter(arms)) if label == "winner" else None,
            )
            for label, members in arms.items()
        ]
        members = [run for runs in arms.values() for run in runs]
        for run in members:
            run.record_path.write_text(run.read_record().model_copy(update={"group": name}).model_dump_json())
        group.write_state(GroupState(arms=sweep_arms))
        record = GroupRecord(
            created=self._created,
            name=name,
            kind=kind,
            description=f"About {name}",
            preset="base",
            presets={"base": StoredPreset(path="base.toml", text=BASE_PRESET)},
            settings={},
            seeds=list(sweep_arms[0].runs),
            objective=Objective(name=objective),
            study=study or {},
            workdir=".",
            search=SearchSpec(
                trials=len(arms) - 1, ranges={}, prune=True, final_seeds=list(sweep_arms[-1].runs)
            )
            if kind == "search"
            else None,
        )
        group.record_path.write_text(record.model_dump_json())
        if any(run.read_stored_state().is_live for run in members):
            self._locks[name] = FileLock.try_acquire(group.lock_path)
        return group

    def create_seed_runs(self, name, eval_returns, solved_at=(), settings=None):
        """Call `create_evaluated_run` for each of `eval_returns`. The first runs solve at `solved_at`."""
        steps = [*solved_at, *[None] * len(eval_returns)]
        return [
            self.create_evaluated_run(
                f"{name}.s{seed}", eval_return, steps[seed], {**(settings or {}), "run.seed": seed}
            )
            for seed, eval_return in enumerate(eval_returns)
        ]

    def update_state(self, run, **changes):
        state = run.read_stored_state().model_copy(update=changes)
        run.write_state(state)
        if not state.is_live and run.name in self._locks:
            self._locks.pop(run.name).close()

    def append_history(self, run, table, rows):
        path = run.get_history_path(table)
        writer = HistoryWriter(path, path.stat().st_size if path.exists() else 0)
        for row in rows:
            writer.append({"step": row["step"], "seconds": 0, **row})
        writer.flush()
        writer.close()

    def close(self):
        for lock in self._locks.values():
            lock.close()


def make_update_row(step, algorithm="a2c"):
    return {"step": step} | {
        name: _compute_noise(step + 7 * i) - 0.1 for i, name in enumerate(UPDATE_COLUMNS[algorithm])
    }


def _compute_mean_return(step):
    return 20 + 700 / (1 + math.exp((26_000 - step) / 5000))


def _compute_noise(index):
    return index * index * 7919 % 1009 / 1009
