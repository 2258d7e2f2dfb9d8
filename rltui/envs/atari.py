"""Atari games with the standard preprocessing, which ALE's vector env does in C++.

An observation is the last 4 grayscale 84x84 frames, each the maximum of the last 2 of 4 skipped frames.
A game starts with up to 30 no-ops and, where it waits for that, with FIRE.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from rltui.envs.vector_views import SingleEnvView
from rltui.errors import InputError, InputProblem

# ALE's own defaults would clip the rewards, which must reach the shown returns unchanged.
ATARI_ARGUMENTS = {
    "reward_clipping": False,
    "episodic_life": False,
    "autoreset_mode": AutoresetMode.SAME_STEP,
}
# By the argument of ALE's vector env that env.kwargs cannot set.
_REASONS_BY_RESERVED_ARGUMENT = {
    "reward_clipping": "Rewards are always clipped for learning, and never in shown returns.",
    **dict.fromkeys(
        ("episodic_life", "life_loss_info"),
        "A lost life always ends the episode for learning, and never in shown returns.",
    ),
    **dict.fromkeys(("autoreset_mode", "batch_size"), "All the emulators step together, and reset at once."),
    "num_threads": "Set env.processes instead.",
}
_SCREEN_ARGUMENTS = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
_FRAMES_PER_SECOND = 60


def is_atari_spec(spec: EnvSpec) -> bool:
    return spec.namespace == "ALE" and spec.vector_entry_point is not None


def require_supported_kwargs(names: Iterable[str]) -> None:
    for name in names:
        if reason := _REASONS_BY_RESERVED_ARGUMENT.get(name):
            message = f"env.kwargs cannot set {name} with env.atari_preprocessing. {reason}"
            raise InputError(InputProblem("env.kwargs", message))


class AtariView(SingleEnvView):
    """The vector env cannot render, so a second emulator repeats the episode in color when it is needed."""

    def __init__(self, make_vector_env: Callable[..., VectorEnv]) -> None:
        super().__init__(make_vector_env())
        assert self.spec
        frame_skip = self.spec.kwargs["frameskip"]
        self.spec = replace(
            self.spec, max_episode_steps=self.spec.kwargs["max_num_frames_per_episode"] // frame_skip
        )
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": _FRAMES_PER_SECOND / frame_skip}
        self.render_mode = "rgb_array"
        self._make_vector_env = make_vector_env
        self._screen_env: SingleEnvView | None = None
        self._screen: Any = None
        self._seed: int | None = None
        self._unrendered_actions: list[Any] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self._screen, self._unrendered_actions = None, []
        return super().reset(seed=self._seed)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._unrendered_actions.append(action)
        return *super().step(action)[:4], {}

    def render(self) -> Any:
        self._screen_env = self._screen_env or SingleEnvView(self._make_vector_env(**_SCREEN_ARGUMENTS))
        if self._screen is None:
            self._screen = self._screen_env.reset(seed=self._seed)[0]
        for action in self._unrendered_actions:
            self._screen = self._screen_env.step(action)[0]
        self._unrendered_actions.clear()
        return np.array(self._screen[0])

    def get_action_meanings(self) -> list[str]:
        vector_env: Any = self.vector_env.unwrapped
        return [action.name for action in vector_env.ale.get_action_set()]
