#!/usr/bin/env python3
"""Writes cases/networks.jsonl.xz: the network, image and audio ops and attributes that the other suites lack.

The answers are TensorFlow's. Where its CPU has no kernel (NCHW, dilated gradients, cuDNN), they are those of an
equivalent graph that it can run. Needs the tensorflow-cpu package.
"""
# Each function is used before its loop moves on.
# ruff: noqa: B023

import argparse
import base64
import functools
import itertools
import json
import lzma
import pathlib
import struct
import zlib

import numpy as np
from reference import CODE_NAMES, encode, tf, v1

ops = tf.raw_ops
rng = np.random.default_rng(0)
cases = []
# How much of each feed's shape the graph declares.
DECLARED = {"static": lambda x: x.shape, "ranks": lambda x: [None] * x.ndim, "nothing": lambda x: None}
declarations = itertools.cycle(DECLARED.values())


def floats(*shape, low=-1.0, high=1.0, dtype=np.float32):
    return rng.uniform(low, high, shape).round(2).astype(dtype)


def distinct(*shape):
    """Values without ties, for ops that pick a maximum."""
    return (rng.permutation(np.prod(shape)).reshape(shape) / 16).astype(np.float32)


def pixels(*shape, dtype=np.uint8):
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype=dtype, endpoint=True)


def build(function, feeds, declare, differentiated):
    """A graph, its placeholders and its outputs. To be differentiated, the one output is weighted."""
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(tf.as_dtype(x.dtype), declare(x), f"x{i}") for i, x in enumerate(feeds)]
        outputs = tf.nest.flatten(function(*inputs))
        if differentiated:
            weights = tf.cos(tf.range(tf.cast(tf.size(outputs[0]), outputs[0].dtype)))
            outputs = [tf.reshape(outputs[0], [-1]) * weights]
        return graph, inputs, [tf.identity(y, f"y{i}") for i, y in enumerate(outputs)]


def add_case(name, function, feeds, same_as, wrt, tolerance):
    graph, inputs, outputs = build(same_as or function, feeds, DECLARED["static" if wrt else "nothing"], wrt)
    with graph.as_default(), v1.Session() as session:
        fetches = {y.name: y for y in outputs}
        if wrt:
            grads = tf.gradients(outputs[0], [inputs[i] for i in wrt], unconnected_gradients="zero")
            fetches = {f"x{i}": tf.convert_to_tensor(grad) for i, grad in zip(wrt, grads)}
        try:
            values = session.run(fetches, dict(zip(inputs, feeds)))
            expect = {"outputs": {key: encode(value) for key, value in values.items()}}
        except tf.errors.OpError as error:
            assert "error" in name, f"{name}: {error.message}"
            expect = {"error": {"code": CODE_NAMES[error.error_code]}}
    assert ("error" in name) == ("error" in expect), name

    declare = DECLARED["nothing"] if "error" in name else DECLARED["ranks"] if wrt else next(declarations)
    graph_def = build(function, feeds, declare, wrt)[0].as_graph_def()
    files = {"graph.pb": graph_def.SerializeToString(deterministic=True)}
    args = ["grad", "graph.pb", "--of", "y0:0"] if wrt else ["run", "graph.pb"]
    for i, x in enumerate(feeds):
        files[f"feed{i}.json"] = json.dumps(encode(x)).encode()
        args += ["--feed", f"x{i}=@feed{i}.json"]
    for key in fetches:
        args += ["--wrt" if wrt else "--fetch", key]
    cases.append(
        {
            "name": f"networks/{name}" + ("/gradient" if wrt else ""),
            "ops": sorted({node.op for node in graph_def.node}),
            "args": args,
            "files": {path: base64.b64encode(content).decode() for path, content in files.items()},
            "expect": [expect],
            "tolerance": tolerance,
        }
    )


def case(name, function, *feeds, same_as=None, wrt=(), tolerance=0):
    """`same_as` stands in for `function` in TensorFlow. `wrt` adds a case for the gradients of those feeds."""
    feeds = [np.asarray(x, dtype=object) if isinstance(x, bytes) else np.asarray(x) for x in feeds]
    add_case(name, function, feeds, same_as, (), tolerance)
    if wrt:
        add_case(name, function, feeds, same_as, wrt, tolerance)


def backprop(function, *wrt):
    """The function of (dy, inputs...) that gives those inputs' gradients, as TensorFlow's ops spell them."""
    return lambda dy, *xs: tf.gradients(function(*xs), [xs[i] for i in wrt], dy)


def last(x, rank=4):
    return tf.transpose(x, [0, *range(2, rank), 1])


def first(x, rank=4):
    return tf.transpose(x, [0, rank - 1, *range(1, rank - 1)])


def with_gradient_ops(name, function, *feeds, same_as=None):
    """Cases for an op, for the ops that TensorFlow's gradient of it uses, and for the gradients of both."""
    every = tuple(range(len(feeds)))
    case(name, function, *feeds, same_as=same_as, wrt=every)
    dy = floats(*(same_as or function)(*map(tf.constant, feeds)).shape, dtype=feeds[0].dtype)
    for i in every:
        stand_in = same_as and backprop(same_as, i)
        case(f"{name}/backprop{i}", backprop(function, i), dy, *feeds, same_as=stand_in, wrt=(*every, len(feeds)))


