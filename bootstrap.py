"""Sets pxl up in `.venv`, with a CPU driver where pip has one, and then runs something.

python bootstrap.py demo           a row softmax, checked against numpy
python bootstrap.py test [ARGS]    the tests; ARGS go to pytest
python bootstrap.py bench [ARGS]   the benchmarks
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMMANDS = {  # the extras that each needs, and what it runs
    "demo": ("cpu", ["examples/softmax.py"]),
    "test": ("cpu,test", ["-m", "pytest", "-n", "auto", "--dist", "loadfile"]),
    "bench": ("cpu,bench", ["-m", "benchmarks"]),
}


def install(extras):
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + extras.encode()).hexdigest()
    if (VENV / f"installed-{wanted}").exists():
        return
    print(f"Installing pxl[{extras}] in {VENV}. Intel's driver is about 0.5 GB.", flush=True)
    venv.create(VENV, with_pip=True)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]"]
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed: see pip's message above.")
    (VENV / f"installed-{wanted}").touch()


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pxl needs Python 3.11 or later.")
    extras, command = COMMANDS[sys.argv[1]]
    install(extras)
    sys.exit(subprocess.call([PYTHON, *command, *sys.argv[2:]], cwd=ROOT))


if __name__ == "__main__":
    main()
