"""Random graphs, made of the patterns that real models hold and the CPU device fuses, and of near misses.

A pattern takes a scope and a value, and gives a new value. With `keep`, that has the same dtype and shape.
In a tame graph, values stay near 1 and away from poles. A hard one has hard values, and the patterns of hazards.py too.
"""

import collections
import contextlib
import math

from graphs import FLOATS, ONE, ROUNDS, Graph, broadcast, each, fixed, is_fixed, product
from wire import BOOL, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, VARIANT

WIDE_FLOATS = (FLOAT32, FLOAT64)
WIDE_INTEGERS = (INT32, INT64)
NUMBERS = (*FLOATS, *WIDE_INTEGERS, INT8, INT16, UINT8)
ANY = (*NUMBERS, BOOL)
LARGEST_SCALE = 6
MOST_ELEMENTS = 60_000

Pattern = collections.namedtuple("Pattern", "build weight dtypes ranks fixed_width can_keep hard")
PATTERNS = []


def pattern(weight, dtypes=WIDE_FLOATS, ranks=range(6), fixed_width=False, can_keep=False, hard=False):
    def register(build):
        PATTERNS.append(Pattern(build, weight, dtypes, ranks, fixed_width, can_keep, hard))
        return build

    return register


def patterns_of(g):
    return [kind for kind in PATTERNS if g.graph.hard or not kind.hard]


def accepts(kind, x):
    if x.dtype not in kind.dtypes or x.rank not in kind.ranks or x.scale > LARGEST_SCALE or max(product(x.shape)) > MOST_ELEMENTS:
        return False
    # Only the first axis may be empty, and only if it is not also the last.
    may_be_empty = kind.ranks[0] == 0
    return (may_be_empty or all(min(size) for size in x.shape[min(1, x.rank - 1) :])) and (not kind.fixed_width or is_fixed(x.shape[-1]))


def width(g):
    """Sizes on both sides of those of vectors and tiles."""
    return fixed(g.rng.choice([1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100]))


def length(g, most, varies):
    return tuple(g.rng.randint(1, most) for _ in range(ROUNDS)) if g.chance(varies) else fixed(g.rng.randint(1, most))


def random_shape(g, rank, fixed_width=True):
    if rank == 0:
        return ()
    most = [0, 0, 40, 12, 9, 4][rank] * (3 if g.chance(0.1) else 1)
    shape = [length(g, most if rank == 2 else 3, 0.7)][: rank - 1] + [length(g, most, 0.3) for _ in range(rank - 2)]
    if shape and g.chance(0.03):
        shape[0] = (*shape[0][:-1], 0)
    shape.append(width(g) if fixed_width or g.chance(0.8) else length(g, 40, 1))
    return tuple(shape) if max(product(shape)) <= MOST_ELEMENTS else random_shape(g, rank, fixed_width)


def alike(g, dtype, shape):
    """An earlier value of that type, or else a new one."""
    earlier = [x for x in g.values if x.dtype is dtype and x.shape == tuple(shape) and x.scale <= LARGEST_SCALE]
    return g.rng.choice(earlier) if earlier and g.chance(0.7) else g.weights(dtype, shape)


def operand(g, x, keep, dtype=None):
    """A value that broadcasts against x, at times only in some rounds."""
    shape = list(g.rng.choice([x.shape, x.shape, (), x.shape[-1:], x.shape[g.rng.randint(0, x.rank) :]]))
    for axis, size in enumerate(shape):
        if g.chance(0.15):
            shape[axis] = ONE if g.chance(0.8) else each(lambda n: g.rng.choice([1, n]), size)
        elif size == ONE and not keep and g.chance(0.2):
            shape[axis] = length(g, 4, 0.3)
    return alike(g, dtype or x.dtype, shape)


def by(g, op, x, number):
    constant = g.scalar(number, x.dtype)
    return g.op(op, constant, x) if op in ("AddV2", "Mul") and g.chance(0.3) else g.op(op, x, constant)


def tame(g, x):
    if x.scale <= LARGEST_SCALE or x.dtype is BOOL:
        return x
    if x.dtype in FLOATS:
        return by(g, "Mul", x, 2.0 ** -math.ceil(math.log2(x.scale)))
    return g.op("FloorMod", x, g.scalar(5, x.dtype), scale=4)


def positive(g, x):
    return by(g, "AddV2", g.op(g.rng.choice(["Abs", "Square"]), x), 0.5)


def clip(g, x, low, high):
    return g.op("Maximum", by(g, "Minimum", x, high), g.scalar(low, x.dtype), scale=max(-low, high))


def cast(g, x, dtype):
    wraps = x.dtype in (INT8, INT16, UINT8) or dtype is UINT8
    return g.op("Cast", x, dtype=dtype, DstT=dtype, scale=256 if wraps else x.scale)


def transpose(g, x, order):
    return g.op("Transpose", x, g.ints(order), shape=[x.shape[axis] for axis in order], scale=x.scale)