def spread(kernel, rates):
    """A dilated kernel written out with its zeros."""
    for axis, rate in enumerate(rates):
        size = tf.shape(kernel)[axis]
        placed = tf.one_hot(tf.range(size) * rate, (size - 1) * rate + 1, axis=0)
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(rates) + 2)]
        kernel = tf.transpose(tf.tensordot(placed, tf.ensure_shape(kernel, [None] * (len(rates) + 2)), [[1], [axis]]), order)
    return kernel


def convolutions():
    def conv(x, w, strides=(1, 1, 1, 1), padding="SAME", **attrs):
        return ops.Conv2D(input=x, filter=w, strides=strides, padding=padding, **attrs)

    def depthwise(x, w, strides=(1, 1, 1, 1), padding="SAME", **attrs):
        return ops.DepthwiseConv2dNative(input=x, filter=w, strides=strides, padding=padding, **attrs)

    def conv3d(x, w, strides=(1,) * 5, **attrs):
        return ops.Conv3D(input=x, filter=w, strides=strides, padding="SAME", **attrs)

    def grouped(x, w):
        return tf.concat([conv(*pair) for pair in zip(tf.split(x, 2, 3), tf.split(w, 2, 3))], 3)

    for op, name in [(conv, "Conv2D"), (depthwise, "DepthwiseConv2dNative")]:
        with_gradient_ops(
            f"{name}/nchw-explicit",
            lambda x, w: op(x, w, [1, 1, 2, 2], "EXPLICIT", explicit_paddings=[0, 0, 0, 0, 1, 2, 0, 1], data_format="NCHW"),
            floats(2, 3, 5, 4),
            floats(3, 2, 3, 2),
            same_as=lambda x, w: first(op(tf.pad(last(x), [[0, 0], [1, 2], [0, 1], [0, 0]]), w, [1, 2, 2, 1], "VALID")),
        )
        with_gradient_ops(
            f"{name}/dilated",
            lambda x, w: op(x, w, [1, 2, 2, 1], dilations=[1, 2, 3, 1]),
            floats(1, 7, 6, 2),
            floats(3, 2, 2, 2),
            same_as=lambda x, w: op(x, spread(w, [2, 3]), [1, 2, 2, 1]),
        )
    with_gradient_ops("Conv2D/grouped", conv, floats(1, 4, 3, 10), floats(2, 2, 5, 6), same_as=grouped)
    with_gradient_ops(
        "Conv3D/ncdhw-dilated",
        lambda x, w: conv3d(x, w, [1, 1, 1, 2, 1], dilations=[1, 1, 2, 1, 2], data_format="NCDHW"),
        floats(1, 2, 4, 3, 4),
        floats(2, 2, 2, 2, 2),
        same_as=lambda x, w: first(conv3d(last(x, 5), spread(w, [2, 1, 2]), [1, 1, 2, 1, 1]), 5),
    )

    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    x, w, dy = floats(2, 5, 4, 3), floats(3, 3, 3, 2), floats(2, 3, 2, 2)
    case(
        "Conv2DBackpropInput/two-sizes",
        lambda w, dy: ops.Conv2DBackpropInput(input_sizes=[5, 4], filter=w, out_backprop=dy, **window),
        w,
        dy,
    )
    case(
        "Conv2DBackpropV2",
        lambda x, w, dy: [
            op(input=x, filter=w, out_backprop=dy, **window) for op in (ops.Conv2DBackpropInputV2, ops.Conv2DBackpropFilterV2)
        ],
        x,
        w,
        dy,
        same_as=lambda x, w, dy: backprop(lambda x, w: conv(x, w, **window), 0, 1)(dy, x, w),
    )
    case(
        "Conv/one-axis",
        lambda x, w: ops.Conv(input=x, filter=w, strides=[1, 2, 1], padding="SAME", groups=2),
        floats(2, 7, 4),
        floats(3, 2, 6),
        same_as=lambda x, w: conv(x[:, None], w[None], [1, 1, 2, 1])[:, 0],
    )
    case(
        "Conv/two-batch-axes",
        lambda x, w: ops.Conv(input=x, filter=w, strides=[1, 2, 1, 1], padding="VALID", batch_dims=2),
        floats(2, 3, 5, 4, 3),
        w,
        same_as=lambda x, w: tf.reshape(conv(tf.reshape(x, [6, 5, 4, 3]), w, [1, 2, 1, 1], "VALID"), [2, 3, 2, 2, 2]),
    )
    case(
        "Conv/channels-first",
        lambda x, w: ops.Conv(input=x, filter=w, strides=[1] * 4, padding="SAME", data_format="CHANNELS_FIRST"),
        floats(1, 3, 4, 4),
        w,
        same_as=lambda x, w: first(conv(last(x), w)),
    )
    # TensorFlow's fused kernels are wrong from the second image on.
    fused = {"paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "strides": [1] * 4, "padding": "VALID"}
    case("FusedPadConv2D", lambda x, w: ops.FusedPadConv2D(input=x, filter=w, mode="REFLECT", **fused), x[:1], w)
    case(
        "FusedResizeAndPadConv2D",
        lambda x, w: ops.FusedResizeAndPadConv2D(input=x, filter=w, size=[7, 5], mode="SYMMETRIC", **fused),
        x[:1],
        w,
    )
    case("DepthwiseConv2dNative/error-twice-the-channels", depthwise, floats(1, 3, 3, 4), floats(1, 1, 2, 2))
    case(
        "Conv2D/no-output",
        lambda x, w: conv(x, w, padding="VALID"),
        floats(1, 2, 4, 3),
        w,
        same_as=lambda x, w: tf.zeros([1, 0, 2, 2]),
    )


def pooling():
    for name, rank in [("MaxPool", 4), ("AvgPool", 4), ("MaxPool3D", 5), ("AvgPool3D", 5)]:

        def pool(x, sizes, strides, **attrs):
            image = {"value" if name == "AvgPool" else "input": x}
            return getattr(ops, name)(**image, ksize=sizes, strides=strides, padding="SAME", **attrs)

        sizes, strides = [2, 3, 2][: rank - 2], [2, 1, 2][: rank - 2]
        with_gradient_ops(
            f"{name}/channels-first",
            lambda x: pool(x, [1, 1, *sizes], [1, 1, *strides], data_format="NCHW" if rank == 4 else "NCDHW"),
            distinct(*[2, 2, 3, 4, 3][:rank]),
            same_as=lambda x: first(pool(last(x, rank), [1, *sizes, 1], [1, *strides, 1]), rank),
        )

    window = {"ksize": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
    x, dy = distinct(2, 4, 3, 2), floats(2, 2, 3, 2)
    with_gradient_ops("MaxPoolV2", lambda x: ops.MaxPoolV2(input=x, **window), x)
    with_gradient_ops("MaxPool/ties", lambda x: ops.MaxPool(input=x, **window), floats(1, 4, 4, 9).round())
    for name in ["MaxPoolGradGrad", "MaxPoolGradGradV2"]:
        case(
            name,
            lambda x, ddx: getattr(ops, name)(orig_input=x, orig_output=ops.MaxPool(input=x, **window), grad=ddx, **window),
            x,
            floats(*x.shape),
        )
    cube = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 1, 2, 1, 1], "padding": "VALID"}
    case("MaxPool3D/ties", lambda x: ops.MaxPool3D(input=x, **cube), floats(1, 3, 4, 2, 2).round(), wrt=(0,))
    case(
        "MaxPool3DGradGrad",
        lambda x, ddx: ops.MaxPool3DGradGrad(orig_input=x, orig_output=ops.MaxPool3D(input=x, **cube), grad=ddx, **cube),
        distinct(1, 3, 4, 2, 2),
        floats(1, 3, 4, 2, 2),
    )
    for whole in (False, True):

        def pooled(x):
            return ops.MaxPoolWithArgmax(input=x, include_batch_in_index=whole, **window)

        def unpooled(x, dy):
            return ops.MaxPoolGradWithArgmax(input=x, grad=dy, argmax=pooled(x)[1], include_batch_in_index=whole, **window)

        case(f"MaxPoolWithArgmax/batch-{whole}", lambda x: list(pooled(x)), x, wrt=(0,))
        case(f"MaxPoolGradWithArgmax/batch-{whole}", unpooled, x, dy)
        case(
            f"MaxPoolGradGradWithArgmax/batch-{whole}",
            lambda x: ops.MaxPoolGradGradWithArgmax(input=x, grad=-x, argmax=pooled(x)[1], include_batch_in_index=whole, **window),
            x,
            same_as=lambda x: -pooled(x)[0],
        )

    for padding in ("SAME", "VALID"):

        def dilate(x, w):
            return ops.Dilation2D(input=x, filter=w, strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding=padding)

        x, w = distinct(2, 5, 5, 2), floats(3, 2, 2)
        case(f"Dilation2D/{padding}", dilate, x, w, wrt=(0, 1))
        case(f"Dilation2DBackprop/{padding}", backprop(dilate, 0, 1), floats(*dilate(x, w).shape), x, w)
    case("Dilation2D/int32", dilate, pixels(1, 5, 5, 2).astype(np.int32), pixels(2, 2, 2).astype(np.int32))


