"""An entry of the env picker, as plain data that can be read without importing Gymnasium."""

from rltui.utils.models import JsonModel


class CatalogEntry(JsonModel):
    id: str
    # One line on the task.
    summary: str = ""
    # The top-level package that implements a registered env.
    package: str = ""
    # The optional dependency of rltui that the env needs, if any.
    extra: str = ""
    is_extra_installed: bool = True
    # The names of the presets for this env.
    presets: list[str] = []  # noqa: RUF012

    @property
    def is_user_code(self) -> bool:
        return ":" in self.id
