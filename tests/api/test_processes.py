"""Whole programs: Ctrl-C, exits, forks and missing drivers."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import pxl
from faces import MODULE, Gate, ints

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have had it ignored

def ctrl_c_when(condition):
    def watch():
        while not condition():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=watch, daemon=True).start()

LONG = (10_000, ints(5_000_000))  # minutes of work, at one task a batch
"""

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")


@pytest.fixture
def python(tmp_path):
    """Runs a program, which must end with this status and, unless told, without any noise."""

    def run(program, status=0, quiet=True, prelude=PRELUDE, **environment):
        (script := tmp_path / "program.py").write_text(prelude + textwrap.dedent(program))
        tests = Path(__file__).parents[1]
        paths = [str(tests), str(tests.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment}
        done = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, timeout=50
        )
        assert done.returncode == status, done.stderr
        assert not (quiet and done.stderr)
        return done

    return run


def test_ctrl_c_in_a_run_and_in_a_compile_leaves_a_blocking_runtime_working(python):
    python(
        """
        def interrupted(m, *args):
            try:
                m(*args)
            except KeyboardInterrupt:
                return m.status is pxl.Status.CANCELLED

        with pxl.sync.open_runtime() as rt:
            m = rt.map(MODULE["churn"], batch_size=1)
            ctrl_c_when(lambda: m.progress.done)
            assert interrupted(m, *LONG)

            # This compile cannot end until control has come back.
            from pxl.opencl import programs
            building, back, build = threading.Event(), threading.Event(), programs.build
            programs.build = lambda *args: (building.set(), back.wait(), build(*args))[-1]
            ctrl_c_when(building.is_set)
            m = rt.map(MODULE["add"])
            assert interrupted(m, 1, ints(3))
            back.set()
            assert m(1, ints(3)).tolist() == [1, 2, 3]
        """
    )


@pytest.mark.parametrize(
    ("face", "start"), [("pxl", "trio.run(main)"), ("pxl.aio", "asyncio.run(main())")]
)
def test_ctrl_c_closes_an_async_runtime_and_ends_the_program(python, face, start):
    done = python(
        f"""
        import asyncio, trio

        async def main():
            try:
                async with {face}.open_runtime() as rt:
                    m = rt.map(MODULE["churn"], batch_size=1)
                    ctrl_c_when(lambda: m.progress.done)
                    await m(*LONG)
            finally:
                print(m.status, [t for t in threading.enumerate() if t.name.startswith("pxl")])

        {start}
        """,
        status=-signal.SIGINT,
        quiet=False,
    )
    assert done.stdout == "cancelled []\n"
    assert done.stderr.endswith("KeyboardInterrupt\n")


def test_a_script_may_end_without_closing(python, driver):
    python(
        f"""
        import itertools

        rt = pxl.sync.open_runtime(device={driver!r})
        m = rt.map(MODULE["churn"], batch_size=1, on_progress=id)
        runs = [m.execute(*LONG) for _ in range(3)]
        results = rt.map(MODULE["churn"]).imap((1, ints(9)) for _ in itertools.count()).__enter__()
        next(results)
        kept = rt.to_device(ints(9)), rt.empty(9)
        pxl.sync.map(MODULE["picky"]).execute(ints(9))  # still compiling
        """
    )


def test_a_failure_that_nobody_saw_is_shown_at_exit(python):
    done = python(
        """
        run = pxl.sync.map(MODULE["picky"]).execute(np.int32(-7))
        while run.status is not pxl.Status.FAILED:
            time.sleep(0.001)
        """,
        quiet=False,
    )
    assert "pxl_fail(7)" in done.stderr


@needs_fork
def test_a_fork_works_before_use_and_is_refused_after(python):
    python(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, on forking with threads

        def in_child(function):
            if not (pid := os.fork()):
                function()
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0

        def works():
            assert add(1, ints(3)).tolist() == [1, 2, 3]

        def is_refused():
            calls = [works, pxl.sync.open_runtime, run.wait, run.cancel, lambda: add.submit(1, 1)]
            for call in calls:
                try:
                    call()
                except pxl.DeviceError as error:
                    assert "spawn" in str(error)
                else:
                    raise AssertionError(call)
            rt.close()  # as leaving a `with` would

        add = pxl.sync.map(MODULE["add"])
        in_child(works)
        for _ in range(20):
            works()
        rt, run = pxl.sync.default_runtime(), add.execute(1, ints(3))
        in_child(is_refused)
        works()
        """
    )


def test_a_default_map_is_sent_to_spawned_workers(python):
    python(
        """
        import multiprocessing

        if __name__ == "__main__":
            add = pxl.sync.map(MODULE["add"], batch_size=2)
            add.set_input(k=5)
            assert add(x=ints(3)).tolist() == [5, 6, 7]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(add, kwds={"x": ints(3)}).tolist() == [5, 6, 7]
                assert pool.apply(getattr, (add, "batch_size")) == 2
        """
    )


def test_importing_touches_no_driver_and_having_none_gives_advice(python):
    done = python(
        """
        import sys, threading
        import pxl

        function = pxl.Module("task f(in int x, out int *y) { *y = x; }")["f"]
        assert "pyopencl" not in sys.modules

        import pyopencl
        asked = []
        pyopencl.get_platforms = lambda: asked.append(1) or []
        import pxl.aio, pxl.sync
        m = pxl.sync.map(function)
        assert not asked and threading.active_count() == 1
        try:
            m(1)
        except pxl.DeviceError as error:
            print(error)
        assert not [t for t in threading.enumerate() if t.name.startswith("pxl")]
        """,
        prelude="",
    )
    assert "no working OpenCL driver" in done.stdout and " install " in done.stdout
