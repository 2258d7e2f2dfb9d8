import pytest

pytestmark = pytest.mark.usefixtures("mock_env_probes")


async def test_displayed_live_run_is_renamed_to_an_unused_name(open_app, stored_runs):
    stored_runs.create_run("taken", status="finished")
    stored_runs.create_trained_run("first", 2000)
    async with open_app(initial_text="x stop") as driver:
        await driver.press_keys("R")
        await driver.paste_text("taken")
        await driver.press_keys("enter")
        await driver.wait_for_text('already a run named "taken"')
        await driver.paste_text(" [b]2")
        await driver.press_keys("enter")
        await driver.wait_for_text("Renamed first to taken [b]2.", "2 taken [b]2")
    assert sorted(stored_runs.store.list_names()) == ["taken", "taken [b]2"]


async def test_group_renamed_in_the_run_list_can_still_be_compared(open_app, stored_runs):
    group = stored_runs.create_group("pair", {"": stored_runs.create_seed_runs("pair", [5, 5])}, kind="seeds")
    async with open_app(initial_entry=group, initial_text="by steps") as driver:
        await driver.press_keys("escape", "r")
        await driver.wait_for_text("▸ pair")
        await driver.click_text("R rename")
        await driver.wait_for_text("Rename group")
        await driver.paste_text("duo")
        await driver.press_keys("enter")
        await driver.wait_for_text("▸ duo")
        await driver.press_keys("escape", "c")
        await driver.wait_for_text("by steps", "duo · finished · 2/2 runs")
    assert sorted(stored_runs.store.list_names()) == ["duo", "duo.s0", "duo.s1"]
