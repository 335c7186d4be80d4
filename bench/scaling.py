#!/usr/bin/env python3
"""Measures ResNet-50 on one and two one-thread ranks, and projects its training on more: scaling.py BUILD WORKLOADS"""

import json
import math
import pathlib
import subprocess
import sys
import tempfile
import time

BATCHES, ROWS_EACH, ROUNDS = 40, 8, 3
SENT_ALONE = 256 << 10  # As in MeanOverRanks.
ROLL_CALLS = 2
NETWORKS = {"1 Gb/s, 50 µs": (1e9 / 8, 50e-6), "10 Gb/s, 25 µs": (10e9 / 8, 25e-6), "100 Gb/s, 2 µs": (100e9 / 8, 2e-6)}
IMAGE = " ".join(f"dim {{ size: {size} }}" for size in (ROWS_EACH, 224, 224, 3))
SHAPES = f"attr {{ key: 'output_shapes' value {{ list {{ shape {{ {IMAGE} }} }} }} }}"
PIPELINE = f"""
node {{ name: 'image' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
       attr {{ key: 'value' value {{ tensor {{ dtype: DT_FLOAT tensor_shape {{ {IMAGE} }} float_val: 0.5 }} }} }} }}
node {{ name: 'count' op: 'Const' attr {{ key: 'dtype' value {{ type: DT_INT64 }} }}
       attr {{ key: 'value' value {{ tensor {{ dtype: DT_INT64 int64_val: {BATCHES} }} }} }} }}
node {{ name: 'one' op: 'TensorDataset' input: 'image' attr {{ key: 'Toutput_types' value {{ list {{ type: DT_FLOAT }} }} }} {SHAPES} }}
node {{ name: 'all' op: 'RepeatDataset' input: ['one', 'count']
       attr {{ key: 'output_types' value {{ list {{ type: DT_FLOAT }} }} }} {SHAPES} }}
node {{ name: 'out' op: '_Retval' input: 'all' attr {{ key: 'T' value {{ type: DT_VARIANT }} }} attr {{ key: 'index' value {{ i: 0 }} }} }}
"""


def launch(ranks: int, *command: object) -> str:
    return subprocess.run(["mpirun", "-n", str(ranks), *map(str, command)], stdout=subprocess.PIPE, text=True, check=True).stdout


def inference_seconds(build: pathlib.Path, model: pathlib.Path, ranks: int) -> float:
    """The whole job's, with starting MPI and loading the model."""
    with tempfile.TemporaryDirectory() as folder:
        pipeline = pathlib.Path(folder, "images.pbtxt")
        pipeline.write_text(PIPELINE)
        start = time.perf_counter()
        flags = ["--out", f"{folder}/out", "--distributed", "--threads=1", "--json"]
        launch(ranks, build / "runnel", "run", model, "--data", pipeline, *flags)
        return time.perf_counter() - start


def exchange_seconds(sizes: list[int], machines: int, bandwidth: float, latency: float) -> float:
    messages = sum(size >= SENT_ALONE for size in sizes) + 1
    return 2 * (machines - 1) / machines * sum(sizes) / bandwidth + (2 * messages + ROLL_CALLS) * math.log2(machines) * latency


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build, model = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2], "resnet50_batch8/model")
    rounds = [[inference_seconds(build, model, ranks) for ranks in (1, 2)] for _ in range(ROUNDS)]
    one, two = (BATCHES * ROWS_EACH / min(seconds) for seconds in zip(*rounds))
    print(f"inference: {one:.1f} images a second on one rank, {two:.1f} on two: {two / one:.2f} times")

    alone, paired = (json.loads(launch(ranks, build / "bench/training_step", model, ROWS_EACH)) for ranks in (1, 2))
    compute, sizes = alone["seconds"], alone["gradient_bytes"]
    print(f"a training step on {ROWS_EACH} images a rank: {compute:.2f} s on one rank, {paired['seconds']:.2f} s on two")
    print(f"{len(sizes)} gradients of {sum(sizes) / 1e6:.0f} MB, of which {sum(size >= SENT_ALONE for size in sizes)} travel alone\n")
    print(f"| machines | {' | '.join(NETWORKS)} |\n|{' ---: |' * (len(NETWORKS) + 1)}")
    for machines in (8, 16, 32, 64, 128, 256):
        gains = (machines * compute / (compute + exchange_seconds(sizes, machines, *network)) for network in NETWORKS.values())
        print(f"| {machines} | {' | '.join(f'{gain:.1f}×' for gain in gains)} |")


if __name__ == "__main__":
    main()
