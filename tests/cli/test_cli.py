"""The `pxl` command. Most tests call its `main`; those about the process start a real one."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pxl
from pxl.cli import main

pytestmark = pytest.mark.short

SOURCE = """
task scale(in float x[N], float factor, out float y[N], sum double *total) {
    for (int i = 0; i < N; i++) { y[i] = factor * x[i]; pxl_add(total, x[i]); }
}
task root(in float x, out float *y) { if (x < 0) pxl_fail(3); *y = sqrt(x); }
task bump(inout float *x, message float big) { if (*x > 9) pxl_emit(big, *x); *x += 1; }
kernel void fill(global float *x, float value) { x[get_global_id(0)] = value; }
"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.cl").write_text(SOURCE)
    np.save("x.npy", X)


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        got = main(line.split())
        out, err = capsys.readouterr()
        assert got == status, err
        return err if status else out

    return call


def files():
    return sorted(os.listdir())


def test_devices(cli):
    found = json.loads(cli("devices --json"))
    assert [d["name"] for d in found["devices"]] == [d.name for d in pxl.devices()]
    assert [c["bit"] for c in found["clusters"]] == [1 << k for k in range(len(found["clusters"]))]
    text = cli("devices")
    assert "bit 0b" in text and found["clusters"][0]["name"] in text
    assert cli("devices --device abacus", 1) == "pxl: no usable OpenCL device matches 'abacus'.\n"


def test_devices_says_why_one_is_unusable_and_what_to_do():
    if not any(d.driver.startswith("PoCL") for d in pxl.devices()):
        pytest.skip("only PoCL can be broken from outside")
    env = os.environ | {"POCL_EXTRA_BUILD_FLAGS": "-Dx=1", "PXL_DEVICE": "pocl"}
    command = [sys.executable, "-m", "pxl", "devices"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "unusable: it cannot build" in done.stdout and "fix: " in done.stdout


def test_check_shows_signatures(cli):
    assert cli("check k.cl").splitlines() == [
        str(f.signature) for f in pxl.Module(SOURCE).functions
    ]


def test_check_names_the_line_of_an_error(cli):
    Path("bad.cl").write_text("task f(in float x, out float *y) {\n  *y = missing;\n}\n")
    error = cli("check bad.cl", 1)
    assert "missing" in error and "did not compile: f" in error
    assert "bad.cl:2" in error or "bad.cl(2)" in error
    assert cli("check bad.cl -D missing=1").startswith("task f(")


def test_check_finds_extents_and_takes_types_and_headers(cli):
    Path("inc").mkdir()
    Path("inc/h.h").write_text("#define SKIP 100\n")
    Path("t.cl").write_text(
        '#include "h.h"\ntask f(in real x[N], out real y[N-100]) { y[0] = x[SKIP]; }'
    )
    assert "task f(in real x[N]" in cli("check t.cl -I inc --type real=float32")
    assert "negative extent" in cli("check t.cl -I inc --type real=float32 --extent N=5", 1)


@pytest.mark.parametrize(
    "words", ["x.npy 2.5 -o y.npy -o t.npy", "factor=2.5 x=x.npy -o total=t.npy -o y.npy"]
)
@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(">f4"), X.astype("u1")])
def test_run(cli, words, stored):
    np.save("x.npy", stored)
    assert cli(f"run k.cl:scale {words}") == ""
    np.testing.assert_array_equal(np.load("y.npy"), 2.5 * X, strict=True)
    np.testing.assert_array_equal(np.load("t.npy"), np.float64(66), strict=True)
    assert files() == ["k.cl", "t.npy", "x.npy", "y.npy"]


def test_run_on_no_rows_and_over_its_own_input(cli):
    Path("x.npy").chmod(0o600)
    cli("run k.cl:scale x.npy factor=-1 -o x.npy -o t.npy")
    assert Path("x.npy").stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(np.load("x.npy"), -X)
    np.save("none.npy", X[:0])
    cli("run k.cl:root none.npy -o y.npy")
    assert np.load("y.npy").shape == (0, 4)


