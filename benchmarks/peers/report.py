"""The results as Markdown."""

import math
from statistics import geometric_mean, median

from benchmarks.peers.results import ResultStore
from rltui.utils.formatting import format_bytes, format_count, format_number

TOOL_NAMES = {"rltui": "rltui", "sb3": "SB3", "sbx": "SBX", "rejax": "rejax"}
PEERS = [tool for tool in TOOL_NAMES if tool != "rltui"]
SPEED_TITLES = {
    "speed": "Steps per second and peak memory at equal work",
    "long": "Steps per second and peak memory at equal work, in long runs",
    "sustained": "Sustained steps per second, after compilation",
}
# rltui's CNN has a layer norm that SB3's lacks. It never has fewer parameters.
PARAMETER_COUNT_TOLERANCE = 0.001
MIN_CPU_UTILIZATION = 0.9


def format_report(results: ResultStore) -> str:
    sections = [
        *(block for peer in PEERS for block in _format_solve_section(results, peer)),
        *(block for part in SPEED_TITLES for block in _format_speed_section(results, part)),
    ]
    if not sections:
        return f"{results.path} holds no case that both rltui and a peer have run."
    return "\n\n".join([*sections, *_format_provenance(results)])


def compute_median_ratio(rltui_records: list[dict], peer_records: list[dict], key: str) -> float:
    """Return the peer's median over rltui's. An unsolved seed counts as infinite only for rltui."""
    return median(record[key] for record in peer_records) / _compute_median_to_solve(rltui_records, key)


def is_equal_work(rltui_record: dict, peer_record: dict) -> bool:
    has_same_counts = all(rltui_record[key] == peer_record[key] for key in ("steps", "gradient_steps"))
    return (
        has_same_counts
        and 1 <= rltui_record["parameters"] / peer_record["parameters"] <= 1 + PARAMETER_COUNT_TOLERANCE
    )


def _compute_median_to_solve(records: list[dict], key: str) -> float:
    return median(record[key] if record["solved"] else math.inf for record in records)


def _pair_records(results: ResultStore, part: str, peer: str) -> dict[str, tuple[list[dict], list[dict]]]:
    """Return rltui's and the peer's records by case, for the seeds that both tools ran."""
    pairs = {}
    for case in results.list_cases(part):
        rltui_records, peer_records = (
            results.get_latest_records(case, "rltui"),
            results.get_latest_records(case, peer),
        )
        if seeds := sorted(rltui_records.keys() & peer_records.keys()):
            pairs[case] = [rltui_records[seed] for seed in seeds], [peer_records[seed] for seed in seeds]
    return pairs


def _format_solve_section(results: ResultStore, peer: str) -> list[str]:
    pairs = _pair_records(results, "solve", peer)
    if not pairs:
        return []
    rows, ratios, unsolved = [], {}, []
    for case, (rltui_records, peer_records) in pairs.items():
        ratio_cells = ["", ""]
        if any(record["solved"] for record in peer_records):
            ratios[case] = (
                compute_median_ratio(rltui_records, peer_records, "seconds"),
                compute_median_ratio(rltui_records, peer_records, "training"),
            )
            is_lower_bound = _compute_median_to_solve(peer_records, "seconds") > median(
                record["seconds"] for record in peer_records
            )
            ratio_cells = [f"{'≥ ' * is_lower_bound}{value:.2f}x" for value in ratios[case]]
        else:
            unsolved.append(f"`{case}`")
        rows += [
            [f"`{case}`", *_format_solve_cells(rltui_records), *ratio_cells],
            ["", *_format_solve_cells(peer_records), "", ""],
        ]
    headings = ["Preset", "Tool", "Solved", "Steps", "Whole", "Start-up", "Training", "Evaluation"]
    headings += ["Re-scored (worst)", "Held", "Ratio, whole", "Ratio, training"]
    summary = ["Times are medians in seconds, over solved and unsolved seeds alike."]
    if ratios:
        process_ratios = [value for value, _ in ratios.values()]
        lowest_case = min(ratios, key=lambda case: ratios[case][1])
        summary += [
            f"Geometric mean of the whole-process ratios ({len(process_ratios)} of {len(pairs)} pairs): "
            f"**{geometric_mean(process_ratios) if all(process_ratios) else 0:.2f}x**.",
            f"Lowest ratio in training time: **{ratios[lowest_case][1]:.2f}x** (`{lowest_case}`).",
        ]
    if unsolved:
        summary.append(f"Outside the mean, as {TOOL_NAMES[peer]} solved on no seed: {', '.join(unsolved)}.")
    return [
        f"### Launch to solved, beside {TOOL_NAMES[peer]}",
        _format_table(headings, rows),
        "\n".join(summary),
    ]


