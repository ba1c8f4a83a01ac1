"""Python tasks in other processes: pickled, and in saved modules."""

import collections
import dataclasses
import enum
import functools
import json
import math
import pickle
import subprocess
import sys
import threading
import types
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pxl

X = np.linspace(0.5, 6, 12, dtype=np.float32).reshape(3, 4)
SCALE = pxl.Module("task scale(in float v, float k, out float *y) { *y = k * v; }")["scale"]


@pxl.task
def shift(x, by=1):
    return x + by


def copied(function):
    return pickle.loads(pickle.dumps(function))


@pytest.fixture(params=["pickled", "saved"])
def sent(request, tmp_path):
    def through_a_file(function):
        pxl.Module.from_functions([function]).save(tmp_path / "sent.pxl")
        return pxl.Module.load(tmp_path / "sent.pxl")[function.name]

    return copied if request.param == "pickled" else through_a_file


def test_an_importable_task_goes_by_reference():
    assert copied(shift) is shift and b"return" not in pickle.dumps(shift)
    assert copied(pxl.chain(shift.bind(by=2), SCALE)).functions[0].inner is shift


class Mode(enum.Enum):
    UP, DOWN = 1, 2


@dataclasses.dataclass
class Model:
    gain: float
    lock: object = dataclasses.field(default_factory=threading.Lock)

    @property
    def twice(self):
        return 2 * self.gain

    def apply(self, x):
        return self.twice * x


def test_every_kind_of_value_arrives(sent):
    table, kind, limit = np.float32([1, 2, 3, 4]), np.dtype("f4"), float("inf")
    options = {"a": (1, [2.5, 1j]), 3: np.int16(7), "mode": "up", "part": slice(1, None)}
    point = collections.namedtuple("Point", "x y")(1, 2)
    model, mode, tanh, module = Model(1.5), Mode.UP, math.tanh, types.ModuleType("mine")
    module.inner, module.unused = types.SimpleNamespace(step=3), threading.Lock()

    def add(x, y=table, *, z=0.25):
        return x + y + z

    def through(thing):
        return thing.gain

    more = functools.partial(add, z=4)

    @pxl.task("(n)->(n)")
    def busy(x):
        y = add(x) + more(x) + options["a"][1][0] + options[3] + options["a"][1][1].imag
        y = y + x[options["part"]].sum() + point.y + module.inner.step + tanh(x[0])
        if mode == Mode.UP and options["mode"] in ("up", "on") and x[0] < limit:
            y = y + model.apply(x) + through(model) + mode.value
        return (y + shift(x)).astype(kind)

    twin = sent(busy)
    assert twin is not busy and twin.source(X) == busy.source(X)
    assert_allclose(twin(X), [busy.py_func(row) for row in X], rtol=1e-5)
    assert sent(twin).source(X) == busy.source(X)


def test_lambdas_options_and_totals_arrive(sent):
    first, second = pxl.task(lambda x: x + 1), pxl.task(otypes="d")(lambda x: x * 3)
    assert sent(first).py_func(2) == 3 and sent(second).py_func(2) == 6
    assert sent(second).infer(X)["lambda_result"].dtype == np.float64

    @pxl.task(counts=pxl.Sum(np.int64, 3), seen=pxl.Channel([("a", "i4"), ("b", "f4")]))
    def tally(group, counts, seen):
        counts[group] += 1

    assert sent(tally).declaration.extras == tally.declaration.extras


def test_a_bound_function_arrives(sent):
    @pxl.task
    def apply(x, f):
        return f(x)

    assert_array_equal(pxl.sync.map(sent(apply.bind(f=lambda v: v * 2)))(X), X * 2)


def test_a_snapshot_has_the_values_of_its_moment(sent):
    gain = 2
    scaled = pxl.task(lambda x: gain * x)
    early, gain = sent(scaled), 3
    assert (early.py_func(1), sent(scaled).py_func(1)) == (2, 3)


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (threading.Lock(), "it is a lock"),
        (np.random.default_rng(0).random, "cannot be imported by name"),
        (np.array([None]), "Python objects"),
        (np.ma.masked_array([1.0]), "masked"),
        (collections.UserList([1]), "it is a UserList"),
        (eval("lambda x: x"), "source of '<lambda>' cannot be found"),
    ],
)
def test_what_cannot_be_carried_is_named(sent, value, why):
    with pytest.raises(TypeError, match=f"'value', which '<lambda>' uses, cannot be .*{why}"):
        sent(pxl.task(lambda x: x + value))


def test_a_list_that_contains_itself_is_named():
    loop = []
    loop.append(loop)
    with pytest.raises(TypeError, match=r"'loop'.* contains itself"):
        pickle.dumps(pxl.task(lambda x: x + loop[0]))


