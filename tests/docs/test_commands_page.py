"""The command and Python API references in docs/reference must match the code."""

import re
from pathlib import Path

import rltui
from rltui.cli.parser import build_app

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "docs/reference"
COMMANDS_PAGE = (REFERENCE_DIRECTORY / "commands.md").read_text(encoding="utf-8")
API_PAGE = (REFERENCE_DIRECTORY / "python-api.md").read_text(encoding="utf-8")


def find_options(text):
    return set(re.findall(r"--[a-z-]+", text))


def test_every_command_and_option_is_documented(run_cli):
    for command in (name for name in build_app() if not name.startswith("-")):
        assert f"`rltui {command}" in COMMANDS_PAGE
        assert find_options(run_cli(command, "--help").stdout) <= find_options(COMMANDS_PAGE)


def test_every_json_field_of_a_run_is_documented(session_training_result):
    assert [field for field in session_training_result.json if f"`{field}`" not in COMMANDS_PAGE] == []


def test_every_exported_name_is_documented():
    assert set(rltui.__all__) <= set(re.findall(r"`rltui\.(\w+)", API_PAGE))


def test_python_api_example_trains_to_completion(capsys):
    exec(re.search(r"```python\n(.*?)```", API_PAGE, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("finished ")
