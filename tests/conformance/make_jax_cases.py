#!/usr/bin/env python3
"""Writes cases/stablehlo.jsonl.xz: files of jax.export, on the forms and values that the jax suite leaves out.

cases/unsupported.jax is for tests/cli/jax_test.py.
The answers are JAX's, and for the Xla ops TensorFlow's. Needs the jax, flatbuffers and tensorflow-cpu packages.
"""
# Each function is used before its loop moves on.
# ruff: noqa: B023

import argparse
import base64
import json
import lzma
import os
import pathlib

os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", JAX_ENABLE_X64="1", JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0")

import jax
import numpy as np
from jax import export, lax
from jax import numpy as jnp
from reference import encode, tf, v1
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

rng = np.random.default_rng(0)
cases = []
NAN, INF = np.nan, np.inf


def floats(*shape):
    return rng.uniform(-2, 2, shape).astype(np.float32)


def complexes(*shape):
    return (floats(*shape) + 1j * floats(*shape)).astype(np.complex64)


def integers(*shape, low=-9, high=9):
    return rng.integers(low, high, shape, np.int32)


def add_case(name, file, data, feeds, expect, args=("run",), **more):
    files = {file: data} | {f"{key}.json": json.dumps(encode(x)).encode() for key, x in feeds.items()}
    args = [args[0], file, *args[1:], *(word for key in feeds for word in ("--feed", f"{key}=@{key}.json"))]
    encoded = {key: base64.b64encode(value).decode() for key, value in files.items()}
    cases.append({"name": f"stablehlo/{name}", "ops": ["XlaCallModule"], "args": args, "files": encoded, "expect": [expect], **more})


def outputs(values):
    return {"outputs": {key: encode(np.asarray(y)) for key, y in values.items()}}


def case(name, function, *feeds, open_sizes=None, platforms=("cpu",), tolerance=0, gradient=False, unchecked=()):
    """With `open_sizes`, a shape such as "b, _" for each feed, it is exported a second time with those."""

    def named(inputs):
        return {f"y{i}": y for i, y in enumerate(jax.tree.leaves(function(*(inputs[key] for key in sorted(inputs)))))}

    inputs = {f"x{i}": x for i, x in enumerate(feeds)}
    keys = {f"inputs.{key}": x for key, x in inputs.items()}
    forms = {"fixed": inputs}
    if open_sizes:
        forms["open"] = export.symbolic_args_specs(inputs, dict(zip(inputs, open_sizes, strict=True)))
    checks = [export.DisabledSafetyCheck.custom_call(target) for target in unchecked]
    for form, specs in forms.items():
        data = bytes(export.export(jax.jit(named), platforms=platforms, disabled_checks=checks)(specs).serialize())
        add_case(f"{name}/{form}", "model.jax", data, keys, outputs(jax.jit(named)(inputs)), tolerance=tolerance)
        if gradient:
            slope = jax.grad(lambda x: named(inputs | {"x0": x})["y0"].sum())(feeds[0])
            args = ("grad", "--of", "y0", "--wrt", "inputs.x0")
            add_case(f"{name}/{form}-gradient", "model.jax", data, keys, outputs({"inputs.x0": slope}), args, tolerance=tolerance)


