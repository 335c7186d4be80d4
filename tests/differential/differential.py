#!/usr/bin/env python3
"""Compares optimised Runnel with its portable kernels, and both with TensorFlow if asked, on seeded random graphs.

Each graph is DIR/SEED.pb. DIR/SEED.data is a GraphDef of constants: the feeds of each round ("ROUND/INPUT"), the
tolerances ("tolerance/OUTPUT"), the codes of rounds that must fail ("ROUND/error") and any of TensorFlow's answers
("ROUND/OUTPUT"). `replay DIR/SEED...` runs them again.

Each element must lie within a bound that follows from its own terms (bounds.h). The outputs of a tame graph must also
agree within a tolerance for the whole tensor.
"""

import argparse
import collections
import pathlib
import subprocess
import sys
import tempfile

import hazards  # noqa: F401  It registers its patterns.
import wire
from graphs import ROUNDS
from patterns import random_graph

GRAPHS_PER_BATCH = 100
# A run of this many graphs or more must reach each fusion, and bound most of its elements.
ENOUGH_GRAPHS = 1000
FUSIONS = """matmul conv depthwise transposed_conv conv_filter_grad max_pool average_pool attention scale bias residual relu clamp gelu
    swish hard_swish leaky_relu tanh sigmoid elementwise layer-norm rms-norm softmax log-softmax reduce transpose scalar scan""".split()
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
    tensors |= {f"{i}/error": wire.Tensor(wire.INT32, (), wire.pack(wire.INT32, [code])) for i, code in graph.errors.items()}
    for rounds in (graph.feeds, answers):
        tensors |= {f"{i}/{name}": tensor for i, named in enumerate(rounds) for name, tensor in named.items()}
    stem.with_suffix(".pb").write_bytes(graph.serialize())
    stem.with_suffix(".data").write_bytes(wire.constants(tensors))


def compare(options, folder):
    """Prints the failures, and counts them and what was compared."""
    counts = collections.Counter()
    seeds = range(options.seed, options.seed + options.graphs)
    for start in range(0, len(seeds), GRAPHS_PER_BATCH):
        batch = seeds[start : start + GRAPHS_PER_BATCH]
        graphs, stems = [random_graph(seed, options.hard) for seed in batch], [folder / str(seed) for seed in batch]
        for graph, answers, stem in zip(graphs, ask_tensorflow(graphs) if options.tensorflow else [[]] * len(graphs), stems):
            write(graph, answers, stem)
        done = subprocess.run([options.replay, *stems], stdout=subprocess.PIPE, text=True, check=False)
        for kind, number, *rest in (line.split(maxsplit=2) for line in done.stdout.splitlines()):
            if kind == "COUNT":
                counts[rest[0]] += int(number)
            else:
                counts["failures"] += 1
                print(kind, number, *rest, flush=True)
        if done.returncode and not done.stdout or done.returncode not in (0, 1):
            sys.exit(f"{options.replay} ended with status {done.returncode} on the seeds {batch[0]} to {batch[-1]}")
        for stem in () if options.keep else stems:
            stem.with_suffix(".pb").unlink()
            stem.with_suffix(".data").unlink()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("replay", help="the program built from replay.cc")
    parser.add_argument("--graphs", type=int, default=1000, metavar="N")
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph; the others count up from it")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--hard", action="store_true", help="outliers, masks, NaN, guards against them, and errors")
    kind.add_argument("--tensorflow", action="store_true", help="needs the tensorflow-cpu package")
    parser.add_argument("--keep", type=pathlib.Path, metavar="DIR", help="leave the graphs there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or pathlib.Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        counts = compare(options, folder)
    exact, bounded = (counts[kind] / max(counts["elements"], 1) for kind in ("exact", "bounded"))
    print(f"differential: {counts['failures']} of {options.graphs} graphs differ")
    print(f"Of {counts['elements']} elements, {exact:.0%} had to be exact and {bounded:.0%} within a bound")
    print(f"{counts['errors']} runs had to fail")
    if options.graphs >= ENOUGH_GRAPHS:
        if missed := [label for label in FUSIONS if not counts[f"kernel {label}"]]:
            sys.exit(f"no graph reached {', '.join(missed)}")
        if exact + bounded < 0.85:
            sys.exit("too few elements had a bound")
    return int(counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
