from rltui.envs import catalog_collection
from rltui.envs.catalog_collection import collect_catalog

MODULE_SOURCE = '''\
import gymnasium as gym

raise RuntimeError("imported")

class Maze(gym.Env):
    """Reach the goal
    in a grid. Rewards are sparse."""
'''


def test_catalog_has_a_summary_presets_and_extra_for_each_env(workdir, monkeypatch):
    (workdir / "maze.py").write_text(MODULE_SOURCE)
    monkeypatch.setattr(catalog_collection, "find_spec", lambda name: None if name == "mujoco" else name)
    entries = {entry.id: entry for entry in collect_catalog(workdir)}
    assert next(iter(entries.values())).summary == "Reach the goal in a grid"
    assert "cartpole-dqn" in entries["CartPole-v1"].presets
    assert (entries["Ant-v5"].extra, entries["Ant-v5"].is_extra_installed) == ("mujoco", False)
    assert (entries["ALE/Pong-v5"].extra, entries["ALE/Pong-v5"].is_extra_installed) == ("atari", True)
    assert entries["MiniGrid-Empty-5x5-v0"].package == "minigrid"
    assert not [entry.id for entry in entries.values() if entry.summary == "From gymnasium"]
