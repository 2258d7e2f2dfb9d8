"""A study's question and what to look for, fitted to the space that the stylesheet allows."""

from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget

from rltui.sweeps.study import StudyNotes
from rltui.tui.formatting import fit_to_width, make_content

TITLE_WIDTH = 10


class StudyNotesView(Widget):
    """Each note is wrapped beside its title. One that does not fit ends with an ellipsis."""

    DEFAULT_CSS = "StudyNotesView { height: auto; &.-empty { display: none; } }"

    def __init__(self, notes: StudyNotes | None = None) -> None:
        super().__init__()
        self._notes = notes or StudyNotes()
        self.set_class(not self._notes.sections, "-empty")

    def show_notes(self, notes: StudyNotes) -> None:
        if notes != self._notes:
            self._notes = notes
            self.set_class(not notes.sections, "-empty")
            self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return sum(len(_wrap_text(text, width - TITLE_WIDTH)) for _, text in self._notes.sections)

    def render(self) -> Content:
        sections, rows = self._notes.sections, list[Content]()
        for index, (title, text) in enumerate(sections):
            free_row_count = self.size.height - len(rows)
            # The question leaves at least half of the rows to the other note.
            row_count = free_row_count if index == len(sections) - 1 else free_row_count // 2
            lines = _fit_text(text, self.size.width - TITLE_WIDTH, max(row_count, 1))
            for line_index, line in enumerate(lines):
                heading = Content.styled("" if line_index else title, "bold $text-primary")
                rows.append(fit_to_width(heading, TITLE_WIDTH) + line)
        return Content("\n").join(rows)


def _wrap_text(text: str, width: int) -> list[Content]:
    paragraphs = make_content(text).split(allow_blank=True)
    return [line.rstrip() for paragraph in paragraphs for line in paragraph.wrap(max(width, 2))]


def _fit_text(text: str, width: int, row_count: int) -> list[Content]:
    lines = _wrap_text(text, width)
    if len(lines) > row_count:
        lines = [line for line in lines if line.plain]
    if len(lines) <= row_count:
        return lines
    return [*lines[: row_count - 1], (lines[row_count - 1] + " …").truncate(max(width, 2), ellipsis=True)]