def fractional_pooling():
    for name, pseudo in itertools.product(["FractionalMaxPool", "FractionalAvgPool"], (False, True)):
        attrs = {"pseudo_random": pseudo, "overlapping": pseudo, "deterministic": True, "seed": 4, "seed2": 9}

        def pool(x):
            return list(getattr(ops, name)(value=tf.ensure_shape(x, [2, 11, 8, 2]), pooling_ratio=[1, 1.44, 2.3, 1], **attrs))

        x = floats(2, 11, 8, 2).round(1)
        case(f"{name}/pseudo-random-{pseudo}", pool, x, wrt=(0,))
        case(f"{name}Grad/pseudo-random-{pseudo}", backprop(lambda x: pool(x)[0], 0), floats(2, 7, 3, 2), x)


def normalization():
    x, vectors = floats(2, 3, 2, 3), [floats(3), floats(3, low=0.5), floats(3), floats(3)]
    case("BiasAddV1", lambda x, b: ops.BiasAddV1(value=x, bias=b), x, vectors[0], wrt=(0, 1))
    case("BiasAdd/error-one-bias-for-all", lambda x, b: ops.BiasAdd(value=x, bias=b), x, floats(1))
    case("InvGrad", lambda y, dy: ops.InvGrad(y=y, dy=dy), floats(4), floats(4), wrt=(0, 1))
    for name in ["ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad"]:
        case(
            f"{name}/complex",
            lambda y, dy: getattr(ops, name)(y=y, dy=dy),
            floats(4) + 1j * floats(4),
            floats(4) + 1j * floats(4),
        )
    for name in ["Relu6", "Elu", "Selu", "Softplus", "LeakyRelu"]:
        with_gradient_ops(f"{name}/kinks", lambda x: getattr(ops, name)(features=x), np.float32([-2, 0, 0.5, 6, 7]))
    for training in (False, True):

        def normalize(x, mean, variance, scale, offset):
            return ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance, is_training=training)[0]

        case(f"FusedBatchNormV3/training-{training}", normalize, x, *vectors, wrt=range(5))
        case(
            f"FusedBatchNormGradV3/training-{training}",
            backprop(normalize, 0),
            floats(*x.shape),
            x,
            *vectors,
            wrt=(0, 1, 4),
        )
    case(
        "SoftmaxCrossEntropyWithLogits/backprop",
        backprop(lambda x, labels: ops.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)[0], 0),
        floats(2),
        floats(2, 3),
        floats(2, 3, low=0),
        wrt=(0, 1),
    )


