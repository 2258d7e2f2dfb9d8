"""Stepping a run's policy through an episode, for the watch screen and GIF export."""

import time
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from rltui.agents.threads import set_thread_count
from rltui.checkpoints.current_weights import RESPONSE_TIMEOUT_SECONDS
from rltui.checkpoints.policy import find_policy_file
from rltui.envs.factory import EnvFactory
from rltui.envs.info_collection import collect_env_info
from rltui.envs.layout import Array
from rltui.envs.resumable import ResumableEnv
from rltui.envs.spaces import read_layout
from rltui.errors import TrainingError
from rltui.evaluation.command import get_code_change_warning
from rltui.evaluation.saved_env_state import read_env_state
from rltui.playback.policy_inspector import PolicyInspector
from rltui.playback.protocol import PlaybackOptions
from rltui.playback.renderer import EnvRenderer
from rltui.runs.directory import Run
from rltui.utils.seeding import SeedStream, derive_seeds, seed_global_rngs

# Rate-limits policy reloads, since each one makes the trainer save its weights.
RELOAD_INTERVAL_SECONDS = 1.0
RELOAD_TIMEOUT_SECONDS = 2.0


class Playback:
    """Call `start_episode` first. `action` is the action that the next `step` will take."""

    options: PlaybackOptions
    renderer: EnvRenderer
    resumable_env: ResumableEnv
    inspector: PolicyInspector
    _next_states: Array

    def __init__(self, run: Run) -> None:
        set_thread_count(1)
        self.run, self.config = run, run.read_config()
        self.env_info = collect_env_info(EnvFactory(self.config.env), check_shared_state=False)
        run.read_record().env.require_same_layout(self.env_info)
        self.policy_name: Literal["best", "current"] = "best"
        self.warnings: list[str] = []
        self.reward: float | None = None
        self.end_reason: Literal["terminated", "truncated", "max steps"] | None = None
        self._loaded_at = 0.0

    def start_episode(self, options: PlaybackOptions) -> None:
        previous_options: PlaybackOptions | None = getattr(self, "options", None)
        self.options = options
        if previous_options is None or previous_options.render_mode != options.render_mode:
            if previous_options:
                self.renderer.env.close()
            self._set_up_env()
        if previous_options is None or previous_options.use_last_policy != options.use_last_policy:
            self._load_policy(RESPONSE_TIMEOUT_SECONDS)
        elif time.monotonic() > self._loaded_at + RELOAD_INTERVAL_SECONDS:
            # If the trainer does not respond in time, keep the loaded policy. The screen shows its step.
            with suppress(TrainingError):
                self._load_policy(RELOAD_TIMEOUT_SECONDS)
        seed = derive_seeds(SeedStream.EVAL_COMMAND, options.seed, count=options.episode_index + 1)[-1]
        seed_global_rngs(seed)
        self._rng = np.random.default_rng(seed + 1) if options.sample_actions else None
        self.reward = self.end_reason = None
        self.resumable_env.reset(self.observations[0], seed)
        self._next_states = self.inspector.policy.allocate_states(1)
        self._select_action()

    def step(self) -> None:
        # Use the policy's layout, as `load_policy` does: the env's bounds may have changed since training.
        action: Any = self.inspector.policy.layout.actions.to_env(self.action)[0]
        self.reward, terminated, _ = self.resumable_env.step(action, self.observations[0])
        if episode := self.resumable_env.episode_result:
            self.end_reason = (
                "terminated" if terminated else "max steps" if episode.reached_max_steps else "truncated"
            )
        else:
            self._select_action()

    def _select_action(self) -> None:
        # A recurrent policy's states before and after the current observation.
        self.states = self._next_states
        self.action, self._next_states = self.inspector.policy.act_with_states(
            self.observations, self.states, self._rng
        )

    def _set_up_env(self) -> None:
        config = self.config
        self.renderer = EnvRenderer(config.env, config.run.seed, self.options.render_mode)
        layout = read_layout(
            self.renderer.env,
            has_action_mask=config.env.action_mask,
            float64=self.run.read_record().env.float64,
        )
        self.resumable_env = ResumableEnv(self.renderer.env, layout, config.run.eval_episode_cap, 0)
        self.resumable_env.load_for_evaluation(read_env_state(self.run.read_snapshot(), self.env_info))
        self.observations = layout.observations.allocate_rows(1)

    def _load_policy(self, timeout: float) -> None:
        policy_file = find_policy_file(self.run, last=self.options.use_last_policy, timeout=timeout)
        self.inspector, self._loaded_at = PolicyInspector(policy_file.path), time.monotonic()
        self.policy_name = "best" if policy_file.is_best else "current"
        warning = get_code_change_warning(self.run.read_snapshot(), self.inspector.step, self.env_info)
        self.warnings = policy_file.warnings + ([warning] if warning else [])
