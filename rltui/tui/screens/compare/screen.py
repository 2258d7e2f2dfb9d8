"""The compare screen: a chart above the table of arms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from textual import work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from rltui.compare.arms import ComparisonArm
from rltui.compare.downsampling import X_AXES
from rltui.compare.loader import ComparisonSource
from rltui.errors import InputError
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.downsampling import Metric
from rltui.sweeps.directory import EntrySnapshot
from rltui.tui import keymap
from rltui.tui.charts.chart import CHART_KEY_HINTS
from rltui.tui.charts.comparison_chart import ComparisonChart, ComparisonChartData, ReferenceLine
from rltui.tui.dialogs.base import TextDialog
from rltui.tui.dialogs.evaluation import evaluate_baseline
from rltui.tui.dialogs.export import ExportDialog
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog, make_static_search
from rltui.tui.dialogs.providers import prompt_for_metric
from rltui.tui.formatting import ERROR_STYLE, MUTED_STYLE, format_key_hints, make_content, set_border_title
from rltui.tui.screens.base import RunActionsScreen
from rltui.tui.screens.compare.export_choices import list_comparison_choices
from rltui.tui.screens.compare.model import (
    Comparison,
    ComparisonBuilder,
    format_chart_legend,
    format_chart_title,
    format_row_details,
    format_row_summary,
    format_seed_summary,
    format_study_details,
    format_table_title,
)
from rltui.tui.screens.compare.table import ArmTable
from rltui.tui.themes import SERIES_COLOR_COUNT
from rltui.tui.widgets.footer import KeyFooter
from rltui.tui.widgets.study_notes import StudyNotesView
from rltui.tui.workers import Poller

REFRESH_SECONDS = 0.5
# With more curves, confidence bands overlap, so by default only the selected row's is drawn.
MAX_BANDS = 2


class CompareScreen(RunActionsScreen):
    AUTO_FOCUS = "ArmTable"
    BINDINGS = keymap.make_bindings(
        keymap.COMPARE_SCREEN_KEYS[:-1],
        keymap.ROW_CONTROL_KEYS,
        keymap.BEST_ARM_KEYS,
        [key for key in keymap.RESULT_KEYS if key.action != "export"],
        keymap.COMPARE_SCREEN_KEYS[-1:],
    )

    def __init__(self, sources: Sequence[ComparisonSource], initial_run: Run | None = None) -> None:
        """The cursor starts on the row that contains `initial_run`."""
        super().__init__()
        self._initial_run = initial_run
        self._builder, self._poller = ComparisonBuilder(sources), Poller(REFRESH_SECONDS)
        # None until the user chooses one.
        self._metric: Metric | None = None
        self._axis = X_AXES[0]
        self._comparison: Comparison | None = None
        # Rows whose default visibility the user has inverted.
        self._toggled_row_ids: set[object] = set()
        self._bands_toggled = False
        self._reference_id: object = None
        self._chart, self._table, self._study_notes = ComparisonChart(), ArmTable(), StudyNotesView()
        self._row_summary = Static(Content.styled("Loading…", MUTED_STYLE), id="summary")
        self._chart_pane = Vertical(self._chart, id="curves", classes="pane")
        self._table_pane = Vertical(self._table, self._row_summary, id="arms", classes="pane")
        self._table_pane.border_subtitle = format_key_hints(
            ("←→", "columns"),
            ("space", "hide"),
            ("b", "bands"),
            ("z", "maximize"),
            ("d", "details"),
            ("enter", "open"),
        )

    @property
    def selected_snapshot(self) -> EntrySnapshot | None:
        if self._comparison is None:
            return None
        if self._selected_arm:
            return self._comparison.get_arm_source(self._selected_arm)
        # A search can be stopped before it has sampled a trial.
        return self._comparison.snapshots[0] if len(self._comparison.snapshots) == 1 else None

    @property
    def selected_run(self) -> RunSnapshot | None:
        return next(iter(self._selected_arm.run_snapshots), None) if self._selected_arm else None

    @property
    def _selected_arm(self) -> ComparisonArm | None:
        return self._comparison.get_arm(self._table.cursor_row) if self._comparison else None

    def compose(self) -> ComposeResult:
        yield from (self._study_notes, self._chart_pane, self._table_pane, KeyFooter())

    def on_mount(self) -> None:
        # The table owns the worker, because it is removed before the screen and then cannot show rows.
        self._table.run_worker(self._poll_comparison())

    def on_unmount(self) -> None:
        self._builder.close()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("details", "choose_metric", "toggle_row", "export_comparison"):
            return self._comparison is not None
        if action == "show_study":
            return bool(self._comparison and self._comparison.study.sections)
        if action == "set_reference":
            arm = self._selected_arm
            return bool(self._comparison and arm and self._comparison.table.can_be_reference(arm))
        if action in ("open", "evaluate_baseline"):
            return self.selected_run is not None
        return super().check_action(action, parameters)

    def on_data_table_row_highlighted(self) -> None:
        self._update_chart()

    def on_chart_smoothing_changed(self) -> None:
        self._poller.request_poll()

    def on_descendant_focus(self) -> None:
        self._chart_pane.border_subtitle = (
            format_key_hints(*CHART_KEY_HINTS) if self.focused is self._chart else ""
        )

    def action_switch_pane(self) -> None:
        self.focus_next()

    def action_back(self) -> None:
        self.dismiss(None)

    def action_next_axis(self) -> None:
        self._axis = X_AXES[(X_AXES.index(self._axis) + 1) % len(X_AXES)]
        self._chart.viewport = self._chart.viewport.reset_view()
        self._poller.request_poll()

    def action_toggle_bands(self) -> None:
        self._bands_toggled = not self._bands_toggled
        self._update_chart()

    def action_toggle_maximized(self) -> None:
        self.toggle_class("-maximized")
        self.call_after_refresh(self._table.move_cursor, row=self._table.cursor_row)

    def action_toggle_row(self) -> None:
        if self._comparison:
            self._toggled_row_ids ^= set(self._comparison.get_row_ids()[self._table.cursor_row :][:1])
            self._show_comparison(self._comparison)

    def action_set_reference(self) -> None:
        if self._comparison:
            self._reference_id = self._comparison.get_row_ids()[self._table.cursor_row]
            self._poller.request_poll()

    def action_export_comparison(self) -> None:
        if comparison := self._comparison:
            # A figure has room for the rows that the chart hides by default.
            row_ids = comparison.get_row_ids()
            hidden_rows = {
                row for row in self._get_hidden_rows(comparison) if row_ids[row] in self._toggled_row_ids
            }
            choices = list_comparison_choices(comparison, hidden_rows, is_log=self._chart.viewport.is_log)
            self.app.push_screen(ExportDialog(comparison.name, choices))

    def action_details(self) -> None:
        if self._comparison:
            text = format_row_details(self._comparison, self._table.cursor_row)
            self.app.push_screen(
                TextDialog(self._selected_arm.name if self._selected_arm else "Comparison", text)
            )

    def action_show_study(self) -> None:
        if self._comparison:
            self.app.push_screen(TextDialog(self._comparison.name, format_study_details(self._comparison)))

    @work
    async def action_choose_metric(self) -> None:
        if self._comparison and (
            metric := await prompt_for_metric(self.app, self._comparison.metrics, self._comparison.metric)
        ):
            self._metric = metric
            self._poller.request_poll()

    @work
    async def action_open(self) -> None:
        arm_runs = self._selected_arm.runs if self._selected_arm else []
        runs_by_name = {arm_run.run.name: arm_run for arm_run in arm_runs if arm_run.snapshot}
        choices = [PickerChoice(name, name, format_seed_summary(run)) for name, run in runs_by_name.items()]
        name = next(iter(runs_by_name), None)
        if len(choices) > 1:
            name = await self.app.push_screen_wait(
                PickerDialog("Show a run", "Search", make_static_search(choices))
            )
        if name and (snapshot := runs_by_name[name].snapshot):
            self.dispatch_intent("open", snapshot)

    @work
    async def action_evaluate_baseline(self) -> None:
        if snapshot := self.selected_run:
            await evaluate_baseline(self.app, snapshot)
            self._poller.request_poll()

    async def _poll_comparison(self) -> None:
        while True:
            try:
                build_comparison = partial(
                    self._builder.build_comparison,
                    self._metric,
                    self._axis,
                    self._chart.viewport.smoothing,
                    self._reference_id,
                )
                comparison = await self._poller.read(build_comparison)
            except InputError as error:
                self._comparison = None
                self._row_summary.update(make_content(error, ERROR_STYLE))
                self.refresh_bindings()
            else:
                if comparison is not self._comparison:
                    self._show_comparison(comparison)
                    await self.app.bandwidth_limiter.throttle_frame()
            await self._poller.wait_for_next_poll()

    def _show_comparison(self, comparison: Comparison) -> None:
        is_new_metric = self._comparison is None or self._comparison.metric != comparison.metric
        self._comparison, table = comparison, comparison.table
        if is_new_metric and comparison.study.log_scale:
            is_log = comparison.metric == comparison.study_metric
            self._chart.viewport = replace(self._chart.viewport, is_log=is_log)
        self._study_notes.show_notes(comparison.study)
        self.set_class(bool(comparison.study.sections), "-study")
        self._table.show_rows(table.headings, comparison.rows, self._get_hidden_rows(comparison))
        for row, arm in enumerate(table.arms):
            if any(arm_run.run == self._initial_run for arm_run in arm.runs):
                self._initial_run = None
                self._table.move_cursor(row=row)
        set_border_title(self._chart_pane, format_chart_title(comparison))
        set_border_title(self._table_pane, format_table_title(comparison))
        self._update_chart()

    def _update_chart(self) -> None:
        if (comparison := self._comparison) is None:
            return
        cursor = self._table.cursor_row
        hidden_rows = self._get_hidden_rows(comparison)
        # A row beyond SERIES_COLOR_COUNT is drawn while the cursor is on it.
        hidden_rows -= {cursor} if cursor >= SERIES_COLOR_COUNT else set()
        curves = {row: curve for row, curve in enumerate(comparison.curves) if row not in hidden_rows}
        reference_lines = [
            line for row, line in comparison.get_baseline_lines().items() if row not in hidden_rows
        ]
        if comparison.target_return is not None:
            reference_lines.insert(0, ReferenceLine(comparison.target_return, "target"))
        has_all_bands = (len(curves) <= MAX_BANDS) != self._bands_toggled
        chart_data = ComparisonChartData(
            curves,
            reference_lines,
            comparison.get_event_markers(cursor),
            banded_rows=set(curves) if has_all_bands else {cursor},
            selected_row=cursor,
            min_tick_interval=0.001 if comparison.axis == "seconds" else 1,
        )
        empty_message = "No data yet." if curves or not hidden_rows else "Every curve is hidden."
        self._chart.show_comparison(chart_data, format_chart_legend(comparison), empty_message)
        summary = format_row_summary(comparison, cursor)
        if summary != self._row_summary.content:
            # Below a study's notes, the summary takes only the rows that it needs.
            is_resized = summary.plain.count("\n") != str(self._row_summary.content).count("\n")
            self._row_summary.update(summary, layout=is_resized)
        self.refresh_bindings()

    def _get_hidden_rows(self, comparison: Comparison) -> set[int]:
        """Return the indices of hidden rows: by default, the arms beyond SERIES_COLOR_COUNT."""
        overflow_rows = range(SERIES_COLOR_COUNT, len(comparison.curves))
        rows = enumerate(comparison.get_row_ids())
        return {row for row, row_id in rows if (row in overflow_rows) != (row_id in self._toggled_row_ids)}
