"""Models and their signatures."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._arrays import Array, RawSpec, TensorSpec, specs
from ._options import Options, Path
from ._traces import SavedFunction, saved_functions


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Function:
    """A signature, or a part of a graph. Call it with its inputs by name, and it gives a dict of its outputs.

    Any number of threads may call it at once.
    """

    def __init__(
        self,
        model: _native.Handle,
        key: str,
        inputs: list[RawSpec],
        outputs: list[RawSpec],
        fetches: Sequence[str] = (),
        targets: Sequence[str] = (),
    ) -> None:
        self.inputs: dict[str, TensorSpec] = specs(inputs)
        self.outputs: dict[str, TensorSpec] = specs(outputs)
        self._model, self._key, self._fetches, self._targets = model, key, fetches, targets
        # By the names that are fed, and by what is differentiated. Each is compiled at its first call.
        self._plans: dict[tuple[Any, ...], tuple[_native.Handle, list[str]]] = {}

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, TensorSpec]]:
        return (), self.inputs

    @property
    def structured_outputs(self) -> dict[str, TensorSpec]:
        return self.outputs

    def __repr__(self) -> str:
        return f"<runnel.Function {self._key}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def __call__(self, /, *only: Any, **inputs: Any) -> dict[str, Array]:
        if only:
            # Names are sorted, so an order would be a guess.
            if len(only) + len(inputs) > 1 or len(self.inputs) != 1:
                raise TypeError(f"give the inputs by name: {', '.join(self.inputs)}")
            inputs = dict(zip(self.inputs, only))
        return self.run(inputs)

    def run(self, inputs: Mapping[str, Any], timeout: float | None = None) -> dict[str, Array]:
        """The same as calling it. After `timeout` seconds it raises TimeoutError."""
        fed = tuple(inputs)
        plan, names = self._plans.get(fed) or self._compile(fed, fed, self._fetches, ())
        return dict(zip(names, _native.run(plan, list(inputs.values()), timeout)))

    def gradient(
        self, inputs: Mapping[str, Any], of: str | Sequence[str], wrt: str | Sequence[str], timeout: float | None = None
    ) -> dict[str, Array]:
        """The gradient of the sum of the outputs `of`, with respect to each input or variable of `wrt`."""
        fed, results, sources = tuple(inputs), tuple(_as_list(of)), tuple(_as_list(wrt))
        if not results or not sources:
            raise ValueError("a gradient needs an output and something to differentiate by")
        plan, _ = self._plans.get((fed, results, sources)) or self._compile((fed, results, sources), fed, results, sources)
        return dict(zip(sources, _native.run(plan, list(inputs.values()), timeout)))

    def _compile(
        self, key: tuple[Any, ...], fed: Sequence[str], fetches: Sequence[str], wrt: Sequence[str]
    ) -> tuple[_native.Handle, list[str]]:
        if unknown := [name for name in fed if name not in self.inputs]:
            raise TypeError(f"there is no input {unknown[0]}; the inputs are {', '.join(self.inputs)}")
        # With its outputs named, a plan takes only the inputs that it cannot do without.
        plan, inputs, outputs = _native.compile(
            self._model, self._key, fed, fetches or (() if fed else list(self.outputs)), self._targets, wrt
        )
        if len(inputs) > len(fed):
            raise TypeError(f"not given: {', '.join(name for name, _, _ in inputs[len(fed) :])}")
        return self._plans.setdefault(key, (plan, [name for name, _, _ in outputs]))


class Model:
    """What `load` gives. The functions that were saved with it, such as Keras's `serve`, are its attributes."""

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._functions: dict[str, SavedFunction] | None = None
        self._default: Function | None = None
        self.signatures: dict[str, Function] = {
            key: Function(handle, key, inputs, outputs) for key, inputs, outputs in _native.signatures(handle)
        }

    def _saved(self) -> dict[str, SavedFunction]:
        if self._functions is None:
            self._functions = saved_functions(self._handle)
        return self._functions

    def __getattr__(self, name: str) -> SavedFunction:
        if name.startswith("_") or name not in self._saved():
            raise AttributeError(f"the model has no function {name}")
        return self._saved()[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the saved `__call__`, or Keras's `serve`. Without one, it calls the default signature, or a whole bare graph."""
        saved = self._saved()
        if function := saved.get("__call__") or saved.get("serve"):
            return function(*args, **kwargs)
        if self._default is None:
            self._default = self.prune()
        return self._default(*args, **kwargs)

    def prune(self, feeds: str | Sequence[str] = (), fetches: str | Sequence[str] = (), targets: str | Sequence[str] = ()) -> Function:
        """The part of the graph from `feeds` to `fetches`, which are "node" or "node:index". `targets` run for their effects.

        By default it takes the placeholders that it needs, and gives what nothing reads.
        """
        fetches, targets = _as_list(fetches), _as_list(targets)
        _, inputs, outputs = _native.compile(self._handle, "", _as_list(feeds), fetches, targets, ())
        return Function(self._handle, "", inputs, outputs, fetches, targets)

    def release_memory(self) -> None:
        """Gives the system back the memory that is kept for later calls."""
        _native.release_memory(self._handle)


def load(path: Path, tags: str | Sequence[str] = (), options: Options | None = None, checkpoint: Path = "") -> Model:
    """Loads a SavedModel, a GraphDef, a TF1 .meta file or an export of JAX's."""
    return Model(_native.load(os.fspath(path), _as_list(tags or ()), os.fspath(checkpoint), (options or Options()).checked()))
