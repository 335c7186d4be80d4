"""Builds a TensorFlow graph while tracking what a fair comparison needs to know of each value.

A graph is run in several rounds with other shapes, so a size is a tuple with an entry for each round.
"""

import contextlib
import dataclasses
import functools
import math
import pathlib
import random
import re

import hard_values
import wire
from wire import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, UINT8

ROUNDS = 3
INVALID_ARGUMENT, DEADLINE_EXCEEDED = 3, 4
FLOATS = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)
# Given equal inputs, any correct implementation of these gives equal floats.
EXACT_OPS = frozenset(
    """Abs AddV2 BiasAdd Cast Ceil ConcatV2 Const ExpandDims Floor GatherV2 Identity Max MaxPool Maximum Min Minimum Mul Neg Pack Pad
    PadV2 Placeholder Relu Relu6 Reshape ReverseV2 Round SelectV2 Sign Split Square Squeeze StridedSlice Sub Tile Transpose""".split()
)
BOUNDED_OPS = frozenset("Cos Erf Erfc Sigmoid Sign Sin Softmax Softsign Tanh".split())
POOL_SIZE = 1 << 16


def fixed(size):
    return (size,) * ROUNDS


ONE = fixed(1)


def is_fixed(size):
    return min(size) == max(size)


def each(function, *sizes):
    return tuple(map(function, *sizes))


def product(shape):
    return each(math.prod, zip(ONE, *shape))


