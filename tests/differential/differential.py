#!/usr/bin/env python3
"""Compares optimised Runnel with its portable kernels, and both with TensorFlow if asked, on seeded random graphs.

Each graph is DIR/SEED.pb. DIR/SEED.data is a GraphDef of constants: the feeds of each round ("ROUND/INPUT"), the
tolerances ("tolerance/OUTPUT") and any of TensorFlow's answers ("ROUND/OUTPUT"). `replay DIR/SEED...` runs them again.
"""

import argparse
import pathlib
import subprocess
import sys
import tempfile

import wire
from graphs import ROUNDS
from patterns import random_graph

GRAPHS_PER_BATCH = 100
DTYPES = {dtype.name: dtype for dtype in vars(wire).values() if isinstance(dtype, wire.DType)}


def ask_tensorflow(graphs):
    """For each graph, the outputs of each round. They share a session, which is much faster than one each."""
    sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "conformance"))
    from reference import np, tf, unoptimized_session, v1

    def to_array(tensor):
        return np.frombuffer(tensor.content, tf.as_dtype(tensor.dtype.name).as_numpy_dtype).reshape(tensor.shape)

    answers = [[] for _ in graphs]
    with unoptimized_session() as session:
        v1.import_graph_def(v1.GraphDef.FromString(b"".join(graph.serialize() for graph in graphs)), name="")
        for i in range(ROUNDS):
            feeds = {f"{name}:0": to_array(x) for graph in graphs for name, x in graph.feeds[i].items()}
            fetched = session.run([{name: f"{name}:0" for name in graph.tolerances} for graph in graphs], feeds)
            for rounds, outputs in zip(answers, fetched):
                rounds.append({name: wire.Tensor(DTYPES[y.dtype.name], y.shape, y.tobytes()) for name, y in outputs.items()})
    return answers


def write(graph, answers, stem):
    tensors = {f"tolerance/{name}": wire.Tensor(wire.FLOAT64, (), wire.pack(wire.FLOAT64, [t])) for name, t in graph.tolerances.items()}
    for rounds in (graph.feeds, answers):
        tensors |= {f"{i}/{name}": tensor for i, named in enumerate(rounds) for name, tensor in named.items()}
    stem.with_suffix(".pb").write_bytes(graph.serialize())
    stem.with_suffix(".data").write_bytes(wire.constants(tensors))


def count_differences(options, folder):
    failures = 0
    seeds = range(options.seed, options.seed + options.graphs)
    for start in range(0, len(seeds), GRAPHS_PER_BATCH):
        batch = seeds[start : start + GRAPHS_PER_BATCH]
        graphs, stems = [random_graph(seed) for seed in batch], [folder / str(seed) for seed in batch]
        for graph, answers, stem in zip(graphs, ask_tensorflow(graphs) if options.tensorflow else [[]] * len(graphs), stems):
            write(graph, answers, stem)
        done = subprocess.run([options.replay, *stems], stdout=subprocess.PIPE, text=True, check=False)
        print(done.stdout, end="", flush=True)
        if done.returncode and not done.stdout or done.returncode not in (0, 1):
            sys.exit(f"{options.replay} ended with status {done.returncode} on the seeds {batch[0]} to {batch[-1]}")
        failures += len(done.stdout.splitlines())
        for stem in () if options.keep else stems:
            stem.with_suffix(".pb").unlink()
            stem.with_suffix(".data").unlink()
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("replay", help="the program built from replay.cc")
    parser.add_argument("--graphs", type=int, default=1000, metavar="N")
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph; the others count up from it")
    parser.add_argument("--tensorflow", action="store_true", help="needs the tensorflow-cpu package")
    parser.add_argument("--keep", type=pathlib.Path, metavar="DIR", help="leave the graphs there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or pathlib.Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        failures = count_differences(options, folder)
    print(f"differential: {failures} of {options.graphs} graphs differ")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
