import io
from pathlib import Path

import pytest

import rltui
from rltui.config.presets import get_user_presets_directory


@pytest.fixture(autouse=True)
def zoo_file(workdir):
    Path("ppo.yml").write_text(
        "CartPole-v1:\n  n_timesteps: 64\n  n_steps: 32\n  n_epochs: 1\n  clip_range_vf: '[b]'\n"
    )


def test_imported_preset_lists_its_omissions_and_trains(run_cli):
    stdout = run_cli("import", "ppo.yml", "--output", "mine").stdout
    assert "clip_range_vf: [b]. rltui has no equivalent" in stdout and "rltui train mine" in stdout
    assert "# - clip_range_vf: [b]" in (get_user_presets_directory() / "mine.toml").read_text()
    run = rltui.train("mine")
    assert (run.status, run.steps, run.algorithm) == ("finished", 64, "ppo")


def test_existing_preset_is_replaced_only_after_confirmation(run_cli, monkeypatch):
    path = Path("mine.toml")
    path.write_text("# Mine")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    run_cli("import", "ppo.yml", "--output", "./mine.toml").assert_input_error()
    assert path.read_text() == "# Mine"
    run_cli("import", "ppo.yml", "--output", "./mine.toml")
    assert 'algorithm = "ppo"' in path.read_text()
    run_cli("import", "ppo.yml", "--algorithm", "A2C", "--output", "./mine.toml", "--yes")
    assert 'algorithm = "a2c"' in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["missing.yml"], "Cannot read missing.yml"),
        (["."], "not a regular file"),
        (["ppo.yml", "--algorithm", "trpo"], "rltui has no TRPO"),
        (["ppo.yml", "--env", "CartPole-v0"], 'Did you mean "CartPole-v1"'),
    ],
)
def test_invalid_input_saves_nothing(run_cli, arguments, expected):
    result = run_cli("import", *arguments, "--output", "./mine.toml")
    result.assert_input_error()
    assert expected in result.stderr and not Path("mine.toml").exists()
