#!/usr/bin/env python3
"""Turns the races' --json files into a Markdown table, which it prints, and an SVG chart: chart.py CHART.svg RESULTS.json..."""

import html
import json
import math
import pathlib
import sys
from typing import Any

Results = dict[str, dict[str, dict[str, Any]]]

NAMES = {
    "tensorflow": "TensorFlow",
    "tf_data": "tf.data",
    "xla": "XLA",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "litert": "LiteRT",
    "runnel": "Runnel",
}
COLOURS = {
    "tensorflow": "#e69f00",
    "tf_data": "#e69f00",
    "xla": "#d55e00",
    "jax": "#56b4e9",
    "onnxruntime": "#0072b2",
    "openvino": "#009e73",
    "litert": "#cc79a7",
}
ROW, TOP, LEFT, DECADE, DECADES = 22, 64, 200, 180, 3


def three_digits(value: float) -> str:
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def milliseconds(row: dict[str, Any]) -> str:
    return "fails" if "failure" in row else three_digits(row["seconds"] * 1e3)


def leads(runners: dict[str, dict[str, Any]]) -> dict[str, float]:
    """How many times faster Runnel is than each peer that finished."""
    return {peer: row["seconds"] / runners["runnel"]["seconds"] for peer, row in runners.items() if peer != "runnel" and "seconds" in row}


def table(results: Results) -> str:
    columns = [runner for runner in NAMES if any(runner in runners for runners in results.values())]
    rows = [["workload", *(NAMES[runner] for runner in columns), "lead"], ["---", *["---:"] * (len(columns) + 1)]]
    for name, runners in results.items():
        cells = [milliseconds(runners[runner]) if runner in runners else "" for runner in columns]
        rows.append([f"`{name}`", *cells, f"{three_digits(min(leads(runners).values()))}×"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results: Results) -> str:
    def x_of(lead: float) -> float:
        return LEFT + DECADE * min(max(math.log10(lead), -0.15), DECADES)

    bottom = TOP + ROW * len(results)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append('<text x="10" y="20" font-weight="bold">Each peer\'s time, as a multiple of Runnel\'s</text>')
    for index, peer in enumerate(peer for peer in COLOURS if peer != "tf_data"):
        x = LEFT + 105 * (index - 1)
        parts.append(f'<circle cx="{x}" cy="42" r="5" fill="{COLOURS[peer]}"/><text x="{x + 9}" y="46">{NAMES[peer]}</text>')
    for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000):
        parts.append(f'<path d="M{x_of(tick):.0f} {TOP - 6}V{bottom}" stroke="{"#ddd" if tick > 1 else "black"}"/>')
        parts.append(f'<text x="{x_of(tick):.0f}" y="{bottom + 16}" text-anchor="middle">{tick}×{"+" * (tick == 1000)}</text>')
    for index, (name, runners) in enumerate(results.items()):
        y = TOP + ROW * index + ROW // 2
        parts.append(f'<text x="{LEFT - 36}" y="{y + 4}" text-anchor="end">{html.escape(name)}</text>')
        parts += [f'<circle cx="{x_of(lead):.0f}" cy="{y}" r="5" fill="{COLOURS[peer]}"/>' for peer, lead in leads(runners).items()]
    size = f'width="{LEFT + DECADE * DECADES + 40}" height="{bottom + 28}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    races: list[Results] = [json.loads(pathlib.Path(path).read_text()) for path in sys.argv[2:]]
    print("\n\n".join(table(race) for race in races))
    pathlib.Path(sys.argv[1]).write_text(chart({name: runners for race in races for name, runners in race.items()}))


if __name__ == "__main__":
    main()