def ranking():
    x = floats(2, 150).round(1)
    case("TopKV2/many-ties", lambda x, k: list(ops.TopKV2(input=x, k=k, index_type=tf.int16)), x, np.int64(9))
    case(
        "TopKV2/extreme-integers",
        lambda x: [list(ops.TopKV2(input=tf.cast(x, t), k=3)) for t in (tf.int64, tf.uint64, tf.int8)],
        np.int64([2**63 - 1, -1, 0, -(2**63), 2**63 - 2]),
    )
    for reverse in (False, True):
        case(f"NthElement/reverse-{reverse}", lambda x: ops.NthElement(input=x, n=4, reverse=reverse), x, wrt=(0,))
    case("NthElement/error-negative", lambda x, n: ops.NthElement(input=x, n=n), x, np.int32(-1))
    case(
        "ApproxTopK",
        lambda x: list(ops.ApproxTopK(input=x, k=2, reduction_dimension=0, is_max_k=False)),
        distinct(5, 3),
        same_as=lambda x: [tf.sort(x, 0)[:2], tf.argsort(x, 0)[:2]],
    )


def block_cells():
    time, batch, inputs, units = 4, 2, 3, 2
    names = ["x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"]
    weights = [
        floats(batch, units),
        floats(batch, units),
        floats(inputs + units, 4 * units),
        floats(units),
        floats(units),
        floats(units),
        floats(4 * units),
    ]
    for peephole, name in itertools.product((False, True), ["LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"]):
        steps = {} if name == "LSTMBlockCell" else {"seq_len_max": time}
        x = floats(time, batch, inputs) if steps else floats(batch, inputs)

        def lstm(*xs):
            return getattr(ops, name)(**steps, **dict(zip(names, xs)), use_peephole=peephole, cell_clip=0.6)

        def lstm_grad(dcs, dh, *xs):
            given = dict(zip(names, xs)) | dict(zip(["i", "cs", "f", "o", "ci", "co"] + ["h"] * len(steps), lstm(*xs)))
            op = name + "Grad" if name != "BlockLSTMV2" else "BlockLSTMGradV2"
            return list(getattr(ops, op)(**steps, **given, cs_grad=dcs, h_grad=dh, use_peephole=peephole))

        # TensorFlow has no gradient of the cell, and differentiates BlockLSTMV2 with BlockLSTM's order of gates.
        wrt = range(8) if name == "BlockLSTM" else ()
        case(f"{name}/peephole-{peephole}", lambda *xs: list(lstm(*xs))[::-1], x, *weights, wrt=wrt)
        case(f"{name}/peephole-{peephole}/backprop", lstm_grad, *floats(2, *x.shape[:-1], units), x, *weights)
    case("BlockLSTM/stops-early", lambda *xs: ops.BlockLSTM(seq_len_max=2, **dict(zip(names, xs))).h, x, *weights)
    case(
        "BlockLSTM/error-too-many-steps",
        lambda *xs: ops.BlockLSTM(seq_len_max=5, **dict(zip(names, xs))).h,
        x,
        *weights,
    )

    names = ["x", "h_prev", "w_ru", "w_c", "b_ru", "b_c"]
    feeds = [
        floats(batch, inputs),
        floats(batch, units),
        floats(inputs + units, 2 * units),
        floats(inputs + units, units),
        floats(2 * units),
        floats(units),
    ]

    def gru_grad(dh, *xs):
        r, u, c, _ = ops.GRUBlockCell(**dict(zip(names, xs)))
        return list(ops.GRUBlockCellGrad(**dict(zip(names, xs)), r=r, u=u, c=c, d_h=dh))

    case("GRUBlockCell", lambda *xs: list(ops.GRUBlockCell(**dict(zip(names, xs)))), *feeds)
    case("GRUBlockCellGrad", gru_grad, floats(batch, units), *feeds)


