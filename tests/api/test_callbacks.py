"""One ending for each run, its callbacks, and where their errors go."""

import asyncio
import contextvars
import gc
import io
import threading
import weakref

import numpy as np
import pytest
from faces import MODULE, Asyncio, Gate, Oops, each_face, ints, under
from numpy.testing import assert_array_equal

import pxl
from pxl import Status


def fail(*_):
    raise Oops


@each_face
async def test_messages_come_first_then_the_status_then_one_final_callback(face, rt):
    log = []

    def note(kind, status):
        assert face.is_home()
        log.append((kind, status))

    async def on_complete(run):
        await rt.map(MODULE["add"])(1, ints(3))  # wait() must outlast a callback that takes a while
        note("complete", run.status)

    m = rt.map(
        MODULE["everything"],
        batch_size=10,
        on_message=lambda messages: note("message", m.status),
        on_progress=lambda progress: note("progress", m.status),
        on_complete=on_complete,
        on_error=lambda run, error: note(type(error), run.status),
    )
    await (await m.execute(ints(50), ints(50))).wait()
    assert log.pop() == ("complete", Status.COMPLETED)
    assert set(log) == {("message", Status.RUNNING), ("progress", Status.RUNNING)}
    assert log.count(("message", Status.RUNNING)) == 5

    log.clear()
    await m.execute(-ints(50), ints(50))
    await m.synchronize()  # on_error received the failure, so this does not raise
    assert log.pop() == (pxl.TaskError, Status.FAILED)
    assert set(log) == {("message", Status.RUNNING), ("progress", Status.RUNNING)}


@each_face
async def test_progress_only_rises_and_ends_at_the_total(rt):
    seen = []
    await rt.map(MODULE["add"], batch_size=7, on_progress=seen.append)(1, ints(1000))
    done = [progress.done for progress in seen]
    assert done == sorted(set(done))
    assert all(p.done <= p.issued <= p.total for p in seen)
    assert seen[-1] == pxl.Progress(1000, 1000, 1000)


@each_face
async def test_a_run_of_no_tasks_completes_once(rt):
    ended = []
    y = await rt.map(MODULE["add"], on_complete=ended.append)(1, ints(0))
    assert y.shape == (0,)
    assert [run.status for run in ended] == [Status.COMPLETED]


@each_face
async def test_a_cancelled_run_gets_no_final_callback(face, rt):
    m, gate = rt.map(MODULE["add"], batch_size=1, on_complete=fail, on_error=fail), Gate(ints(99))
    run = await m.execute(1, gate)
    await face.until(gate.reached)
    run.cancel()
    gate.open()
    with pytest.raises(pxl.Cancelled):
        await run.wait()


@each_face
async def test_callbacks_see_the_context_of_the_call(rt):
    request, seen = contextvars.ContextVar("request"), []
    request.set("mine")
    await rt.map(MODULE["add"], on_complete=lambda run: seen.append(request.get()))(1, ints(3))
    assert seen == ["mine"]


@pytest.mark.parametrize("callback", ["on_message", "on_progress"])
@each_face
async def test_an_exception_in_a_running_callback_fails_the_run(rt, callback):
    errors = []
    settings = {"on_message": id, "on_error": lambda run, error: errors.append(error)}
    m = rt.map(MODULE["tell"], batch_size=1, **settings | {callback: fail})
    run = await m.execute(np.ones(200_000, np.int32))
    with pytest.raises(Oops) as raised:
        await run.wait()
    assert (run.status, errors) == (Status.FAILED, [raised.value])
    assert run.progress.done < 200_000


@each_face
async def test_an_exception_in_a_final_callback_is_raised_at_closing(face, options):
    with pytest.raises(Oops):
        async with face.open(**options) as rt:
            run = await rt.map(MODULE["add"], on_complete=fail).execute(1, ints(3))
            y = await run.wait()
    assert run.status is Status.COMPLETED
    assert_array_equal(y, [1, 2, 3])


@each_face
async def test_a_callback_that_would_wait_for_itself_raises(face, rt):
    m, outcomes = rt.map(MODULE["add"], stream=rt.stream(capacity=1)), []

    async def on_progress(progress):
        m.on_progress = None
        one = np.int32(1)
        waits = (m.synchronize, lambda: m(1, one), lambda: m.execute(1, one))
        for wait in (*waits, lambda: m.submit(1, one)):
            with pytest.raises(RuntimeError, match="would wait"):
                await wait()
            outcomes.append("refused")

    async def on_complete(run):
        with pytest.raises(RuntimeError, match="would wait"):
            await run.wait()
        outcomes.append("refused")

    m.on_progress = on_progress
    await m(1, ints(3))
    m.on_complete = on_complete
    await m(1, ints(3))
    assert len(outcomes) == 5


@each_face
async def test_two_callbacks_that_would_wait_for_each_other_raise(face, rt):
    runs, gate, refused = [], Gate(ints(3)), []

    async def wait_for_other(run):
        try:
            await next(other for other in runs if other.id != run.id).wait()
        except RuntimeError:
            refused.append(run.id)

    for _ in range(2):
        runs.append(await rt.map(MODULE["add"], on_complete=wait_for_other).execute(1, gate))
    gate.open()
    await face.gather(*(run.wait for run in runs))
    assert len(refused) == 1


