"""The patterns of hard graphs: what authors write to guard against a zero, an overflow or a mask, where a fusion can reach it."""

import math

import hard_values
from graphs import DEADLINE_EXCEEDED, INVALID_ARGUMENT, ONE, ROUNDS, fixed
from patterns import activation, alike, by, cast, convolve, epilogue, length, multiply, normalization, pattern, reshape, width
from wire import BOOL, FLOAT32, FLOAT64, INT32

ONLY_FLOAT32 = (FLOAT32,)


def hazard(g, z):
    """Arithmetic whose order matters."""
    pick = g.rng.choice

    def number(value):
        return g.scalar(value, z.dtype)

    def chain(x, *steps):
        for op, value in steps:
            x = by(g, op, x, value)
        return x

    def reciprocal(x):
        return g.op("RealDiv", number(1), x)

    def guarded_logarithm():
        saturated = g.op(pick(["Sigmoid", "Tanh"]), by(g, "Mul", z, 30) if g.chance(0.5) else z)
        return g.op("Log", by(g, "AddV2", g.op("Sub", number(1), saturated), 1e-8))

    def rounded():
        large = pick([1.5 * 2**23, 1e6, 1e8])
        return chain(z, ("AddV2", large), ("Sub", large))

    def selection():
        other = pick([lambda: number(0), lambda: by(g, "Mul", z, 0), lambda: by(g, "RealDiv", z, 3)])()
        return g.op("SelectV2", g.op("Greater", z, number(0), dtype=BOOL), z, other, dtype=z.dtype)

    def far_from_zero():
        shift = pick([1000.1, 3.0001, 7.1])
        near = by(g, "Sub", g.op("Relu", by(g, "AddV2", z, round(shift))), shift)
        return g.op("Sigmoid", by(g, "Mul", near, pick([10, 1000]))) if g.chance(0.5) else g.op("Tanh", by(g, "Pow", near, 3))

    def any_constants():
        constants = [0.0, -0.0, 1, -1, 0.1, 3, 9, 1e-8, 1e8, 1e-30, 1e30, math.inf]
        return chain(z, *((pick(["AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"]), pick(constants)) for _ in range(3)))

    steps = [
        guarded_logarithm,
        rounded,
        selection,
        far_from_zero,
        any_constants,
        any_constants,
        lambda: g.op("Log", chain(z, ("AddV2", pick([1, -1])), ("AddV2", 1e-8))),
        lambda: g.op("Log", by(g, "AddV2", z, 1e-8)),
        lambda: g.op("Sqrt", by(g, "AddV2", z, 1e-6)),
        lambda: g.op("Floor", by(g, "RealDiv", z, pick([3, 7, 9, 41, 49]))),
        lambda: chain(z, ("Sub", pick([1, 3, 1000.1])), ("Mul", pick([0.1, 1000]))),
        lambda: g.op("AddV2", z, by(g, "Mul", z, 0)),
        lambda: g.op(pick(["Tanh", "Sigmoid"]), pick([rounded, lambda: g.op("AddV2", z, by(g, "Mul", z, 0))])()),
        lambda: g.op("Maximum", z, by(g, "Mul", z, pick([0, -1, 0.2]))),
        lambda: reciprocal(by(g, pick(["AddV2", "Sub"]), z, pick([0.0, -0.0]))),
        lambda: reciprocal(pick([lambda y: y, lambda y: g.op("Relu", y)])(g.op("Neg", z) if g.chance(0.3) else by(g, "Mul", z, -0.7))),
        lambda: g.op("DivNoNan", number(1), g.op("Square", z)),
        lambda: cast(g, g.op("Greater", z, number(0), dtype=BOOL), z.dtype),
    ]
    y = pick(steps)()
    y.scale = 1
    return y


def finish(g, z):
    if g.chance(0.3):
        z = g.op("BiasAdd", z, g.weights(z.dtype, z.shape[-1:], g.rng.choice([1e-8, 1, 1e8])), scale=1)
    if g.chance(0.15):
        z = g.op("AddV2", z, g.graph.input(z.dtype, z.shape, g.rng.choice([1e-8, 1, 1e8])), scale=1)
    return g.rng.choice([hazard, hazard, hazard, activation, lambda g, z: z])(g, z)


@pattern(8, (FLOAT32, FLOAT64), can_keep=True, hard=True)
def bare_hazard(g, x, keep):
    return hazard(g, x)


@pattern(22, ONLY_FLOAT32, ranks=(2, 3), fixed_width=True, can_keep=True, hard=True)
def guarded_product(g, x, keep):
    return finish(g, multiply(g, x, (x.shape[-1], x.shape[-1] if keep else width(g))))


@pattern(2, ONLY_FLOAT32, hard=True)
def deep_product(g, x, keep):
    """Its sums are taken in several blocks. The residual is computed, so that its memory can be reused."""
    rows, depth, columns = length(g, 20, 0.5), fixed(g.rng.randint(1025, 2100)), fixed(g.rng.choice([3, 17, 32]))
    z = multiply(g, g.graph.input(FLOAT32, (rows, depth)), (depth, columns))
    return g.op("AddV2", z, g.op("Neg", g.graph.input(FLOAT32, z.shape, g.rng.choice([1e-8, 1, 1e8]))), scale=1)


