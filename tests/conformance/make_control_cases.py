#!/usr/bin/env python3
"""Writes cases/control.jsonl.xz: seeded random nests of branches, loops and arrays, in TF1's and TF2's forms.

Each graph is run forwards, run with the gradient graph that TensorFlow builds for it, and differentiated by Runnel.
The answers are TensorFlow's. Needs the tensorflow-cpu package.
"""

import argparse
import base64
import json
import lzma
import pathlib
import random

import numpy as np
from reference import encode, tf, v1

FEEDS = {"x": np.array([0.3, -0.8, 1.1]), "w": np.array([0.9, 0.4, -0.6]), "n": np.array(2, np.int32)}


def expression(seed, depth, x, around, n):
    """A vector like x, computed from it and from the values around it. One seed always builds the same graph."""
    choices = random.Random(seed)
    other = choices.choice(around)
    seeds = [choices.random() for _ in range(3)]

    def inner(which, value, *more):
        return expression(seeds[which], depth - 1, value, [*around, *more], n)

    if depth == 0:
        return choices.choice([lambda: tf.sin(x) * other, lambda: tf.tanh(x + other), lambda: x, lambda: other])()
    kind = choices.choice(["cond", "cond", "case", "while", "while", "map", "scan", "chain"])
    if kind == "cond":
        return v1.cond(x[choices.randrange(3)] > 0.1, lambda: inner(0, x), lambda: inner(1, other, x))
    if kind == "case":
        index = tf.argmax(x, output_type=tf.int32)
        return tf.switch_case(index, [lambda: inner(0, x), lambda: inner(1, -x), lambda: other * 0.5])
    if kind == "while":
        limit = n - choices.randrange(3)
        return v1.while_loop(lambda i, *_: i < limit, lambda i, a, b: (i + 1, inner(0, a, b), a * 0.5), (0, x, other))[1]
    if kind == "map":
        return tf.reduce_mean(v1.map_fn(lambda row: inner(0, row), tf.stack([x, other])), 0)
    if kind == "scan":
        return tf.reduce_sum(v1.scan(lambda state, row: inner(0, state + row, row), tf.stack([other, x]), x), 0)
    return inner(1, inner(0, x), x)


def cases_of(seed, form):
    (v1.enable_control_flow_v2 if form == "tf2" else v1.disable_control_flow_v2)()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, w, n = (v1.placeholder(value.dtype, value.shape, name) for name, value in FEEDS.items())
        y = tf.identity(tf.sin(expression(seed, 2 + seed % 2, x, [x, w], n)), "y")
        forward = graph.as_graph_def()
        dx, dw = (tf.identity(g, name) for g, name in zip(tf.gradients(y, [x, w], unconnected_gradients="zero"), ["dx", "dw"]))
        y, dx, dw = (encode(value) for value in session.run([y, dx, dw], dict(zip([x, w, n], FEEDS.values()))))
    feeds = [f"--feed={name}={json.dumps(value.tolist())}" for name, value in FEEDS.items()]
    for name, graph_def, args, outputs in [
        ("run", graph.as_graph_def(), ["run", "graph.pb", "--fetch=y", "--fetch=dx", "--fetch=dw"], {"y": y, "dx": dx, "dw": dw}),
        ("grad", forward, ["grad", "graph.pb", "--of=y", "--wrt=x", "--wrt=w"], {"x": dx, "w": dw}),
    ]:
        files = {"graph.pb": base64.b64encode(graph_def.SerializeToString(deterministic=True)).decode()}
        yield {"name": f"control/{form}/{seed}-{name}", "files": files, "args": args + feeds, "expect": [{"outputs": outputs}]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path(__file__).parent / "cases/control.jsonl.xz")
    options = parser.parse_args()
    with lzma.open(options.out, "wt", encoding="utf-8") as lines:
        for seed in range(options.seeds):
            for form in ("tf1", "tf2"):
                lines.writelines(json.dumps(case) + "\n" for case in cases_of(seed, form))


if __name__ == "__main__":
    main()
