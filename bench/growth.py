#!/usr/bin/env python3
"""Prints how the time to start and the peak memory grow with a graph's size: growth.py RUNNEL"""

import json
import os
import pathlib
import sys
import tempfile
from collections.abc import Iterator

from race import execute

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"


def node(index: int, op: str, inputs: list[int], attrs: str = "") -> str:
    """Node 0 is the placeholder."""
    return f"node {{ name: 'n{index}' op: '{op}' input: {[f'n{i}' for i in inputs]} {FLOAT} {attrs} }}"


def chain(count: int) -> Iterator[str]:
    for index in range(1, count):
        yield node(index, "Tanh", [index - 1]) if index % 2 else node(index, "AddV2", [index - 1, 0])


def network(count: int) -> Iterator[str]:
    """Residual layers, which the device fuses."""
    for last in range(count - 1):
        layer = [("MatMul", [last, 0]), ("Relu", [last]), ("Softmax", [last]), ("AddV2", [last, max(last - 3, 0)])]
        yield node(last + 1, *layer[last % 4])


def wide_sum(count: int) -> Iterator[str]:
    yield from chain(count)
    yield node(count, "AddN", list(range(count)), f"attr {{ key: 'N' value {{ i: {count} }} }}")


def loop(count: int) -> Iterator[str]:
    """Adds 1 to the input until its first element reaches `count`."""
    scalar = "attr {{ key: 'dtype' value {{ type: DT_{0} }} }} attr {{ key: 'value' value {{ tensor {{ dtype: DT_{0} {1} }} }} }}".format
    frame = "attr { key: 'frame_name' value { s: 'loop' } }"
    yield node(1, "Enter", [0], frame)
    yield node(2, "Merge", [1, 11], "attr { key: 'N' value { i: 2 } }")
    axes, limit = scalar("INT32", "tensor_shape { dim { size: 2 } } int_val: [0, 1]"), scalar("FLOAT", f"float_val: {count}")
    for index, value in [(3, axes), (4, limit)]:
        yield f"node {{ name: 'n{index}' op: 'Const' input: '^n2' {value} }}"
    yield from (node(5, "Min", [2, 3]), node(6, "Less", [5, 4]), node(7, "LoopCond", [6]), node(8, "Switch", [2, 7]))
    yield f"node {{ name: 'n9' op: 'OnesLike' input: 'n8:1' {FLOAT} }} node {{ name: 'n10' op: 'AddV2' input: ['n8:1', 'n9'] {FLOAT} }}"
    yield from (node(11, "NextIteration", [10]), node(12, "Exit", [8]))


SIZES = {chain: (10**4, 10**5, 10**6), network: (10**4, 10**5), wide_sum: (10**4, 10**5), loop: (10**5, 10**6, 10**7)}


def main(runnel: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        for nodes, sizes in SIZES.items():
            for count in sizes:
                placeholder = "node { name: 'n0' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
                (folder / "graph.pbtxt").write_text("\n".join([placeholder, *nodes(count)]))
                command = [os.path.abspath(runnel), "bench", "graph.pbtxt", "--feed=n0=[[1, 2], [3, 4]]", "--seconds=0", "--json"]
                output, peak = execute(command, folder)
                line = json.loads(output)
                start = line["load_seconds"] + line["first_run_seconds"]
                print(f"{nodes.__name__:9}{count:9}  start {start:6.2f} s  {peak:5.0f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