def cudnn_step(mode, driven, recurrent, h, c):
    if mode == "lstm":
        i, f, g, o = tf.split(driven + recurrent, 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c
    if mode == "gru":
        (xr, xz, xn), (hr, hz, hn) = tf.split(driven, 3, 1), tf.split(recurrent, 3, 1)
        z = tf.sigmoid(xz + hz)
        return z * h + (1 - z) * tf.tanh(xn + tf.sigmoid(xr + hr) * hn), c
    return (tf.tanh if mode == "rnn_tanh" else tf.nn.relu)(driven + recurrent), c


def cudnn_stack(name, mode, layers, directions, lengths=None):
    """Compares a cuDNN op with its equations, unrolled. Its parameters are all the matrices, then all the biases."""
    time, batch, inputs, units, passes = 3, 2, 3, 2, layers * directions
    gates = {"lstm": 4, "gru": 3}.get(mode, 1)
    shapes = [(gates * units, n) for p in range(passes) for n in (inputs if p < directions else directions * units, units)]
    shapes += [(gates * units,)] * len(shapes)
    sizes = [int(np.prod(shape)) for shape in shapes]
    attrs = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][directions - 1]}
    results = 3 if mode == "lstm" else 2

    def fused(x, h, c, params):
        given = {"sequence_lengths": lengths} if lengths else {}
        return getattr(ops, name)(input=x, input_h=h, input_c=c, params=params, **given, **attrs)[:results]

    def unrolled(x, hs, cs, params):
        parts = [tf.reshape(part, shape) for part, shape in zip(tf.split(params, sizes), shapes)]
        finals, outputs = [], []
        for p in range(passes):
            (w, r), (bw, br) = parts[2 * p :][:2], parts[2 * (passes + p) :][:2]
            state, ys = (hs[p], cs[p]), [None] * time
            for t in range(time)[:: -1 if p % directions else 1]:
                live = t < np.array(lengths or [time] * batch)[:, None]
                after = cudnn_step(mode, x[t] @ tf.transpose(w) + bw, state[0] @ tf.transpose(r) + br, *state)
                state, ys[t] = [tf.where(live, *pair) for pair in zip(after, state)], tf.where(live, after[0], 0.0)
            finals.append(state)
            outputs.append(tf.stack(ys))
            if len(outputs) == directions:
                x, outputs = tf.concat(outputs, 2), []
        return [x, *map(tf.stack, zip(*finals))][:results]

    params = floats(sum(sizes))
    label = f"{mode}-{layers}x{directions}"
    case(
        f"{name}/{label}",
        fused,
        floats(time, batch, inputs),
        *floats(2, passes, batch, units),
        params,
        same_as=unrolled,
        wrt=(0, 1, 3),
    )

    counts = {"num_layers": layers, "num_units": units, "input_size": inputs, **attrs}
    canonical = [(units, *shape[1:]) for shape in shapes for _ in range(gates)]
    half = len(canonical) // 2

    def pieces(params):
        return [tf.reshape(part, shape) for part, shape in zip(tf.split(params, [int(np.prod(s)) for s in canonical]), canonical)]

    def converted(params):
        version = "" if name == "CudnnRNN" else "V2"
        lists = {"num_params_weights": half, "num_params_biases": half} if version else {"num_params": half}
        weights, biases = getattr(ops, "CudnnRNNParamsToCanonical" + version)(params=params, **lists, **counts)
        joined = getattr(ops, "CudnnRNNCanonicalToParams" + version)(weights=weights, biases=biases, **counts)
        return [*weights, *biases, joined, ops.CudnnRNNParamsSize(T=tf.float32, S=tf.int32, **counts)]

    if not lengths:
        case(
            f"CudnnRNNParams/{label}",
            converted,
            params,
            same_as=lambda params: [*pieces(params), params, tf.size(params)[None]],
        )


def cudnn():
    cudnn_stack("CudnnRNN", "rnn_relu", 2, 1)
    cudnn_stack("CudnnRNN", "lstm", 1, 1)
    cudnn_stack("CudnnRNNV2", "rnn_tanh", 2, 2)
    cudnn_stack("CudnnRNNV3", "lstm", 2, 2, [3, 1])
    cudnn_stack("CudnnRNNV3", "gru", 1, 2, [2, 3])

    def as_keras_exports(x, h, kernel, recurrent, bias):
        params = tf.concat([tf.reshape(part, [-1]) for part in (tf.transpose(kernel), tf.transpose(recurrent), 0 * bias, bias)], 0)
        y, h, *_ = ops.CudnnRNNV3(
            input=x, input_h=h[:, None], input_c=-h[:, None], params=params, sequence_lengths=[4, 4], time_major=False
        )
        return y, h[:, 0]

    def as_block(x, h, kernel, recurrent, bias):
        unused = dict.fromkeys(["wci", "wcf", "wco"], tf.zeros(3))
        y = ops.BlockLSTMV2(
            seq_len_max=4,
            x=tf.transpose(x, [1, 0, 2]),
            cs_prev=-h,
            h_prev=h,
            w=tf.concat([kernel, recurrent], 0),
            b=bias,
            **unused,
        ).h
        return tf.transpose(y, [1, 0, 2]), y[-1]

    case(
        "CudnnRNNV3/batch-major",
        as_keras_exports,
        floats(2, 4, 5),
        floats(2, 3),
        floats(5, 12),
        floats(3, 12),
        floats(12),
        same_as=as_block,
    )