def reshape(g, x, sizes, shape):
    return g.op("Reshape", x, g.vector(sizes), shape=shape, scale=x.scale)


def reduce(g, op, x, axes, keep_dims):
    shape = [ONE if axis in axes else size for axis, size in enumerate(x.shape) if keep_dims or axis not in axes]
    growth = max(product([x.shape[axis] for axis in axes])) if op == "Sum" else 2 if op in ("Max", "Min") else 1
    spelt = [axis - x.rank * g.chance(0.5) for axis in axes]
    return g.op(op, x, g.ints(spelt), shape=shape, keep_dims=keep_dims, scale=x.scale * max(1, growth))


# ---- Elementwise ops.


def activation(g, x):
    def gated(gate):
        return g.op("Mul", *g.rng.sample([x, gate], 2))

    def hard_sigmoid():
        return by(g, "RealDiv", g.op("Relu6", by(g, "AddV2", x, 3)), 6)

    def tanh_gelu():
        cubic = g.op("AddV2", x, by(g, "Mul", g.op("Pow", x, g.scalar(3, x.dtype), scale=4 * x.scale**3), 0.044715))
        return gated(by(g, "Mul", by(g, "AddV2", g.op("Tanh", by(g, "Mul", cubic, 0.7978846)), 1), 0.5))

    spellings = [
        lambda: g.op("Relu", x),
        lambda: g.op(g.rng.choice(["Relu", "Relu6", "Tanh", "Sigmoid"]), x),
        lambda: g.op(g.rng.choice(["Elu", "Selu", "Softplus", "Softsign"]), x),
        lambda: g.op("LeakyRelu", x, alpha=g.rng.choice([0.2, -0.5, 1.5])),
        lambda: g.op("Maximum", x, by(g, "Mul", x, g.rng.choice([0.1, -0.5, 1.5]))),
        lambda: clip(g, x, -0.5, 1.5),
        lambda: gated(g.op("Sigmoid", by(g, "Mul", x, 1.702) if g.chance(0.3) else x)),
        lambda: gated(g.op("Tanh", g.op("Softplus", x))),
        hard_sigmoid,
    ]
    rearranged = [
        lambda: gated(hard_sigmoid()),
        lambda: g.op("Mul", by(g, "Mul", x, 0.5), by(g, "AddV2", g.op("Erf", by(g, "RealDiv", x, 1.4142135)), 1)),
        lambda: g.op("Mul", by(g, "Mul", x, 0.5), g.op("Erfc", by(g, "Mul", g.op("Neg", x), 0.70710678))),
        tanh_gelu,
    ]
    spelling = g.rng.choice(spellings + rearranged)
    with g.recognized() if spelling in rearranged else contextlib.nullcontext():
        return spelling()


def compare(g, x, keep):
    other = operand(g, x, keep)
    op = g.rng.choice(["Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"])
    return g.op(op, x, other if other.exact else g.scalar(0, x.dtype), dtype=BOOL)


def select(g, x, keep):
    condition = compare(g, x, keep) if x.exact and x.dtype is not BOOL and g.chance(0.6) else operand(g, x, keep, BOOL)
    return g.op("SelectV2", condition, *g.rng.sample([x, operand(g, x, True)], 2), dtype=x.dtype)


def float_steps(g, x, keep):
    pick = g.rng.choice
    steps = [
        lambda: activation(g, x),
        lambda: g.op(pick(["Neg", "Abs", "Square", "Tanh", "Sigmoid", "Sin", "Cos", "Erf", "Erfc"]), x),
        lambda: g.op(pick(["Sqrt", "Rsqrt", "Log", "Log1p", "Reciprocal"]), positive(g, x)),
        lambda: g.op(pick(["Exp", "Expm1"]), clip(g, x, -3, 1.5), scale=4),
        lambda: g.op("RealDiv", x, positive(g, operand(g, x, keep)), scale=2 * x.scale),
        lambda: g.op("SquaredDifference", x, operand(g, x, keep)),
        lambda: g.op("AddN", [x, alike(g, x.dtype, x.shape), x], shape=x.shape),
        lambda: by(g, pick(["AddV2", "Sub", "Mul"]), x, pick([0, 1, -1, 0.5, 2])),
    ]
    if x.exact:
        steps.append(lambda: g.op(pick(["Floor", "Ceil", "Round", "Sign"]), x))
    return steps


def integer_steps(g, x, keep):
    pick = g.rng.choice
    steps = [lambda: g.op(pick(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), x, operand(g, x, keep))]
    if x.dtype in WIDE_INTEGERS:
        steps.append(lambda: g.op(pick(["Neg", "Abs", "Square", "Sign"]), x))
        steps.append(lambda: by(g, pick(["FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod"]), x, pick([-3, -1, 1, 2, 7])))
    return steps


