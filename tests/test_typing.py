"""A user's program on every face, as a type checker and an editor see it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pxl

PROGRAM = """
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import pxl

Floats = NDArray[np.float32]
module = pxl.Module("task f(in float x, out float *y) { *y = x; }", types={"real": np.float32})
f = assert_type(module["f"], pxl.Function)
x: Floats = np.ones(3, np.float32)
assert_type(f.infer(x)["y"].shape, tuple[int, ...])
assert_type(pxl.chain(f, pxl.fft.rfft(8)), pxl.Function)
assert_type(pxl.devices()[0].problem, str | None)


async def done(run: pxl.Run) -> None:
    assert_type(run.progress.done, int)


def heard(messages: pxl.Messages) -> None:
    assert_type(messages.tasks, NDArray[np.int64])


async def under_trio() -> Floats:
    async with pxl.open_runtime(device="cpu") as rt:
        m = assert_type(rt.map(f, on_complete=done, on_message=heard, stream=rt.stream()), pxl.Map)
        m.batch_size = 64
        m.batch_size = "many"  # wrong: assignment
        run = assert_type(await m.execute(x), pxl.Run)
        assert_type(run.done_ranges, list[range])
        assert_type(await rt.to_device(x), pxl.DeviceArray)
        async with m.imap([x]) as results:
            async for block in results:
                print(block)
        m.synchronize()  # wrong: unused-coroutine
        rt.map(f, batchsize=1)  # wrong: call-arg
        y: Floats = await m(x)
    return y


async def under_asyncio() -> pxl.Stats:
    async with pxl.aio.open_runtime(partition=2) as rt:
        m = assert_type(rt.map(f, locality=pxl.Locality.COMPACT), pxl.aio.Map)
        assert_type(await (await m.execute(x)).resume(), pxl.aio.Run)
        rt.map("f")  # wrong: arg-type
    return m.stats()


def blocking() -> Floats:
    with pxl.sync.open_runtime(memory_limit=1 << 20) as rt:
        m = assert_type(rt.map(f, on_progress=pxl.progress_bar()), pxl.sync.Map)
        run = assert_type(m.execute(x), pxl.sync.Run)
        assert_type(run.status, pxl.Status)
        assert_type(rt.to_device(x), pxl.sync.DeviceArray)
        assert_type(m.profile.query("kernel"), list[pxl.Event])
        with m.imap([x]) as results:
            print(list(results))
        run.wiat()  # wrong: attr-defined
    try:
        y: Floats = pxl.sync.map(f)(x)
    except pxl.TaskError as error:
        assert_type(error.kernel_errors.codes, NDArray[np.int32])
        raise
    return y


assert_type(pxl.dask.map(f, extents={"N": 3}), pxl.dask.Map)
pxl.dask.map(f, stream=None)  # wrong: call-arg
pxl.open_runtme()  # wrong: attr-defined
"""


@pytest.mark.timeout(180)
def test_strict_mypy_finds_the_planted_mistakes_and_nothing_else(tmp_path, pytestconfig):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(PROGRAM)
    # Those that pxl imports and a user does not see take most of the time to check.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nfollow_imports = silent\n"
        f"mypy_path = {Path(pxl.__file__).parents[1]}\n"
        "[mypy-dask.*,distributed.*,matplotlib.*,pyopencl.*,lark.*]\nfollow_imports = skip\n"
    )
    cache = pytestconfig.cache.mkdir("mypy")
    command = [sys.executable, "-m", "mypy", "--cache-dir", cache, "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    planted = [
        ("user.py", str(number), line.partition("# wrong: ")[2])
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        if "# wrong: " in line
    ]
    found = re.findall(r"^(.+?):(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    assert found == planted, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("opening", "wait"),
    [
        ("async with pxl.open_runtime()", "await "),
        ("async with pxl.aio.open_runtime()", "await "),
        ("with pxl.sync.open_runtime()", ""),
    ],
)
def test_an_editor_completes_every_face(opening, wait):
    jedi = pytest.importorskip("jedi")
    start = f"import pxl\nasync def main(f):\n  {opening} as rt:\n    m = rt.map(f)\n    "
    for line, expected in [
        ("rt.", {"map", "clusters", "to_device"}),
        ("m.", {"execute", "imap", "batch_size", "stats"}),
        (f"run = {wait}m.execute(); run.", {"wait", "resume", "done_ranges"}),
    ]:
        script = jedi.Script(start + line, environment=jedi.InterpreterEnvironment())
        assert expected <= {completion.name for completion in script.complete()}, line