def arithmetic():
    a, b = np.int32([7, -7, 7, -(2**31), 0, -1, 1, 2]), np.int32([0, 2, -2, -1, 0, -3, -4, 33])
    shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    for dtype in (np.int8, np.uint16, np.int32, np.uint64):
        binary = (lax.div, lax.rem, *shifts)
        case(f"integers-{dtype.__name__}", lambda a, b: [lax.clz(a), *(f(a, b) for f in binary)], a.astype(dtype), b.astype(dtype))
    edges = np.float32([NAN, INF, -INF, 3e9, -3e9, 1e19, 300.5, -0.7, -0.0, 0.0, 0.5, -2.5, 0.49999997])
    case("conversions", lambda x: [x.astype(dtype) for dtype in (np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64, bool)], edges)
    case("signs", lambda x: [1 / lax.sign(x), 1 / lax.round(x), lax.cbrt(x), lax.reduce_precision(x, 5, 3)], edges)
    wide = np.concatenate([edges, np.linspace(-11, 11, 45, dtype=np.float32)])
    case("activations", lambda x: [lax.erfc(x), jax.nn.sigmoid(x), jax.nn.gelu(x[3:], approximate=False)], wide, open_sizes=["n + 4"])
    rows = np.float32([[1, 2, 3], [-INF, 0, 1], [-INF, -INF, -INF], [INF, 0, 1], [NAN, 0, 1]])
    case("softmax", lambda x: [jax.nn.softmax(x), jax.nn.log_softmax(x), jax.nn.softmax(x, 0)], rows, open_sizes=["b, n"])
    case("bitcasts", lambda x: [lax.bitcast_convert_type(x, np.uint8), lax.bitcast_convert_type(x, np.int64)], floats(3, 2))


def layouts():
    def shuffle(x, v):
        y = jnp.transpose(x, (2, 0, 1))[:, None] * v[:, None, None, None] + jnp.broadcast_to(x.sum(2), (1, *x.shape[:2]))
        z = jnp.broadcast_to(v, (x.shape[0], 1, 4))
        return y, y.sum((0, 2)), jnp.concatenate([y, y[::-1]], 1).reshape(-1, 3), z.sum(0), z.reshape(-1), z[:, :, 1::2], z @ v

    for batch in (1, 2):
        case(f"views-{batch}", shuffle, floats(batch, 3, 4), floats(4), open_sizes=["b, _, _", "_"], gradient=True)
    pads = [(-1, 2, 1), (3, -2, 2), (0, 0, 0)]
    case("pad", lambda x: lax.pad(x.T, np.float32(7), pads), floats(2, 3, 4), open_sizes=["b, _, n + 2"])
    starts = np.int32([5, -3])
    case("clamped", lambda x, i: [lax.dynamic_slice(x, i, (2, 2)), lax.dynamic_update_slice(x, x[:2, :3], i)], floats(4, 5), starts)


def products():
    for i, equation in enumerate(["abc,cd->dab", "cab,dc->abd", "abc,bca->", "abc,adc->dba", "ab,c->cab", "abc,bcd->da", "a,ab->b"]):
        for sizes in ({"a": 2, "b": 3, "c": 4, "d": 5}, {"a": 1, "b": 3, "c": 1, "d": 2}):
            sides = equation.split("->")[0].split(",")
            feeds = [floats(*(sizes[axis] for axis in side)) for side in sides]
            shapes = [", ".join(side) for side in sides]
            case(f"einsum-{i}-{sizes['a']}", lambda x, y: jnp.einsum(equation, x, y), *feeds, open_sizes=shapes, gradient=i < 2)

    def convolution(name, x, w, strides, padding, **given):
        shapes = None if "batch_group_count" in given else ["b, ...", "..."]
        case(f"conv-{name}", lambda x, w: lax.conv_general_dilated(x, w, strides, padding, **given), x, w, open_sizes=shapes)

    convolution("spread", floats(2, 2, 4, 5), floats(3, 2, 3, 2), (1, 1), [(2, 3), (0, 1)], lhs_dilation=(2, 3), rhs_dilation=(1, 2))
    convolution("spread-wide", floats(2, 2, 4), floats(3, 2, 2), (1,), [(3, 4)], lhs_dilation=(2,))
    convolution("spread-strided", floats(2, 4, 5), floats(2, 2, 2), (2,), [(1, 1)], lhs_dilation=(3,), feature_group_count=2)
    convolution("cut", floats(2, 2, 7), floats(3, 2, 2), (2,), [(-1, -2)])
    convolution("batch-groups", floats(4, 3, 5), floats(6, 3, 2), (1,), "SAME", batch_group_count=2)
    convolution("no-axes", floats(3, 4), floats(6, 2), (), [], feature_group_count=2)
    convolution("four-axes", floats(2, 2, 3, 3, 2, 3), floats(2, 2, 2, 2, 1, 2), (1, 2, 1, 1), "SAME")
    convolution("complex", complexes(2, 4, 4, 3), complexes(2, 2, 2, 2), (1, 1), "SAME", feature_group_count=2)
    convolution("int8", integers(2, 2, 5).astype(np.int8), integers(3, 2, 3).astype(np.int8), (1,), "SAME")
    lengths = ["b, 2, 2 * n"]
    case("conv-open-length", lambda x: lax.conv(x, np.ones((3, 2, 3), np.float32), (2,), "SAME"), floats(1, 2, 8), open_sizes=lengths)


