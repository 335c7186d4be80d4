"""The settings of a model or a dataset."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

Path = str | os.PathLike[str]


class Options(NamedTuple):
    threads: int = 0  # 0 means one for each processor.
    precision: Literal["float32", "bf16", "int8", "int4"] = "float32"
    device: str = "cpu"
    optimize: bool = True
    max_memory: int = 0  # In bytes. 0 means what the process may use.
    strict: bool = False  # The graph then reads only its own folder, `allow_read`, and where it may write.
    allow_read: Sequence[str] = ()
    allow_write: Sequence[str] = ()  # Besides the working folder.

    def checked(self) -> "Options":
        if isinstance(self.allow_read, str) or isinstance(self.allow_write, str):  # Its first letter may be "/".
            raise TypeError("allow_read and allow_write are lists of paths")
        return self