def ctc():
    close = functools.partial(case, tolerance=1e-6)  # TensorFlow adds logarithms in float32 whatever the dtype.
    logits, lengths = (
        floats(9, 3, 5, low=-3, high=3, dtype=np.float64) + rng.normal(0, 1e-3, (9, 3, 5)),
        np.int32([9, 6, 4]),
    )
    for width, paths, merge, dtype in [(1, 1, True, np.float32), (3, 3, False, np.float64), (100, 2, True, np.float32)]:
        close(
            f"CTCBeamSearchDecoder/width-{width}",
            lambda x, n: list(
                ops.CTCBeamSearchDecoder(inputs=x, sequence_length=n, beam_width=width, top_paths=paths, merge_repeated=merge)
            ),
            logits.astype(dtype),
            lengths,
        )
    close(
        "CTCGreedyDecoder/error-too-long",
        lambda x, n: list(ops.CTCGreedyDecoder(inputs=x, sequence_length=n)),
        logits,
        lengths + 1,
    )

    def loss(labels, op=ops.CTCLoss, **attrs):
        indices = [[row, column] for row, line in enumerate(labels) for column in range(len(line))]
        return lambda x, n: list(op(inputs=x, labels_indices=indices, labels_values=sum(labels, []), sequence_length=n, **attrs))

    labels = [[0, 0, 1, 3], [2, 1, 4], [3, 3]]
    for collapse, merge in itertools.product((False, True), repeat=2):
        close(
            f"CTCLoss/collapse-{collapse}-merge-{merge}",
            loss(labels, preprocess_collapse_repeated=collapse, ctc_merge_repeated=merge),
            logits,
            lengths,
            wrt=(0,),
        )
    close("CTCLoss/no-alignment", loss([[1], [1], [2, 2, 2]]), logits.astype(np.float32), lengths)
    close(
        "CTCLoss/ignores-long-labels",
        loss([[1], [1], [0, 1, 0, 1, 0]], ignore_longer_outputs_than_inputs=True),
        logits,
        lengths,
    )
    close("CTCLoss/error-long-labels", loss([[1], [1], [0, 1, 0, 1, 0]]), logits, lengths)

    def blank_last(x, n):
        value, gradient = loss([[0, 0], [3], [1, 2]])(tf.roll(x, -1, 2), n)
        return value, tf.roll(gradient, 1, 2)

    close("CTCLossV2", loss([[1, 1], [4], [2, 3]], ops.CTCLossV2), logits.astype(np.float32), lengths, same_as=blank_last)


def gif(*frames):
    """Each frame is (left, top, colour indices below 4, transparent index or None, interlaced)."""
    data = b"GIF89a" + struct.pack("<HHBBB", 5, 9, 0x81, 0, 0) + pixels(4, 3).tobytes()
    for left, top, indices, transparent, interlaced in frames:
        if transparent is not None:
            data += struct.pack("<BBBBHBB", 0x21, 0xF9, 4, 1, 0, transparent, 0)
        data += struct.pack("<BHHHHB", 0x2C, left, top, indices.shape[1], indices.shape[0], 0x40 * interlaced)
        # Clearing the table before each pixel keeps every code one byte wide.
        codes = bytes(code for index in indices.ravel() for code in (128, index)) + bytes([129])
        data += bytes([7, len(codes)]) + codes + b"\0"
    return data + b";"


def bmp(height, width, channels):
    rows = pixels(abs(height), (width * channels + 3) // 4 * 4).tobytes()
    return b"BM" + struct.pack("<IIIIiiHH24x", 54 + len(rows), 0, 54, 40, width, height, 1, 8 * channels) + rows


def palette_png(indices):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *indices.shape[::-1], 8, 3, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(np.pad(indices, [(0, 0), (1, 0)]).tobytes()))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"PLTE", pixels(4, 3).tobytes()) + rows + chunk(b"IEND", b"")


def codecs():
    case("DecodePng/palette-to-grey", lambda x: ops.DecodePng(contents=x, channels=1), palette_png(pixels(3, 4) % 4))
    still = gif((0, 0, pixels(9, 5) % 4, None, True))
    animated = gif((0, 0, pixels(9, 5) % 4, 1, False), (1, 2, pixels(3, 2) % 4, 2, False), (3, 7, pixels(4, 4) % 4, None, False))
    case("DecodeGif/interlaced", lambda x: ops.DecodeGif(contents=x), still)
    case("DecodeGif/animated", lambda x: ops.DecodeGif(contents=x), animated)
    case("DecodeGif/error-truncated", lambda x: ops.DecodeGif(contents=x), still[:30])
    case(
        "DecodeImage/gif",
        lambda x: [
            ops.DecodeImage(contents=x, dtype=tf.uint16),
            ops.DecodeImage(contents=x, dtype=tf.float32, expand_animations=False),
        ],
        animated,
    )
    case("DecodePng/given-a-gif", lambda x: ops.DecodePng(contents=x), still)
    case("DecodePng/error-given-an-animation", lambda x: ops.DecodePng(contents=x), animated)
    for height, channels in [(2, 1), (-2, 3), (3, 4)]:
        case(
            f"DecodeBmp/{channels}-channels",
            lambda x: [ops.DecodeBmp(contents=x, channels=n) for n in (0, 3, 4)] + [ops.DecodeImage(contents=x)],
            bmp(height, 3, channels),
        )
    case("DecodeBmp/error-truncated", lambda x: ops.DecodeBmp(contents=x), bmp(2, 3, 3)[:-5])

    photo = tf.cast(tf.image.resize(pixels(4, 4, 3), (35, 27)), tf.uint8).numpy()
    jpeg = ops.EncodeJpeg(image=photo).numpy()
    for name, window in [("aligned", [0, 0, 3, 16]), ("inside", [17, 19, 5, 6]), ("error-outside", [30, 0, 6, 5])]:
        case(
            f"DecodeAndCropJpeg/{name}",
            lambda x, w: ops.DecodeAndCropJpeg(contents=x, crop_window=w),
            jpeg,
            np.int32(window),
        )
    case(
        "ExtractJpegShape",
        lambda x: [ops.ExtractJpegShape(contents=x, output_type=t) for t in (tf.int32, tf.int64)],
        jpeg,
    )
    case("DecodeGif/given-a-jpeg", lambda x: ops.DecodeGif(contents=x), ops.EncodeJpeg(image=photo[:3, :4]).numpy())
    options = {
        "progressive": True,
        "chroma_downsampling": False,
        "quality": 60,
        "density_unit": "cm",
        "x_density": 9,
        "xmp_metadata": "note",
    }
    case(
        "EncodeJpeg",
        lambda x: [
            ops.EncodeJpeg(image=x),
            ops.EncodeJpeg(image=x, **options),
            ops.EncodeJpeg(image=x[..., :1], optimize_size=True),
        ],
        photo[:17, :9],
    )
    case(
        "EncodeJpegVariableQuality",
        lambda x, q: ops.EncodeJpegVariableQuality(images=x, quality=q),
        photo[:8, :8],
        np.int32(30),
    )
    case("EncodeJpeg/error-channels", lambda x: ops.EncodeJpeg(image=x), pixels(2, 2, 2))
    # The compressed bytes depend on the build of zlib, so these compare what they decode to.
    for channels, dtype in [(1, np.uint8), (2, np.uint16), (3, np.uint16), (4, np.uint8)]:
        case(
            f"EncodePng/{channels}-channels",
            lambda x: ops.DecodePng(contents=ops.EncodePng(image=x), dtype=x.dtype),
            pixels(3, 4, channels, dtype=dtype),
        )
    case(
        "EncodePng/batch",
        lambda x: ops.DecodePng(contents=ops.EncodePng(image=x, compression=0)[1]),
        pixels(2, 2, 2, 3),
    )