def indexing():
    x, rows, columns = floats(4, 5), np.int32([0, 3, 9, -7, 3]), np.int32([1, 1, 2, 0, 1])
    updates = np.float32([1, NAN, 3, 4, -5])
    for kind in ("add", "multiply", "min", "max"):
        case(f"scatter-{kind}", lambda x, i, j, u: getattr(x.at[i, j], kind)(u), x, rows, columns, updates, open_sizes=["a, b", *"nnn"])
    case("scatter-apply", lambda x, i: x.at[i].apply(jnp.sin), x, rows, open_sizes=["a, b", "n"])
    for i in (1, 4):
        case(f"scatter-one-{i}", lambda x, i: x.at[i].set(7.0), x, np.int32(i), gradient=True)
    windows = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    corners = np.int32([[0, 0], [3, 0], [1, 2], [-1, 1]])
    case("scatter-windows", lambda x, i, u: lax.scatter_add(x, i, u, windows), x, corners, floats(4, 2, 3))

    def patches(x, i):
        return jax.vmap(lambda plane, at: lax.dynamic_slice(plane, at, (2, 3)))(x, i)

    case("gather-patches", patches, floats(3, 4, 5), integers(3, 2), open_sizes=["b, _, _", "b, _"], gradient=True)
    case("gather-along", lambda x, i: jnp.take_along_axis(x, i, 1), x, integers(4, 3), open_sizes=["a, b", "a, n"])


