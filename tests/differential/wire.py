"""Writes the parts of a GraphDef in Protobuf's wire format, so that making graphs needs no package."""

import collections
import struct

DType = collections.namedtuple("DType", "name number code tolerance")
FLOAT32 = DType("float32", 1, "f", 2e-4)
FLOAT64 = DType("float64", 2, "d", 1e-9)
FLOAT16 = DType("float16", 19, "e", 2e-2)
BFLOAT16 = DType("bfloat16", 14, "f", 1e-1)
INT8 = DType("int8", 6, "b", 0)
INT16 = DType("int16", 5, "h", 0)
INT32 = DType("int32", 3, "i", 0)
INT64 = DType("int64", 9, "q", 0)
UINT8 = DType("uint8", 4, "B", 0)
BOOL = DType("bool", 10, "?", 0)
VARIANT = DType("variant", 21, "", 0)

Tensor = collections.namedtuple("Tensor", "dtype shape content")
Shape = collections.namedtuple("Shape", "sizes")
Function = collections.namedtuple("Function", "name")


def pack(dtype, values):
    content = struct.pack(f"<{len(values)}{dtype.code}", *values)
    return memoryview(content).cast("H")[1::2].tobytes() if dtype is BFLOAT16 else content


def varint(number):
    number &= (1 << 64) - 1
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def shape(sizes):
    return b"".join(field(2, field(1, size)) for size in sizes)


def attr_value(value, in_list=False):
    match value:
        case DType():
            return field(6, value.number)
        case Shape():
            return field(7, shape(value.sizes))
        case Tensor():
            return field(8, field(1, value.dtype.number) + field(2, shape(value.shape)) + field(4, value.content))
        case Function():
            return field(9 if in_list else 10, field(1, value.name))
        case list():
            return field(1, b"".join(attr_value(item, in_list=True) for item in value))
    return field({str: 2, int: 3, float: 4, bool: 5}[type(value)], value)


def node(name, op, inputs, attrs):
    entries = (field(5, field(1, key) + field(2, attr_value(value))) for key, value in attrs.items())
    return b"".join([field(1, name), field(2, op), *(field(3, source) for source in inputs), *entries])


def function(name, arguments, nodes, results):
    """`arguments` and `results` list (name, dtype); a result's name is that of the tensor that it returns."""
    signature = field(1, name)
    signature += b"".join(field(2, field(1, argument) + field(3, dtype.number)) for argument, dtype in arguments)
    signature += b"".join(field(3, field(1, f"r{i}") + field(3, dtype.number)) for i, (_, dtype) in enumerate(results))
    returns = (field(4, field(1, f"r{i}") + field(2, source)) for i, (source, _) in enumerate(results))
    return b"".join([field(1, signature), *(field(3, each) for each in nodes), *returns])


def graph(nodes, functions=()):
    """Graphs whose names differ can be joined into one by concatenating them."""
    producer = 2000
    library = b"".join(field(1, each) for each in functions)
    return b"".join([*(field(1, each) for each in nodes), field(2, library), field(4, field(1, producer))])


def constants(tensors):
    return graph(node(name, "Const", [], {"dtype": tensor.dtype, "value": tensor}) for name, tensor in tensors.items())