def geometry():
    images = floats(2, 4, 5, 2)
    transforms = np.float32([[0.9, -0.4, -3.3, 0.5, 1.2, 2.7, 0.01, -0.02], [3.1, 0.2, -9.4, -0.3, 2.6, -5.1, 0, 0]])
    for interpolation, fill in itertools.product(["NEAREST", "BILINEAR"], ["CONSTANT", "NEAREST", "REFLECT", "WRAP"]):
        case(
            f"ImageProjectiveTransformV3/{interpolation}-{fill}",
            lambda x, t: ops.ImageProjectiveTransformV3(
                images=x,
                transforms=t,
                output_shape=[5, 7],
                fill_value=0.25,
                interpolation=interpolation,
                fill_mode=fill,
            ),
            images,
            transforms,
            wrt=(0,) if interpolation == "BILINEAR" else (),
        )
    case(
        "ImageProjectiveTransformV2",
        lambda x, t: ops.ImageProjectiveTransformV2(images=x, transforms=t, output_shape=[4, 4], interpolation="BILINEAR"),
        pixels(2, 4, 5, 3),
        np.float32([[1, 0.25, -0.5, 0, 1, 0.75, 0, 0]]),
    )

    for method in ("bilinear", "nearest"):

        def crop(x, boxes):
            return ops.CropAndResize(image=x, boxes=boxes, box_ind=[1, 0, 1], crop_size=[3, 1 if method == "nearest" else 2], method=method)

        boxes = floats(3, 4, low=-0.1, high=1.1)
        case(f"CropAndResizeGrad/{method}", backprop(crop, 0, 1), floats(*crop(images, boxes).shape), images, boxes)
    case("CropAndResize/error-box-index", crop, images[:1], boxes)
    for name, function in {
        "ResizeBicubicGrad/half-pixel": lambda x: ops.ResizeBicubic(images=x, size=[7, 3], half_pixel_centers=True),
        "ResizeBicubicGrad/align-corners": lambda x: ops.ResizeBicubic(images=x, size=[3, 8], align_corners=True),
        "ScaleAndTranslateGrad": lambda x: ops.ScaleAndTranslate(images=x, size=[3, 8], scale=[0.6, 1.5], translation=[0.3, -1]),
    }.items():
        case(name, backprop(function, 0), floats(*function(images).shape), images)
    for name, linear in {
        "Resize": function,
        "CropAndResize": lambda x: ops.CropAndResize(image=x, boxes=boxes, box_ind=[1, 0, 1], crop_size=[3, 2]),
    }.items():

        def pulled_back(dy):
            return backprop(linear, 0)(dy, tf.constant(images))[0]

        # TensorFlow cannot differentiate these gradients, but a linear map's second transpose is itself.
        stand_in = tf.custom_gradient(lambda dy: (pulled_back(dy), lambda ddx: linear(ddx)))
        case(f"{name}Grad/again", pulled_back, floats(*linear(images).shape), same_as=stand_in, wrt=(0,))
    case("ScaleAndTranslate", function, images, wrt=(0,))
    case("ResizeArea/align-corners", lambda x: ops.ResizeArea(images=x, size=[3, 7], align_corners=True), images)
    case(
        "ResizeBilinear/bytes-stay-exact",
        lambda x: tf.cast(ops.ResizeBilinear(images=x, size=[7, 11], half_pixel_centers=True), tf.uint8),
        np.repeat(pixels(1, 3, 2, 3), 4, 2),
    )
    case(
        "ExtractVolumePatches",
        lambda x: ops.ExtractVolumePatches(input=x, ksizes=[1, 2, 1, 2, 1], strides=[1, 1, 2, 2, 1], padding="SAME"),
        floats(1, 2, 3, 3, 2),
    )
    case("RGBToHSV", lambda x: ops.RGBToHSV(images=x), (distinct(1, 3, 4, 3) + 0.5) / 3, wrt=(0,))
    case(
        "NonMaxSuppressionWithOverlaps",
        lambda x, s: ops.NonMaxSuppressionWithOverlaps(overlaps=x, scores=s, max_output_size=5, overlap_threshold=0.6, score_threshold=0.1),
        floats(8, 8, low=0),
        distinct(8),
    )


