#!/usr/bin/env python3
"""Runs the README's commands, and compiles and runs its C++: readme.py BUILD COMPILER"""

import pathlib
import re
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parents[2]


def blocks(language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert found, f"the README has no {language}"
    return found


def main(build, compiler):
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        (folder / "build").symlink_to(pathlib.Path(build).resolve())
        (folder / "examples").symlink_to(ROOT / "examples")
        # The scripts build and test, and so are what is running this.
        for line in "".join(blocks("sh")).splitlines():
            if not line.startswith("scripts/"):
                subprocess.run(["bash", "-eo", "pipefail", "-c", line], cwd=folder, check=True)
        libraries = subprocess.check_output(["pkg-config", "--cflags", "--libs", "absl_statusor"], text=True).split()
        for program in blocks("cpp"):
            (folder / "main.cc").write_text(program)
            link = ["-Lbuild", "-lrunnel", "-Wl,-rpath,build", *libraries]
            subprocess.run([compiler, "-std=c++20", f"-I{ROOT}/include", "main.cc", *link], cwd=folder, check=True)
            subprocess.run(["./a.out"], cwd=folder, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
