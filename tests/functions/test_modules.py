"""Includes, defines, types, libraries, pickles, saved modules and caches."""

import os
import pickle
import subprocess
import sys
import threading
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pxl

VERSION_1 = Path(__file__).parents[1] / "data" / "version-1.pxl"
GENERATED_1 = VERSION_1.with_name("version-1-generated.pxl")
VALUE = "task value(out int *y) { *y = VALUE; }"
PAIR = np.dtype([("key", "i2"), ("weight", "f8")])


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def value(rt, module):
    return rt.map(module["value"])(tasks=())


def unseen():
    """Source that no cache has met."""
    return f"#define VALUE 7 /* {uuid.uuid4()} */\n{VALUE}"


def size_in(source, **options):
    """The value of the macro N, as a header sees it."""
    module = pxl.Module(f"{source}\ntask f(out int y[N]) {{}}", **options)
    return module["f"].infer(tasks=())["y"].shape[0]


# Includes, defines and types


def test_headers_are_found_beside_their_includer_and_then_in_order(tmp_path):
    write(
        tmp_path,
        {
            "first dir/deep/a.h": '#include "b.h"\n#include <c.h>\n#define N B * C',
            "first dir/deep/b.h": "#define B 2",
            "first dir/b.h": "#define B 3",
            "first dir/c.h": "#define C 5",
            "second/c.h": "#define C 7",
        },
    )
    first, second, source = tmp_path / "first dir", tmp_path / "second", '#include "deep/a.h"'
    assert size_in(source, include_dirs=[first, second]) == 10
    assert size_in(source, include_dirs=second, options=["-I", str(first)]) == 14
    assert size_in(source, options=f'-I"{first}"') == 10


def test_guards_and_pragma_once(tmp_path):
    write(
        tmp_path,
        {
            "once.h": "#pragma once\ntask a() {}",
            "guarded.h": "#ifndef G\n#define G\ntask b() {}\n#endif",
        },
    )
    source = '#include "once.h"\n#include "guarded.h"\n' * 2
    assert list(pxl.Module(source, include_dirs=[tmp_path])) == ["a", "b"]


def test_a_missing_header_matters_only_if_its_branch_is_taken():
    source = '#ifdef HOST\n#include "absent.h"\n#endif'
    assert not pxl.Module(source)
    with pytest.raises(pxl.BuildError, match=r":2: cannot find the header 'absent\.h'"):
        pxl.Module(source, defines={"HOST": None})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.h": '#include "1.h"', "1.h": '#include "0.h"'}, "cycle: 0.h -> 1.h -> 0.h"),
        ({f"{i}.h": f'#include "{i + 1}.h"' for i in range(40)}, "more than 32 deep"),
        ({f"{i}.h": f'#include "{i + 1}.h"\n' * 9 for i in range(30)}, "over 4 MiB"),
    ],
)
def test_runaway_includes_are_refused(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(pxl.BuildError, match=message):
        pxl.Module('#include "0.h"', include_dirs=[tmp_path])


def test_defines():
    assert size_in("", defines={"N": np.int8(3)}) == 3
    assert size_in("", options="-DA=2 -D B -DN=A+B") == 3
    assert size_in("", options=["-D A=2 -D N=A"]) == 2
    assert size_in("#if ON\n#define N 1\n#endif", defines={"ON": np.True_}) == 1
    for defines in ({"a b": 1}, {"N": "1\n#error"}):
        with pytest.raises(ValueError, match=r"cannot name|one line"):
            pxl.Module("", defines=defines)


def test_build_options_reach_the_driver(rt):
    source = (
        f"#ifdef __FAST_RELAXED_MATH__\n#define VALUE 1\n#else\n#define VALUE 0\n#endif\n{VALUE}"
    )
    assert value(rt, pxl.Module(source)) == 0
    assert value(rt, pxl.Module(source, options="-cl-fast-relaxed-math")) == 1


def test_types_name_scalars_and_nested_records(rt):
    outer = np.dtype([("flag", "u1"), ("pairs", PAIR, 2), ("z", "c8")])
    module = pxl.Module(
        "task f(in Outer o, out real *y) { Pair p = o.pairs[1]; *y = p.key * p.weight + o.z.y; }",
        types={"Outer": outer, "Pair": PAIR, "real": np.float64},
    )
    y = rt.map(module["f"])(np.array([(1, [(0, 0), (3, 0.5)], 2j)], outer))
    assert (y.dtype, y.tolist()) == (np.float64, [3.5])


@pytest.mark.parametrize(
    "struct",
    ["{ short key; long weight; }", "__attribute__((packed)) { short key; double weight; }"],
)
def test_a_struct_that_differs_from_its_dtype_does_not_build(rt, struct):
    module = pxl.Module(f"typedef struct {struct} P; task f(in P p) {{}}", types={"P": PAIR})
    with pytest.raises(pxl.BuildError, match="P on the device differs from"):
        rt.map(module["f"])(np.zeros(1, PAIR))


@pytest.mark.parametrize(
    "types", [{"float": "f8"}, {"a b": "f4"}, {"T": "O"}, {"T": [("a;", "f4")]}, {"T": "3f4"}]
)
def test_types_that_c_cannot_have_are_refused(types):
    with pytest.raises((TypeError, ValueError), match=r"OpenCL C|types="):
        pxl.Module("", types=types)


def test_a_missing_function_lists_those_that_exist():
    with pytest.raises(KeyError, match="has: a, b"):
        pxl.Module("task a() {} kernel void b() {}")["c"]


# Libraries


def test_a_library_reads_each_file_once_at_first_use(tmp_path):
    files = {"filters.cl": "", "image/edges.cl": '#include "e.h"', "extra/e.h": "task sobel() {}"}
    write(tmp_path, files | {"broken.cl": "task", ".hidden/copy.cl": ""})
    library = pxl.Library(tmp_path, include_dirs=str(tmp_path / "extra"))
    write(tmp_path, {"filters.cl": "task blur() {}"})
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(library.__getitem__, ["filters.blur"] * 8))) == 1
    library.add("mine", "task f() {}")
    assert list(library) == ["broken", "filters", "image.edges", "mine"]
    assert all(name in library for name in ("filters", "image.edges.sobel", "mine.f"))
    assert not any(name in library for name in ("filters.sobel", "image", ""))
    with pytest.raises(KeyError, match="has: broken, filters"):
        library["other.f"]
    with pytest.raises(ValueError, match="two modules are called 'filters'"):
        library.add("filters", "")
    with pytest.raises(ValueError, match="two modules are called"):
        pxl.Library(tmp_path, tmp_path)


