"""Packages from `pip install --target` are recorded by version, and not copied as the user's code."""

import pytest

from tests.support.envs import GRID, write_distribution
from tests.support.helpers import train_run


@pytest.mark.parametrize(
    ("env_id", "expected_files"), [("grids.world:Grid", []), ("my_env:Own", ["my_env.py"])]
)
@pytest.mark.parametrize("target_name", ["target", "work"])
def test_package_is_recorded_by_version(
    env_id, expected_files, target_name, tmp_path, write_module, monkeypatch
):
    write_distribution(tmp_path / target_name, "gym-grids", {"grids/__init__.py": "", "grids/world.py": GRID})
    monkeypatch.syspath_prepend(tmp_path / target_name)
    write_module("from grids.world import Grid\nclass Own(Grid): pass")
    run = train_run(env_id, "a2c", steps=8)
    assert run.read_state().launches[0].versions["grids"] == "1.2"
    assert [path.name for path in run.path.glob("code/**/*.py")] == expected_files