def _format_solve_cells(records: list[dict]) -> list[str]:
    times = [
        (r["seconds"], r["seconds"] - r["training"] - r["evaluation"], r["training"], r["evaluation"])
        for r in records
    ]
    mean_returns = [record["rescored"] for record in records if "rescored" in record]
    confirmed_count = sum(mean_return >= records[0]["target"] for mean_return in mean_returns)
    return [
        TOOL_NAMES[records[0]["tool"]],
        f"{sum(record['solved'] for record in records)}/{len(records)}",
        format_count(median(record["steps"] for record in records)),
        *(f"{median(column):.2f}" for column in zip(*times, strict=True)),
        f"{format_number(median(mean_returns))} ({format_number(min(mean_returns))})"
        if mean_returns
        else "-",
        f"{confirmed_count}/{len(mean_returns)}" if mean_returns else "-",
    ]


def _format_speed_section(results: ResultStore, part: str) -> list[str]:
    """One row per case and peer, with only the columns that some row has a value for."""
    pairs_by_peer = [_pair_records(results, part, peer) for peer in PEERS]
    rows = [
        {"Workload": f"`{case}`", **_format_speed_cells(*pairs[case])}
        for case in results.list_cases(part)
        for pairs in pairs_by_peer
        if case in pairs
    ]
    if not rows:
        return []
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    cells = [[row[heading] or "-" for heading in headings] for row in rows]
    return [f"### {SPEED_TITLES[part]}", _format_table(headings, cells)]


def _format_speed_cells(rltui_records: list[dict], peer_records: list[dict]) -> dict[str, str | None]:
    """Return the cells by heading. A value that the peer does not record is None."""
    pair = rltui_records, peer_records
    rltui_rate, peer_rate = (median(r["steps"] / r["training"] for r in records) for records in pair)

    def format_ratio(rate: float) -> str:
        return f"{rltui_rate / rate:.2f}x" if all(map(is_equal_work, *pair, strict=True)) else "unequal work"

    def format_counts(key: str) -> str:
        return " / ".join(dict.fromkeys(f"{records[0][key]:,}" for records in pair))

    compilation = compiled_ratio = rltui_memory = peer_memory = None
    if "compilation" in peer_records[0]:
        compilation = f"{median(r['compilation'] for r in peer_records):.1f} s"
        compiled_ratio = format_ratio(
            median(r["steps"] / (r["training"] - r["compilation"]) for r in peer_records)
        )
    if "memory" in peer_records[0]:
        rltui_memory, peer_memory = (format_bytes(max(r["memory"] for r in records)) for records in pair)
    return {
        "Peer": TOOL_NAMES[peer_records[0]["tool"]],
        "Steps/s, rltui": f"{rltui_rate:,.0f}",
        "Steps/s, peer": f"{peer_rate:,.0f}",
        "Ratio": format_ratio(peer_rate),
        "Peer's compilation": compilation,
        "Ratio without it": compiled_ratio,
        "Steps": format_counts("steps"),
        "Gradient steps": format_counts("gradient_steps"),
        "Parameters": format_counts("parameters"),
        "Memory, rltui": rltui_memory,
        "Memory, peer": peer_memory,
        "Runs": str(len(rltui_records)),
    }


def _format_provenance(results: ResultStore) -> list[str]:
    pairs = (
        pair
        for part in ("solve", *SPEED_TITLES)
        for peer in PEERS
        for pair in _pair_records(results, part, peer).values()
    )
    reported_records = [
        record for rltui_records, peer_records in pairs for record in rltui_records + peer_records
    ]
    runs = sorted({record["run"] for record in reported_records})
    notes = [f"Machine: {record['machine']}." for record in reported_records]
    for record in reported_records:
        versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
        notes.append(f"{'Versions' if record['tool'] == 'rltui' else 'Peers'}: {versions}.")
    notes += [
        f"Runs to solve were capped at {record['cap']:g} s." for record in reported_records if "cap" in record
    ]
    notes += [
        f"Policies were re-scored on {record['rescored_episodes']:,} episodes."
        for record in reported_records
        if "rescored" in record
    ]
    if (parallel_case_count := max(record["at_once"] for record in reported_records)) > 1:
        notes.append(f"Up to {parallel_case_count} presets were solved at once, each on a core of its own.")
    if contended_cases := sorted(
        {f"`{r['case']}`" for r in reported_records if r.get("core_share", 1) < MIN_CPU_UTILIZATION}
    ):
        contention_text = (
            f"a peer had under {MIN_CPU_UTILIZATION:.0%} of its core in {', '.join(contended_cases)}"
        )
        notes.append(f"**The machine was busy**: {contention_text}.")
    if len(runs) > 1:
        notes.append(f"**These figures mix {len(runs)} runs of the benchmark**, begun {', '.join(runs)}.")
    else:
        notes.append(f"One run of the benchmark, begun {runs[0]}.")
    return ["\n".join(f"- {note}" for note in dict.fromkeys(notes))]


def _format_table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