@pattern(10, ONLY_FLOAT32, ranks=(4,), fixed_width=True, can_keep=True, hard=True)
def guarded_convolution(g, x, keep):
    return finish(g, convolve(g, x, keep))


@pattern(16, ONLY_FLOAT32, hard=True)
def winograd(g, x, keep):
    """The sizes for which Winograd's method is chosen, with either side of tile."""
    channels, outputs = g.rng.choice([16, 17, 24, 32, 40]), g.rng.choice([16, 19, 32])
    sides = [tuple(n + 5 for n in length(g, 12, 0.3)) for _ in range(2)]
    x = g.graph.input(FLOAT32, (length(g, 2, 0.3), *sides, fixed(channels)))
    x = g.op("Square", x, scale=1) if g.chance(0.15) else x
    kernel = g.weights(FLOAT32, [*map(fixed, (3, 3, channels, outputs))], (9 * channels) ** -0.5)
    padding = g.rng.choice(["SAME", "VALID"])
    shape = (x.shape[0], *(tuple(n - 2 * (padding == "VALID") for n in side) for side in sides), fixed(outputs))
    z = g.op("Conv2D", x, kernel, shape=shape, strides=[1] * 4, padding=padding, scale=1)
    return g.rng.choice([lambda: z, lambda: finish(g, z), lambda: epilogue(g, z, False)])()


@pattern(5, ONLY_FLOAT32, hard=True)
def counting(g, x, keep):
    """Whole numbers throughout, whose sums are exact, and so have exact quotients."""
    channels, side = g.rng.choice([16, 32]), fixed(g.rng.randint(8, 16))
    x = g.graph.input(FLOAT32, (ONE, side, side, fixed(channels)), hard_elements=hard_values.whole)
    size = g.rng.choice([1, 3, 3])
    kernel = g.constant(g.graph.random_tensor(FLOAT32, (size, size, channels, channels), 1, hard_values.whole), 1)
    z = g.op("Conv2D", x, kernel, shape=x.shape, strides=[1] * 4, padding="SAME", scale=1)
    return by(g, "RealDiv", z, g.rng.choice([3, 9, 41, 49])) if g.chance(0.5) else z


@pattern(5, ONLY_FLOAT32, hard=True)
def signed_zero(g, x, keep):
    """Zeros of either sign, which a reciprocal tells apart."""
    rows, depth = length(g, 8, 0.5), width(g)
    z = by(g, "Mul", g.graph.input(FLOAT32, (rows, depth), hard_elements=hard_values.whole), 0)
    if g.chance(0.6):
        z = by(g, "Mul", multiply(g, z, (depth, width(g))), -0.7)
    op = g.rng.choice([None, "AddV2", "AddV2", "Sub", "Maximum", "Minimum"])
    z = by(g, op, z, g.rng.choice([0.0, -0.0])) if op else z
    return g.op("RealDiv", g.scalar(1, FLOAT32), z, scale=1)


@pattern(6, ONLY_FLOAT32, ranks=(2, 3), can_keep=True, hard=True)
def guarded_normalization(g, x, keep):
    return hazard(g, normalization(g, x, keep))


@pattern(5, ONLY_FLOAT32, hard=True)
def failure(g, x, keep):
    """A node that fails in some rounds, and whose value a rewrite can do without."""
    fails = [g.chance(0.5) for _ in range(ROUNDS)]
    code = INVALID_ARGUMENT

    def fed(dtype, numbers):
        value = g.graph.input(dtype, ())
        g.graph.feed(value, numbers)
        return value

    def bad_gather():
        table = g.weights(FLOAT32, (fixed(4), fixed(3)))
        return g.add("GatherV2", [table, fed(INT32, [9 if bad else 1 for bad in fails]), g.scalar(0)], [(FLOAT32, [fixed(3)])])[0]

    def bad_view():
        rows = g.graph.input(FLOAT32, (tuple(2 if bad else 1 for bad in fails), fixed(6)), open_axes=[0])
        if g.chance(0.5):
            view = g.add("Squeeze", [rows], [(FLOAT32, [fixed(6)])], squeeze_dims=[0])[0]
        else:
            view = g.add("Reshape", [rows, g.ints([2, 3])], [(FLOAT32, [fixed(2), fixed(3)])])[0]
        return reshape(g, view, [g.scalar(-1), g.scalar(1)], (fixed(6), ONE))

    def endless_loop():
        nonlocal code
        code, goes_on = DEADLINE_EXCEEDED, fed(BOOL, fails)

        def condition(scope):
            scope.argument(x)
            return [goes_on]

        def body(scope):
            return [scope.argument(x)]

        functions, captured, _ = g.functions(condition, body, passes_captures=[body])
        return g.add("StatelessWhile", [[x, *captured]], [(x.dtype, x.shape)], cond=functions[0], body=functions[1])[0]

    def unchosen():
        return g.op("SelectV2", g.scalar(True, BOOL), alike(g, FLOAT32, [fixed(3)]), bad_gather(), dtype=FLOAT32)

    forms = [bad_view, bad_view, unchosen, lambda: g.op("ZerosLike", bad_gather()), lambda: g.op("Identity", x, after=[bad_gather()])]
    y = endless_loop() if g.chance(0.1) else g.rng.choice(forms)()
    g.graph.errors |= {i: max(code, g.graph.errors.get(i, 0)) for i, bad in enumerate(fails) if bad}
    g.graph.failing.append(y)
    return y