def reductions():
    x = floats(3, 12)
    hard = np.float32([[1, NAN, 5, NAN], [-INF, -INF, -INF, -INF], [2, 7, 7, -0.0], [INF, 0, -INF, 0]])
    case("argmax", lambda x: [jnp.argmax(x, 1), jnp.argmin(x, 1), jnp.argmax(x, 0), jnp.argmax(x > 1, 1)], hard, open_sizes=["a, b"])
    case("reduce-any-body", lambda x: lax.reduce(x, np.float32(0), jnp.hypot, (1,)), x, open_sizes=["a, b"])

    def branching(a, b):
        return lax.cond(jnp.abs(a) > jnp.abs(b), lambda: a, lambda: b)

    case("reduce-branching-body", lambda x: lax.reduce(x, np.float32(0), branching, (0,)), x)
    case("reduce-pairs", lambda x: lax.reduce((x, x), (np.float32(0), np.float32(1)), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0, 1)), x)

    def totals(x):
        return [f(x, 1, reverse) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp) for reverse in (False, True)]

    case("cumulative", totals, x, open_sizes=["a, b"])
    case("cumulative-for-tpu", totals, x, platforms=("tpu",))

    def pools(x):
        sides = ((1, 2, 3), (1, 2, 2), [(0, 0), (1, 0), (1, 1)])
        return [lax.reduce_window(x, start, f, *sides) for start, f in ((-INF, lax.max), (INF, lax.min), (0.0, lax.add))]

    def pool_gradient(x):
        return jax.grad(lambda x: (pools(x)[0] * np.float32([1, 2])).sum())(x)

    for name, image in (("finite", floats(2, 4, 4).round()), ("hard", hard[None])):
        case(f"pools-{name}", pools, image, open_sizes=["b, _, _"], gradient=name == "finite")
        case(f"pool-gradient-{name}", pool_gradient, image, open_sizes=["b, _, _"])
    case("pool-dilated", lambda x: lax.reduce_window(x, -INF, lax.max, (3, 4), (1, 2), [(1, 1), (0, 2)], (2, 1), (1, 2)), x)
    case("pool-channels-first", lambda x: lax.reduce_window(x, -INF, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"), floats(2, 3, 4, 6))

    keys = np.float32([[NAN, 1, -0.0, 0.0, -INF, 1, -NAN], [3, 2, 2, INF, 2, 0, 1]])
    case("sort", lambda x: [jnp.argsort(x), jnp.argsort(x, descending=True), lax.top_k(x[1:], 3)], keys, open_sizes=["_, n + 3"])
    case("sort-two-keys", lambda a, b: lax.sort((a, b, a + b), 0, num_keys=2), integers(9, 2, low=0, high=3), integers(9, 2))
    case("sort-any-comparator", lambda z: [jnp.sort(z), jnp.argsort(z)], complexes(2, 13).round(), open_sizes=["a, b"])
    case("approximate-top", lambda x: [lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, 0)], x)


def loops():
    w = floats(3, 3)

    def scan(xs, reverse):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), (h * 2, x.sum())), jnp.zeros(xs.shape[1:], xs.dtype), xs, reverse=reverse)

    for reverse in (False, True):
        name = "scan-backward" if reverse else "scan"
        case(name, lambda xs: scan(xs, reverse)[::-1], floats(5, 2, 3), open_sizes=["t, b, _"], gradient=True)
    case("scan-nested", lambda x: lax.map(lambda xs: scan(xs, True), x), floats(4, 4, 2, 3), open_sizes=["t, t, _, _"])

    def scattered_rows(x):
        return lax.fori_loop(0, 4, lambda i, y: lax.dynamic_update_slice(y, x[None, :2] + i, (3 * i - 2, i)), jnp.zeros((4, 3), x.dtype))

    case("rows-out-of-order", scattered_rows, floats(3))
    branches = {"cpu": jnp.sin, "cuda": jnp.linalg.cholesky, "default": jnp.cos}
    case("platforms", lambda x: lax.platform_dependent(x, **branches), floats(2, 2), platforms=("cuda", "tpu", "cpu"))


def random_bits():
    state = np.uint64([0x123456789ABCDEF, 2**64 - 2])
    for algorithm in (lax.RandomAlgorithm.RNG_THREE_FRY, lax.RandomAlgorithm.RNG_PHILOX, lax.RandomAlgorithm.RNG_DEFAULT):
        forms = [((3, 5), np.uint32), ((3, 2, 3), np.uint32), ((), np.uint32), ((5,), np.uint64), ((3, 3), np.uint8), ((7,), np.uint16)]
        case(f"bits-{algorithm.name}", lambda key: [lax.rng_bit_generator(key, *form, algorithm) for form in forms], state)
    case("bits-rbg", lambda x: jax.random.normal(jax.random.key(3, impl="rbg"), x.shape) + x, floats(3, 5), open_sizes=["a, b"])