# Pickles and saved modules


def test_a_pickle_carries_its_headers(rt, tmp_path):
    write(tmp_path, {"v.h": "#define VALUE 7"})
    module = pxl.Module(f'#include "v.h"\n{VALUE}', include_dirs=[tmp_path])
    value(rt, module)
    pickles = pickle.dumps(module), pickle.dumps(module["value"])
    (tmp_path / "v.h").unlink()
    assert value(rt, pickle.loads(pickles[0])) == 7
    assert rt.map(pickle.loads(pickles[1]))(tasks=()) == 7


def test_a_saved_module_brings_its_binaries(driver, tmp_path, monkeypatch):
    module = pxl.Module(unseen())
    with pxl.sync.open_runtime(device=driver) as rt:
        value(rt, module)
    module.save(tmp_path / "saved")
    monkeypatch.setenv("PXL_CACHE_DIR", str(tmp_path / "empty"))
    with pxl.sync.open_runtime(device=driver) as rt:
        assert (value(rt, pxl.Module.load(tmp_path / "saved")), rt.stats().builds) == (7, 0)


def test_version_1_still_loads_and_survives_another_save(rt, tmp_path):
    pxl.Module.load(VERSION_1).save(tmp_path / "again")
    for path in (VERSION_1, tmp_path / "again"):
        m = rt.map(pxl.Module.load(path)["weigh_dot"])
        assert m([[(2, 0.5), (3, 2.0)]]).tolist() == [0.25 * (1 * 10 + 6 * 100)]


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_version_1_keeps_its_generated_code(rt, tmp_path, is_saved_again):
    """That format has comprehensions and transforms as the C that was made of them."""
    module = pxl.Module.load(GENERATED_1)
    if is_saved_again:
        module.save(tmp_path / "again")
        module = pxl.Module.load(tmp_path / "again")
    rng = np.random.default_rng(0)
    a, b, x, w = (rng.random(s, np.float32) for s in [(3, 14, 5), (3, 5, 37), (9, 64), 64])
    ids, shares = rng.integers(9, size=(4, 7), dtype=np.int32), x**2 / (x**2).sum(1)[:, None]
    cases = {
        "matmul": ((a, b), a @ b),
        "dot": ((x, w), x @ w),
        "gather": ((x, ids), x[ids].sum(1)),
        "total": ((x,), x.sum()),
        "rfft64": ((x, w), abs(np.fft.rfft(x * w)) ** 2),
        "share": ((x**2,), shares),
        "square_share_dot": ((x,), shares @ np.arange(64)),
    }
    assert list(module) == list(cases)
    for name, (inputs, expected) in cases.items():
        got = rt.map(module[name])(*inputs)
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, err_msg=name)
    ids[2, 3] = 9
    with pytest.raises(pxl.TaskError) as caught:
        rt.map(module["gather"])(x, ids)
    errors = caught.value.kernel_errors
    assert (errors.tasks.tolist(), errors.codes.tolist()) == ([2], [1])


