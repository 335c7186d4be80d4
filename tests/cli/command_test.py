#!/usr/bin/env python3
"""Tests what the conformance suites do not of the command: its exit statuses, limits and output for people."""

import json
import pathlib
import signal
import subprocess
import sys
import tempfile
import unittest

RUNNEL, CUBE_PLUGIN = (str(pathlib.Path(sys.argv.pop(1)).resolve()) for _ in range(2))

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"
GRAPH = f"""
node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
       attr {{ key: 'shape' value {{ shape {{ dim {{ size: -1 }} dim {{ size: 2 }} }} }} }} }}
node {{ name: 'layer/y' op: 'Square' input: 'x' {FLOAT} }}
node {{ name: 'odd' op: 'NoSuchOp' input: 'x' }}
node {{ name: 'path' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_STRING }} }} }}
node {{ name: 'write' op: 'WriteFile' input: 'path' input: 'path' }}
node {{ name: 'read' op: 'ReadFile' input: 'path' }}
"""
INT64 = "attr { key: 'dtype' value { type: DT_INT64 } }"
INTEGERS = "attr { key: 'T' value { type: DT_INT64 } }"
ELEMENTS = "attr { key: 'output_types' value { list { type: DT_INT64 } } } attr { key: 'output_shapes' value { list { shape { %s } } } }"
# Dataset.range(STOP).batch(2).
PIPELINE = "".join(
    f"node {{ name: '{name}' op: 'Const' {INT64} attr {{ key: 'value' value {{ tensor {{ dtype: DT_INT64 int64_val: {value} }} }} }} }}"
    for name, value in [("zero", 0), ("one", 1), ("two", 2), ("stop", "STOP")]
) + f"""
node {{ name: 'range' op: 'RangeDataset' input: ['zero', 'stop', 'one'] {ELEMENTS % ""} }}
node {{ name: 'batch' op: 'BatchDataset' input: ['range', 'two'] {ELEMENTS % "dim { size: -1 }"} }}
node {{ name: 'out' op: '_Retval' input: 'batch'
       attr {{ key: 'T' value {{ type: DT_VARIANT }} }} attr {{ key: 'index' value {{ i: 0 }} }} }}
"""
SCALE = f"""
node {{ name: 'n' op: 'Placeholder' {INT64} }}
node {{ name: 'by' op: 'Placeholder' {INT64} }}
node {{ name: 'scaled' op: 'Mul' input: ['n', 'by'] {INTEGERS} }}
node {{ name: 'text' op: 'AsString' input: 'scaled' {INTEGERS} }}
node {{ name: 'row' op: 'Pack' input: 'n' attr {{ key: 'N' value {{ i: 1 }} }} {INTEGERS} }}
"""
SQUARE = ["graph.pbtxt", "--feed", "x=[[1, 2], [3, 4]]", "--fetch", "layer/y"]


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.outside = pathlib.Path(scratch.name)
        self.folder = self.outside / "work"
        self.folder.mkdir()
        (self.folder / "graph.pbtxt").write_text(GRAPH)

    def runnel(self, *args, status=0):
        done = subprocess.run([RUNNEL, *args], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def answer(self, *args, status=0):
        done = self.runnel(*args, "--json", status=status)
        self.assertEqual(done.stderr, "")
        return json.loads(done.stdout.splitlines()[-1])

    def error_code(self, *args):
        return self.answer(*args, status=1)["error"]["code"]

    def test_prints_for_people(self):
        self.assertEqual(self.runnel("run", *SQUARE).stdout, "layer/y: float32[2,2]\n  [[1, 4],\n   [9, 16]]\n")

    def test_written_outputs_can_be_fed(self):
        self.runnel("run", *SQUARE, "--out", "out")
        outputs = self.answer("run", "graph.pbtxt", "--feed", "x=@out/layer_y.npy", "--fetch", "layer/y:0")["outputs"]
        self.assertEqual(outputs, {"layer/y:0": {"dtype": "float32", "shape": [2, 2], "values": [1, 16, 81, 256]}})

    def test_a_failure_is_one_line(self):
        done = self.runnel("run", "missing.pb", status=1)
        self.assertEqual((done.stdout, done.stderr), ("", "runnel: missing.pb: No such file or directory\n"))
        done = self.runnel("run", "graph.pbtxt", "--feed", "x=[1, 2]", "--fetch", "layer/y", status=1)
        self.assertIn("expects float32[?,2]; add a first axis", done.stderr)

    def test_a_wrong_call_exits_with_2(self):
        for args in [], ["walk"], ["run"], ["run", *SQUARE, "--fast"], ["run", *SQUARE, "--steps", "-1"]:
            self.assertTrue(self.runnel(*args, status=2).stderr)
        self.assertIn("NAME=VALUE", self.answer("run", "graph.pbtxt", "--feed", "x", status=2)["error"]["message"])

    def test_show_lists_what_is_lacking(self):
        (whole,) = self.answer("show", "graph.pbtxt")["signatures"]
        self.assertEqual((whole["runs"], whole["missing_ops"]), (False, ["NoSuchOp"]))
        self.assertEqual(whole["inputs"]["x"]["shape"], [None, 2])
        self.assertIn("graph: can run", self.runnel("show", "graph.pbtxt", "--fetch", "layer/y").stdout)
        self.assertIn("[2,2]", self.runnel("show", *SQUARE, "--plan").stdout)

    def test_show_stops_after_a_pass(self):
        self.assertIn("elementwise", self.answer("show", *SQUARE, "--plan")["plan"])
        self.assertNotIn("elementwise", self.answer("show", *SQUARE, "--plan", "--after", "recognize")["plan"])
        self.assertIn("build, freeze", self.runnel("show", *SQUARE, "--plan", "--after", "boil", status=1).stderr)

    def test_bench_makes_up_inputs(self):
        timing = self.answer("bench", "graph.pbtxt", "--fetch", "layer/y", "--random-inputs", "--seconds", "0")
        self.assertGreaterEqual(timing.keys(), {"load_seconds", "first_run_seconds", "median_seconds", "runs"})

    def test_bench_goes_round_the_values_of_a_feed(self):
        self.runnel("bench", *SQUARE, "--feed", "x=[[5, 6]]", "--seconds", "0")
        self.assertIn("has shape [1]", self.runnel("bench", *SQUARE, "--feed", "x=[5]", "--seconds", "0", status=1).stderr)

    def test_mistyped_words_get_suggestions(self):
        self.assertIn("did you mean bench?", self.runnel("bnech", status=2).stderr)
        self.assertIn("did you mean --threads?", self.runnel("run", *SQUARE, "--thread=1", status=2).stderr)

    def test_bash_completes_subcommands_and_flags(self):
        script = self.runnel("completions", "bash").stdout
        for words, expected in [("runnel be", "bench"), ("runnel data --ca", "--cardinality"), ("runnel ops --thr", "--threads")]:
            ask = f'COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}; _runnel; echo -n "${{COMPREPLY[*]}}"'
            self.assertEqual(subprocess.check_output(["bash", "-c", script + ask], text=True), expected)
        self.runnel("completions", "csh", status=2)

    def test_a_plugin_adds_an_op(self):
        (self.folder / "graph.pbtxt").write_text(GRAPH.replace("NoSuchOp", "Cube"))
        cube = ["graph.pbtxt", "--feed", "x=[[1, 2]]"]
        self.assertEqual(self.error_code("run", *cube, "--fetch", "odd"), "UNIMPLEMENTED")
        self.assertEqual(self.answer("run", *cube, "--fetch", "odd", "--plugin", CUBE_PLUGIN)["outputs"]["odd"]["values"], [1, 8])
        gradient = self.answer("grad", *cube, "--of", "odd", "--wrt", "x", "--plugin", CUBE_PLUGIN)
        self.assertEqual(gradient["outputs"]["x"]["values"], [3, 12])

    def test_dot_keeps_names_as_text(self):
        name = r'a"];\N&lt;'
        other = f"node {{ name: {json.dumps(name + '/z')} op: 'MatMul' input: ['y', 'y'] {FLOAT} }}"
        (self.folder / "graph.pbtxt").write_text(GRAPH + other.replace("'y'", "'layer/y'"))
        drawing = self.runnel("show", "graph.pbtxt", "--fetch", name + "/z", "--dot").stdout
        self.assertIn(r'label="a\"];\\N&amp;lt;/z\n', drawing)
        self.assertIn("n_0 -> n_1", drawing)

    def stream(self, stop, *args):
        (self.folder / "pipeline.pbtxt").write_text(PIPELINE.replace("STOP", str(stop)))
        (self.folder / "scale.pbtxt").write_text(SCALE)
        return ["run", "scale.pbtxt", "--data", "pipeline.pbtxt", *args]

    def read_npy(self, path, dtype):
        node = f"node {{ name: 'a' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: {dtype} }} }} }}"
        (self.folder / "echo.pbtxt").write_text(node)
        return self.answer("run", "echo.pbtxt", "--feed", f"a=@{path}", "--fetch", "a")["outputs"]["a"]["values"]

    def test_a_pipeline_streams_through_a_model(self):
        both = ["--feed", "by=5", "--fetch", "scaled", "--fetch", "text"]
        self.assertEqual(self.answer(*self.stream(5, *both, "--out", "out")), {"elements": 3})
        self.assertEqual(sorted(path.name for path in (self.folder / "out").iterdir()), ["scaled.npy", "text.npy"])
        self.assertEqual(self.read_npy("out/scaled.npy", "DT_INT64"), [0, 5, 10, 15, 20])
        self.assertEqual(self.read_npy("out/text.npy", "DT_STRING"), ["0", "5", "10", "15", "20"])
        self.assertEqual(self.answer(*self.stream(5, *both))["outputs"]["scaled"]["values"], [20])
        self.assertEqual(self.answer(*self.stream(0, *both, "--out", "none")), {"elements": 0})
        self.assertEqual(self.read_npy("none/scaled.npy", "DT_INT64"), [])

    def test_a_stream_that_fails_leaves_no_file(self):
        self.assertIn("cannot join", self.runnel(*self.stream(5, "--fetch", "row", "--out", "out"), status=1).stderr)
        self.assertIn("nothing fills", self.runnel(*self.stream(5, "--fetch", "scaled", "--out", "out"), status=1).stderr)
        self.assertEqual(list(self.folder.glob("out/*")), [])

    def test_limits(self):
        self.assertEqual(self.error_code("run", *SQUARE, "--timeout", "0"), "DEADLINE_EXCEEDED")
        self.assertEqual(self.error_code("run", *SQUARE, "--max-memory", "8"), "RESOURCE_EXHAUSTED")
        self.runnel("run", *SQUARE, "--max-memory", "1MiB")

    def test_files_outside_the_working_folder(self):
        feed = ["run", "graph.pbtxt", "--feed", "path=../note"]
        self.assertEqual(self.error_code(*feed, "--target", "write"), "PERMISSION_DENIED")
        self.assertFalse((self.outside / "note").exists())
        self.runnel(*feed, "--target", "write", "--allow-write", "..")
        self.assertEqual(self.error_code(*feed, "--fetch", "read", "--strict"), "PERMISSION_DENIED")
        self.runnel(*feed, "--fetch", "read", "--strict", "--allow-read", "../note")

    def test_interrupt_cancels(self):
        endless = [RUNNEL, "run", *SQUARE, "--json", "--steps", str(2**62), "--timeout", "30"]
        with subprocess.Popen(endless, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            self.assertIn("CANCELLED", process.stdout.readlines()[-1])
        self.assertEqual(process.returncode, 1)


if __name__ == "__main__":
    unittest.main()
