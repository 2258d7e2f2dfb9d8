"""`rltui eval`: evaluates a run's policy, or a baseline, on seeds that all runs share."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rltui.agents.threads import set_thread_count
from rltui.checkpoints.policy import find_policy_file, read_policy
from rltui.compare.baselines import Baseline, compute_env_config_hash, store_baseline
from rltui.compare.differences import get_applicable_settings
from rltui.config.auto_values import DEFAULT_MAX_EVAL_EPISODE_STEPS
from rltui.config.draft import KWARG_PREFIX
from rltui.config.overrides import apply_overrides
from rltui.config.parsing import IMPORT_PATH_PATTERN
from rltui.config.schema import Config
from rltui.envs.env_state import EnvState
from rltui.envs.factory import EnvFactory
from rltui.envs.info import EnvInfo
from rltui.envs.info_collection import collect_env_info
from rltui.envs.resumable import ResumableEnv
from rltui.envs.user_modules import import_object
from rltui.envs.vector.backends import create_evaluation_env_batch
from rltui.errors import InputError, InputProblem
from rltui.evaluation.episodes import EvaluationResult, evaluate_policy, format_truncation_warning
from rltui.evaluation.saved_env_state import has_persistent_state, read_env_state
from rltui.launch.resolve import isolate_envs
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.env_changes import TASK_KEYS, describe_code_change
from rltui.utils.formatting import join_alternatives
from rltui.utils.seeding import SeedStream, derive_seeds, seed_global_rngs

_EPISODE_CAP_KEY = "run.eval_episode_cap"
_OVERRIDABLE_KEYS = ("env.id", "env.kwargs", "env.wrappers", "env.n_envs", "env.processes", _EPISODE_CAP_KEY)


def evaluate_run(
    run: Run,
    *,
    episodes: int,
    seed: int = 0,
    last: bool = False,
    sample: bool = False,
    baseline: str | None = None,
    overrides: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    snapshot, overrides = run.read_snapshot(), overrides or {}
    config = _build_evaluation_config(run, overrides)
    env = collect_env_info(EnvFactory(config.env))
    factory = EnvFactory(isolate_envs(config, env).env, float64=snapshot.record.env.float64)
    is_same_task = not any(key.startswith(TASK_KEYS) for key in overrides)
    env_state = read_env_state(snapshot, env) if is_same_task else EnvState(hooks=None, attributes={})
    max_steps = config.run.eval_episode_cap or env.episode_limit or DEFAULT_MAX_EVAL_EPISODE_STEPS
    if overrides and _EPISODE_CAP_KEY not in overrides and max_steps == snapshot.record.env.episode_limit:
        # The value was derived from the env's episode limit, which the overrides may have changed.
        max_steps = env.episode_limit or DEFAULT_MAX_EVAL_EPISODE_STEPS
    episode_seeds = derive_seeds(SeedStream.EVAL_COMMAND, seed, count=episodes)
    set_thread_count(config.run.threads)
    seed_global_rngs(episode_seeds[0])

    run_seed, warnings = config.run.seed, []
    if not is_same_task and has_persistent_state(run):
        warnings.append("The changed env does not inherit the training envs' state, such as a level.")
    if baseline:
        policy_name, step = baseline, snapshot.state.steps
        result = _evaluate_baseline(factory, run_seed, baseline, episode_seeds, max_steps, env_state)
    else:
        snapshot.record.env.require_same_layout(env)
        policy_file = find_policy_file(run, last=last)
        policy, step = read_policy(policy_file.path, capture=True)
        policy_name = "best" if policy_file.is_best else "last"
        warnings += policy_file.warnings
        rng = np.random.default_rng(seed) if sample else None
        env_batch = create_evaluation_env_batch(factory, episodes, seed=run_seed, max_episode_steps=max_steps)
        with closing(env_batch):
            env_batch.load_for_evaluation(range(env_batch.size), [env_state] * env_batch.size)
            result = evaluate_policy(env_batch, policy, episode_seeds, rng=rng)

    # The sub-envs of a user's vector env share one seed.
    has_episode_seeds = bool(baseline) or factory.is_atari or not factory.is_vector_env
    if result.truncated_episode_count:
        warnings.append(format_truncation_warning(result, max_steps))
    if code_warning := get_code_change_warning(snapshot, step, env):
        warnings.append(code_warning)
    if baseline:
        config = config.replace_settings("env", id=env.id).replace_settings("run", eval_episode_cap=max_steps)
        task_id = compute_env_config_hash(get_applicable_settings(config), env.code)
        summary = {"seed": seed, "episodes": episodes, "mean": result.mean, "std": result.std}
        try:
            store_baseline(run, Baseline.model_validate({"policy": baseline, "task": task_id, **summary}))
        except OSError as error:
            warnings.append(f"Comparisons omit this baseline. Cannot write {run.path}: {error.strerror}.")
    return {
        "run": run.name,
        "policy": policy_name,
        "step": None if baseline else step,
        "seed": seed,
        "mean": result.mean,
        "std": result.std,
        "episodes": episodes,
        "standard_error": result.standard_error,
        "min": min(result.returns),
        "max": max(result.returns),
        "mean_length": result.step_count / episodes,
        "cut": result.truncated_episode_count,
        "metrics": {key: value if math.isfinite(value) else None for key, value in result.metrics.items()},
        "code_differs": code_warning is not None,
        "warnings": warnings,
        "rows": [
            {
                "episode": index,
                "seed": episode_seed if has_episode_seeds else math.nan,
                "return": episode.episode_return,
                "length": episode.length,
                **episode.metrics,
            }
            for index, (episode_seed, episode) in enumerate(zip(episode_seeds, result.episodes, strict=True))
        ],
    }


def get_code_change_warning(snapshot: RunSnapshot, step: int, env: EnvInfo) -> str | None:
    """Return a warning if the code of `env` differs from what the policy at `step` was trained on."""
    code_records = [launch.code for launch in snapshot.state.launches if launch.from_step < step]
    trained_code = code_records[-1] if code_records else snapshot.record.env.code
    change = describe_code_change(snapshot.run, trained_code, env.code)
    return change and f"The env's code differs from what this run trained on ({change})."


def _build_evaluation_config(run: Run, overrides: Mapping[str, str]) -> Config:
    for key in overrides:
        if key not in _OVERRIDABLE_KEYS and not key.startswith(KWARG_PREFIX):
            message = f"eval cannot set {key}. It can set {join_alternatives(_OVERRIDABLE_KEYS)}."
            raise InputError(InputProblem(key, message))
    return apply_overrides(run.read_config_values(), overrides, has_started=False)


def _evaluate_baseline(
    factory: EnvFactory,
    run_seed: int,
    baseline: str,
    episode_seeds: list[int],
    max_steps: int | None,
    env_state: EnvState,
) -> EvaluationResult:
    """Evaluate on a single env, because a user's baseline function takes raw observations."""
    function = None if baseline == "random" else _import_function(baseline)
    with closing(factory.make(run_seed)) as env:
        layout = factory.read_layout(env)
        resumable_env, row = ResumableEnv(env, layout, max_steps, 0), layout.observations.allocate_row()
        resumable_env.load_for_evaluation(env_state)
        episodes = []
        for seed in episode_seeds:
            resumable_env.reset(row, seed)
            # With the same seed, the env and the random policy would draw the same numbers.
            env.action_space.seed(seed + 3)
            while resumable_env.episode_result is None:
                if function:
                    masks = [resumable_env.action_mask] if resumable_env.has_action_mask else []
                    resumable_env.step(function(resumable_env.observation, *masks), row)
                else:
                    resumable_env.step(resumable_env.sample_action(row), row)
            episodes.append(resumable_env.episode_result)
    return EvaluationResult(episodes)


def _import_function(path: str) -> Callable[..., Any]:
    if not IMPORT_PATH_PATTERN.fullmatch(path):
        raise InputError(f'The baseline must be "random" or module:function, not "{path}".')
    function: Callable[..., Any] = import_object(path, "")
    if not callable(function):
        raise InputError(f"{path} is not a function.")
    return function
