#!/usr/bin/env python3
"""Writes cases/edges.jsonl.xz: subnormal numbers, NaN, infinities and poles, and the exact text and samples of ops.

The answers are TensorFlow's. Needs the tensorflow-cpu package.
"""
# Each function is used before its loop moves on.
# ruff: noqa: B023

import argparse
import itertools
import json
import lzma
import pathlib

import numpy as np
from make_network_cases import case, cases, floats
from reference import tf

ops = tf.raw_ops
NAN, INF = np.nan, np.inf


def subnormals():
    unary = "Abs Asinh Atanh Ceil Digamma Erf Exp Expm1 Floor Inv Lgamma Log Log1p Neg Rint Rsqrt Sigmoid Sign Sin Sqrt Square Tan Tanh"
    binary = "DivNoNan Equal FloorDiv FloorMod Less Maximum Mod Mul Pow RealDiv Xdivy Xlogy"
    for dtype, tiny, huge in ((np.float32, 1e-40, 1e38), (np.float64, 1e-310, 1e308)):
        x, name = np.full(32, tiny, dtype), dtype.__name__
        # The factor would bring a subnormal result into sight.
        for op in unary.split():
            case(f"subnormal/{op}/{name}", lambda x: getattr(ops, op)(x=x) * huge, x)
        for op in binary.split():
            pairs = [np.tile(dtype(side), 16) for side in ([tiny, 0.5, tiny, 0], [0.5, tiny, tiny, tiny])]
            case(f"subnormal/{op}/{name}", lambda x, y: tf.cast(getattr(ops, op)(x=x, y=y), dtype) * huge, *pairs)
        case(f"subnormal/casts/{name}", lambda x: [tf.cast(x, tf.bool), tf.cast(x, tf.float64) * 1e308], x)
        case(f"subnormal/scalars/{name}", lambda x: [tf.sqrt(x) * huge, 1 / x, tf.math.floormod(1 + x, x)], dtype(tiny))
    case("subnormal/square", lambda x: tf.math.divide_no_nan(1.0, x * x), np.float32([1e-20, 1e-10]))
    case("subnormal/small-product", lambda a, b: tf.matmul(a, b) * 1e30, np.float32([[1e-20]]), np.float32([[1e-20]]))


def padding():
    image, filter = np.ones((1, 3, 4, 2), np.float32), floats(3, 3, 2, 2)
    filter[0, 0, 0, 0] = INF
    dy = floats(1, 3, 4, 2)
    dy[0, 0, 0, 1] = INF
    window = {"strides": [1] * 4, "padding": "SAME"}
    case("infinite/Conv2D", lambda x: tf.nn.conv2d(x, filter, **window), image)
    case("infinite/DepthwiseConv2dNative", lambda x: tf.nn.depthwise_conv2d(x, filter, **window), image)
    case("infinite/Conv2DBackpropInput", lambda x: tf.nn.conv2d_transpose(x, filter, image.shape, **window), image)
    case("infinite/Conv2DBackpropFilter", lambda x, dy: tf.compat.v1.nn.conv2d_backprop_filter(x, filter.shape, dy, **window), image, dy)


def poles():
    for dtype in (np.float32, np.float64):
        x = dtype([INF, -INF, 0, -1, -2, NAN, 1])
        case(f"poles/Expint/{dtype.__name__}", lambda x: ops.Expint(x=x), x)
        for order in range(4):
            case(f"poles/Polygamma{order}/{dtype.__name__}", lambda x: ops.Polygamma(a=dtype(order), x=x), x)
    first, later, b = np.float32([[NAN, 1], [2, 3]]), np.float32([[1, 2], [2, NAN]]), np.float32([[1], [1]])
    for name, a in (("error", first), ("later", later)):
        case(f"nan/MatrixInverse/{name}", tf.linalg.inv, a)
        case(f"nan/MatrixSolve/{name}", tf.linalg.solve, a, b)
        case(f"nan/Lu/{name}", lambda a: list(tf.linalg.lu(a)), a)
    case("nan/MatrixSolveLs", lambda a, b: ops.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.0), first, b)


def eigenvalues():
    for size, dtype in itertools.product((2, 3, 5, 8), (np.float32, np.float64)):
        # A complex vector's phase is free, and rounding decides it.
        case(f"Eig/{size}/{dtype.__name__}", lambda x: [tf.linalg.eig(x)[0], abs(tf.linalg.eig(x)[1])], floats(size, size, dtype=dtype))


def texts():
    for shape in [(), (0,), (0, 2), (2, 0), (2, 0, 3), (3,), (2, 3)]:
        x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        name = "x".join(map(str, shape)) or "scalar"
        case(f"StringFormat/{name}", lambda x: [ops.StringFormat(inputs=[x], summarize=edge) for edge in (0, 1, -1)], x)


def half_samples():
    for name, ends in {"wide": (-2, 2), "narrow": (-0.2, 0.3), "tail": (1.5, 9), "lower": (-INF, -1)}.items():
        low, high = np.float16(ends)
        shape, deviation, mean = [2, 30], np.float16(0.9), np.float16(0.1)
        bounds = {"shape": shape, "minvals": low, "maxvals": high}
        stateful, stateless = ops.ParameterizedTruncatedNormal, ops.StatelessParameterizedTruncatedNormal
        case(f"half/stateful/{name}", lambda x: stateful(means=x, stdevs=deviation, seed=3, seed2=4, **bounds), mean)
        case(f"half/stateless/{name}", lambda x: stateless(means=x, stddevs=deviation, seed=[3, 4], **bounds), mean)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", default=pathlib.Path(__file__).parent / "cases" / "edges.jsonl.xz")
    out = parser.parse_args().out
    # With several threads, TensorFlow's bounded normals depend on how it divides the work.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    for group in (subnormals, padding, poles, eigenvalues, texts, half_samples):
        group()
    with lzma.open(out, "wt", encoding="utf-8") as lines:
        lines.writelines(json.dumps(one | {"name": one["name"].replace("networks/", "edges/", 1)}) + "\n" for one in cases)


if __name__ == "__main__":
    main()