@under([Asyncio()])
async def test_a_task_that_a_callback_leaves_behind_may_wait_for_the_run(rt):
    tasks = []

    def on_complete(run):
        tasks.append(asyncio.create_task(run.wait()))

    m = rt.map(MODULE["add"], on_complete=on_complete)
    for _ in range(20):
        await m(1, ints(3))
    assert_array_equal(await asyncio.gather(*tasks), [[1, 2, 3]] * 20)


@each_face
async def test_a_chain_of_callbacks_is_waited_for_and_keeps_no_old_runs(rt):
    outputs, alive = [], []

    async def again(run):
        outputs.append(weakref.ref(run.outputs))
        if run.outputs[0] < 30:
            await m.execute(1, run.outputs)
        else:
            gc.collect()
            alive.extend(output for output in outputs if output() is not None)

    m = rt.map(MODULE["add"], on_complete=again)
    await m.execute(1, ints(3))
    await m.synchronize()
    assert len(outputs) == 30
    assert len(alive) < 10


@each_face
async def test_each_message_arrives_once_sorted_by_task_from_a_mailbox_that_grows(rt):
    got, counts = [], np.random.default_rng(0).integers(0, 40, 200, np.int32)
    m = rt.map(MODULE["tell"], batch_size=50, message_capacity=4, on_message=got.append)
    await m(counts, first_task=1000)
    assert [messages.name for messages in got] == ["said"] * 4
    got.sort(key=lambda messages: messages.tasks[0])
    assert_array_equal(np.concatenate([g.tasks for g in got]), np.repeat(ints(200) + 1000, counts))
    assert_array_equal(
        np.concatenate([g.values for g in got]), np.concatenate([ints(n) for n in counts])
    )


@each_face
async def test_a_burst_of_messages_after_a_long_silence_loses_none(rt):
    got, counts = [], np.zeros(6_000_000, np.int32)
    m = rt.map(MODULE["tell"], on_message=got.append)
    await m(counts)
    counts[-1_500_000:] = 1
    await m(counts)
    tasks = np.sort(np.concatenate([messages.tasks for messages in got]))
    assert_array_equal(tasks, np.flatnonzero(counts))


def test_a_burst_fits_the_memory_limit_where_a_batch_cannot_run_again():
    got, counts = [], np.zeros(8_000_000, np.int32)
    with pxl.sync.open_runtime(staged=True, memory_limit=64_000_000) as rt:
        m = rt.map(MODULE["tell"], on_message=lambda messages: got.append(len(messages)))
        with m.imap(iter([counts, counts + 1])) as results:
            assert list(results) == [None, None]
    assert sum(got) == len(counts)


@each_face
async def test_a_batch_that_changes_rows_runs_again_if_its_mailbox_is_full(rt):
    x, got = np.full(4, 2000, np.int32), []
    m = rt.map(MODULE["everything"], message_capacity=8, on_message=got.append)
    assert await m(x, hits := np.zeros(4, np.int32)) == 8000
    assert (sum(map(len, got)), hits.tolist()) == (8000, [1] * 4)
    assert await m(x, on_device := await rt.to_device(hits)) == 8000
    assert (sum(map(len, got)), (await on_device.get()).tolist()) == (16_000, [2] * 4)


@each_face
async def test_so_does_one_whose_output_is_its_input(rt):
    source = """task f(in int x, out int *y, message int said) {
        for (int i = 0; i < x; i++) pxl_emit(said, i);
        *y = x + 1;
    }"""
    got, x = [], np.full(4, 100, np.int32)
    m = rt.map(pxl.Module(source)["f"], message_capacity=8, on_message=got.append)
    await m(x, out=x)
    assert (sum(map(len, got)), x.tolist()) == (400, [101] * 4)
    await m(on_device := await rt.to_device(x), out=on_device)
    assert (sum(map(len, got)), (await on_device.get()).tolist()) == (804, [102] * 4)


@each_face
async def test_a_slow_on_message_pauses_its_run_and_no_other(face, rt):
    got, go = [], threading.Event()

    async def on_message(messages):
        got.extend(messages.tasks)
        await face.until(go)

    run = await rt.map(MODULE["tell"], batch_size=1, on_message=on_message).execute(
        np.ones(200, np.int32)
    )
    await face.until(lambda: got)
    await rt.map(MODULE["add"], batch_size=1)(1, ints(400))  # time enough to have finished
    assert run.progress.issued < 30 * len(rt.clusters)
    go.set()
    await run.wait()
    assert sorted(got) == list(range(200))


@each_face
async def test_a_function_with_a_channel_needs_an_on_message(rt):
    m = rt.map(MODULE["tell"])
    for call in (m, m.execute, m.submit):
        with pytest.raises(ValueError, match="on_message"):
            await call(np.int32(1))


@each_face
async def test_progress_bar_fills_a_bar_for_each_run(rt):
    screen = io.StringIO()
    m = rt.map(MODULE["add"], batch_size=100, on_progress=pxl.progress_bar(file=screen))
    await m(1, ints(500))
    await m(1, ints(700))
    first, second = (line.split("\r")[-1] for line in screen.getvalue().split("\n")[:2])
    assert "100%" in first and "500/500" in first
    assert "100%" in second and "700/700" in second
