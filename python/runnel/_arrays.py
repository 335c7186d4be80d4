"""From what people pass to NumPy's arrays, and the arrays that they get."""

from typing import Any, NamedTuple

import numpy as np

RawSpec = tuple[str, int, list[int] | None]

STRING = 7
# By TensorFlow's numbers. NumPy has no bfloat16, so that is float32 here.
_NAMES = {1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", STRING: "O", 8: "c8", 9: "i8", 10: "?"}
_NAMES |= {14: "f4", 17: "u2", 18: "c16", 19: "f2", 22: "u4", 23: "u8"}
DTYPES = [np.dtype(_NAMES[number]) if number in _NAMES else None for number in range(24)]


class Array(np.ndarray):
    """A NumPy array that also answers `.numpy()`, as TensorFlow's tensors do. What is computed from it is a plain array."""

    def numpy(self) -> Any:
        return self.view(np.ndarray)[()]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()]

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class TensorSpec(NamedTuple):
    """None stands for what the model leaves open. Strings have the dtype `object`."""

    name: str
    dtype: np.dtype | None
    shape: tuple[int | None, ...] | None


def specs(raw: list[RawSpec]) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(name, DTYPES[dtype], None if shape is None else tuple(None if size < 0 else size for size in shape))
        for name, dtype, shape in raw
    }


def number_of(dtype: Any) -> int:
    dtype = np.dtype(dtype)
    return STRING if dtype.kind in "OSU" else [known is not None and known == dtype for known in DTYPES].index(True)


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def convert(value: Any, number: int, name: str) -> Any:
    """A dense array of that dtype; or, for strings, a list of them and its shape."""
    dtype = DTYPES[number]
    if number == STRING or (dtype is None and as_array(value).dtype.kind in "OSU"):
        # NumPy's own strings would drop a zero byte at the end.
        texts = np.asarray(value, dtype=object)
        items = texts.ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise TypeError(f"input {name} takes str or bytes")
        return items, texts.shape
    array = as_array(value)
    if dtype is None:
        dtype = array.dtype.newbyteorder("=")
    are_whole = array.dtype.kind in "iu" and dtype.kind in "iu"
    if not (are_whole or array.size == 0 or np.can_cast(array.dtype, dtype, "same_kind")):
        raise TypeError(f"input {name} takes {dtype}, but got {array.dtype}")
    with np.errstate(over="ignore"):
        converted = np.require(array, dtype, ("C", "A"))
    if array.dtype != dtype and array.size > 0:
        is_lost = converted != array if are_whole else np.isinf(converted) != np.isinf(array)
        if is_lost.any():
            raise OverflowError(f"input {name} takes {dtype}, which cannot hold {array[is_lost].flat[0]}")
    return converted


def to_strings(items: list[bytes], shape: list[int]) -> Array:
    return np.array(items, dtype=object).reshape(shape).view(Array)