def audio():
    sound = floats(90, 2)
    for size, stride, squared in [(16, 16, False), (20, 7, True), (128, 1, False)]:
        case(
            f"AudioSpectrogram/window-{size}",
            lambda x: ops.AudioSpectrogram(input=x, window_size=size, stride=stride, magnitude_squared=squared),
            sound,
        )
    power = floats(2, 3, 33, low=0)
    case("Mfcc/more-bands-than-bins", lambda x, rate: ops.Mfcc(spectrogram=x, sample_rate=rate), power, np.int32(16000))
    case(
        "Mfcc/whole-spectrum",
        lambda x: ops.Mfcc(
            spectrogram=x,
            sample_rate=8000,
            lower_frequency_limit=0,
            filterbank_channel_count=6,
            dct_coefficient_count=6,
        ),
        power,
    )
    case("EncodeWav", lambda x, rate: ops.EncodeWav(audio=x, sample_rate=rate), 1.2 * sound[:9], np.int32(8000))
    wav = ops.EncodeWav(audio=sound[:6], sample_rate=8000).numpy()
    case(
        "DecodeWav",
        lambda x: [list(ops.DecodeWav(contents=x, desired_channels=c, desired_samples=n)) for c, n in [(-1, -1), (1, 4), (3, 8)]],
        wav,
    )
    case(
        "DecodeWav/other-chunks",
        lambda x: list(ops.DecodeWav(contents=x)),
        wav[:12] + b"JUNK\2\0\0\0ab" + wav[12:36] + b"LIST\1\0\0\0a" + wav[36:],
    )
    case("DecodeWav/error-truncated", lambda x: list(ops.DecodeWav(contents=x)), wav[:-3])


def boxes():
    images, corners = (
        floats(2, 6, 5, 3),
        np.float32([[[0, 0, 1, 1], [0.3, -0.5, 0.7, 0.6], [0.9, 0, 0.1, 1]], [[0.2, 0.3, 1.5, 0.9]] * 3]),
    )
    case(
        "DrawBoundingBoxes",
        lambda x, b: [ops.DrawBoundingBoxes(images=y, boxes=b) for y in (x, x[..., :1])],
        images,
        corners,
    )
    case(
        "DrawBoundingBoxesV2",
        lambda x, b, c: ops.DrawBoundingBoxesV2(images=x, boxes=b, colors=c),
        images,
        corners,
        floats(2, 4),
    )
    for name, centered, normalized in itertools.product(["ExtractGlimpse", "ExtractGlimpseV2"], (False, True), (False, True)):
        case(
            f"{name}/centered-{centered}-normalized-{normalized}",
            lambda x, at: getattr(ops, name)(
                input=x,
                size=[3, 4],
                offsets=at,
                centered=centered,
                normalized=normalized,
                uniform_noise=False,
                noise="zero",
            ),
            images[..., :1],
            floats(2, 2) * (1 if normalized else 3),
        )
    case(
        "ExtractGlimpseV2/noise-in-range",
        lambda x: ops.ExtractGlimpseV2(input=x, size=[4, 4], offsets=[[0.9, -0.9]]),
        np.full((1, 3, 3, 2), 7, np.float32),
    )

    size, targets = np.int32([375, 500, 3]), np.float32([[[0.1, 0.2, 0.5, 0.4], [0.6, 0.6, 0.9, 1]]])
    case(
        "SampleDistortedBoundingBox",
        lambda s, b: [list(ops.SampleDistortedBoundingBox(image_size=s, bounding_boxes=b, seed=n, seed2=5)) for n in range(1, 6)],
        size,
        targets,
    )
    case(
        "SampleDistortedBoundingBoxV2",
        lambda s, b: list(
            ops.SampleDistortedBoundingBoxV2(image_size=s, bounding_boxes=b, min_object_covered=0.9, seed=3, area_range=[0.1, 0.3])
        ),
        size.astype(np.int64),
        targets,
    )
    case(
        "StatelessSampleDistortedBoundingBox",
        lambda s, b: [
            list(
                ops.StatelessSampleDistortedBoundingBox(
                    image_size=s,
                    bounding_boxes=b,
                    min_object_covered=0.1,
                    seed=[n, 2],
                    aspect_ratio_range=[0.2, 4],
                    use_image_if_no_bounding_boxes=True,
                )
            )
            for n in range(8)
        ],
        np.int32([31, 17, 3]),
        targets[:, :0],
    )


def write_suite(suite, groups, description):
    """Makes the groups' cases, and writes them to the file that the command line names, or else to the suite's own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", nargs="?", default=pathlib.Path(__file__).parent / "cases" / f"{suite}.jsonl.xz")
    out = parser.parse_args().out
    for group in groups:
        group()
    with lzma.open(out, "wt", encoding="utf-8") as lines:
        lines.writelines(json.dumps(one | {"name": one["name"].replace("networks/", f"{suite}/", 1)}) + "\n" for one in cases)


def main():
    groups = (
        convolutions,
        pooling,
        fractional_pooling,
        normalization,
        ranking,
        block_cells,
        cudnn,
        ctc,
        codecs,
        geometry,
        audio,
        boxes,
    )
    write_suite("networks", groups, __doc__)


if __name__ == "__main__":
    main()
