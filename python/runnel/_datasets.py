"""Input pipelines and record files, as NumPy batches."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._arrays import number_of
from ._options import Options, Path


class Iterator:
    """One pass over a dataset. After an element's error it goes on with the next.

    An element is a dict if its components have names, and otherwise a tuple, or the only one. A ragged component is a
    tuple of its values and row splits, and a sparse one of its indices, values and dense shape.
    """

    def __init__(self, dataset: _native.Handle) -> None:
        self._handle, types = _native.iterate(dataset)
        self._names = [name for name, _, _ in types if name]

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        components = [parts[0] if len(parts) == 1 else tuple(parts) for parts in _native.next(self._handle)]
        if not components:
            raise StopIteration
        if len(self._names) == len(components):
            return dict(zip(self._names, components))
        return components[0] if len(components) == 1 else tuple(components)

    def save(self) -> bytes:
        """Its position, from which any iterator over the same dataset can go on, in any process."""
        return _native.save(self._handle)

    def restore(self, state: bytes) -> None:
        _native.restore(self._handle, state)


class Dataset:
    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle

    def __iter__(self) -> Iterator:
        return Iterator(self._handle)

    def cardinality(self) -> int:
        """The number of elements; -1 if it is infinite, and -2 if it is unknown."""
        return _native.cardinality(self._handle)

    def share(self, rank: int, ranks: int) -> Dataset:
        """One worker's part, such that all of them together read each element once."""
        return Dataset(_native.share(self._handle, rank, ranks))


def load_dataset(path: Path, options: Options | None = None) -> Dataset:
    """Loads what `export_dataset` wrote, or any graph from tf.data's DatasetToGraphV2."""
    return Dataset(_native.load_dataset(os.fspath(path), (options or Options()).checked()))


def read_records(
    paths: Path | Sequence[Path],
    batch_size: int,
    features: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None,
    options: Options | None = None,
) -> Dataset:
    """Batches of the tf.Examples in TFRecord files, as dicts. A path may be a pattern.

    `features` gives the dtype and the shape of each feature to read; by default, the first records do. Records whose
    lengths differ are never padded, and so come in different batches.
    """
    files = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if batch_size < 1 or not files:
        raise ValueError("there must be a file, and a batch size of 1 or more")
    if features is None:
        wanted = _native.features(files[0]) or [("record", number_of(bytes), [])]
    else:
        wanted = [(name, number_of(dtype), [-1 if size is None else size for size in shape]) for name, (dtype, shape) in features.items()]
    names, dtypes, shapes = [row[0] for row in wanted], [row[1] for row in wanted], [[-1, *(row[2] or [])] for row in wanted]
    return Dataset(_native.read_rows(files, names, dtypes, shapes, batch_size, "tfrecord", (options or Options()).checked()))


def export_dataset(dataset: Any, path: Path) -> None:
    """Writes a tf.data.Dataset as a graph, with the names of a dict's components. Only this needs TensorFlow."""
    import tensorflow as tf

    def names_in(structure: Any, path: tuple[str, ...]) -> list[str]:
        if isinstance(structure, Mapping):
            return [name for key in sorted(structure) for name in names_in(structure[key], (*path, str(key)))]
        if not isinstance(structure, tuple):
            return [] if structure.value_type is type(None) else ["/".join(path)]
        # The features of (features, label) keep their own names, which a model's inputs have.
        keys = getattr(structure, "_fields", None) or [() if isinstance(item, Mapping) else str(i) for i, item in enumerate(structure)]
        return [name for key, item in zip(keys, structure) for name in names_in(item, (*path, key) if key else path)]

    graph = tf.compat.v1.GraphDef.FromString(
        tf.raw_ops.DatasetToGraphV2(input_dataset=dataset._variant_tensor, strip_device_assignment=True).numpy()
    )
    names = names_in(dataset.element_spec, ())
    if any(name.replace("/", "").strip("0123456789") for name in names):
        if len(set(names)) < len(names):
            raise ValueError(f"two components would have one name: {', '.join(names)}")
        (result,) = (node.input[0].split(":")[0] for node in graph.node if node.op == "_Retval")
        (last,) = (node for node in graph.node if node.name == result)
        last.attr["_component_names"].list.s.extend(name.encode() for name in names)
    draft = f"{os.fspath(path)}.{os.getpid()}.draft"
    with open(draft, "wb") as file:
        file.write(graph.SerializeToString())
    os.replace(draft, path)
