"""Functions that were saved with a model. TensorFlow keeps a trace of each for every kind of arguments that it has seen."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, as_array

Tree = dict[str, Any]  # The JSON of runnel/functions.h.


def _build(tree: Tree, tensors: Iterator[Array]) -> Any:
    """The Python value, with the next of `tensors` for each tensor."""
    if not tree:
        raise NotImplementedError("the function uses a value, such as a ragged tensor, that only its signature can take or give")
    ((kind, content),) = tree.items()
    if kind == "dict":
        return {key: _build(content[key], tensors) for key in sorted(content)}
    if kind in ("list", "tuple"):
        items = [_build(item, tensors) for item in content]
        return items if kind == "list" else tuple(items)
    return next(tensors) if kind == "tensor" else content


def _fits(tree: Tree, value: Any, tensors: list[Any], exactly: bool) -> bool:
    """Whether `value` has that form, with tensors of the very dtypes if `exactly`. It adds them to `tensors`."""
    if not tree:
        return False
    ((kind, content),) = tree.items()
    if kind == "dict":
        return (
            isinstance(value, Mapping)
            and value.keys() == content.keys()
            and all(_fits(content[key], value[key], tensors, exactly) for key in sorted(content))
        )
    if kind in ("list", "tuple"):
        return (
            isinstance(value, list | tuple)
            and len(value) == len(content)
            and all(_fits(*pair, tensors, exactly) for pair in zip(content, value))
        )
    if kind != "tensor":
        return kind == "value" and isinstance(value, bool | int | float | str | None) and value == content
    if value is None or isinstance(value, Mapping):
        return False
    array = as_array(value)
    tensors.append(value)
    shape = content["shape"]
    if shape is not None and (len(shape) != array.ndim or any(size not in (-1, given) for size, given in zip(shape, array.shape))):
        return False
    if content["dtype"] == "string" or array.dtype.kind in "OSU":
        return content["dtype"] == "string" and array.dtype.kind in "OSU"
    # As in TensorFlow, Python's own numbers are float32 and int32 where there is a choice.
    given = array.dtype.name if hasattr(value, "dtype") else array.dtype.name.replace("64", "32")
    return (
        given == content["dtype"]
        or not exactly
        and (content["dtype"] == "bfloat16" or np.can_cast(array.dtype, content["dtype"], "same_kind"))
    )


class SavedFunction:
    def __init__(self, model: _native.Handle, name: str, parameters: str, is_method: bool) -> None:
        self._model, self._name = model, name
        spec = json.loads(parameters)["dict"]
        self._names = _build(spec["args"], iter(()))[is_method:] if "args" in spec else []
        given = next(iter(spec.get("defaults", {}).values()), None) or []
        self._defaults: dict[str, Tree] = dict(zip(reversed(self._names), reversed(given)))
        self._keyword_defaults: dict[str, Tree] = spec.get("kwonlydefaults", {}).get("dict", {})
        self.traces: list[tuple[str, Tree, Tree]] = []
        self._plans: dict[str, _native.Handle] = {}

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As TensorFlow records arguments: all that can be positional are, and defaults are filled in."""
        positional = list(args)
        for name in self._names[len(args) :]:
            if name not in kwargs and name not in self._defaults:
                raise TypeError(f"{self._name} needs the argument {name}")
            positional.append(kwargs.pop(name) if name in kwargs else _build(self._defaults[name], iter(())))
        return positional, {name: _build(tree, iter(())) for name, tree in self._keyword_defaults.items()} | kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self._bind(args, kwargs)
        for exactly in (True, False):
            for name, arguments, results in self.traces:
                tensors: list[Any] = []
                if not _fits(arguments, bound, tensors, exactly):
                    continue
                if name not in self._plans:
                    self._plans[name] = _native.compile_trace(self._model, name)[0]
                return _build(results, iter(_native.run(self._plans[name], tensors, None)))
        forms = "".join(f"\n  {json.dumps(arguments)}" for _, arguments, _ in self.traces)
        raise TypeError(f"{self._name} was not saved for such arguments, but for:{forms}")


def saved_functions(model: _native.Handle) -> dict[str, SavedFunction]:
    functions: dict[str, SavedFunction] = {}
    for name, trace, parameters, is_method, arguments, results in _native.functions(model):
        if name not in functions:
            functions[name] = SavedFunction(model, name, parameters, bool(is_method))
        functions[name].traces.append((trace, json.loads(arguments), json.loads(results)))
    return functions