def linear_algebra():
    def by_magnitude(values):
        return values[..., jnp.argsort(jnp.abs(values[0]) + jnp.imag(values[0]) / 100)][0]

    for kind, make in (("real", floats), ("complex", complexes)):
        square, tall, rhs = make(2, 4, 4), make(2, 12, 3), make(2, 4, 4)
        hermitian = square @ square.conj().transpose(0, 2, 1) + np.eye(4, dtype=np.float32)

        def add(name, function, *feeds):
            case(f"{name}-{kind}", function, *feeds, open_sizes=["b, ..."] * len(feeds), tolerance=1e-3)

        def eigen(a):
            values, left, right = lax.linalg.eig(a)
            errors = a @ right - right * values[:, None], left.conj().mT @ a - values[..., None] * left.conj().mT
            return by_magnitude(values), [jnp.abs(error).max() < 1e-4 for error in errors], jnp.linalg.norm(left, axis=1)

        def schur(a):
            t, u = lax.linalg.schur(a)
            return u @ t @ u.conj().mT, jnp.tril(t, -2)

        def svd(a):
            u, s, v = jnp.linalg.svd(a, full_matrices=False)
            return s, (u * s[:, None]) @ v, jnp.linalg.svd(a)[0].shape[-1]

        def eigh(a, lower):
            vectors, values = lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
            return values, (vectors * values[:, None]) @ vectors.conj().mT

        def solves(a, b):
            names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
            flags = [dict(zip(names, bits)) for bits in np.ndindex(*[2] * 5)]
            return [lax.linalg.triangular_solve(a, b, **{key: bool(bit) for key, bit in given.items()}) for given in flags[::3]]

        add("lu", lambda a, b: [lax.linalg.lu(x) for x in (a, b, b.mT, a.at[:, :, 1].set(0))], square, tall)
        modes = ("reduced", "complete")
        add("qr", lambda a, b: [jnp.linalg.qr(x, mode) for x in (a, b, b.mT, jnp.triu(a)) for mode in modes], square, tall)
        add("cholesky", lambda a: [jnp.linalg.cholesky(a), jnp.linalg.cholesky(-a)], hermitian)
        add("triangular", solves, hermitian, rhs)
        add("eig", eigen, square)
        lopsided = np.tril(hermitian) + np.triu(square, 1)
        add("eigh", lambda a: [eigh(a, True), eigh(a, False), jnp.isnan(jnp.linalg.eigvalsh(a * NAN))], lopsided)
        add("svd", svd, tall)
        add("schur", schur, square)
        add("hessenberg", lax.linalg.hessenberg, square)
        add("tridiagonal", lambda a: [lax.linalg.tridiagonal(a, lower=lower) for lower in (True, False)], hermitian)
        add("tridiagonal-solve", lambda d, b: lax.linalg.tridiagonal_solve(d[:, 0], d[:, 1] + 5, d[:, 2], b), square, rhs)


def layers():
    """tests/cli/jax_test.py also holds the plans of these to their kernels."""
    w, table = floats(3, 3, 2, 8), floats(8, 100)

    def convolution(x):
        return jax.nn.leaky_relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")))

    def attention(q, k):
        return jax.nn.dot_product_attention(q, k, k[::-1], is_causal=True)

    case("layer-leaky", convolution, floats(2, 4, 4, 2), open_sizes=["b, ..."])
    case("layer-argmax", lambda x: jnp.argmax(x @ table, -1), floats(2, 8), open_sizes=["b, _"])
    case("layer-grouped-attention", attention, floats(2, 33, 6, 2), floats(2, 33, 2, 2), open_sizes=["b, t, _, _"] * 2, gradient=True)


def refusals():
    even = jax.ShapeDtypeStruct(export.symbolic_shape("2 * n"), np.float32)
    data = bytes(export.export(jax.jit(lambda x: x.reshape(2, -1)))(even).serialize())
    add_case("shape-assertion", "model.jax", data, {"x": floats(3)}, {"error": {"code": "INVALID_ARGUMENT", "message": "odd"}})


def unsupported_module():
    """No case may expect UNIMPLEMENTED, so this is a file of its own."""

    def foreign(x):
        return jax.ffi.ffi_call("my_kernel", x)(x).astype(jnp.int4).astype(x.dtype)

    checks = [export.DisabledSafetyCheck.custom_call("my_kernel")]
    return export.export(jax.jit(foreign), disabled_checks=checks)(floats(3)).serialize()


