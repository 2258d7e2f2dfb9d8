"""The comparison table as JSON."""

import math
from typing import TYPE_CHECKING, Any

from rltui.compare.arms import ArmRun
from rltui.compare.results import estimate_baseline_return
from rltui.compare.statistics import Estimate

if TYPE_CHECKING:
    from rltui.compare.table import ComparisonTable


def serialize_table(table: ComparisonTable) -> dict[str, Any]:
    arms = [
        {
            "name": arm.name,
            "seeds": len(arm.runs),
            "statuses": arm.status_counts,
            "unscored": result.imputed_count,
            "final_score": _serialize_estimate(result.final_return),
            "success_rate": _serialize_estimate(result.success_rate),
            "probability_better": _serialize_estimate(probability),
            "interval_across": "seeds" if len(arm.runs) > 1 else "episodes",
            "solved": result.solved_count,
            "solved_share": None if result.solved_count is None else result.solved_count / len(arm.runs),
            "steps_to_solve": _serialize_estimate(result.steps_to_solve),
            "seconds_to_solve": _serialize_estimate(result.seconds_to_solve),
            "metrics": arm.metrics,
            "settings": table.get_differing_settings(arm),
            "parent": arm.parent and arm.parent.model_dump(mode="json", include={"name", "origin", "step"}),
            "runs": [_serialize_run(arm_run) for arm_run in arm.runs],
        }
        for arm, result, probability in zip(table.arms, table.results, table.probabilities, strict=True)
    ]
    baselines = [
        {
            "name": baseline.policy,
            "score": _serialize_estimate(estimate_baseline_return(baseline)),
            "episodes": baseline.episodes,
            "seed": baseline.seed,
            "settings": table.get_differing_settings(arm, only_task_settings=True),
        }
        for baseline, arm in table.baselines
    ]
    return {
        "arms": arms,
        "baselines": baselines,
        "reference": table.reference and table.reference.name,
        "differs": [*table.differences],
        "warnings": table.collect_warnings(),
    }


def _serialize_estimate(estimate: Estimate | None) -> dict[str, float | None] | None:
    if estimate is None:
        return None
    items = estimate._asdict().items()
    return {name: value if value is not None and math.isfinite(value) else None for name, value in items}


def _serialize_run(arm_run: ArmRun) -> dict[str, Any]:
    state = arm_run.snapshot and arm_run.snapshot.state
    return {
        "name": arm_run.run.name,
        "status": arm_run.status,
        "seed": arm_run.settings.get("run.seed"),
        "final_score": arm_run.final_score,
        "final_episodes": state.best_eval_episodes if state and arm_run.final_score is not None else None,
        "success_rate": arm_run.success and arm_run.success.fraction,
        "solved_at_step": state and state.solved_at_step,
        "solved_at_seconds": state and state.solved_at_seconds,
        "error": arm_run.error,
    }
