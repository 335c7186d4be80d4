#!/usr/bin/env python3
"""Tests what the answers of JAX's exports do not show: their kernels, names, gradients and refusals."""

import base64
import json
import lzma
import pathlib
import re
import subprocess
import sys
import tempfile
import unittest

RUNNEL = str(pathlib.Path(sys.argv.pop(1)).resolve())
FOLDER = pathlib.Path(__file__).resolve().parents[1] / "conformance/cases"
CASES = {
    case["name"]: case
    for suite in ("jax", "stablehlo")
    for case in map(json.loads, lzma.decompress((FOLDER / f"{suite}.jsonl.xz").read_bytes()).splitlines())
}


class JaxTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)

    def runnel(self, *args, status=0):
        done = subprocess.run([RUNNEL, *args], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def lay_out(self, name):
        """Gives the model and its feeds, as arguments."""
        for file, content in CASES[name]["files"].items():
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / file).write_bytes(base64.b64decode(content))
        return CASES[name]["args"][1:]

    def test_layers_reach_their_kernels(self):
        for name, kernels in {
            "jax/keras-cnn/0": ["conv+relu"],
            "jax/keras-transformer/0": ["attention", "layer-norm"],
            "jax/keras-lstm/0": ["scan"],
            "jax/keras-gru/0": ["scan"],
            "jax/flax-lstm/0": ["scan"],
            "stablehlo/layer-leaky/open": ["conv+leaky"],
            "stablehlo/layer-argmax/open": ["matmul"],
            "stablehlo/layer-grouped-attention/open": ["attention"],
        }.items():
            with self.subTest(name):
                plan = self.runnel("show", "--plan", *self.lay_out(name))
                for kernel in kernels:
                    self.assertIn(f'label="{kernel}', plan)
                self.assertNotRegex(plan, "While|ReadVariable|AssignVariable")

    def test_the_profile_names_scopes(self):
        profile = self.runnel("bench", "--profile", "--seconds", "0.01", *self.lay_out("jax/flax-cnn/0"))
        self.assertRegex(profile, "Sequential/layers_3/conv_general")

    def test_inputs_keep_their_names_with_open_sizes(self):
        for form in ("fixed", "open"):
            shown = self.runnel("show", self.lay_out(f"stablehlo/einsum-0-2/{form}")[0])
            self.assertEqual(re.findall(r"inputs\.x\d", shown)[:2], ["inputs.x0", "inputs.x1"])

    def test_a_gradient_that_was_not_exported_needs_consent(self):
        args = ["grad", *self.lay_out("jax/mlp-open/0"), "--of", "y0", "--wrt", "x0"]
        self.assertIn("with_gradient=True", self.runnel(*args, status=1))
        self.assertIn("x0: float32", self.runnel(*args, "--allow-unsaved-gradients"))

    def test_what_is_missing_is_named(self):
        model = str(FOLDER / "unsupported.jax")
        for said in (self.runnel("show", model), self.runnel("run", model, "--feed", "x=[1, 2, 3]", status=1)):
            self.assertIn("the custom call my_kernel", said)
            self.assertIn("the type i4", said)

    def test_a_module_that_was_cut_short_is_refused(self):
        whole = (self.folder / self.lay_out("stablehlo/scan/open")[0]).read_bytes()
        start = whole.index(b"ML\xefR")
        module = whole[start : start + int.from_bytes(whole[start - 4 : start], "little")]
        (self.folder / "whole.bc").write_bytes(module)
        self.assertIn("StableHLO", self.runnel("show", "whole.bc"))
        for length in range(4, len(module), len(module) // 40):
            (self.folder / "cut.bc").write_bytes(module[:length])
            self.assertIn("cut.bc", self.runnel("show", "cut.bc", status=1))


if __name__ == "__main__":
    unittest.main()
