"""The keymap: the single source for bindings, the footer, the help dialog and the command palette."""

from typing import NamedTuple

from textual.binding import Binding, BindingType


class KeyBinding(NamedTuple):
    # Textual key names, with alternatives separated by commas.
    keys: str
    action: str
    title: str
    help: str
    in_footer: bool = False


TRAINING_KEYS = [
    KeyBinding("t", "train", "train", "Start a run, or a group for several seeds or values", in_footer=True),
    KeyBinding("T", "train_on_slurm", "train on Slurm", "Submit the form's runs to Slurm"),
    KeyBinding("g", "sweep", "study or sweep", "Run a built-in study or a sweep file"),
]
# On the main screen these act on the displayed run; elsewhere, on the highlighted run or group.
RUN_CONTROL_KEYS = [
    KeyBinding("p", "pause", "pause", "Pause the run or group", in_footer=True),
    KeyBinding("p", "resume", "resume", "Unpause, or resume from the last checkpoint", in_footer=True),
    KeyBinding("x", "stop", "stop", "Checkpoint and stop; press again to force", in_footer=True),
    KeyBinding("plus", "extend", "extend", "Train an ended run or group for more steps", in_footer=True),
    KeyBinding("d", "details", "details", "Show the run's traceback, output and settings"),
    KeyBinding("l", "load_settings", "load settings", "Load the run's settings into the form"),
]
RENAME_KEYS = [KeyBinding("R", "rename", "rename", "Rename the run or group")]
EXPERIMENT_KEYS = [
    KeyBinding("v", "dispatch_intent('change')", "change", "Change a run's settings", in_footer=True),
    KeyBinding("f", "dispatch_intent('fork')", "fork", "Fork the run with other settings", in_footer=True),
    KeyBinding("h", "dispatch_intent('hint')", "use hint", "Prefill the settings that a hint suggests"),
]
RESULT_KEYS = [
    KeyBinding("w", "watch", "watch", "Render episodes of the run's policy", in_footer=True),
    KeyBinding("E", "export", "export", "Export CSV, TensorBoard events, ONNX or a GIF", in_footer=True),
    KeyBinding("V", "evaluate", "evaluate", "Evaluate the policy on held-out episodes"),
]
PRESET_KEYS = [
    KeyBinding("o", "open_preset", "open", "Open a preset by name or path", in_footer=True),
    KeyBinding("s", "save", "save", "Save the preset", in_footer=True),
    KeyBinding("S", "save_as", "save as", "Save the preset under another name or path"),
    KeyBinding("e", "choose_setting('env.id')", "env", "Choose the environment"),
    KeyBinding(
        "a", "choose_setting('agent.algorithm')", "algorithm", "Choose the algorithm or a custom agent"
    ),
    KeyBinding("U", "revert_all", "revert all", "Revert every setting to the preset's value"),
    KeyBinding("y", "copy_command", "copy command", "Copy the form as an rltui train command"),
]
FORM_KEYS = [
    KeyBinding("enter,space", "select", "change", "Edit the setting; a digit also starts editing"),
    KeyBinding("left", "step(-1)", "previous choice", "Select the previous choice, or collapse the group"),
    KeyBinding("right", "step(1)", "next choice", "Select the next choice, or expand the group"),
    KeyBinding("u", "revert", "revert", "Revert to the preset's value"),
    KeyBinding("comma", "add_value", "add value", "Add another value, to train a grid"),
]
EDITOR_KEYS = [
    KeyBinding("enter", "finish(0)", "accept", "Accept the value", in_footer=True),
    KeyBinding("escape", "cancel", "cancel", "Discard the value", in_footer=True),
    KeyBinding("up,shift+tab", "finish(-1)", "accept and move up", "Accept and select the previous setting"),
    KeyBinding("down,tab", "finish(1)", "accept and move down", "Accept and select the next setting"),
]
CHART_KEYS = [
    KeyBinding("left", "move(-1)", "cursor left", "Move the cursor left (or use the mouse)"),
    KeyBinding("right", "move(1)", "cursor right", "Move the cursor right"),
    KeyBinding("pageup,shift+left", "move(-10)", "cursor far left", "Move the cursor 10 columns left"),
    KeyBinding("pagedown,shift+right", "move(10)", "cursor far right", "Move the cursor 10 columns right"),
    KeyBinding("up", "zoom(1)", "zoom in", "Zoom in on the cursor (or use the mouse wheel)"),
    KeyBinding("down", "zoom(-1)", "zoom out", "Zoom out"),
    KeyBinding("0,home", "show_all", "reset zoom", "Reset the zoom and hide the cursor"),
    KeyBinding("left_square_bracket", "smooth(-1)", "smooth less", "Decrease the smoothing"),
    KeyBinding("right_square_bracket", "smooth(1)", "smooth more", "Increase the smoothing"),
    KeyBinding("L", "toggle_log", "log scale", "Toggle the log scale"),
]
TAIL_KEYS = [KeyBinding("end", "follow", "follow the log", "Follow the newest rows again after scrolling")]
LOSS_LOG_KEYS = [
    KeyBinding("left", "shift_columns(-1)", "scroll left", "Scroll the columns left"),
    KeyBinding("right", "shift_columns(1)", "scroll right", "Scroll the columns right"),
]
PANE_KEYS = [
    KeyBinding("i", "toggle_method", "method", "Show or hide the update rule and its source", in_footer=True),
    KeyBinding("c", "compare", "compare", "Compare with related runs", in_footer=True),
    KeyBinding("r", "runs", "runs", "List all runs", in_footer=True),
    KeyBinding("m", "choose_metric", "metric", "Chart any logged metric"),
    KeyBinding("D", "toggle_dashboard", "dashboard", "Fill the screen with small charts"),
    KeyBinding("M", "choose_dashboard", "choose charts", "Choose the dashboard's metrics"),
    KeyBinding("W", "toggle_playback", "play", "Show or hide the current policy beside the chart"),
    KeyBinding("1", "focus_pane('Setup')", "focus form", "Focus the form"),
    KeyBinding("2", "focus_pane('Run')", "focus chart", "Focus the chart, for its cursor and zoom"),
    KeyBinding("3", "focus_pane('Losses')", "show losses", "Show the losses"),
    KeyBinding("4", "focus_pane('Output')", "show output", "Show the worker's stdout and stderr"),
    KeyBinding("5", "focus_pane('Settings')", "show settings", "Show the run's settings, changes and parent"),
    KeyBinding("z", "toggle_maximized", "maximize", "Maximize or restore the focused pane"),
    KeyBinding("escape", "restore_layout", "restore layout", "Restore the layout, or focus the form"),
    KeyBinding("b", "toggle_low_bandwidth", "low bandwidth", "Redraw less often, for a slow connection"),
]
CHANGE_SCREEN_KEYS = [
    KeyBinding("a", "apply", "apply", "Apply the changes to this run", in_footer=True),
    KeyBinding("f", "fork", "fork", "Start a fork with the changes", in_footer=True),
    KeyBinding("b", "next_origin", "fork from", "Cycle the fork origin", in_footer=True),
    KeyBinding("h", "next_hint", "next hint", "Prefill the next hint's settings", in_footer=True),
    KeyBinding("escape", "back", "back", "Go back without applying changes", in_footer=True),
]
WATCH_SCREEN_KEYS = [
    KeyBinding("space,p", "pause", "pause", "Pause the playback", in_footer=True),
    KeyBinding("space,p", "play", "play", "Resume the playback", in_footer=True),
    KeyBinding("full_stop,right", "step", "step", "Pause and advance one step", in_footer=True),
    KeyBinding("minus,down", "change_speed(-1)", "slower", "Halve the speed"),
    KeyBinding("plus,equals_sign,up", "change_speed(1)", "faster", "Double the speed", in_footer=True),
    KeyBinding("n", "next_episode", "next", "Start the next episode", in_footer=True),
    KeyBinding("b", "switch_policy", "best/current", "Replay with the other policy", in_footer=True),
    KeyBinding("s", "switch_sampling", "sample", "Toggle between sampled and greedy actions"),
    KeyBinding("v", "next_view", "view", "Cycle the view: image, text or observation"),
    KeyBinding("escape,w", "back", "back", "Go back", in_footer=True),
]
RUN_LIST_KEYS = [
    KeyBinding("enter", "open", "open", "Show the run, or compare the group's arms", in_footer=True),
    KeyBinding("space", "mark", "mark", "Mark or unmark the run or group"),
    KeyBinding("A", "mark_all", "mark all", "Mark or unmark all listed rows"),
    KeyBinding("c", "compare", "compare", "Compare the marked rows", in_footer=True),
    KeyBinding("slash", "filter", "filter", "Filter the list by keywords"),
    KeyBinding("s", "sort", "sort", "Sort by a column; select it again to reverse"),
    KeyBinding("D,delete", "delete", "delete", "Delete the marked or selected rows", in_footer=True),
    KeyBinding("escape,r", "back", "back", "Clear the filter, or go back", in_footer=True),
]
EXPAND_COLLAPSE_KEYS = [
    KeyBinding("right", "set_collapsed(False)", "expand", "Show the group's runs"),
    KeyBinding("left", "set_collapsed(True)", "collapse", "Hide the group's runs"),
]
FILTER_KEYS = [
    KeyBinding("enter,down,up,tab", "finish", "apply", "Apply the filter", in_footer=True),
    KeyBinding("escape", "cancel", "clear", "Clear the filter", in_footer=True),
]
BEST_ARM_KEYS = [
    KeyBinding("w", "save_best_arm", "save winner", "Save the best arm as a preset", in_footer=True),
]
ROW_CONTROL_KEYS = [key for key in RUN_CONTROL_KEYS if key.action != "details"]
COMPARE_SCREEN_KEYS = [
    KeyBinding("enter", "open", "open", "Show one of the row's runs"),
    KeyBinding("m", "choose_metric", "metric", "Choose the chart's metric", in_footer=True),
    KeyBinding("a", "next_axis", "axis", "Cycle the x axis: steps, seconds, episodes", in_footer=True),
    KeyBinding("b", "toggle_bands", "bands", "Show the 95% band of all rows or of this row"),
    KeyBinding("space", "toggle_row", "hide", "Hide or show the row's curve"),
    KeyBinding("tab", "switch_pane", "pane", "Focus the chart or the table", in_footer=True),
    KeyBinding("z", "toggle_maximized", "maximize", "Maximize or restore the chart"),
    KeyBinding("d", "details", "details", "Explain the table, and list the row's seeds"),
    KeyBinding("i", "show_study", "study", "Show the study's question and what to look for", in_footer=True),
    KeyBinding("r", "set_reference", "reference", "Make this row the reference of P(better)"),
    KeyBinding(
        "E", "export_comparison", "export", "Export the chart as a figure, or the table", in_footer=True
    ),
    KeyBinding("v", "evaluate_baseline", "baseline", "Evaluate a baseline policy on the row's env"),
    KeyBinding("escape,c", "back", "back", "Go back", in_footer=True),
]
GLOBAL_KEYS = [
    KeyBinding("question_mark", "help", "help", "Show every key", in_footer=True),
    KeyBinding("q,ctrl+c", "quit", "quit", "Quit; runs continue training", in_footer=True),
    KeyBinding("ctrl+p,colon", "command_palette", "menu", "Search the commands", in_footer=True),
    KeyBinding("C", "change_theme", "theme", "Choose and save the color theme"),
]
# The order in which actions are removed from a footer that is too narrow.
FOOTER_DROP_ORDER = [
    "command_palette",
    "open_preset",
    "save",
    "extend",
    "export",
    "compare",
    "toggle_method",
    "dispatch_intent('change')",
    "delete",
    "next_axis",
    "export_comparison",
    "next_episode",
    "watch",
    "dispatch_intent('fork')",
    "quit",
]

