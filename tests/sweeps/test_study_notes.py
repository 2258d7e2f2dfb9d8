"""A sweep file's question, look_for, metric and log_scale."""

import json
import random
import re

import pytest

from rltui.errors import InputError
from rltui.sweeps.parser import load_sweep
from rltui.sweeps.study import StudyNotes, parse_look_for
from tests.support.stored_runs import StoredRuns

GRID = "[grid]\nagent.gamma = [0.5, 0.9]\n"
NOTES = (
    'question = "Is [b]γ[/b] \\u001b[31m red?"\nlook_for = "B ends higher."\n'
    'metric = "grad_norm"\nlog_scale = true\n'
)
PRINTED_NOTES = "Question  Is [b]γ[/b] \\x1b[31m red?\nLook for  B ends higher.\n"


def test_lines_are_joined_except_between_paragraphs_and_list_items(write_sweep):
    text = (
        'question = \'"Short" or "long"\'\n'
        'look_for = """\nOne\n  line.\n \n\nTwo:\n- first\n  item\n2. second\n"""\n'
    )
    assert load_sweep(write_sweep(text + GRID)).study == StudyNotes(
        question='"Short" or "long"', look_for="One line.\n\nTwo:\n- first item\n2. second"
    )


def test_joining_lines_keeps_every_word():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(["a", "γ", "- ", "1. ", " ", "\t", "\n", "\r\n"], k=20))
        assert parse_look_for(text).split() == text.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question = 5", "question = 5: must be one string"),
        ('look_for = ["a", "b"]', "must be one string"),
        (f'question = "{"q" * 201}"', "must be at most 200 characters, not 201"),
        (f'look_for = "{"q" * 1001}"', "must be at most 1,000 characters, not 1,001"),
        ("log_scale = true", "log_scale has no effect without a metric"),
        ('lookfor = "a"', 'Did you mean "look_for"?'),
        ('[set]\nquestion = "a"', "question belongs at the top of the file"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_note_is_reported(write_sweep, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_sweep(write_sweep(f"{text}\n{GRID}"))


def test_notes_are_stored_with_the_group_and_printed(write_sweep, run_cli):
    path = write_sweep(f"seeds = 1\n{NOTES}{GRID}")
    assert PRINTED_NOTES in run_cli("sweep", path, "--check").stdout
    assert PRINTED_NOTES in run_cli("sweep", path, "--name", "g").stderr
    path.unlink()
    output = run_cli("show", "g").stdout
    assert PRINTED_NOTES in output
    assert "rltui compare g --plot chart.png --metric grad_norm --log-scale" in output
    assert PRINTED_NOTES in run_cli("compare", "g").stderr
    assert json.loads(run_cli("show", "g", "--json").stdout)["study"]["metric"] == "grad_norm"


def test_listing_shows_each_question(run_cli):
    assert load_sweep("a2c-n").study.question in run_cli("sweeps").stdout


def test_group_stored_without_notes_opens():
    runs = StoredRuns()
    group = runs.create_group("old", {"only": [runs.create_run("old.s0")]})
    record = json.loads(group.record_path.read_text())
    del record["study"]
    group.record_path.write_text(json.dumps(record))
    assert group.read_snapshot().record.study == StudyNotes()