def test_run_changes_copies_and_prints_messages(cli):
    assert cli("run k.cl:bump x.npy -o y.npy") == "big\t10\t10.0\nbig\t11\t11.0\n"
    np.testing.assert_array_equal(np.load("y.npy"), X + 1)
    cli("run k.cl:fill x.npy 7 --tasks 4 --local-size 2 -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), [[7] * 4, X[1], X[2]])
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_a_failed_run_leaves_the_old_output(cli):
    np.save("negative.npy", 4 - X)
    np.save("y.npy", X)
    before = files()
    assert "first task 5: pxl_fail(3)" in cli("run k.cl:root negative.npy -o y.npy", 1)
    np.testing.assert_array_equal(np.load("y.npy"), X)
    assert files() == before


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("frobnicate", 2, "No such command"),
        ("run", 2, "FILE:FUNCTION"),
        ("run k.cl:root x.npy -o y.npy --batch-size many", 2, "--batch-size"),
        ("check nowhere.cl", 1, "nowhere.cl: No such file"),
        ("check x.npy", 1, "x.npy"),
        ("check k.cl --extent Q=3", 1, "'Q'"),
        ("check k.cl --type real=big", 1, "--type real=big"),
        ("run k.cl x.npy", 1, "scale, root, bump, fill"),
        ("run k.cl:roots x.npy", 1, "no function 'roots'"),
        ("run k.cl:root -o y.npy", 1, "no input is given for 'x'"),
        ("run k.cl:root x.npy", 1, "no -o is given for 'y'"),
        ("run k.cl:root x.npy 2 -o y.npy", 1, "2 is one input too many"),
        ("run k.cl:root z=x.npy -o y.npy", 1, "no input 'z'"),
        ("run k.cl:root x.npy -o k.cl", 1, "must end in .npy"),
        ("run k.cl:root x.npy -o no/y.npy", 1, "no folder no"),
        ("run k.cl:root x.npy -o y.npy --profile p.txt", 1, ".json"),
        ("run k.cl:root x.npy -o y.npy --tasks lots", 1, "--tasks"),
        ("run k.cl:root gone.npy -o y.npy", 1, "gone.npy: No such file"),
        ("run k.cl:root k.cl -o y.npy", 1, "k.cl is not a whole .npy"),
        ("run k.cl:root cut.npy -o y.npy", 1, "cut.npy is not a whole .npy"),
        ("run k.cl:root objects.npy -o y.npy", 1, "objects.npy is not a whole .npy"),
        ("run k.cl:root doubles.npy -o y.npy", 1, "'x' has dtype float64"),
        ("run k.cl:bump doubles.npy -o y.npy", 1, "'x' has dtype float64"),
        ("run k.cl:scale x.npy two -o y.npy -o t.npy", 1, "'factor' needs"),
        ("run k.cl:scale x.npy 2 -o y.npy -o ./y.npy", 1, "same file"),
        ("run k.cl:fill x.npy 7 -o y.npy", 1, "as --tasks"),
        ("run bins.cl x.npy -o y.npy", 1, "pass --extent B=SIZE"),
        ("report k.cl", 1, "k.cl is not a .json trace"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(cli, line, status, words):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("bins.cl").write_text("task f(in float x, sum int n[B]) { pxl_add(&n[0], 1); }")
    np.save("objects.npy", np.array([{}]))
    np.save("doubles.npy", X.astype("f8"))
    before = files()
    error = cli(line, status)
    assert error.startswith("pxl: ") and error.count("\n") == 1 and words in error
    assert files() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_cleanly(number):
    Path("slow.cl").write_text("""
    task slow(out uchar *y) {
        uint state = pxl_task;
        for (int i = 0; i < 1000000; i++) state = (state ^ state >> 7) * 747796405u + i;
        *y = state;
    }""")
    words = "run slow.cl --tasks 10000000 --batch-size 64 -o y.npy --progress".split()
    with subprocess.Popen(
        [sys.executable, "-m", "pxl", *words],
        stderr=subprocess.PIPE,
        # A shell's background jobs start with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while (byte := process.stderr.read(1)) != b"%":  # the bar, once a batch is done
                assert byte
            assert len(files()) == 4 and "y.npy" not in files()
            process.send_signal(number)
            error = process.communicate(timeout=30)[1].decode()
        finally:
            process.kill()
    assert process.returncode == 128 + number and "Traceback" not in error
    assert error.endswith("\npxl: interrupted\n")
    assert files() == ["k.cl", "slow.cl", "x.npy"]


def test_report_reads_what_run_wrote(cli):
    cli("run k.cl:root x.npy -o y.npy --batch-size 5 --profile p.json")
    found = json.loads(cli("report p.json --json"))
    assert (found["runs"], found["tasks"], found["batches"]) == (1, 12, 3)
    assert list(found["functions"]) == ["root"]
    text = cli("report p.json")
    assert "12 tasks" in text and "kernel" in text and f"Limited by {found['limit']}" in text


@pytest.mark.parametrize("events", ["both", "device"])
def test_report_agrees_with_stats(cli, events):
    module = pxl.Module(SOURCE)
    with pxl.sync.open_runtime(staged=True) as rt:
        rt.profile.export("empty.json")
        rt.enable_profiling(events)
        rt.map(module["root"], batch_size=4)(X)
        rt.map(module["scale"])(X, 2.0)
        rt.profile.export("p.json")
        stats = rt.stats()
    found = json.loads(cli("report p.json --json"))
    assert (found["runs"], sorted(found["functions"])) == (2, ["root", "scale"])
    assert found["bytes_uploaded"] == stats.bytes_uploaded > 0
    assert found["phases"]["kernel"]["total"] == pytest.approx(stats.phases["kernel"].total, 1e-3)
    assert "no events" in cli("report empty.json")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-9], "is damaged"),
        (lambda text: "[]", "not a trace that pxl wrote"),
        (lambda text: text.replace('"pxl_trace": 1', '"pxl_trace": 99'), "upgrade pxl"),
        (lambda text: text.replace('"dur"', '"time"'), "'dur' is missing"),
        (lambda text: text.replace('"dur": ', '"dur": -'), "impossible time"),
        (lambda text: text.replace('"cluster": 0', '"cluster": 70'), "on cluster 70"),
        (lambda text: text.replace('"tasks": 12', '"tasks": "12"'), "is damaged"),
    ],
)
def test_report_refuses_other_files(cli, damage, words):
    cli("run k.cl:root x.npy -o y.npy --profile p.json")
    Path("p.json").write_text(damage(Path("p.json").read_text()))
    error = cli("report p.json", 1)
    assert words in error and error.count("\n") == 1
