"""pxl in a real Jupyter kernel, whose own asyncio loop is running under every cell."""

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")

SETUP = """
import asyncio, contextlib, signal, threading
import numpy as np
import pxl

module = pxl.Module('''
task root(in float x, out float *y) { if (x < 0) pxl_fail(3); *y = sqrt(x); }
task slow(out uchar *y) {
    uint state = pxl_task;
    for (int i = 0; i < 1000000; i++) state = (state ^ state >> 7) * 747796405u + i;
    *y = state;
}''')
root, x = module["root"], np.float32([1, 4, 9])
rt = pxl.sync.open_runtime()
"""


@pytest.fixture(scope="module")
def cell():
    """Runs a cell in one lasting kernel, and returns the text that the notebook would show."""
    notebook = nbformat.v4.new_notebook()
    client = nbclient.NotebookClient(notebook, kernel_name="python3", timeout=60, allow_errors=True)

    def run(source):
        notebook.cells.append(nbformat.v4.new_code_cell(source))
        outputs = client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1).outputs
        return "".join(
            f"{o.ename}: {o.evalue}" if "ename" in o else o.get("text") or o.data["text/plain"]
            for o in outputs
        )

    with client.setup_kernel():
        assert run(SETUP) == ""
        yield run


def test_the_blocking_face_works_under_the_running_loop(cell):
    assert cell("asyncio.get_running_loop().is_running()") == "True"
    assert cell("pxl.sync.map(root)(x).tolist()") == "[1.0, 2.0, 3.0]"
    assert cell("rt.map(root, on_complete=lambda run: print(run.status))(x);") == "completed\n"


def test_top_level_await(cell):
    source = """
async with pxl.aio.open_runtime() as art:
    rows = await asyncio.gather(*(art.map(root).submit(row) for row in x))
[float(row) for row in rows]"""
    assert cell(source) == "[1.0, 2.0, 3.0]"


def test_an_asyncio_runtime_lasts_from_cell_to_cell(cell):
    cell("stack = contextlib.AsyncExitStack()")
    assert cell("art = await stack.enter_async_context(pxl.aio.open_runtime())") == ""
    assert cell("run = await art.map(root).execute(x)") == ""
    assert cell("(await run.wait()).tolist()") == "[1.0, 2.0, 3.0]"
    assert cell("await stack.aclose(); art").endswith("closed>")


def test_the_trio_face_points_to_the_one_that_works_here(cell):
    assert "pxl.aio" in cell("async with pxl.open_runtime(): pass")


def test_things_print_usefully(cell):
    assert "task root(in float x, out float *y)" in cell("root")
    assert "root, slow" in cell("module")
    run = cell("m = rt.map(root); run = m.execute(x); run.wait(); run")
    assert "root: completed, 3 of 3 tasks done" in run
    assert "task root(" in cell("m")
    stats = cell("m.stats()").splitlines()
    assert stats[0].startswith("1 runs (1 completed") and any(s.startswith("kernel") for s in stats)
    assert cell("m(-x)") == "TaskError: 3 tasks of 'root' failed, first task 0: pxl_fail(3)"


def test_the_stop_button_cancels_a_call_and_keeps_the_runtime(cell):
    source = """
first = threading.Lock()
def press_stop(progress):
    if first.acquire(blocking=False):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
m = rt.map(module["slow"], batch_size=64, on_progress=press_stop)
m(tasks=10_000_000)"""
    assert cell(source).startswith("KeyboardInterrupt")
    assert cell("print(m.status, rt.map(root)(x))") == "cancelled [1. 2. 3.]\n"


def test_a_python_task_follows_its_cells_and_can_be_pickled(cell):
    cell("GAIN = 2\ndef helper(v):\n    return GAIN * v")
    source = "await asyncio.sleep(0)\n@pxl.task\ndef gain(v):\n    return helper(v)\n"
    assert cell(source + "gain(x).tolist()") == "[2.0, 8.0, 18.0]"
    assert cell("import pickle; sent = pickle.dumps(gain)") == ""
    cell("def helper(v):\n    return GAIN + v")
    assert cell("gain(x).tolist()") == "[3.0, 6.0, 11.0]"
    assert cell("pickle.loads(sent)(x).tolist()") == "[2.0, 8.0, 18.0]"