def elementwise_step(g, x, keep):
    pick = g.rng.choice
    steps = [lambda: select(g, x, keep)]
    if x.dtype is BOOL:
        steps += [lambda: g.op("LogicalNot", x), lambda: g.op(pick(["LogicalAnd", "LogicalOr"]), x, operand(g, x, keep))]
    else:
        binary = pick(["AddV2", "AddV2", "Sub", "Mul", "Mul", "Maximum", "Minimum"])
        steps += [lambda: g.op(binary, *g.rng.sample([x, operand(g, x, keep)], 2))] * 5
        steps += (float_steps if x.dtype in FLOATS else integer_steps)(g, x, keep)
    if not keep:
        # A float that a narrow integer cannot hold has no defined value there.
        targets = FLOATS if not x.exact else (*FLOATS, *WIDE_INTEGERS, BOOL) if x.dtype in FLOATS else ANY
        target = pick([FLOAT32, pick(targets)])
        steps.append(lambda: cast(g, x, target) if x.dtype is not INT16 or target not in FLOATS else x)
        if x.exact and x.dtype is not BOOL:
            steps.append(lambda: compare(g, x, keep))
    return tame(g, pick(steps)())


@pattern(22, ANY, can_keep=True)
def elementwise(g, x, keep):
    for _ in range(g.rng.randint(1, 6)):
        x = elementwise_step(g, x, keep)
    return x


# ---- Products, convolutions and pooling.


def batch_norm(g, x):
    channels = x.shape[-1:]
    gamma, beta, mean = (g.weights(x.dtype, channels) for _ in range(3))
    variance = positive(g, g.weights(x.dtype, channels))
    if x.rank == 4 and x.dtype is FLOAT32 and g.chance(0.5):
        inputs = [x, gamma, beta, mean, variance]
        return g.op("FusedBatchNormV3", *inputs, shape=x.shape, is_training=False, epsilon=1e-3, scale=2 * x.scale + 1)
    factor = g.op("Mul", g.op("Rsqrt", variance, scale=1), gamma)
    return g.op("AddV2", g.op("Mul", x, factor), g.op("Sub", beta, g.op("Mul", mean, factor)))


def epilogue(g, y, keep):
    if g.chance(0.6):
        bias = g.weights(y.dtype, y.shape[-1:])
        y = g.op("BiasAdd", y, bias) if g.chance(0.6) else g.op(g.rng.choice(["AddV2", "Sub"]), *g.rng.sample([y, bias], 2))
    if g.chance(0.25):
        y = batch_norm(g, y)
    if g.chance(0.1):
        y = g.op("Mul", y, operand(g, y, keep))
    if g.chance(0.3):
        y = g.op("AddV2", *g.rng.sample([y, alike(g, y.dtype, y.shape) if g.chance(0.7) else operand(g, y, keep)], 2))
    for _ in range(g.rng.choice([0, 1, 1, 1, 2])):
        y = activation(g, tame(g, y))
    return tame(g, y)


