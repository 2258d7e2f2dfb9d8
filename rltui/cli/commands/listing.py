"""`rltui presets`.

Imports are deferred: if pydantic is loaded, Cyclopts validates with it, which is slow.
"""

from dataclasses import asdict
from typing import Any

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import JsonFlag, UnusedRunsDirOption
from rltui.cli.output import print_json, print_table
from rltui.errors import InputError


def print_presets(*, as_json: JsonFlag = False, runs_dir: UnusedRunsDirOption = None) -> int:
    from rltui.config.presets import get_preset_paths, is_builtin_preset, load_preset

    entries: list[dict[str, Any]] = []
    rows = []
    for name, path in get_preset_paths().items():
        try:
            preset = load_preset(path)
            values, measurement, error = preset.values, preset.measurement, None
        except InputError as problem:
            values, measurement, error = {}, None, str(problem)
        keys = {"algorithm": "agent.algorithm", "env": "env.id", "description": "description"}
        fields = {field: str(values.get(key, "")) for field, key in keys.items()}
        outcome = {"measured": asdict(measurement) if measurement else None, "error": error}
        entries.append(
            {"name": name, "path": str(path), "shipped": is_builtin_preset(path), **fields, **outcome}
        )
        metrics = (
            [measurement.solve_rate_text, measurement.hold_rate_text, measurement.median_steps_text]
            if measurement
            else ["-"] * 3
        )
        rows.append(
            [name, fields["algorithm"], fields["env"], *metrics, error or fields["description"][:200]]
        )
    if as_json:
        print_json(entries)
    else:
        numeric_columns = ["solved", "held", "steps"]
        print_table(["preset", "algorithm", "env", *numeric_columns, "description"], rows, numeric_columns)
    return EXIT_SUCCESS
