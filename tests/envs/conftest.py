import sys

import gymnasium as gym
import pytest

from rltui.envs import discovery


@pytest.fixture(autouse=True)
def remove_test_modules_and_ids(tmp_path, monkeypatch):
    """Unload the modules that a test wrote, and unregister their ids."""
    monkeypatch.setattr(discovery, "_errors_by_target", {})
    yield
    names = {
        name
        for name, module in list(sys.modules.items())
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path))
    }
    for name in names:
        del sys.modules[name]
    for env_id, spec in list(gym.registry.items()):
        if getattr(spec.entry_point, "__module__", str(spec.entry_point).partition(":")[0]) in names:
            del gym.registry[env_id]