def multiply(g, a, b_shape, make=None):
    """a times a tensor of that shape; either may be stored transposed."""
    flips = [g.chance(0.15), g.chance(0.3)]
    shape = (*broadcast(a.shape[:-2], b_shape[:-2]), a.shape[-2], b_shape[-1])
    stored = (*b_shape[:-2], b_shape[-1], b_shape[-2]) if flips[1] else b_shape
    b = make(stored) if make else g.weights(a.dtype, stored, max(b_shape[-2]) ** -0.5)
    if flips[0]:
        a = transpose(g, a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    scale = a.scale * b.scale * max(b_shape[-2]) ** 0.5
    if len(shape) == 2 and g.chance(0.8):
        return g.op("MatMul", a, b, shape=shape, scale=scale, transpose_a=flips[0], transpose_b=flips[1])
    return g.op("BatchMatMulV2", a, b, shape=shape, scale=scale, adj_x=flips[0], adj_y=flips[1])


@pattern(12, ranks=range(2, 5), fixed_width=True, can_keep=True)
def dense(g, x, keep):
    inner, columns = x.shape[-1], x.shape[-1] if keep else width(g)
    shape = (*x.shape[:-1], columns)
    if x.rank > 2 and g.chance(0.3):
        rows = reshape(g, x, [g.scalar(-1), g.scalar(inner[0])], [product(x.shape[:-1]), inner])
        sizes = [*(g.size_of(x, axis) for axis in range(x.rank - 1)), g.scalar(columns[0])]
        y = reshape(g, multiply(g, rows, (inner, columns)), sizes, shape)
    elif g.chance(0.2):
        kernel = g.weights(x.dtype, (inner, columns), inner[0] ** -0.5)
        y = g.op("Einsum", [x, kernel], shape=shape, equation="...i,ij->...j")
    else:
        y = multiply(g, x, (inner, columns))
    return epilogue(g, y, keep)


@pattern(4, ranks=range(3, 6))
def batch_product(g, x, keep):
    batch = [ONE if g.chance(0.25) else size for size in x.shape[g.rng.randint(0, 1) : -2]]
    return epilogue(g, multiply(g, x, (*batch, x.shape[-1], length(g, 20, 0.3))), keep)


Window = collections.namedtuple("Window", "sizes strides rates padding output")


def window(g, x, keep=False, dilates=False, square=False, sizes=None):
    spatial = x.shape[1:-1]

    def per_axis(choices, alike):
        return [g.rng.choice(choices)] * len(spatial) if alike or g.chance(0.8) else g.rng.choices(choices, k=len(spatial))

    sizes = sizes or per_axis([1, 2, 3, 3, 3, 5] if len(spatial) < 3 else [1, 2, 3], False)
    strides = per_axis([1] if keep else [1, 1, 1, 2, 2, 3], square)
    if len(spatial) == 3:  # TensorFlow misplaces these windows when the stride is longer still; see docs/differences.md.
        strides = [min(stride, size + 1) for stride, size in zip(strides, sizes)]
    rates = per_axis([1, 1, 1, 1, 2, 3] if dilates else [1], False)
    spans = [(size - 1) * rate + 1 for size, rate in zip(sizes, rates)]
    valid = not keep and all(min(size) >= span for size, span in zip(spatial, spans)) and g.chance(0.5)
    output = [tuple((n - (span if valid else 1)) // stride + 1 for n in size) for size, span, stride in zip(spatial, spans, strides)]
    return Window(sizes, [1, *strides, 1], [1, *rates, 1], "VALID" if valid else "SAME", (x.shape[0], *output))


def pad(g, x, amounts):
    shape = [tuple(n + before + after for n in size) for size, (before, after) in zip(x.shape, amounts)]
    inputs = [x, g.ints([n for pair in amounts for n in pair], (x.rank, 2))]
    if x.dtype in WIDE_FLOATS and g.chance(0.2):
        return g.op("PadV2", *inputs, g.scalar(g.rng.choice([0, -1]), x.dtype), shape=shape)
    return g.op("Pad", *inputs, shape=shape, scale=x.scale)


def maybe_pad_image(g, x, keep):
    if keep or g.chance(0.75):
        return x
    return pad(g, x, [(0, 0), *((g.rng.randint(0, 2), g.rng.randint(0, 3)) for _ in x.shape[2:]), (0, int(g.chance(0.1)))])


def convolve(g, x, keep, sizes=None):
    w = window(g, x, keep, dilates=x.rank == 4, sizes=sizes)
    channels = x.shape[-1][0]
    groups = g.rng.choice([n for n in range(1, channels + 1) if channels % n == 0]) if x.rank == 4 and g.chance(0.15) else 1
    outputs = channels if keep else width(g)[0] if groups == 1 else groups * g.rng.randint(1, 5)
    fan_in = math.prod(w.sizes) * channels // groups
    kernel = g.weights(x.dtype, [*map(fixed, (*w.sizes, channels // groups, outputs))], fan_in**-0.5)
    attrs = {"strides": w.strides, "dilations": w.rates, "padding": w.padding}
    return g.op(f"Conv{x.rank - 2}D", x, kernel, shape=(*w.output, fixed(outputs)), scale=x.scale, **attrs)


@pattern(12, ranks=(4, 4, 4, 4, 4, 5), fixed_width=True, can_keep=True)
def convolution(g, x, keep):
    return epilogue(g, convolve(g, maybe_pad_image(g, x, keep), keep), keep)


@pattern(2, ranks=(3,), fixed_width=True, can_keep=True)
def convolution_1d(g, x, keep):
    image = g.op("ExpandDims", x, g.scalar(1), shape=(x.shape[0], ONE, *x.shape[1:]))
    y = convolve(g, image, keep, sizes=[1, g.rng.randint(1, 5)])
    return epilogue(g, g.op("Squeeze", y, shape=(y.shape[0], *y.shape[2:]), squeeze_dims=[1]), keep)


@pattern(6, ranks=(4,), fixed_width=True)
def separable(g, x, keep):
    if g.chance(0.5):
        x = epilogue(g, convolve(g, x, False, sizes=[1, 1] if g.chance(0.7) else None), keep)
    x = maybe_pad_image(g, x, keep)
    w, multiplier = window(g, x, square=True), g.rng.choice([1, 1, 1, 2, 3])
    kernel = g.weights(x.dtype, (*map(fixed, w.sizes), x.shape[-1], fixed(multiplier)), math.prod(w.sizes) ** -0.5)
    shape = (*w.output, fixed(x.shape[-1][0] * multiplier))
    y = epilogue(g, g.op("DepthwiseConv2dNative", x, kernel, shape=shape, strides=w.strides, padding=w.padding), keep)
    return epilogue(g, convolve(g, y, False, sizes=[1, 1]), keep) if is_fixed(y.shape[-1]) and g.chance(0.6) else y


@pattern(3, ranks=(4,), fixed_width=True)
def convolution_gradient(g, x, keep):
    w, outputs = window(g, x), width(g)
    kernel_shape = (*map(fixed, w.sizes), x.shape[-1], outputs)
    dy, attrs = alike(g, x.dtype, (*w.output, outputs)), {"strides": w.strides, "padding": w.padding}
    if g.chance(0.3):
        scale = x.scale * dy.scale * max(product(w.output)) ** 0.5
        return g.op("Conv2DBackpropFilter", x, g.ints([size[0] for size in kernel_shape]), dy, shape=kernel_shape, scale=scale, **attrs)
    kernel = g.weights(x.dtype, kernel_shape, (math.prod(w.sizes) * outputs[0]) ** -0.5)
    sizes = g.vector([g.size_of(x, axis) for axis in range(4)])
    return epilogue(g, g.op("Conv2DBackpropInput", sizes, kernel, dy, shape=x.shape, dtype=x.dtype, scale=dy.scale, **attrs), keep)


@pattern(5, (FLOAT32,), ranks=(4, 4, 4, 5), can_keep=True)
def pooling(g, x, keep):
    x = maybe_pad_image(g, x, keep)
    w, op = window(g, x, keep), g.rng.choice(["MaxPool", "AvgPool"]) + ("3D" if x.rank == 5 else "")
    return g.op(op, x, shape=(*w.output, x.shape[-1]), ksize=[1, *w.sizes, 1], strides=w.strides, padding=w.padding)


@pattern(3, ranks=(4,), fixed_width=True)
def channels_first(g, x, keep):
    """Channels-last ops between transposes, with any others on the channels-first side."""
    for _ in range(g.rng.randint(1, 2)):
        y = elementwise_step(g, transpose(g, convolve(g, x, False), [0, 3, 1, 2]), True)
        y = g.rng.choice([elementwise_step, concatenate, padding, elementwise_step])(g, y, True)
        x = tame(g, transpose(g, y, [0, 2, 3, 1]))
        if not is_fixed(x.shape[-1]):
            break
    return x


# ---- Normalisation, attention and reductions.


@pattern(6, ranks=range(1, 5), can_keep=True)
def normalization(g, x, keep):
    with g.recognized():
        return spell_normalization(g, x)


def spell_normalization(g, x):
    axes = [x.rank - 1] if x.rank < 3 or g.chance(0.85) else g.rng.choice([[1], [1, x.rank - 1]])
    spelling = g.rng.choice(["moments", "centered", "squares", "rms"])
    mean = reduce(g, "Mean", x, axes, True)
    centered = x if spelling == "rms" else g.op("Sub", x, mean)
    if spelling == "moments":
        variance = reduce(g, "Mean", g.op("SquaredDifference", x, g.op("StopGradient", mean)), axes, True)
    elif spelling == "squares":
        variance = g.op("Sub", reduce(g, "Mean", g.op("Square", x), axes, True), g.op("Square", mean))
    else:
        variance = reduce(g, "Mean", g.op("Square", centered) if g.chance(0.5) else g.op("Mul", centered, centered), axes, True)
    variance = by(g, "AddV2", variance, 0.1 if spelling == "squares" else 0.01)
    gamma, beta = (g.weights(x.dtype, x.shape[-1:]) if g.chance(0.8) else operand(g, x, True) for _ in range(2))
    if spelling != "rms" and g.chance(0.4):
        factor = g.op("Mul", g.op("Rsqrt", variance, scale=10), gamma)
        return g.op("AddV2", g.op("Mul", x, factor), g.op("Sub", beta, g.op("Mul", mean, factor)), scale=2)
    if g.chance(0.5):
        y = g.op("Mul", centered, g.op("Rsqrt", variance, scale=10), scale=1)
    else:
        y = g.op("RealDiv", centered, g.op("Sqrt", variance), scale=1)
    y = g.op("Mul", y, gamma) if g.chance(0.8) else y
    return g.op("AddV2", y, beta) if g.chance(0.7) else y


@pattern(3, ranks=range(1, 6), can_keep=True)
def softmax(g, x, keep):
    return g.op("Softmax", x) if g.chance(0.6) else g.op("LogSoftmax", x, scale=2 * x.scale + 4)


@pattern(5, ranks=(3, 4))
def attention(g, x, keep):
    """x is the queries: [batch, steps, depth], or [batch, steps, heads, depth]."""

    def heads_first(y):
        return transpose(g, y, [0, 2, 1, 3]) if y.rank == 4 else y

    def stored(shape):
        return heads_first(alike(g, x.dtype, (shape[0], shape[2], shape[1], shape[3]))) if len(shape) == 4 else alike(g, x.dtype, shape)

    queries, steps, factor = heads_first(x), length(g, 40, 0.5), max(x.shape[-1]) ** -0.5
    batch = [ONE if g.chance(0.1) else size for size in queries.shape[:-2]]
    early = g.chance(0.3)
    scores = multiply(g, by(g, "Mul", queries, factor) if early else queries, (*batch, x.shape[-1], steps), stored)
    if not early:
        scores = by(g, "Mul", scores, factor) if g.chance(0.5) else by(g, "RealDiv", scores, 1 / factor)
    scores = tame(g, scores)
    for _ in range(g.rng.randint(0, 2)):
        if g.chance(0.5):
            scores = g.op("AddV2", scores, operand(g, scores, True))
        else:
            scores = g.op("SelectV2", operand(g, scores, True, BOOL), scores, g.scalar(-40, x.dtype), dtype=x.dtype)
    y = multiply(g, g.op("Softmax", scores), (*batch, steps, length(g, 33, 0.1)), stored)
    y.scale = 3
    return heads_first(y)


@pattern(6, (*WIDE_FLOATS, *WIDE_INTEGERS, BOOL), ranks=range(1, 6))
def reduction(g, x, keep):
    filled = [axis for axis in range(x.rank) if min(x.shape[axis])]
    axes = g.rng.sample(filled, g.rng.randint(1, len(filled)))
    if x.dtype is BOOL:
        return reduce(g, g.rng.choice(["Any", "All"]), x, axes, g.chance(0.5))
    if x.exact and g.chance(0.15):
        shape = x.shape[: axes[0]] + x.shape[axes[0] + 1 :]
        return g.op(g.rng.choice(["ArgMax", "ArgMin"]), x, g.scalar(axes[0]), shape=shape, dtype=INT64, scale=max(x.shape[axes[0]]))
    if g.chance(0.1):
        scale = x.scale * max(x.shape[axes[0]])
        return g.op("Cumsum", x, g.scalar(axes[0]), shape=x.shape, scale=scale, exclusive=g.chance(0.3), reverse=g.chance(0.3))
    return reduce(g, g.rng.choice(["Sum", "Mean", "Max", "Min"]), x, axes, g.chance(0.5))


# ---- Data movement.


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@pattern(5, ANY, ranks=range(2, 6))
def transposition(g, x, keep):
    return transpose(g, x, g.rng.sample(range(x.rank), x.rank))


@pattern(3, ANY, ranks=range(1, 5))
def reshaping(g, x, keep):
    axis = g.rng.randrange(x.rank)
    sizes = [g.size_of(x, i) for i in range(x.rank)]
    if factors := [n for n in (2, 3, 4) if is_fixed(x.shape[axis]) and x.shape[axis][0] % n == 0 and g.chance(0.5)]:
        parts = (factors[0], x.shape[axis][0] // factors[0])
        return reshape(g, x, list(replaced(sizes, axis, *map(g.scalar, parts))), replaced(x.shape, axis, *map(fixed, parts)))
    if axis == 0 or g.chance(0.3):
        return g.op("ExpandDims", x, g.scalar(axis), shape=replaced(x.shape, axis, ONE, x.shape[axis]), scale=x.scale)
    joined = g.add("Mul", sizes[axis - 1 : axis + 1], [(INT32, ())])[0]
    shape = (*x.shape[: axis - 1], product(x.shape[axis - 1 : axis + 1]), *x.shape[axis + 1 :])
    return reshape(g, x, [*sizes[: axis - 1], joined, *sizes[axis + 1 :]], shape)


@pattern(3, ANY, ranks=range(1, 5))
def concatenate(g, x, keep):
    axis = g.rng.randrange(x.rank)
    if not keep and g.chance(0.2):
        return g.op("Pack", [x, alike(g, x.dtype, x.shape)], shape=replaced(x.shape, axis, fixed(2), x.shape[axis]), axis=axis)
    sizes = [g.rng.choice([x.shape[axis], length(g, 9, 0.1)]) for _ in range(g.rng.randint(1, 2))]
    parts = g.rng.sample([x, *(alike(g, x.dtype, replaced(x.shape, axis, size)) for size in sizes)], len(sizes) + 1)
    return g.op("ConcatV2", parts, g.scalar(axis), shape=replaced(x.shape, axis, each(sum, zip(x.shape[axis], *sizes))))


def split(g, x, axis, count):
    shape = replaced(x.shape, axis, each(lambda n: n // count, x.shape[axis]))
    parts = g.add("Split", [g.scalar(axis), x], [(x.dtype, shape)] * count, x.scale, num_split=count)
    g.values += parts
    return parts


@pattern(4, ANY, ranks=range(1, 6))
def slicing(g, x, keep):
    axis = g.rng.randrange(x.rank)
    size, least = x.shape[axis], min(x.shape[axis])
    if counts := [n for n in (2, 3, 4) if all(each(lambda m, n=n: m % n == 0, size)) and g.chance(0.6)]:
        return g.rng.choice(split(g, x, axis, counts[0]))
    if least and g.chance(0.3):
        indices = g.rng.choices(range(least), k=g.rng.randint(1, 6))
        return g.op("GatherV2", x, g.ints(indices), g.scalar(axis), shape=replaced(x.shape, axis, fixed(len(indices))), scale=x.scale)
    start, stop, step = g.rng.randint(-least, max(0, least - 1)), g.rng.choice([None, None, -1, 3]), g.rng.choice([1, 1, 2, -1])
    shrinks = least > 0 and g.chance(0.3)
    kept = [] if shrinks else [each(lambda n: len(range(n)[start:stop:step]), size)]
    bounds = [g.ints([*[fill] * axis, last]) for fill, last in ((0, start), (0, stop or 0), (1, 1 if shrinks else step))]
    before = (1 << axis) - 1
    masks = {"begin_mask": before, "end_mask": before | (stop is None) << axis, "shrink_axis_mask": shrinks << axis}
    return g.op("StridedSlice", x, *bounds, shape=replaced(x.shape, axis, *kept), scale=x.scale, **masks)


@pattern(2, ANY, ranks=range(1, 5))
def padding(g, x, keep):
    if g.chance(0.5):
        return pad(g, x, [g.rng.choices([0, 0, 1, 2], k=2) for _ in x.shape])
    if g.chance(0.5):
        return g.op("ReverseV2", x, g.ints([g.rng.randrange(x.rank)]), shape=x.shape, scale=x.scale)
    multiples = g.rng.choices([1, 1, 2], k=x.rank)
    return g.op("Tile", x, g.ints(multiples), shape=[product([size, fixed(n)]) for size, n in zip(x.shape, multiples)], scale=x.scale)


# ---- Branches and loops.


def same_type(g, x):
    """Any pattern that keeps x's type, as the step of a loop or a branch."""
    kinds = [kind for kind in patterns_of(g) if kind.can_keep and accepts(kind, x) and (g.depth < 2 or kind.build not in (branch, loop))]
    build = g.rng.choices(kinds, [kind.weight for kind in kinds])[0].build if kinds else elementwise
    return tame(g, build(g, x, True))


def inherit(values, bodies):
    """Gives the outputs of a node what is known of its functions' results."""
    for value, *sources in zip(values, *bodies):
        value.scale = max(source.scale for source in sources)
        value.tolerance = max(source.tolerance for source in (value, *sources))
    return values


@pattern(4, ANY, can_keep=True)
def branch(g, x, keep):
    def arm(scope):
        return [x if scope.chance(0.2) else same_type(scope, x)]

    form = g.rng.choice(["If", "Case", "Switch"] if g.depth == 0 else ["If", "Case"])
    choice = g.weights(INT32, ()) if form == "Case" else g.weights(BOOL, ()) if g.chance(0.3) else g.graph.input(BOOL, ())
    if form == "Switch":
        sides = g.add("Switch", [x, choice], [(x.dtype, x.shape)] * 2, x.scale)
        alive = list(g.values)  # What one side computes is dead on the other.
        arms = []
        for side in sides:
            y = elementwise_step(g, side, True)
            arms.append(y)
            g.values[:] = alive
        return g.op("Merge", arms, shape=x.shape)
    functions, captured, results = g.functions(*[arm] * (2 if form == "If" else g.rng.randint(1, 3)))
    attrs = {"branches": functions} if form == "Case" else {"then_branch": functions[0], "else_branch": functions[1]}
    op = g.rng.choice([form, "Stateless" + form])
    g.values += inherit(g.add(op, [choice, captured], [(x.dtype, x.shape)], Tout=[x.dtype], **attrs), results)
    return g.values[-1]


def counted_loop(g, limit, initial, step):
    """Runs step(scope, counter, values) while the counter is below `limit`."""
    carried = [g.scalar(0), *initial]

    def arguments(scope):
        return [scope.argument(x, exact=x.dtype not in FLOATS, scale=max(x.scale, 4)) for x in carried]

    def condition(scope):
        return [scope.op("Less", arguments(scope)[0], limit, dtype=BOOL)]

    def body(scope):
        counter, *values = arguments(scope)
        scope.values += [x for x in (counter, *values) if x.dtype is not VARIANT]
        return [by(scope, "AddV2", counter, 1), *step(scope, counter, values)]

    functions, captured, results = g.functions(condition, body, passes_captures=[body])
    op = g.rng.choice(["While", "StatelessWhile"])
    outputs = g.add(op, [carried + captured], [(x.dtype, x.shape) for x in carried], cond=functions[0], body=functions[1])
    return inherit(outputs, [carried, results[1]])[1:]


def bounded(g, x):
    return clip(g, x, -2, 2) if x.dtype in FLOATS else x


@pattern(4, (*WIDE_FLOATS, *WIDE_INTEGERS, BOOL), can_keep=True)
def loop(g, x, keep):
    initial = [x, *(alike(g, x.dtype, x.shape) for _ in range(g.rng.randint(0, 2)))]

    def step(scope, counter, values):
        return [y if scope.chance(0.2) else bounded(scope, same_type(scope, y)) for y in scope.rng.sample(values, len(values))]

    limit = g.op("Minimum", g.weights(INT32, ()), g.scalar(3))
    g.values += counted_loop(g, limit, initial, step)
    return g.values[-1]


@pattern(3, (*WIDE_FLOATS, *WIDE_INTEGERS), ranks=(0,))
def scalar_loop(g, x, keep):
    def step(scope, counter, values):
        number, real = values
        number = tame(scope, same_type(scope, scope.op("AddV2", number, cast(scope, counter, number.dtype))))
        return [number, scope.op("AddV2", by(scope, "Mul", real, 0.5), same_type(scope, cast(scope, number, real.dtype)))]

    initial = [x, g.weights(FLOAT32, ())] if x.dtype in WIDE_INTEGERS else [g.weights(INT64, ()), x]
    g.values += counted_loop(g, by(g, "AddV2", g.weights(INT32, ()), g.rng.randint(0, 40)), initial, step)
    return g.values[-1]


@pattern(4, (FLOAT32,), ranks=(3,), fixed_width=True)
def recurrence(g, x, keep):
    """A recurrent layer over x, which is [batch, steps, features], as Keras writes it."""
    batch, steps, _ = x.shape
    units, gates = width(g), g.rng.randint(1, 4)
    state_shape, unknown = (batch, units), g.ints([-1, -1])

    def listed(sequence):
        time_major = transpose(g, sequence, [1, 0, 2])
        return g.add("TensorListFromTensor", [time_major, unknown], [(VARIANT, ())])[0]

    def read(scope, items, counter, like):
        shape, dtype = (like.shape[0], like.shape[2]), like.dtype
        return scope.op("TensorListGetItem", items, counter, unknown, shape=shape, dtype=dtype, element_dtype=dtype, scale=like.scale)

    items, count = listed(x), g.size_of(x, 1)
    mask = g.graph.input(BOOL, (batch, steps, ONE)) if g.chance(0.3) else None
    mask_items = mask and listed(mask)
    kernels = [g.weights(FLOAT32, (size, fixed(units[0] * gates)), size[0] ** -0.5) for size in (x.shape[2], units)]
    bias = g.weights(FLOAT32, kernels[0].shape[1:])

    def step(scope, counter, values):
        outputs, state, cell = values
        sources = (read(scope, items, counter, x), state)
        terms = [scope.op("MatMul", a, kernel, shape=(batch, kernel.shape[1]), scale=2) for a, kernel in zip(sources, kernels)]
        first, *others = split(scope, scope.op("BiasAdd", scope.op("AddV2", *terms), bias), 1, gates)
        y = scope.op("Tanh", first)
        for gate in others:
            y = scope.op("Mul", scope.op("Sigmoid", gate), scope.op("AddV2", y, scope.rng.choice([state, cell])), scale=2)
        y = elementwise_step(scope, y, True) if scope.chance(0.3) else y
        new = scope.op("Tanh", y)
        if mask:
            new = scope.op("SelectV2", read(scope, mask_items, counter, mask), new, state, dtype=FLOAT32)
        return [scope.add("TensorListSetItem", [outputs, counter, new], [(VARIANT, ())])[0], new, bounded(scope, y)]

    reserved = g.add("TensorListReserve", [unknown, count], [(VARIANT, ())], element_dtype=FLOAT32)[0]
    outputs, *states = counted_loop(g, count, [reserved, *(alike(g, FLOAT32, state_shape) for _ in range(2))], step)
    g.values += states
    if g.chance(0.3):
        return states[0]
    stacked = g.op("TensorListStack", outputs, unknown, shape=(steps, *state_shape), dtype=FLOAT32, element_dtype=FLOAT32, scale=1)
    return transpose(g, stacked, [1, 0, 2])


def random_graph(seed, hard):
    graph = Graph(seed, hard)
    g, ends = graph.main, []
    # Bounds grow with each layer, so hard graphs are shallow.
    for kind in g.rng.choices(patterns_of(g), [kind.weight for kind in patterns_of(g)], k=g.rng.randint(1, 3 if hard else 5)):
        earlier = [x for x in g.values if accepts(kind, x)]
        if ends and accepts(kind, ends[-1]) and g.chance(0.8):
            x = ends.pop()
        elif earlier and g.chance(0.5):
            x = g.rng.choice(earlier)
        else:
            dtype = FLOAT32 if g.chance(0.75) else g.rng.choice(kind.dtypes)
            x = graph.input(dtype, random_shape(g, g.rng.choice(kind.ranks), kind.fixed_width))
            g.values.append(x)
        ends.append(tame(g, kind.build(g, x, False)))
    # Values from inside a pattern must survive its fusion.
    for y in ends + graph.failing + g.rng.choices(g.values, k=g.rng.choice([0, 0, 1, 2])):
        graph.output(y)
    return graph
