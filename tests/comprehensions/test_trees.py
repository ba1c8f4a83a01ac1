"""What comprehensions get from being trees: tiles for each device, fusion, and saving as text."""

import json
import pickle
import zipfile

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pxl
from pxl.compiler.targets import Target
from pxl.functions import lowering

TEXT = """
def product(float(B,N,M) x, float(B,M,K) y) -> (z) { z(b,n,k) +=! x(b,n,m) * y(b,m,k) }
def layer(float(B,M) x, float(M,N) w) -> (y) { y(b,n) +=! x(b,m) * w(m,n) }
def norm(float(B,N) v) -> (n) { n(b) +=! v(b,i) * v(b,i) }
def bend(float(N) u) -> (v) { t(i) = u(i) * u(i); v(i) = t(i) + 1 }
def pick(float(B,N) row, int(B,K) at, int(B,K) by) -> (y) { y(b,k) = row(b,at(b,k)) + 6 / by(b,k) }
"""
MODULE = pxl.define(TEXT)
ADDED = """
def f(float(B,N,M) x, float(B,M,K) y, float(B,K,M) t) -> (z) {
    z(b,n,k) +=! x(b,n,m) * y(b,m,k)
    z(b,n,k) += x(b,n,m) * y(b,m,k)
    z(b,n,k) += x(b,n,m) * t(b,k,m)
    z(b,k,n) = z(b,k,n) + 1
}"""


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(
    "kind",
    [Target(), Target(cpu=True, simd=8), Target(cpu=True, simd=16), "wide"],
    ids=["gpu", "8 lanes", "16 lanes", "64-bit indices"],
)
@pytest.mark.parametrize(("n", "m", "k"), [(13, 17, 27), (67, 35, 3), (3, 2, 139)])
def test_every_schedule_gives_each_result_once(rt, monkeypatch, kind, n, m, k):
    deal = lowering.deal

    def deal_as_asked(task, variant, target):
        if kind == "wide":
            return deal(task, attrs.evolve(variant, wide=True), target)
        return deal(task, variant, kind)

    monkeypatch.setattr(lowering, "deal", deal_as_asked)
    function = pxl.define(f"{ADDED} # {kind}")["f"]  # which keeps the programs apart in the cache
    x, y = whole_numbers(3, n, m), whole_numbers(3, m, k)
    assert_array_equal(rt.map(function)(x, y, y.transpose(0, 2, 1).copy()), 3 * x @ y + 1)


def test_a_cpu_gets_explicit_vectors():
    x, y = whole_numbers(2, 26, 72), whole_numbers(2, 72, 26)
    assert "#define PXL_WIDTH 8" in MODULE["product"].source(x, y, target=Target(cpu=True, simd=8))


def test_a_chain_of_them_is_one_kernel(rt):
    x, w = whole_numbers(33, 20), whole_numbers(20, 43)
    chain = pxl.chain(MODULE["layer"].bind(w=w), MODULE["bend"], MODULE["norm"])
    assert chain.source(x).count("kernel void") == 1
    assert_allclose(rt.map(chain)(x), (((x @ w) ** 2 + 1) ** 2).sum(1), rtol=1e-5)


def test_a_narrow_input_is_widened_by_the_kernel(rt):
    x = whole_numbers(5, 40).astype(np.int8)
    assert "global const char *" in [argument.type for argument in MODULE["norm"].arguments(x)]
    assert_array_equal(rt.map(MODULE["norm"])(x), (x**2).sum(1))


def test_a_code_has_the_faults_of_all_members(rt):
    at, by = np.zeros((4, 70), np.int32), np.ones((4, 70), np.int32)
    at[[1, 3], 5], by[[2, 3], 6] = 9, 0
    with pytest.raises(pxl.TaskError) as caught:
        rt.map(MODULE["pick"])(whole_numbers(4, 9), at, by)
    errors = caught.value.kernel_errors
    assert (errors.tasks.tolist(), errors.codes.tolist()) == ([1, 2, 3], [1, 2, 3])


@pytest.mark.parametrize(
    ("value", "is_independent"),
    [("x(b,n)", True), ("x(b,n) + N", True), ("x(b,n) + b", False), ("x(b,n) / B", False)],
)
def test_rows_are_independent_unless_they_see_the_batch(value, is_independent):
    function = pxl.define(f"def f(float(B,N) x) -> (y) {{ y(b) +=! {value} }}")["f"]
    assert function.recipe.has_independent_rows(()) == is_independent


def test_the_text_is_what_is_pickled_and_saved(tmp_path):
    assert pickle.loads(pickle.dumps(MODULE["norm"])).recipe.digest == MODULE["norm"].recipe.digest
    MODULE.save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as file:
        manifest = json.loads(file.read("module.json"))
    assert (manifest["version"], manifest["codes"]) == (
        2,
        [{"kind": "comprehension", "text": TEXT}],
    )
    assert pxl.Module.load(tmp_path / "saved")["norm"].recipe.digest == MODULE["norm"].recipe.digest


@pytest.mark.parametrize(
    ("change", "message"),
    [({"kind": "other"}, "damaged"), ({"text": 1}, "damaged"), ({"text": "def"}, "ends early")],
)
def test_a_damaged_entry_gets_a_clear_error(tmp_path, change, message):
    MODULE.save(tmp_path / "saved")
    with zipfile.ZipFile(tmp_path / "saved") as file:
        manifest = json.loads(file.read("module.json"))
    manifest["codes"][0] |= change
    with zipfile.ZipFile(tmp_path / "odd", "w") as file:
        file.writestr("module.json", json.dumps(manifest))
    with pytest.raises(pxl.BuildError, match=message):
        pxl.Module.load(tmp_path / "odd")