def broadcast(*shapes):
    rank = max(map(len, shapes))
    aligned = [(ONE,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(each(lambda *sizes: next((size for size in sizes if size != 1), 1), *axis) for axis in zip(*aligned))


@functools.cache
def signatures():
    """Each op's inputs and outputs, as lists of (name, type)."""
    text = (pathlib.Path(__file__).parents[2] / "src/ops/host/signatures.inc").read_text()
    rows = re.findall(r'^"(\w+)\|([^|]*)\|([^|]*)\|', text, re.MULTILINE)
    return {op: [[word.split(":") for word in part.split()] for part in parts] for op, *parts in rows}


@functools.cache
def pool(dtype, scale):
    """Random elements to cut tensors from. Floats lie on a coarse grid, so that ties occur."""
    rng = random.Random(0)
    if dtype in FLOATS:
        choices = [step * scale / 16 for step in range(-27, 28)]
    else:
        choices = {BOOL: [False, True], UINT8: range(9)}.get(dtype, range(-5, 6))
    return wire.pack(dtype, rng.choices(choices, k=POOL_SIZE))


@dataclasses.dataclass(eq=False)
class Value:
    scope: "Scope"
    name: str
    dtype: wire.DType
    shape: tuple
    scale: float = 1  # The rough size of its elements.
    exact: bool = True  # Whether every implementation gives the same bits. Only then may a step function read it.
    tolerance: float = 0

    @property
    def rank(self):
        return len(self.shape)


def estimate_scale(op, inputs):
    scales = [x.scale for x in inputs if x.dtype is inputs[0].dtype] if op != "SelectV2" else [x.scale for x in inputs]
    if op in BOUNDED_OPS or not scales:
        return 1
    if op in ("Mul", "Square", "SquaredDifference"):
        return scales[0] * scales[-1] * 1.5
    return math.hypot(*scales) if op in ("AddV2", "Sub", "BiasAdd", "AddN") else max(scales)


class Scope:
    """The main graph, or a function's body. A body may use any value from around it, which becomes an argument."""

    def __init__(self, graph, outer=None, captured=None):
        self.graph, self.outer, self.rng = graph, outer, graph.rng
        self.nodes, self.arguments = [], []
        self.values = list(outer.values) if outer else []  # Those that patterns may pick.
        self.captured = captured
        self.suffix = ""
        self.depth = outer.depth + 1 if outer else 0

    def chance(self, probability):
        return self.rng.random() < probability

    def refer(self, value):
        if value.scope is self:
            return value.name
        if value not in self.captured:
            self.captured.append(value)
        return f"c{self.captured.index(value)}"

    def argument(self, like, **changes):
        self.arguments.append(dataclasses.replace(like, scope=self, name=f"a{len(self.arguments)}", **changes))
        return self.arguments[-1]

    @contextlib.contextmanager
    def recognized(self):
        """Marks new nodes as those of an activation or a normalisation, which may be approximated as a whole."""
        self.suffix = "_recognized"
        yield
        self.suffix = ""

    def add(self, op, inputs, results, scale=None, after=(), **attrs):
        """Adds a node with the (dtype, shape) of `results`. An input may be a list of values. `after` are control inputs."""
        declared_inputs, declared_outputs = signatures()[op]
        for (_, kind), given in zip(declared_inputs, inputs, strict=True):
            count, star, type_attr = kind.rpartition("*")
            if count:
                attrs |= {count: len(given), type_attr: given[0].dtype}
            elif star:
                attrs[type_attr] = [x.dtype for x in given]
            elif type_attr != given.dtype.name:
                attrs[type_attr] = given.dtype
        flat = [x for given in inputs for x in (given if isinstance(given, list) else [given])]
        name = self.graph.new_name("n") + self.suffix
        controls = ["^" + x.name.split(":")[0] for x in after]
        self.nodes.append(wire.node(name, op, [self.refer(x) for x in flat] + controls, attrs))

        # A hard graph is judged by each element's own bound, which step functions pass on too.
        exact = self.graph.hard or op in EXACT_OPS and all(x.exact for x in flat)
        scale = scale or estimate_scale(op, flat)
        inherited = max((x.tolerance for x in flat), default=0)
        values = []
        for i, (dtype, shape) in enumerate(results):
            output, position = (declared_outputs[0][0], i) if len(declared_outputs) == 1 else (declared_outputs[i][0], 0)
            tensor = f"{name}:{output}:{position}" if self.outer else f"{name}:{i}"
            if dtype in FLOATS or dtype is wire.VARIANT:
                values.append(Value(self, tensor, dtype, tuple(shape), scale, exact, max(inherited, dtype.tolerance)))
            else:
                values.append(Value(self, tensor, dtype, tuple(shape), 1 if dtype is BOOL else scale))
        return values

    def op(self, op, *inputs, shape=None, dtype=None, **attrs):
        """A node with one output, which later patterns may pick. By default it is elementwise."""
        first = inputs[0][0] if isinstance(inputs[0], list) else inputs[0]
        shape = broadcast(*(x.shape for x in inputs)) if shape is None else shape
        self.values += self.add(op, inputs, [(dtype or first.dtype, shape)], **attrs)
        return self.values[-1]

    def constant(self, tensor, scale):
        return self.add("Const", [], [(tensor.dtype, map(fixed, tensor.shape))], scale, dtype=tensor.dtype, value=tensor)[0]

    def scalar(self, number, dtype=INT32):
        return self.constant(wire.Tensor(dtype, (), wire.pack(dtype, [number])), abs(number))

    def ints(self, numbers, shape=None):
        return self.constant(wire.Tensor(INT32, shape or (len(numbers),), wire.pack(INT32, numbers)), 1)

    def weights(self, dtype, shape, scale=1):
        """Mostly a constant, where the shape allows one."""
        if all(map(is_fixed, shape)) and self.chance(0.85):
            return self.constant(self.graph.random_tensor(dtype, [size[0] for size in shape], scale, hard_values.weights), scale)
        return self.graph.input(dtype, shape, scale)

    def size_of(self, x, axis):
        """An int32 scalar, which is computed unless it is the same in every round."""
        if is_fixed(x.shape[axis]) and self.chance(0.8):
            return self.scalar(x.shape[axis][0])
        shape = self.add("Shape", [x], [(INT32, [fixed(x.rank)])])[0]
        bounds = [self.ints([number]) for number in (axis % x.rank, axis % x.rank + 1, 1)]
        return self.add("StridedSlice", [shape, *bounds], [(INT32, ())], max(x.shape[axis]), shrink_axis_mask=1)[0]

    def vector(self, scalars):
        return self.add("Pack", [scalars], [(INT32, [fixed(len(scalars))])], 1)[0]

    def functions(self, *builders, passes_captures=()):
        """Makes a function of each builder, which takes a scope and gives results. They all take the same captures last.

        Returns the functions, the captures, and each function's results.
        """
        captured = []
        scopes = [Scope(self.graph, self, captured) for _ in builders]
        results = [[scope.op("Identity", y) for y in build(scope)] for scope, build in zip(scopes, builders)]
        extra = [(f"c{i}", x.dtype) for i, x in enumerate(captured)]
        functions = [wire.Function(self.graph.new_name("f")) for _ in builders]
        for function, build, scope, returned in zip(functions, builders, scopes, results):
            outputs = [(y.name, y.dtype) for y in returned] + (extra if build in passes_captures else [])
            arguments = [(x.name, x.dtype) for x in scope.arguments] + extra
            self.graph.functions.append(wire.function(function.name, arguments, scope.nodes, outputs))
        return functions, captured, results


class Graph:
    def __init__(self, seed, hard):
        self.hard = hard
        self.errors = {}  # The code with which each failing round must fail.
        self.failing = []  # The values that must be outputs for that.
        self.rng = random.Random(seed)
        self.prefix, self.names = f"g{seed}_", 0
        self.functions = []
        self.feeds = [{} for _ in range(ROUNDS)]
        self.tolerances = {}  # Of each output, by its name.
        self.main = Scope(self)

    def new_name(self, letter):
        self.names += 1
        return f"{self.prefix}{letter}{self.names}"

    def random_tensor(self, dtype, sizes, scale, hard_elements=hard_values.data):
        if self.hard and dtype in (FLOAT32, FLOAT64):
            return wire.Tensor(dtype, sizes, wire.pack(dtype, hard_elements(self.rng, sizes, scale)))
        elements = pool(dtype, 2.0 ** round(math.log2(scale)))
        width = len(elements) // POOL_SIZE
        start, length = self.rng.randrange(POOL_SIZE) * width, math.prod(sizes) * width
        return wire.Tensor(dtype, sizes, (elements * (1 + (start + length) // len(elements)))[start : start + length])

    def input(self, dtype, shape, scale=1, open_axes=(), hard_elements=hard_values.data):
        declared = wire.Shape([size[0] if is_fixed(size) and axis not in open_axes else -1 for axis, size in enumerate(shape)])
        x = self.main.add("Placeholder", [], [(dtype, shape)], scale if dtype in FLOATS else 4, dtype=dtype, shape=declared)[0]
        for i, feeds in enumerate(self.feeds):
            feeds[x.name.split(":")[0]] = self.random_tensor(dtype, [size[i] for size in shape], scale, hard_elements)
        return x

    def feed(self, x, numbers):
        """Gives a scalar input these values, one for each round."""
        for feeds, number in zip(self.feeds, numbers):
            feeds[x.name.split(":")[0]] = wire.Tensor(x.dtype, (), wire.pack(x.dtype, [number]))

    def output(self, y):
        name = self.new_name("y")
        self.main.nodes.append(wire.node(name, "Identity", [y.name], {"T": y.dtype}))
        self.tolerances[name] = math.inf if self.hard else y.tolerance

    def serialize(self):
        return wire.graph(self.main.nodes, self.functions)