def xla_ops():
    def graph_case(name, function, *feeds):
        specs = [tf.TensorSpec(x.shape, x.dtype, f"x{i}") for i, x in enumerate(feeds)]

        def named(*xs):
            return [tf.identity(y, f"y{i}") for i, y in enumerate(tf.nest.flatten(function(*xs)))]

        graph: v1.GraphDef = tf.function(named).get_concrete_function(*specs).graph.as_graph_def()
        ys = tf.function(named, jit_compile=True)(*feeds)
        args = ("run", *(f"--fetch=y{i}" for i in range(len(ys))))
        expect = outputs({f"y{i}": y.numpy() for i, y in enumerate(ys)})
        add_case(name, "graph.pb", graph.SerializeToString(deterministic=True), {s.name: x for s, x in zip(specs, feeds)}, expect, args)
        cases[-1]["ops"] = sorted({node.op for node in graph.node})

    def body(function, *dtypes):
        return tf.function(function, autograph=False).get_concrete_function(*(tf.TensorSpec([], dtype) for dtype in dtypes))

    x, y, ids, f32, i32 = floats(3, 4), floats(4, 2), integers(3, 4), tf.float32, tf.int32
    dot = xla_data_pb2.DotDimensionNumbers(lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0])
    graph_case("XlaDot", lambda x, y: [xla.dot_general(x, y, dot), xla.dot_general(x, y, dot, use_v2=True)], x, y)
    graph_case("XlaEinsum", lambda x, y: xla.einsum(x, y, "ab,bc->ca"), x, y)
    conv = xla_data_pb2.ConvolutionDimensionNumbers(
        input_feature_dimension=2,
        input_spatial_dimensions=[1],
        kernel_output_feature_dimension=2,
        kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=[0],
        output_feature_dimension=1,
        output_spatial_dimensions=[2],
    )

    def convolutions(x, w):
        return [xla.conv(x, w, [2], [[1, 0]], [1], [2], conv, use_v2=use_v2) for use_v2 in (False, True)]

    graph_case("XlaConv", convolutions, floats(2, 7, 3), floats(2, 3, 4))
    add, pair = body(tf.add, f32, f32), body(lambda a, i, b, j: (a + b, tf.maximum(i, j)), f32, i32, f32, i32)
    twins = body(lambda a, c, b, d: (a + b, c * d), f32, f32, f32, f32)
    graph_case("XlaReduce", lambda x: xla.reduce(x, 0.0, [1], add), x)
    graph_case("XlaVariadicReduceV2", lambda x, i: xla.variadic_reduce([x, i], [0.0, -99], [0], pair), x, ids)
    graph_case("XlaVariadicReduce", lambda x: xla.gen_xla_ops.xla_variadic_reduce([x, x], [0.0, 1.0], [1], twins), x)
    graph_case("XlaSort", lambda x, i: [xla.sort(x), xla.key_value_sort(x, i)], x, ids)
    greater = body(lambda a, b, i, j: tf.abs(a) > tf.abs(b), f32, f32, i32, i32)
    graph_case("XlaVariadicSort", lambda x, i: xla.variadic_sort([x, i], 1, greater, True), x, ids)
    at_most = body(tf.less_equal, f32, f32)
    pads = [[0, 1], [0, 0]]
    graph_case("XlaSelectAndScatter", lambda x, s: xla.select_and_scatter(x, [2, 2], [1, 2], pads, s, 1.0, at_most, add), x, y[:3])
    graph_case("XlaReducePrecision", lambda x: xla.reduce_precision(x, 3, 2), x)
    for name in ("threefry", "philox"):
        state = np.uint64([5, 6] if name == "threefry" else [5, 2**64 - 1, 7])
        graph_case(f"XlaRngBitGenerator-{name}", lambda state: xla.rng_bit_generator(name, state, [3, 3], tf.uint32), state)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=pathlib.Path, default=pathlib.Path(__file__).parent / "cases" / "stablehlo.jsonl.xz")
    out = parser.parse_args().out
    for group in (arithmetic, layouts, products, indexing, reductions, loops, random_bits, linear_algebra, layers, refusals, xla_ops):
        group()
    with lzma.open(out, "wt", encoding="utf-8") as lines:
        lines.writelines(json.dumps(one) + "\n" for one in cases)
    out.with_name("unsupported.jax").write_bytes(unsupported_module())


if __name__ == "__main__":
    main()
