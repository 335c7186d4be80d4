"""Runs TensorFlow's models and input pipelines, without TensorFlow.

model = runnel.load("saved_model/")
y = model.signatures["serving_default"](x=x)["y"]
"""

import threading as _threading

from . import _arrays, _errors, _native
from ._arrays import Array, TensorSpec
from ._datasets import Dataset, Iterator, export_dataset, load_dataset, read_records
from ._errors import Error
from ._models import Function, Model, load
from ._options import Options

__all__ = ["Array", "Dataset", "Error", "Function", "Iterator", "Model", "Options", "TensorSpec"]
__all__ += ["export_dataset", "load", "load_dataset", "read_records"]
__version__ = _native.version

_native.connect(_errors.make_error, _arrays.convert, _arrays.to_strings, Array, _arrays.DTYPES, _threading.main_thread().ident or 0)
