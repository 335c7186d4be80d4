"""Starts jobs of the command and of each_rank.cc, on this machine alone: jobs_test.py MPIRUN RUNNEL PROGRAM"""

import array
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest

MPIRUN, RUNNEL, PROGRAM = (sys.argv.pop(1) for _ in range(3))
FIXTURES = pathlib.Path(__file__).resolve().with_name("fixtures")
# Ranks talk through shared memory, and to the launcher over the loopback interface.
LOCAL = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
}
INFER = [RUNNEL, "run", str(FIXTURES / "parse.pbtxt"), "--data", str(FIXTURES / "lines.pbtxt"), "--json", "--threads", "1"]
SHARDED = [*INFER, "--out", "out", "--distributed"]
HANG_SECONDS = 120


def numbers_in(path):
    return array.array("i", path.read_bytes().split(b"\n", 1)[1]).tolist()


class JobTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        self.out = self.folder / "out"
        self.write("a.txt", range(7))
        self.write("b.txt", range(7, 10))

    def write(self, name, lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def test_rows_come_out_in_their_order(self):
        self.write("rows.txt", ["bad" if i % 9000 == 1 else i for i in range(20_000)])
        score = [RUNNEL, "run", str(FIXTURES / "parse.pbtxt"), "--data", "rows.txt", "--keep", "line", "--threads", "1"]
        subprocess.run([*score, "--out", "alone.csv", "--rejects", "alone.jsonl"], cwd=self.folder, check=True, capture_output=True)
        output = self.finish(self.start("-n", "3", *score, "--out", "joined.csv", "--rejects", "joined.jsonl", "--distributed"))
        self.assertIn("scored 19997 rows into joined.csv; set 3 aside", output)
        for suffix in ("csv", "jsonl"):
            self.assertTrue((self.folder / f"alone.{suffix}").read_text() == (self.folder / f"joined.{suffix}").read_text())
        self.assertIn("rows.txt: line ", self.finish(self.start("-n", "2", *score, "--out", "failed.csv", "--distributed"), succeeds=False))
        self.assertEqual([path.name for path in self.folder.iterdir() if "failed" in path.name or "part" in path.name], [])

    def start(self, *args, cwd=None):
        environment = {**os.environ, **LOCAL, "TEST_TMPDIR": tempfile.mkdtemp(dir=self.folder)}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        job = subprocess.Popen([MPIRUN, *args], cwd=cwd or self.folder, env=environment, text=True, **pipes)
        self.addCleanup(job.terminate)
        return job

    def finish(self, job, succeeds=True):
        output = job.communicate(timeout=HANG_SECONDS)[0]
        self.assertEqual(job.returncode == 0, succeeds, output)
        return output

    def infer(self, ranks, *args, succeeds=True):
        return self.finish(self.start("-n", str(ranks), *SHARDED, *args), succeeds)

    def shards(self):
        manifest = json.loads((self.out / "manifest.json").read_text())
        (file,) = manifest["outputs"].values()
        folders = [shard["folder"] for shard in manifest["shards"]]
        self.assertEqual(sorted(path.name for path in self.out.iterdir()), ["manifest.json", *folders])
        return [numbers_in(self.out / folder / file) for folder in folders]

    def run_program(self, ranks, tests, count):
        flags = [f"--gtest_filter={tests}", "--gtest_brief=1", "--gtest_color=no"]
        output = self.finish(self.start("-n", str(ranks), PROGRAM, *flags, cwd="."))
        self.assertEqual(output.count(f"[  PASSED  ] {count} test"), ranks, output)

    def test_training_and_collectives(self):
        for ranks in 1, 2, 4:
            with self.subTest(ranks=ranks):
                self.run_program(ranks, "Training.*:Collectives.*", 8)

    def test_a_thread_that_is_gone_may_have_joined_the_job(self):
        self.run_program(2, "Joining.*", 1)

    def test_a_fault_on_one_rank_reaches_all(self):
        for test in "ShapesDiffer", "OneRanksInputFails", "OneRankExits", "TheCheckpointIsOfFewerRanks":
            with self.subTest(test):
                self.run_program(3, f"Ending.{test}", 1)

    def test_inference_gives_one_processs_outputs(self):
        subprocess.run([*INFER, "--out", "alone"], cwd=self.folder, check=True, capture_output=True)
        alone = numbers_in(self.folder / "alone/numbers_0.npy")
        # Two ranks take a file each. Four have too few files, so they take turns at the batches.
        for shards in [alone], [alone[:7], alone[7:]], [alone[:2] + alone[8:], alone[2:4], alone[4:6], alone[6:8]]:
            self.infer(len(shards))
            self.assertEqual(self.shards(), shards)
            shutil.rmtree(self.out)

    def test_a_rank_may_have_nothing_to_do(self):
        self.write("b.txt", [])
        self.infer(2)
        self.assertEqual(self.shards(), [list(range(7)), []])

    def test_after_a_kill_only_what_is_missing_is_done(self):
        (self.folder / "b.txt").write_bytes(b"7\n" * 50_000_000)
        job = self.start("-n", "1", *SHARDED, ":", "-n", "1", "sh", "-c", 'echo $$ > pid; exec "$@"', "sh", *SHARDED)
        while job.poll() is None and not ((self.out / "shard-00000-of-00002").exists() and any(self.out.glob(".draft*1-of-*"))):
            time.sleep(0.01)
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)
        self.finish(job, succeeds=False)
        self.assertEqual([path.name for path in self.out.glob("[!.]*")], ["shard-00000-of-00002"])

        (self.folder / "a.txt").unlink()  # So rank 0 cannot do its work again.
        self.write("b.txt", range(7, 10))
        self.assertEqual(json.loads(self.infer(2)), {"elements": 6})
        self.assertEqual(self.shards(), [list(range(7)), [7, 8, 9]])

    def test_one_ranks_error_is_every_ranks(self):
        self.write("b.txt", [7, 8, "nine"])
        output = self.infer(2, succeeds=False)
        self.assertRegex(output, "rank 1: element 1.*nine")
        self.assertFalse((self.out / "manifest.json").exists())

    def test_another_jobs_folder_is_refused(self):
        self.infer(2)
        self.assertIn("that number of ranks", self.infer(3, succeeds=False))
        self.assertIn("another model, pipeline or flags", self.infer(2, "--fetch", "numbers", succeeds=False))
        self.assertEqual(self.shards(), [list(range(7)), [7, 8, 9]])

    def test_a_shard_without_its_output_is_made_again(self):
        self.infer(2)
        (self.out / "shard-00001-of-00002/numbers_0.npy").unlink()
        self.infer(2)
        self.assertEqual(self.shards(), [list(range(7)), [7, 8, 9]])

    def test_a_rerun_on_other_data_is_refused(self):
        self.infer(2)
        self.write("a.txt", reversed(range(7)))
        self.assertIn("a.txt has changed", self.infer(2, succeeds=False))

    def test_a_rerun_on_other_weights_or_assets_is_refused(self):
        model, newer = self.folder / "model", FIXTURES.parents[1] / "exports/lookup_2"
        command = ["-n", "2", RUNNEL, "run", str(model / "saved_model.pb"), *SHARDED[3:]]
        for part in "variables", "assets":
            shutil.copytree(newer.with_name("lookup_1"), model, dirs_exist_ok=True)
            self.finish(self.start(*command))
            shutil.copytree(newer / part, model / part, dirs_exist_ok=True)
            self.assertIn("another model", self.finish(self.start(*command), succeeds=False))

    def test_a_shard_of_version_1_is_made_again_from_the_present_data(self):
        shutil.copytree(FIXTURES / "shards_v1", self.out)
        self.write("a.txt", [5])
        self.infer(2)
        self.assertEqual(self.shards(), [[5], [7, 8, 9]])

    def test_what_each_version_stored_goes_on(self):
        (self.folder / "a.txt").unlink()
        for version in "shards_v1", "shards_v2":
            shutil.copytree(FIXTURES / version, self.out)
            self.infer(2)
            self.assertEqual(self.shards(), [list(range(7)), [7, 8, 9]])
            shutil.rmtree(self.out)
        self.run_program(2, "Released.*", 1)


if __name__ == "__main__":
    unittest.main()
