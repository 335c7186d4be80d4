"""The elements of hard tensors: those on which a careless rewrite changes the answer."""

import functools
import math
import random

POOL_SIZE = 1 << 16


@functools.cache
def normals():
    rng = random.Random(0)
    return [rng.gauss(0, 1) for _ in range(POOL_SIZE)]


def draw(rng, count, scale=1):
    start = rng.randrange(POOL_SIZE)
    return [scale * x for x in (normals() * (1 + (start + count) // POOL_SIZE))[start : start + count]]


def pixels(rng, sizes):
    """A few slices, each a single element, a whole pixel, or a run of pixels."""
    count, channels = math.prod(sizes), sizes[-1] if sizes else 1
    for _ in range(rng.randint(1, 3) if count else 0):
        length = min(rng.choice([1, channels, channels, channels * rng.randint(2, 60)]), count)
        start = rng.randrange(count - length + 1) // min(length, channels) * min(length, channels)
        yield slice(start, start + length)


def overwrite(rng, sizes, values, choices):
    for part in pixels(rng, sizes):
        values[part] = [rng.choice(choices)] * len(values[part])
    return values


def whole(rng, sizes, _scale):
    """Without zeros, which would pass for a mask."""
    return [math.copysign(math.ceil(abs(x)), x) for x in draw(rng, math.prod(sizes), 6)]


def data(rng, sizes, scale):
    """An input: outliers, exact zeros, masks, whole numbers, NaN and infinities, and sizes far apart."""
    count, channels = math.prod(sizes), sizes[-1] if sizes else 1
    values = draw(rng, count, scale)

    def by_channel():
        factors = [10.0 ** rng.randint(-4, 4) for _ in range(channels)]
        return [x * factors[i % channels] for i, x in enumerate(values)]

    def blank_half():
        width = sizes[-2] if len(sizes) > 1 else 1
        return [x if i // channels % width < width // 2 else 0.0 for i, x in enumerate(values)]

    styles = [
        lambda: values,
        lambda: [max(x, 0.0) for x in values],
        lambda: [float(round(4 * x / scale)) for x in values],
        lambda: [float(round(4 * x / scale)) for x in values],
        lambda: [float(x > 0.5 * scale) for x in values],
        lambda: [x if abs(x) > 2.3 * scale else 0.0 for x in values],
        lambda: [math.copysign(0.0, x) if abs(x) < scale else x for x in values],
        lambda: [x * rng.choice([1e-20, 1e-8, 30, 1e6]) for x in values[:1]] + values[1:],
        lambda: [x * factor for factor in [rng.choice([1e-20, 1e-8, 30, 1e6])] for x in values],
        by_channel,
        blank_half,
    ]
    values = rng.choice(styles)()
    spoilers = [[0.0], [1e4, -1e9, 1e10], [1e10, 1e30, -3e38], [math.inf], [math.inf, -math.inf, math.nan]]
    return overwrite(rng, sizes, values, rng.choice(spoilers)) if rng.random() < 0.4 else values


def weights(rng, sizes, scale):
    """A constant: mostly like trained weights, and at times whole, of one sign, masked or not finite."""
    count = math.prod(sizes)
    values = draw(rng, count, scale)
    tap = max(count // math.prod(sizes[:2]), 1) if len(sizes) == 4 and count else 1
    styles = [
        *[lambda: values] * 9,
        lambda: [1.0] * count,
        lambda: [float(round(2 * x / scale)) for x in values],
        lambda: [float(round(2 * x / scale)) for x in values],
        lambda: [abs(x) for x in values],
        lambda: [x if i // tap < count // tap // 2 else 0.0 for i, x in enumerate(values)],  # A causal mask.
        lambda: [x if abs(x) > 1.5 * scale else 0.0 for x in values],
        lambda: overwrite(rng, sizes, values, rng.choice([[0.0, -0.0], [1e-8, 1e8], [0.0, 1e-30, math.inf]])),
    ]
    return rng.choice(styles)()
