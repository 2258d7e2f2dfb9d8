"""The dialogs for choosing a sweep and confirming its launch."""

from textual.app import ComposeResult
from textual.containers import VerticalScroll

from rltui.sweeps.parser import SweepEntry, list_sweeps
from rltui.sweeps.study import StudyNotes
from rltui.tui.dialogs.base import ConfirmDialog, DialogButton
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog
from rltui.tui.dialogs.providers import FILE_SEARCH_PLACEHOLDER, FileSearch
from rltui.tui.widgets.study_notes import StudyNotesView

TITLE = "Run a study or sweep"


class SweepPicker(PickerDialog):
    """Shows the highlighted sweep's notes in place of its description."""

    def __init__(self) -> None:
        super().__init__(TITLE, FILE_SEARCH_PLACEHOLDER, FileSearch(self._list_choices, "sweep"))
        self._notes_by_path: dict[str, StudyNotes] = {}
        self._notes_view = StudyNotesView()

    def compose_detail(self) -> ComposeResult:
        yield from (self._notes_view, self.detail_label)

    def on_input_changed(self) -> None:
        # The new query may match nothing, and then no choice is highlighted.
        self._show_notes(StudyNotes())

    def show_choice_detail(self, choice: PickerChoice) -> None:
        super().show_choice_detail(choice)
        self._show_notes(self._notes_by_path.get(choice.value, StudyNotes()))

    def _show_notes(self, notes: StudyNotes) -> None:
        self._notes_view.show_notes(notes)
        self.detail_label.display = not notes.sections

    def _list_choices(self) -> list[PickerChoice]:
        entries = list_sweeps()
        self._notes_by_path = {str(entry.path): entry.study for entry in entries}
        return [
            PickerChoice(str(entry.path), entry.name, entry.summary, keywords=entry.study.question)
            for entry in entries
        ]


class SweepConfirmDialog(ConfirmDialog):
    BINDINGS = [  # noqa: RUF012
        ("up", "scroll_notes(-1)"),
        ("down", "scroll_notes(1)"),
    ]

    def __init__(self, entry: SweepEntry, *buttons: DialogButton) -> None:
        text = f"Run {entry.path.name}?"
        if entry.run_count:
            text = f"Train the {entry.run_count:,} runs of {entry.name}?"
        super().__init__(TITLE, text, *buttons)
        self._scroll_view = VerticalScroll(StudyNotesView(entry.study), can_focus=False)
        self.set_class(bool(entry.study.sections), "-has-notes")

    def compose_text(self) -> ComposeResult:
        yield self._scroll_view
        yield from super().compose_text()

    def action_scroll_notes(self, row_count: int) -> None:
        # Deferred scrolls would all start from the same offset if their keys arrive within one refresh.
        self._scroll_view.scroll_relative(y=row_count, animate=False, immediate=True)
