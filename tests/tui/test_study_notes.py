"""A study's notes in the sweep picker and on the compare screen."""

import pytest
from textual.containers import VerticalScroll

pytestmark = pytest.mark.usefixtures("mock_env_probes")

QUESTION = "Is [b]this[/] \x1b[31m text?"
DISPLAYED_QUESTION = "Question Is [b]this[/] \\x1b[31m text?"
LOOK_FOR = "B is lower.\n\n" + "Some more words. " * 50 + "The end."


@pytest.fixture
def create_study(stored_runs):
    def create_group(**notes):
        arms = {name: stored_runs.create_seed_runs(name, [100, 200]) for name in ("far", "near")}
        for run in arms["far"]:
            stored_runs.append_history(
                run, "updates", [{"step": 1, "noise": 1}, {"step": 1000, "noise": 1e4}]
            )
        return stored_runs.create_group("g", arms, study={"question": QUESTION, "look_for": LOOK_FOR} | notes)

    return create_group


async def test_compare_screen_opens_on_the_metric_with_the_notes_above_it(open_app, create_study):
    group = create_study(metric="noise", log_scale=True)
    async with open_app(initial_entry=group, initial_text="noise · by steps", size=(80, 24)) as driver:
        await driver.wait_for_text(DISPLAYED_QUESTION, "Look for B is lower. …", "log IQM")
        assert not driver.has_text("Some more words")
        await driver.app.screen.run_action("show_study")
        await driver.wait_for_text("Some more words", "The end.")
        await driver.press_keys("i")
        await driver.pick_choice("m", "training return")
        await driver.wait_for_text("training return · by steps", "IQM")
        assert not driver.has_text("log IQM")
        await driver.pilot.resize_terminal(200, 55)
        await driver.wait_for_text(DISPLAYED_QUESTION, "end.")


async def test_misspelled_metric_falls_back_to_the_return_with_a_suggestion(open_app, create_study):
    group = create_study(metric="noize", log_scale=True)
    async with open_app(initial_entry=group, initial_text="training return · by", size=(80, 24)) as driver:
        await driver.wait_for_text('No run has logged the metric "noize". Did you mean "noise"?')
        assert not driver.has_text("log IQM")


async def test_picker_shows_the_notes_of_the_highlighted_study_only(open_app):
    async with open_app(size=(80, 24)) as driver:
        await driver.press_keys("g")
        await driver.wait_for_text("Question How many rewards", "Look for n = 1")
        await driver.press_keys("down")
        await driver.wait_for_text("Question Which extensions")
        await driver.paste_text("noisy")
        await driver.wait_for_text("Question Which weight")
        await driver.paste_text("zzz")
        await driver.wait_for_text("Nothing matches.")
        assert not driver.has_text("Question")


def write_long_study(directory):
    (directory / "mine.toml").write_text(
        f'preset = "cartpole-a2c"\nlook_for = """{LOOK_FOR}"""\n[grid]\nagent.gamma = [0.5, 0.9]\n'
    )


async def test_confirmation_scrolls_the_notes_of_a_file(open_app, workdir):
    write_long_study(workdir)
    async with open_app(size=(80, 24)) as driver:
        await driver.pick_choice("g", "./mine", "mine.toml")
        await driver.wait_for_text("Look for B is lower.", "Train the 6 runs of mine?", "Run locally")
        assert not driver.has_text("end.")
        await driver.press_keys(*["down"] * 8)
        await driver.wait_for_text("end.")
        await driver.press_keys(*["up"] * 8)
        await driver.wait_for_text("Look for B is lower.")


async def test_confirmation_scrolls_one_row_per_key_between_refreshes(open_app, workdir):
    write_long_study(workdir)
    async with open_app(size=(80, 24)) as driver:
        await driver.pick_choice("g", "./mine", "mine.toml")
        await driver.wait_for_text("Look for B is lower.")
        await driver.pilot.pause()
        dialog = driver.app.screen
        dialog.action_scroll_notes(1)
        dialog.action_scroll_notes(1)
        await driver.pilot.pause()
        assert dialog.query_one(VerticalScroll).scroll_y == 2
