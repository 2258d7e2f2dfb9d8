"""Inspecting envs, and writing the sources of user modules and installed packages."""

import textwrap
from pathlib import Path

import pytest

from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.info_collection import collect_env_info
from rltui.envs.user_modules import use_module_search_path
from rltui.errors import InputError

GRID = """
    import gymnasium as gym
    class Grid(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)
        def __init__(self, reward=1): self.reward = reward
        def reset(self, *, seed=None, options=None): return 0, {}
        def step(self, action): return 1, self.reward, True, False, {}
"""


def inspect_env(env_id, **settings):
    with use_module_search_path([Path.cwd()]):
        return collect_env_info(EnvFactory(EnvSettings(id=env_id, **settings)))


def get_error_message(env_id, **settings):
    with pytest.raises(InputError) as error_info:
        inspect_env(env_id, **settings)
    return str(error_info.value)


def write_distribution(target, name, sources, *, requires="gymnasium>=1", entry_points=""):
    """Write version 1.2 of `name` as `pip install --target` does. `sources` maps paths to their text."""
    metadata_directory = f"{name.replace('-', '_')}-1.2.dist-info"
    files = {path: textwrap.dedent(source) for path, source in sources.items()} | {
        f"{metadata_directory}/METADATA": f"Name: {name}\nVersion: 1.2\nRequires-Dist: {requires}\n",
        f"{metadata_directory}/entry_points.txt": entry_points,
        f"{metadata_directory}/RECORD": "".join(f"{path},,\n" for path in sources),
    }
    for path, text in files.items():
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_text(text)
