#!/usr/bin/env python3
"""Prints how the time to start and the peak memory grow with a graph's number of nodes: growth.py RUNNEL"""

import json
import os
import pathlib
import sys
import tempfile
from collections.abc import Iterator

from race import execute

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"
SIZES = (10_000, 30_000, 100_000)


def chain(count: int) -> Iterator[tuple[str, list[int]]]:
    """Each node's op and inputs. Node 0 is the placeholder."""
    for index in range(1, count):
        yield ("Tanh", [index - 1]) if index % 2 else ("AddV2", [index - 1, 0])


def network(count: int) -> Iterator[tuple[str, list[int]]]:
    """Residual layers, which the device fuses."""
    for last in range(count - 1):
        layer = [("MatMul", [last, 0]), ("Relu", [last]), ("Softmax", [last]), ("AddV2", [last, max(last - 3, 0)])]
        yield layer[last % 4]


def main(runnel: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        for nodes in (chain, network):
            for count in SIZES:
                lines = ["node { name: 'n0' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"]
                for op, inputs in nodes(count):
                    lines.append(f"node {{ name: 'n{len(lines)}' op: '{op}' input: {[f'n{i}' for i in inputs]} {FLOAT} }}")
                (folder / "graph.pbtxt").write_text("\n".join(lines))
                command = [os.path.abspath(runnel), "bench", "graph.pbtxt", "--feed=n0=[[1, 2], [3, 4]]", "--seconds=0", "--json"]
                runs = [execute(command, folder) for _ in range(3)]
                start = min(line["load_seconds"] + line["first_run_seconds"] for line in (json.loads(output) for output, _ in runs))
                print(f"{nodes.__name__:8}{count:8} nodes  start {start:6.2f} s  {runs[0][1]:5.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