def test_a_typed_function_pickles():
    typed, _ = pxl.task(lambda x: x + pxl.task_index()).for_call((X[0],), {})
    twin = copied(typed)
    assert twin.recipe.digest == typed.recipe.digest
    assert twin.recipe.stages[0].definition.sees_its_number
    assert_array_equal(pxl.sync.map(twin)(X[0]), X[0] + np.arange(4))


def test_a_task_that_comes_twice_is_compiled_once():
    data = pickle.dumps(pxl.task(lambda x: x - 7))
    assert pickle.loads(data) is pickle.loads(data)


SENDER = """
import multiprocessing, pickle
import numpy as np, pxl, mine

def noisy(thing):
    print("ran")
    return thing

class TooLarge(ValueError):
    pass

@pxl.task
@noisy
def scaled(x: noisy(float), by=noisy(2)):
    if x > 100:
        raise TooLarge("over 100")
    return mine.helper(x) * by

@pxl.task
def wrong(x):
    return {x: 1}

if __name__ == "__main__":
    pxl.Module.from_functions([scaled, wrong]).save("tasks.pxl")
    with open("tasks.pickle", "wb") as file:
        pickle.dump({"scaled": pxl.sync.map(scaled), "wrong": wrong}, file)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(scaled, ([1.0],)).tolist() == [22]
"""


def test_a_script_sends_tasks_to_processes_that_never_see_its_source(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("STEP = 10\ndef helper(x):\n    return x + STEP\n")
    (script := tmp_path / "sender.py").write_text(SENDER)
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (tmp_path / "mine.py").unlink()
    script.write_text("something = 'else'\n" * 40)
    pickled = pickle.loads((tmp_path / "tasks.pickle").read_bytes())
    for tasks in (pickled, pxl.Module.load(tmp_path / "tasks.pxl")):
        assert tasks["scaled"](np.float32([1, 2])).tolist() == [22, 24]
        with pytest.raises(pxl.TaskError, match=r"TooLarge: over 100") as failure:
            tasks["scaled"](np.float32([1, 200]))
        assert "sender.py:16" in str(failure.value)
        with pytest.raises(pxl.BuildError, match=r"sender.py:21: .*\n +return \{x: 1\}"):
            tasks["wrong"](X)
    assert capsys.readouterr().out == "" and "mine" not in sys.modules


@pytest.fixture
def saved(tmp_path):
    functions = [shift, SCALE, pxl.chain(shift, SCALE.bind(k=2)), shift.bind(by=X[0, 0])]
    pxl.Module.from_functions(functions).save(path := tmp_path / "tasks.pxl")
    return path


def test_what_is_loaded_is_still_generic(saved):
    module = pxl.Module.load(saved)
    assert list(module) == ["shift", "scale", "shift_scale", "shift_2"]
    for x in (X, X.astype("i2")):
        assert_array_equal(module["shift"](x), x + 1, strict=True)
    assert_array_equal(pxl.sync.map(module["shift_scale"])(X, 2), 2 * (X + 2))
    assert_array_equal(pxl.sync.map(module["shift_2"])(X), X + 0.5)
    with zipfile.ZipFile(saved) as file:
        assert json.loads(file.read("module.json"))["version"] == 2
        assert all(n.endswith((".json", ".npy")) or "binaries" in n for n in file.namelist())


def test_a_task_is_saved_with_its_binaries(rt, tmp_path):
    task = pxl.task(lambda x: x * 5)
    rt.map(task)(X)
    pxl.Module.from_functions([task]).save(tmp_path / "built.pxl")
    assert pxl.Module.load(tmp_path / "built.pxl")["lambda"].binaries.keys() == task.binaries.keys()
    assert task.binaries


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"table"', '"stable"'),
        ("return x", "return ) x"),
        ('["entry", 1]', '["entry", 0]'),
        ('["typed", 0]', '["typed", 9]'),
        ('["typed", 0]', "7"),
        ('["tuple", 1]', '["tuple", ["library", "this", ""]]'),
        ('"signature": null', '"signature": "(n"'),
    ],
)
def test_a_damaged_snapshot_is_a_build_error(saved, old, new):
    with zipfile.ZipFile(saved) as file:
        members = {name: file.read(name) for name in file.namelist()}
    assert old.encode() in members["python.json"]
    members["python.json"] = members["python.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(saved, "w") as file:
        for name, data in members.items():
            file.writestr(name, data)
    with pytest.raises(pxl.BuildError, match="damaged"):
        pxl.Module.load(saved)


def test_modules_of_c_need_no_python_front_end(program, tmp_path):
    program(f"""
        import sys
        pxl.Module("task f(out int *y) {{ *y = 1; }}").save({str(tmp_path / "c.pxl")!r})
        pxl.Module.load({str(tmp_path / "c.pxl")!r})
        assert not {{"trio", "pyopencl", "pxl.compiler.frontends.python"}} & sys.modules.keys()
    """)
