"""Writes exported models, their feeds and TensorFlow's answers as cases for tests/conformance/check."""

import argparse
import json
import lzma
import pathlib
import re
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "conformance"))

from reference import encode, np, tf

__all__ = ["REALISTIC", "Sweep", "np", "tf"]

REALISTIC = "--realistic" in sys.argv  # The sweeps size their models as they are imported.


class Sweep:
    def __init__(self, description):
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("folder", type=pathlib.Path, metavar="DIR")
        parser.add_argument("-k", default="", metavar="REGEX", help="only cases whose name matches")
        parser.add_argument("--realistic", action="store_true", help="sizes that are worth timing")
        options = parser.parse_args()
        self.folder, self.pattern, self.status = options.folder, options.k, 0
        self.folder.mkdir(parents=True, exist_ok=True)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})

    def add(self, suite, name, export):
        """export(folder) saves a model there, and gives its feeds, its outputs and any tolerance beyond the usual."""
        case_file = self.folder / f"{name}.jsonl.xz"
        if case_file.exists() or not re.search(self.pattern, f"{suite}/{name}"):
            return
        try:
            feeds, outputs, tolerance = export(self.folder / name)
        except Exception as error:  # One model that cannot be exported should not hide the others.
            print(f"TensorFlow fails on {name}: {type(error).__name__}: {str(error)[-600:]}", flush=True)
            self.status = 1
            return
        args = ["run", "model"]
        for key, x in feeds.items():
            (self.folder / name / f"{key}.json").write_text(json.dumps(encode(x)))
            args += ["--feed", f"{key}=@model/{key}.json"]
        expect = [{"outputs": {key: encode(y) for key, y in outputs.items()}}]
        case = {"name": f"{suite}/{name}", "args": args, "links": {"model": name}, "expect": expect, "tolerance": tolerance}
        case_file.write_bytes(lzma.compress(json.dumps(case).encode() + b"\n"))
