#!/usr/bin/env python3
"""Writes model/ and tf1_loop.pb beside this file with TensorFlow, and prints the values that the tests expect."""

import os
import pathlib

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

HERE = pathlib.Path(__file__).parent
X = tf.constant([[0.5, -1.25, 2.0, 0.75]])
rng = np.random.default_rng(0)


def signature(function, dtype=tf.float32, shape=(None, 4)):
    return tf.function(lambda x: {"y": function(x)}, input_signature=[tf.TensorSpec(shape, dtype, "x")])


def make_model() -> tf.Module:
    m = tf.Module()
    m.hidden = tf.Variable(rng.normal(size=(4, 3)).astype(np.float32), name="hidden")
    m.last = tf.Variable(rng.normal(size=(3, 1)).astype(np.float32), name="last")
    m.offset = tf.Variable(0.25, name="offset", trainable=False)
    m.reversal = tf.Variable(-3.0, name="reversal", trainable=False)
    m.table = tf.Variable(rng.normal(size=(6, 2)).astype(np.float32), name="table")
    return m


def make_signatures(m: tf.Module) -> dict:
    @tf.custom_gradient
    def rounded(x, unused):
        slope = tf.exp(x)  # Only the gradient needs it.
        return tf.round(x), lambda dy: (dy * slope, None)

    @tf.custom_gradient
    def reversed_gradient(x):
        return tf.identity(x), lambda dy: dy * m.reversal

    @tf.custom_gradient
    def projected(x):
        def pullback(dy, variables):
            return 2 * tf.matmul(dy, m.hidden, transpose_b=True), [3 * tf.matmul(x, dy, transpose_a=True)]

        return tf.matmul(x, m.hidden), pullback

    def nested(x):
        outer = tf.sin(x)

        @tf.custom_gradient
        def scaled(z):
            return z * outer, lambda dy: dy * outer * outer

        return tf.function(scaled)(x)

    def loop(x, step=tf.sin):
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y) * x), (0, x))[1]

    return {
        "mlp": signature(lambda x: tf.matmul(tf.tanh(tf.matmul(x, m.hidden)), m.last) + m.offset),
        "loop": signature(loop),
        "captures": signature(lambda x: rounded(x, x * x) * x),
        "reversed": signature(lambda x: tf.square(reversed_gradient(x))),
        "projected": signature(lambda x: tf.tanh(projected(x))),
        "nested": signature(nested),
        "silu_loop": signature(lambda x: loop(x, tf.nn.silu)),
        "embedding": signature(lambda x: tf.square(tf.gather(m.table, x)), tf.int32, [None]),
    }


def show(name: str, value) -> None:
    print(name, ", ".join(f"{v:.7g}" for v in np.ravel(tf.convert_to_tensor(value))))


def show_derivatives(name: str, function, hidden: tf.Variable) -> None:
    with tf.GradientTape() as outer:
        outer.watch(X)
        with tf.GradientTape() as inner:
            inner.watch(X)
            y = function(X)["y"]
        first, by_hidden = inner.gradient(y, [X, hidden])
    show(f"{name} first:", first)
    if by_hidden is not None:
        show(f"{name} by hidden:", by_hidden)
    if name in ("mlp", "loop", "captures"):
        show(f"{name} second:", outer.gradient(first, X))


def show_training(optimizer: keras.optimizers.Optimizer, m: tf.Module, mlp) -> None:
    variables = [m.hidden, m.last]
    before, losses = [variable.numpy() for variable in variables], []
    for _ in range(4):
        with tf.GradientTape() as tape:
            losses.append(tf.reduce_mean(tf.square(mlp(X)["y"] - 2)))
        optimizer.apply(tape.gradient(losses[-1], variables), variables)
    show(f"{optimizer.name} losses:", losses)
    for variable, value in zip(variables, before):
        variable.assign(value)


def write_tf1_loop() -> None:
    tf1 = tf.compat.v1
    tf1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [4], "x")
        items = tf.TensorArray(tf.float32, 4).unstack(x)

        def step(i, state, written):
            state = tf.cond(items.read(i) > 0, lambda: tf.sin(state) * x[i], lambda: state * state)
            return i + 1, state, written.write(i, state)

        written = tf.while_loop(lambda i, *_: i < 4, step, (0, 1.0, tf.TensorArray(tf.float32, 4)))[2]
        y = tf.multiply(written.stack(), tf.map_fn(tf.square, x), "y")
        (HERE / "tf1_loop.pb").write_bytes(graph.as_graph_def().SerializeToString())
        first = session.run(tf.gradients(y, x)[0], {x: [0.5, -1.25, 2.0, 0.75]})
    show("tf1_loop first:", first)


def main() -> None:
    m = make_model()
    signatures = make_signatures(m)
    tf.saved_model.save(m, str(HERE / "model"), signatures=signatures)
    (HERE / "model/fingerprint.pb").unlink()
    for name, function in signatures.items():
        if name != "embedding":
            show_derivatives(name, function, m.hidden)
    show_training(keras.optimizers.SGD(0.01), m, signatures["mlp"])
    show_training(keras.optimizers.SGD(0.01, momentum=0.9), m, signatures["mlp"])
    show_training(keras.optimizers.Adam(0.05), m, signatures["mlp"])
    write_tf1_loop()


if __name__ == "__main__":
    main()