# Help sections specific to a chart or a screen. The help dialog lists the active one first.
_CONTEXT_HELP_SECTIONS = {
    "Chart": CHART_KEYS,
    "Change or fork screen": CHANGE_SCREEN_KEYS,
    "Watch screen": WATCH_SCREEN_KEYS,
    "Run list": RUN_LIST_KEYS + EXPAND_COLLAPSE_KEYS + BEST_ARM_KEYS,
    "Compare screen": COMPARE_SCREEN_KEYS + BEST_ARM_KEYS,
}
HELP_SECTIONS = {
    "Training": TRAINING_KEYS + RUN_CONTROL_KEYS + RENAME_KEYS,
    "Experiments and results": EXPERIMENT_KEYS + RESULT_KEYS,
    "Presets": PRESET_KEYS,
    "Navigation": PANE_KEYS + GLOBAL_KEYS,
    "Form": FORM_KEYS,
    "Value editor": EDITOR_KEYS,
    "Losses and output": TAIL_KEYS + LOSS_LOG_KEYS,
    **_CONTEXT_HELP_SECTIONS,
}


def find_help_section(active_help_texts: set[str]) -> str:
    """Return the section sharing the most help texts with `active_help_texts`, or "" if none shares any."""
    counts = {
        title: len(active_help_texts & {key.help for key in group})
        for title, group in _CONTEXT_HELP_SECTIONS.items()
    }
    title = max(counts, key=counts.__getitem__)
    return title if counts[title] else ""


def hide_from_footer(group: list[KeyBinding]) -> list[KeyBinding]:
    """Return a copy of `group` with `in_footer` false on every binding."""
    return [key._replace(in_footer=False) for key in group]


def make_bindings(*groups: list[KeyBinding]) -> list[BindingType]:
    return [
        Binding(key.keys, key.action, key.title, show=key.in_footer, tooltip=key.help)
        for group in groups
        for key in group
    ]
