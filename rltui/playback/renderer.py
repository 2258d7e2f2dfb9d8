"""Creating an env for playback and rendering it as an image or as text, if it supports either."""

import io
from collections.abc import Collection
from contextlib import redirect_stdout, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.layout import Array
from rltui.envs.mujoco_setup import select_gl_backend
from rltui.envs.user_modules import format_user_traceback
from rltui.errors import InputError
from rltui.playback.protocol import RenderMode

# Text is preferred: an env with both modes is a grid, whose letters are more legible than scaled sprites.
_GYM_RENDER_MODES: dict[RenderMode, str] = {"text": "ansi", "image": "rgb_array"}
_DEFAULT_STEPS_PER_SECOND = {"image": 30.0, "text": 4.0, "observation": 4.0}
_RENDER_HELP = "Define a render method that returns a string, or an array of shape (height, width, 3)."


class EnvRenderer:
    def __init__(self, settings: EnvSettings, run_seed: int, requested_mode: RenderMode | None) -> None:
        self.env = EnvFactory(settings).make(run_seed)
        self.error_message = ""
        self.render_modes = _convert_render_modes(self.env.metadata.get("render_modes") or ())
        # Keep a render mode that `settings` specifies, because wrappers rely on it.
        if self.env.render_mode in _GYM_RENDER_MODES.values():
            self.render_modes = _convert_render_modes([self.env.render_mode])
        elif self.render_modes and requested_mode != "observation":
            gym_mode = _GYM_RENDER_MODES[self._select_mode(requested_mode)]
            self.env = self._make_env_with_render_mode(settings, run_seed, gym_mode)
        elif not self.render_modes and type(self.env.unwrapped).render is gym.Env.render:
            self.error_message = f"{settings.id} does not implement render. {_RENDER_HELP}"
        elif not self.render_modes:
            # Small envs often declare no modes. `render_frame` infers the mode from what `render` returns.
            self.render_modes = ["text"]
        self.render_modes.append("observation")
        self.render_mode = self._select_mode(requested_mode)
        self._gl_error_message = select_gl_backend() if self.render_mode != "observation" else None

    @property
    def steps_per_second(self) -> float:
        declared_fps = self.env.metadata.get("render_fps")
        is_usable = isinstance(declared_fps, int | float) and 0 < declared_fps < 10_000
        return float(declared_fps or 0) if is_usable else _DEFAULT_STEPS_PER_SECOND[self.render_mode]

    def render_frame(self) -> Array | str | None:
        """Return uint8 [height, width, 3], text, or None in "observation" mode, set if `render` fails."""
        if self.render_mode == "observation":
            return None
        try:
            with redirect_stdout(io.StringIO()) as stdout:
                render_result: Any = self.env.render()
            frame = _normalize_frame(stdout.getvalue() or None if render_result is None else render_result)
        except Exception as error:
            self.render_mode = "observation"
            self.error_message = (
                self._gl_error_message or f"The env's render method failed:\n{format_user_traceback(error)}"
            )
            return None
        detected_mode: RenderMode = "text" if isinstance(frame, str) else "image"
        if detected_mode not in self.render_modes:
            self.render_modes = [detected_mode, "observation"]
        self.render_mode = detected_mode
        return frame

    def _select_mode(self, requested_mode: RenderMode | None) -> RenderMode:
        return requested_mode if requested_mode in self.render_modes else self.render_modes[0]

    def _make_env_with_render_mode(
        self, settings: EnvSettings, run_seed: int, gym_mode: str
    ) -> gym.Env[Any, Any]:
        kwargs = {**settings.kwargs, "render_mode": gym_mode}
        # Some envs cannot exist twice.
        self.env.close()
        with suppress(InputError):
            return EnvFactory(settings.model_copy(update={"kwargs": kwargs})).make(run_seed)
        # The env's constructor does not accept render_mode.
        env = EnvFactory(settings).make(run_seed)
        env.unwrapped.render_mode = gym_mode
        return env


def _convert_render_modes(gym_modes: Collection[str | None]) -> list[RenderMode]:
    return [render_mode for render_mode, gym_mode in _GYM_RENDER_MODES.items() if gym_mode in gym_modes]


def _normalize_frame(render_result: Any) -> Array | str:
    if isinstance(render_result, io.StringIO | str):
        return render_result if isinstance(render_result, str) else render_result.getvalue()
    pixels = np.asarray(render_result)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    has_image_shape = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and pixels.size > 0
    if not has_image_shape or pixels.dtype.kind not in "biuf":
        actual = f"an array of shape {np.shape(render_result)}" if pixels.ndim else repr(render_result)[:60]
        raise ValueError(f"render returned {actual}. {_RENDER_HELP}")
    if pixels.dtype != np.uint8:
        is_fraction = pixels.dtype.kind in "bf" and np.nanmax(pixels) <= 1
        pixels = np.nan_to_num(pixels * (255.0 if is_fraction else 1.0)).clip(0, 255).astype(np.uint8)
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]