def test_bound_values_are_copied_and_saved_exactly(rt, tmp_path):
    source = """typedef float3 point;
        task f(Pair p, point at, whole ulong w[N], out ulong *y)
        { *y = w[0] + p.key + (int)at.z; }"""
    w = [2**63 + 1, 1]
    bound = pxl.Module(source, types={"Pair": PAIR})["f"].bind(p=(2, 0.5), at=(0, 0, 4), w=w)
    w[0] = 0
    pxl.Module.from_functions([bound]).save(tmp_path / "saved")
    assert int(rt.map(pxl.Module.load(tmp_path / "saved")["f"])(tasks=())) == 2**63 + 7


def test_a_truncated_file_gets_a_clear_error(tmp_path):
    data = VERSION_1.read_bytes()
    for length in range(0, len(data), 97):
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(pxl.BuildError, match="truncated or damaged"):
            pxl.Module.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        ("module.json", b'"version": 1', b'"version": 3', "upgrade pxl"),
        ("module.json", b'"name": "dot"', b'"name": "absent"', "damaged"),
        ("module.json", b'"lift": 1', b'"lift": -1', "damaged"),
        ("module.json", b'"name": "weigh_dot"', b'"name": []', "damaged"),
        ("constants/0/0.npy", b"}", b"(", "damaged"),
        ("constants/0/0.npy", b"'<f8'", b"'|O' ", "damaged"),
    ],
)
def test_a_newer_or_damaged_file_gets_a_clear_error(tmp_path, member, old, new, message):
    with zipfile.ZipFile(VERSION_1) as source, zipfile.ZipFile(tmp_path / "odd", "w") as changed:
        for name in source.namelist():
            data = source.read(name)
            changed.writestr(name, data.replace(old, new) if name == member else data)
    with pytest.raises(pxl.BuildError, match=message):
        pxl.Module.load(tmp_path / "odd")


# Caches


def test_an_edited_nested_header_is_never_stale(rt, tmp_path):
    write(tmp_path, {"main.cl": f'#include "outer.h"\n{VALUE}', "outer.h": '#include "inner.h"'})
    for number in (1, 2):
        write(tmp_path, {"inner.h": f"#define VALUE {number}"})
        os.utime(tmp_path / "inner.h", (0, 0))
        assert value(rt, pxl.Module.from_file(tmp_path / "main.cl")) == number


def test_many_threads_cause_one_build(rt):
    source, together, before = unseen(), threading.Barrier(8), rt.stats().builds

    def ask(_):
        module = pxl.Module(source)
        together.wait()
        return value(rt, module)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == [7] * 8
    assert rt.stats().builds == before + 1


def builds_in_a_new_runtime(driver, source):
    with pxl.sync.open_runtime(device=driver) as rt:
        assert value(rt, pxl.Module(source)) == 7
        return rt.stats().builds


def test_a_damaged_or_unusable_cache_only_costs_time(driver, tmp_path, monkeypatch):
    source, programs = unseen(), tmp_path / "programs"
    monkeypatch.setenv("PXL_CACHE_DIR", str(tmp_path))
    assert builds_in_a_new_runtime(driver, source) == 1
    for entry in programs.glob("*"):  # there is none if the driver has a cache of its own
        assert builds_in_a_new_runtime(driver, source) == 0
        entry.write_bytes(entry.read_bytes()[:200])
        assert builds_in_a_new_runtime(driver, source) == 1
        programs.chmod(0o777)  # anyone could have put code there
        assert builds_in_a_new_runtime(driver, source) == 1
    (tmp_path / "a file").touch()
    monkeypatch.setenv("PXL_CACHE_DIR", str(tmp_path / "a file"))
    assert builds_in_a_new_runtime(driver, source) == 1


def test_processes_build_at_once(tmp_path):
    script = (
        f"import pxl; m = pxl.sync.map(pxl.Module({unseen()!r})['value']); "
        "print(flush=True); input(); print(m(tasks=()))"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PXL_CACHE_DIR": str(tmp_path / "new")}
    command = [sys.executable, "-c", script]
    children = [subprocess.Popen(command, env=environment, **options) for _ in range(8)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert [child.communicate()[0] for child in children] == ["7\n"] * 8
    assert not list(tmp_path.rglob("*.partial*"))
