#!/usr/bin/env python3
"""Tests the command as a batch job meets it: signals, full disks, closed streams, other writers and changing files."""

import array
import json
import os
import pathlib
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest

RUNNEL = str(pathlib.Path(sys.argv.pop(1)).resolve())
ROOT = pathlib.Path(__file__).resolve().parents[2]
EXPORTS = ROOT / "tests/exports"


def node(name, op, inputs=(), **attrs):
    entries = " ".join(f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attrs.items())
    return f"node {{ name: {json.dumps(name)} op: '{op}' input: {list(inputs)} {entries} }}\n"


def const(name, dtype, value):
    return node(name, "Const", dtype=f"type: DT_{dtype}", value=f"tensor {{ dtype: DT_{dtype} {value} }}")


INT32, INT64 = "type: DT_INT32", "type: DT_INT64"
SCALARS = {"output_types": f"list {{ {INT64} }}", "output_shapes": "list { shape {} }"}
# A narrow output and a wide one, of each number.
MODEL = (
    node("n", "Placeholder", dtype=INT64)
    + node("by", "Placeholder", dtype=INT64)
    + node("narrow", "Mul", ["n", "by"], T=INT64)
    + const("width", "INT32", "tensor_shape { dim { size: 1 } } int_val: 100")
    + node("wide", "Fill", ["width", "narrow"], T=INT64)
)


def numbers(stop, cache=""):
    text = const("zero", "INT64", "") + const("one", "INT64", "int64_val: 1") + const("stop", "INT64", f"int64_val: {stop}")
    text += node("range", "RangeDataset", ["zero", "stop", "one"], **SCALARS) + const("file", "STRING", f"string_val: '{cache}'")
    text += node("cache", "CacheDataset", ["range", "file"], **SCALARS)
    return text + node("out", "_Retval", ["cache" if cache else "range"], T="type: DT_VARIANT", index="i: 0")


class BatchTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        self.out = self.folder / "out"
        self.out.mkdir()

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def start(self, *args, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen([RUNNEL, *args], **{"cwd": self.folder, "text": True, **streams, **options}))
        self.addCleanup(process.kill)
        return process

    def finish(self, process, status=0):
        text = "".join(part or "" for part in process.communicate(timeout=120))
        self.assertEqual(process.returncode, status, text)
        return text

    def score(self, stop, by):
        files = self.write("model.pbtxt", MODEL), self.write(f"{stop}.pbtxt", numbers(stop))
        return ["run", files[0], "--data", files[1], "--feed", f"by={by}", "--fetch", "narrow", "--fetch", "wide", "--out", "out"]

    def factors(self):
        """What each output was multiplied by."""
        self.assertEqual(sorted(path.name for path in self.out.iterdir()), ["narrow.npy", "wide.npy"])
        values = [array.array("q", (self.out / name).read_bytes().split(b"\n", 1)[1]) for name in ("narrow.npy", "wide.npy")]
        return values[0][1], values[1][100]

    def test_inputs_bind_by_name_or_by_flag(self):
        model = node("user", "Placeholder", dtype=INT32) + node("item", "Placeholder", dtype=INT32)
        run = ["run", self.write("model.pbtxt", model + node("y", "Sub", ["item", "user"], T=INT32)), "--data"]
        self.assertIn("[9, 18, 27]", self.finish(self.start(*run, EXPORTS / "named.pb", cwd=ROOT)))
        self.assertIn("--bind user=0 or --bind user=1", self.finish(self.start(*run, EXPORTS / "unnamed.pb"), 1))
        self.assertIn("[9, 18, 27]", self.finish(self.start(*run, EXPORTS / "unnamed.pb", "--bind", "user=0", "--bind", "item=1")))

    def test_ragged_and_sparse_components_print_as_their_parts(self):
        def first(name):
            return json.loads(self.finish(self.start("data", EXPORTS / name, "--take", "1", "--json")))["element"]

        sparse = first("composites.pb")[0]["sparse"]
        parts = {name: part["values"] for name, part in sparse.items()}
        self.assertEqual(parts, {"indices": [0, 0, 0, 1], "values": [10, 20], "dense_shape": [2, 2]})
        ragged = first("nested_ragged.pb")[0]["ragged"]
        self.assertEqual([part["values"] for part in (ragged["values"], *ragged["row_splits"])], [["a", "b", "c"], [0, 2, 3], [0, 1, 1, 3]])
        self.assertIn("row_splits: int64[3] [0, 2, 2]", self.finish(self.start("data", EXPORTS / "composites.pb")))

    def test_ragged_and_sparse_components_feed_a_signature(self):
        text = self.finish(self.start("run", EXPORTS / "composite_inputs", "--data", EXPORTS / "composites.pb", "--json"))
        sums = [{name: y["values"] for name, y in json.loads(line)["outputs"].items()} for line in text.splitlines()]
        self.assertEqual(sums, [{"words": [3, 0], "counts": [30, 0]}, {"words": [3], "counts": [30]}])

    def test_a_variable_of_an_unknown_dtype_fails_only_its_readers(self):
        model = EXPORTS / "unknown_dtype"
        self.assertIn("6", self.finish(self.start("run", model, "--signature", "scale", "--feed", "x=2")))
        self.assertIn("DT_INT4", self.finish(self.start("run", model, "--signature", "read", "--feed", "x=2"), 1))
        shown = json.loads(self.finish(self.start("show", model, "--json")))
        self.assertEqual({entry["key"]: entry["runs"] for entry in shown["signatures"]}, {"scale": True, "read": False})

    def test_a_full_disk_leaves_all_the_old_outputs(self):
        self.finish(self.start(*self.score(10, 2)))
        cap = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))}
        self.assertIn("File too large", self.finish(self.start(*self.score(10, 3), **cap), 1))
        self.assertEqual(self.factors(), (2, 2))

    def test_two_writers_leave_the_outputs_of_one(self):
        commands = [self.score(3000, by) for by in (2, 3)]
        for _ in range(5):
            for process in [self.start(*command) for command in commands]:
                self.finish(process)
            self.assertIn(self.factors(), [(2, 2), (3, 3)])

    def test_no_ending_leaves_a_draft(self):
        pipeline = self.write("endless.pbtxt", numbers(2**62, "out/cache"))
        for number in signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE:
            process = self.start("data", pipeline, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
            process.stdout.readline()
            if number == signal.SIGPIPE:
                process.stdout.close()
                self.assertEqual((process.wait(), process.stderr.read()), (-number, ""))
            else:
                process.send_signal(number)
                self.finish(process, 1)
            self.assertEqual(list(self.out.iterdir()), [])

    def test_with_the_standard_output_closed_nothing_is_printed_into_a_file(self):
        pipeline = self.write("cached.pbtxt", numbers(3, "out/cache"))
        self.assertIn("standard output", self.finish(self.start("data", pipeline, stdout=None, preexec_fn=lambda: os.close(1)), 1))
        self.assertEqual(self.finish(self.start("data", pipeline)), "0: 0\n1: 1\n2: 2\n")

    def test_escape_codes_in_names_are_spelt_out(self):
        graph = self.write("graph.pbtxt", const("NAME", "INT32", "").replace("NAME", r"a\033[2J") + node("b", r"Op\033[2J"))
        name = ["--fetch", "a\033[2J"]
        passing = [["show"], ["show", "--plan", *name], ["run", *name, "--out", "out"]]
        for args, status in [*((args, 0) for args in passing), (["run", "--target=b"], 1)]:
            self.assertNotIn("\033", self.finish(self.start(*args, graph), status))
        self.assertEqual([path.name for path in self.out.iterdir()], ["a_u001b[2J.npy"])

    def test_show_describes_a_model_that_lacks_its_data(self):
        for lost in "assets/words.txt", "variables/variables.data-00000-of-00001", "variables/variables.index":
            model = shutil.copytree(EXPORTS / "lookup_1", self.folder / lost.replace("/", "_"))
            (model / lost).unlink()
            text = self.finish(self.start("show", model))
            self.assertRegex(text, f"cannot run: .*{lost}")
            self.assertIn("word ", text)
        bare = self.write("bare.pbtxt", node("v", "VariableV2", dtype=INT32, shape="shape {}"))
        self.assertIn("needs a checkpoint", self.finish(self.start("show", bare, "--fetch", "v")))

    def test_overwriting_the_checkpoint_changes_no_answer(self):
        model = shutil.copytree(ROOT / "examples/fashion/model", self.folder / "model")
        feed = f"picture=@{ROOT}/examples/fashion/sneaker.png"
        process = self.start("run", model, "--feed", feed, "--steps", "2000", "--json", "--no-optimize")
        first = process.stdout.readline()
        (model / "variables/variables.data-00000-of-00001").write_bytes(b"")
        self.assertEqual(set(process.stdout), {first})
        self.assertEqual(process.wait(), 0)


if __name__ == "__main__":
    unittest.main()
