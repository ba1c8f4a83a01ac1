"""Headers, the rules for teams, error messages, inference and limits."""

import pickle
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl
from pxl.compiler.extents import Extent

f32 = np.float32


def spec(*shape, dtype=f32):
    return pxl.ArraySpec(shape, np.dtype(dtype))


def only(source, **options):
    (function,) = pxl.Module(source, **options).functions
    return function


# Headers


@pytest.mark.parametrize(
    "header",
    [
        "task f(in float x[H][W], in float e, out float y[N/2+1], out int *label)",
        "team task f(in uchar line[n], inout float2 z[N], inout long *count, float eps)",
        "task f(whole float4 w[k][D], sum ulong counts[B], sum double *total, message float hit)",
        "task f(in float x[N], out float y[min(N,8)][N>1?N-1:1])",
        "task f()",
    ],
)
def test_a_signature_prints_as_its_header(header):
    function = only(header + " {}")
    assert str(function.signature) == header
    assert pickle.loads(pickle.dumps(function)).signature == function.signature


@pytest.mark.parametrize(
    ("spelled", "dtype"),
    [
        ("unsigned char", "u1"),
        ("signed char", "i1"),
        ("unsigned", "u4"),
        ("unsigned long int", "u8"),
        ("short int", "i2"),
        ("const global float", "f4"),
        ("double2", "c16"),
        ("ALIAS", "f8"),
        ("again", "f8"),
    ],
)
def test_types_are_read_through_macros_and_typedefs(spelled, dtype):
    function = only(
        f"typedef double real;\n#define ALIAS real\ntypedef ALIAS again;task f(in {spelled} x) {{}}"
    )
    assert function.signature.parameters[0].element.dtype == dtype


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("task f(float x[N]) {}", "needs a role"),
        ("task f(out float y) {}", r"write 'out float \*y'"),
        ("task f(in float *x) {}", "write 'in float x' or give its extents"),
        ("task f(in float x[]) {}", "needs an extent"),
        ("task f(in float x[1.5]) {}", "not an integer expression"),
        ("task f(in float x[N][m]) {}", "write 'M'"),
        ("task f(sum int s[n]) {}", "write 'N'"),
        ("task f(sum float4 *s) {}", "scalar type"),
        ("task f(message int m[2]) {}", "one value"),
        ("task f(in quad x) {}", "'quad', which pxl does not know"),
        ("task f(in float x, in int x) {}", "names two things"),
        ("task f(in float x[n], int n) {}", "names two things"),
        ("task f(int tasks) {}", "reserved"),
        ("task f(int pxl_row) {}", "reserved"),
        ("task f(in float x,) {}", "empty parameter"),
        ("task f(x) {}", "expected a parameter"),
        ("task void f() {}", "no return type"),
        ("task f(in float x);", "a body in braces"),
        ("task f() {} task f() {}", "already defined at mine.cl:3"),
        ("task f() { ( }", "unexpected '}'"),
        ("task f() {", "never closed"),
        ("#endif", "without #if"),
        ("#if 1", "no #endif"),
        ("enum { K = 4 }; task f(in float x[K]) {}", "use '#define K'"),
        ("constant int K = 4; task f(in float x[K]) {}", "use '#define K'"),
        ("void helper() { pxl_fail(1); }", "belongs in a task's body"),
        ("task f() { pxl_fail(); }", "takes 1 argument"),
        ("task f(sum int *s) { *s += 1; }", "only be given to pxl_add"),
        ("task f(sum int *s, sum int *t) { pxl_add(1 ? s : t, 1); }", "pxl_add of its own"),
        ("task f(message int m) { pxl_add(m, 1); }", "goes with pxl_emit"),
        ("task f(out int *y) { pxl_emit(y, 1); }", "goes with pxl_emit"),
        ("task f(out int *y) { *y = get_global_id(0); }", "use pxl_task"),
        ("task f(out int y[N]) { pxl_each(i, N) y[i] = 0; }", "write 'team task'"),
        ("task f(out int *y) { *y = pxl_sum(1); }", "write 'team task'"),
    ],
)
def test_a_mistake_is_reported_at_its_line(source, message):
    with pytest.raises(pxl.BuildError, match=f"^mine.cl:3: .*{message}"):
        pxl.Module(f"/* one\n two */\n{source}", name="mine.cl")


# Teams

TEAM = """
#define SET(place, value) (place) = (value)
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define CLEAR y[0] = 0
#define LEAVE return
#define BAIL LEAVE
#define STOP break
#define SEARCH(k) for (k = 0; k < 3; k++) if (k) break
#define TIMES(k, n) for (int k = 0; k < n; k++)
#define COUNT pxl_add(s, 1)
#define BUMP (*s)++
void fill(global float *to) { *to = 1; }
float peek(global const float *from) { return *from; }
team task f(in float x[N], out float y[N], inout int *z, out uchar b[N], sum int *s, message int m)
{ pxl_scratch(float, tile, N); %s }
"""
EVERY_MEMBER = "every member would .* put it in pxl_once or pxl_each"
ONE_MEMBER = "would take only one member out of"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[0] = 1;", EVERY_MEMBER),
        ("*z += 1;", EVERY_MEMBER),
        ("++*z;", EVERY_MEMBER),
        ("(*z)--;", EVERY_MEMBER),
        ("if (N) {} else (y[0]) = 1;", EVERY_MEMBER),
        ("*(y + 1) = 1;", EVERY_MEMBER),
        ("(y + 1)[0] += 1;", EVERY_MEMBER),
        ("*(global int *)y += 1;", EVERY_MEMBER),
        ("((global float2 *)y)[0] += 1;", EVERY_MEMBER),
        ("global float *p = y + 1; p[0] = 1;", EVERY_MEMBER),
        ("tile[0] = 1;", EVERY_MEMBER),
        ("fill(y);", EVERY_MEMBER),
        ("sincos(x[0], &y[0]);", EVERY_MEMBER),
        ("atomic_inc(z);", EVERY_MEMBER),
        ("SET(y[0], 1);", EVERY_MEMBER),
        ("CLEAR;", EVERY_MEMBER),
        ("pxl_each(i, N) y[i] = 0; y[0] = 1;", EVERY_MEMBER),
        ("pxl_add(s, 1);", EVERY_MEMBER),
        ("pxl_emit(m, 1);", EVERY_MEMBER),
        ("pxl_each(i, N) return;", ONE_MEMBER),
        ("pxl_once { goto end; } end: ;", ONE_MEMBER),
        ("pxl_each(i, N) if (x[i]) break;", ONE_MEMBER),
        ("pxl_each(i, N) { for (;;) break; break; }", ONE_MEMBER),
        ("pxl_each(i, N) for (;;) BAIL;", ONE_MEMBER),
        ("pxl_each(i, N) STOP;", ONE_MEMBER),
        ("pxl_each(i, N) y[i] = pxl_sum(x[i]);", "pxl_sum cannot be inside pxl_each"),
        ("pxl_once pxl_each(i, N) y[i] = 0;", "pxl_each cannot be inside pxl_once"),
        ("pxl_each(i, N) if (i) ; else pxl_once ;", "pxl_once cannot be inside pxl_each"),
        ("pxl_each(i, N) i += 2;", "belongs to pxl_each"),
        ("pxl_each(i, *z) *z = 0;", "put the count in a variable"),
        ("pxl_each(int i, N) ;", "declares its index"),
        ("pxl_each(i, N) ; pxl_scratch(int, late, 4);", "top of the body"),
        ("pxl_scratch(int, more, n);", "must be compiled in"),
        ("pxl_scratch(int, x, 4);", "needs a new name"),
        ("pxl_each(i, N) pxl_add(&b[0], 1);", "32 or 64 bits"),
        ("COUNT;", EVERY_MEMBER),
        ("pxl_once BUMP;", "only be given to pxl_add"),
        ("barrier(CLK_LOCAL_MEM_FENCE);", "the team forms"),
        ("pxl_once", "expected a statement"),
    ],
)
def test_what_would_depend_on_the_teams_size_is_refused(body, message):
    with pytest.raises(pxl.BuildError, match=f"^<source>:1[45]: .*{message}"):
        pxl.Module(TEAM % body)


@pytest.mark.parametrize(
    "body",
    [
        "float first = y[0] * *z, v = peek(y) + vload2(0, y).x + LARGER(y[0], 1);",
        "int k = 0; if (y[0]) ++k; k = abs(k & *z);",
        "float v = pxl_sum(*(y + 1)) + fabs(*y); SET(v, y[0]);",
        "pxl_once COUNT;",
        "global float *p = y + 1; pxl_each(i, N - 1) p[i] = 1;",
        "pxl_each(i, N) { for (;;) break; do { break; } while (1); switch (i) { case 0: break; } }",
        "pxl_each(i, N) { int k; SEARCH(k); TIMES(j, 3) { break; } if (i) continue; }",
        "for (;;) { pxl_each(i, N) y[i] = 0; break; } if (N) return;",
        "pxl_each(i, N) if (i) y[i] = 0; else if (N) y[i] = 1; else { fill(y); }",
        "struct { int y, i; } r; r.y = 1; pxl_each(i, N) r.i = i;",
    ],
)
def test_what_would_not_is_accepted(body):
    assert "f" in pxl.Module(TEAM % body)


def test_a_sum_is_found_however_its_address_is_written(rt):
    f = only("task f(in int k, sum long bins[B]) { pxl_add(k + bins, 1); }")
    assert "pxl_atomic_add((&bins[" in f.source(spec(9), extents={"B": 4})
    keys = np.arange(100_000, dtype=np.int32) % 4
    assert_array_equal(rt.map(f, extents={"B": 4})(keys), [25_000] * 4)


def test_a_block_that_is_skipped_does_not_stand_for_a_barrier(rt):
    f = only("""team task f(inout int x[N], int both) {
        const int first = x[0];
        if (both) pxl_each(i, N) x[i] += 1;
        pxl_each(i, N) x[i] -= first;
    }""")
    x = np.arange(5, 5 + 3 * 128, dtype=np.int32).reshape(3, 128)
    rt.map(f, team_size=64)(x, 0)
    assert_array_equal(x, np.tile(np.arange(128), (3, 1)))


# Text

CLEAN = "task twice(in float x[N], out float y[N]) { for (int i = 0; i < N; i++) y[i] = 2 * x[i]; }"
AWKWARD = """// größe: task no(in float x) {
/* task nor(in float x) { "
*/ constant char text[] = "task neither(in float x) { \\" }";
constant char brace = '{';
#define LONG_ONE task \\
    never(in float x) {
#if 0
task dead(in what x) { isn't
#endif
task
    twice /* ( */ (
        in float x[N],  // 入力, )
        out float y[ N ]
    )
{
    for (int task = 0; task < N; task++) y[task] = 2 * x[task];
} // no newline"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("latin-1", "\n")]
)
def test_an_awkward_file_is_the_same_as_a_clean_one(rt, tmp_path, encoding, newline):
    path = tmp_path / 'ünï "#1?".cl'
    path.write_bytes(AWKWARD.replace("\n", newline).encode(encoding, "replace"))
    (twice,) = pxl.Module.from_file(path).functions
    assert twice.signature == only(CLEAN).signature
    if encoding == "utf-8-sig":
        assert_array_equal(rt.map(twice)([[1, 2]]), [[2, 4]])


def test_utf_16_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "wide.cl").write_text(CLEAN, "utf-16")
    with pytest.raises(pxl.BuildError, match="save it as UTF-8"):
        pxl.Module.from_file(tmp_path / "wide.cl")


def test_a_macro_means_what_it_meant_at_that_place(rt):
    template = "task NAME(in T x[N], out T *y) { *y = x[N - 1]; }\n#undef N\n#undef T\n#undef NAME"
    module = pxl.Module(
        f"#define NAME small\n#define N 2\n#define T int\n{template}\n"
        f"#define NAME large\n#define N 3\n#define T float\n{template}\n"
        "task any(in int x[N]) {}"
    )
    shapes = [str(f.signature.parameters[0].extents[0]) for f in module.functions]
    assert (list(module), shapes) == (["small", "large", "any"], ["2", "3", "N"])
    assert rt.map(module["small"])([[5, 6]]).tolist() == [6]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("defined(A) && A > 1", True),
        ("defined B || !defined(A)", False),
        ("B && 4 / B", False),
        ("!B || 4 / B", True),
        ("(A << 2) % 5 == 3 ? -7 / A == -3 : 0", True),
        ("0x10 + 010 == 24u", True),
    ],
)
def test_conditions_are_evaluated_as_in_c(condition, holds):
    source = f"#define A 2\n#if {condition}\ntask yes() {{}}\n#else\ntask no() {{}}\n#endif"
    assert only(source).name == ("yes" if holds else "no")


def test_an_extent_that_the_driver_sees_otherwise_does_not_build(rt):
    f = only(
        "#ifdef CL_VERSION_1_0\n#define N 8\n#else\n#define N 4\n#endif\n"
        "task f(in float x[N], out int *y) { *y = N; }"
    )
    with pytest.raises(pxl.BuildError, match="N must not depend on the device"):
        rt.map(f)(np.zeros((1, 4), f32))


def test_compiler_errors_point_at_the_users_file_and_line(rt, tmp_path):
    (tmp_path / "skipped.h").write_text("\n" * 30)
    (tmp_path / "helpers.h").write_text("\n\nfloat helper() { return in_header; }")
    (tmp_path / "main.cl").write_text("""#include "helpers.h"
        #if 0
        #include "skipped.h"
        #endif
        float early() { return after_skipped; }
        task other(in float x,
                   out float *y) { *y = x; }
        team task f(in float x[N],
                    out float y[N], sum int *s) {
            pxl_each(i, N) {
                pxl_add(s,
                        1);
                y[i] = in_block;
            }
            float v = after_block;
        }
        float late() { return after_task; }
    """)
    m = rt.map(pxl.Module.from_file(tmp_path / "main.cl")["f"], team_size=4)
    with pytest.raises(pxl.BuildError) as caught:
        m(np.zeros((1, 9), f32))
    found = re.findall(r'(\w+\.\w+)"?:(\d+).*identifier \W(\w+)', str(caught.value))
    assert {name: f"{file}:{line}" for file, line, name in found} == {
        "in_header": "helpers.h:3",
        "after_skipped": "main.cl:5",
        "in_block": "main.cl:13",
        "after_block": "main.cl:15",
        "after_task": "main.cl:17",
    }
    assert_array_equal(rt.map(only(CLEAN))([[1, 2]]), [[2, 4]])


# Inference

SHAPES = pxl.Module("""
    task spectrum(in float x[N], float gain, out float2 y[N/2+1], out float4 *colour) {}
    task project(in float x[D], whole float w[K][D], out float y[K], sum long bins[B]) {}
    task trim(in float x[2*N+1], out float y[N-2]) {}
    task add(in float a, in float b, out float *c) { *c = a + b; }
    task make(out int y[n]) { y[0] = pxl_task; }
    task first(in float x[n], out float *y) { *y = x[0]; }
""")


def test_infer_needs_only_shapes():
    assert SHAPES["spectrum"].infer(spec(5, 2**40, 9), first_task=3) == {
        "y": spec(5, 2**40, 5, dtype="c8"),
        "colour": spec(5, 2**40, 4),
    }
    assert SHAPES["project"].infer(spec(3), w=spec(7, 3), extents={"B": 2}) == {
        "y": spec(7),
        "bins": spec(2, dtype="i8"),
    }
    assert SHAPES["trim"].infer(spec(0, 11)) == {"y": spec(0, 3)}
    assert SHAPES["add"].infer(spec(4, 1), [1, 2, 3]) == {"c": spec(4, 3)}
    assert SHAPES["make"].infer(tasks=(2, 3), extents={"n": 4}) == {"y": spec(2, 3, 4, dtype="i4")}
    assert SHAPES["make"].infer(out=spec(6, 2)) == {"y": spec(6, 2, dtype="i4")}


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("project", [spec(3), spec(7, 4)], {"extents": {"B": 1}}, "'w' has length 4 .* to 'x'"),
        ("project", [spec(3), spec(1, 7, 3)], {}, "'w' has shape .* does not fit"),
        ("project", [spec(3), spec(7, 3)], {}, "no argument gives the extent B"),
        ("project", [spec(3), spec(7, 3)], {"extents": {"B": -1}}, "B a negative size"),
        ("project", [spec(3), spec(7, 3)], {"extents": {"B": 1, "D": 2}}, "the arrays give 3"),
        ("project", [spec(3)], {}, "'w' is missing"),
        ("spectrum", [spec()], {}, "'x' has shape"),
        ("spectrum", [spec(4)], {"extents": {"M": 1}}, "names 'M'"),
        ("trim", [spec(10)], {}, "'x' has length 10"),
        ("trim", [spec(3)], {}, "'y' would have the negative extent"),
        ("add", [spec(4), spec(3)], {}, r"'a' has \(4,\), 'b' has \(3,\)"),
        ("add", [spec(4), spec(4)], {"out": spec(1)}, "'c' has leading axes"),
        ("add", [spec(4), spec(4)], {"tasks": 5}, "tasks= is"),
        ("add", [spec(4), spec(4), spec(4)], {}, "outputs go in out="),
        ("add", [spec(4)], {"a": spec(4)}, "given twice"),
        ("make", [], {"extents": {"n": 1}}, "pass tasks="),
    ],
)
def test_shapes_that_do_not_fit_name_the_parameter(name, args, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SHAPES[name].infer(*args, **kwargs)


def test_a_kernel_has_only_the_arguments_that_it_uses():
    def names(function, *args):
        return [argument.name for argument in SHAPES[function].arguments(*args)]

    assert names("spectrum", spec(5, 8)) == ["x", "gain", "y", "colour", "pxl_count"]
    assert names("first", spec(5, 8)) == ["x", "n", "y", "pxl_count"]
    assert "pxl_b_offset" in names("add", np.zeros((9, 7), f32), np.zeros(7, f32))


def test_only_upper_case_extents_change_the_source():
    assert SHAPES["first"].source(spec(5, 8)) == SHAPES["first"].source(spec(6, 9))
    assert "#define N 8" in SHAPES["spectrum"].source(spec(5, 8))
    assert "pxl_project" not in SHAPES["spectrum"].source(spec(5, 8))


# Limits


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: " " * (5 << 20), "over 4 MiB"),
        (lambda: "(" * 101, "nest more than 100"),
        (lambda: "team task f() { pxl_once " + "if (1) " * 5000 + "; }", "nest more than 100"),
        (lambda: f"task f(in int x[{'1+' * 500}1]) {{}}", "400 tokens"),
        (lambda: f"task f(in int x{'[1]' * 17}) {{}}", "16 extents"),
        (lambda: f"task f({', '.join(f'int a{i}' for i in range(257))}) {{}}", "over 256"),
        (
            lambda: (
                "".join(f"#define M{i + 1} M{i}+M{i}\n" for i in range(60))
                + "task f(in int x[M60]) {}"
            ),
            "too long once its macros are expanded",
        ),
    ],
)
def test_limits(source, message):
    with pytest.raises(pxl.BuildError, match=message):
        pxl.Module(source())


def test_the_deepest_extent_works():
    extent = pickle.loads(pickle.dumps(Extent.parse("- " * 398 + "N")))
    assert extent.value({"N": 3}) == 3


def calls_to_parse(source):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        pxl.Module(source)
    finally:
        sys.setprofile(None)
    return count


def macro_chain(n):
    return "".join(f"#define M{i + 1} M{i}\n" for i in range(n))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: "".join(f"task f{i}(in int x[N], out int *y) {{ *y = x[0]; }}" for i in range(n)),
        lambda n: "team task f(out int y[N]) {" + "pxl_each(i, N) y[i] = 0;" * n + "}",
        lambda n: "team task f() { pxl_once " + "if (1) for (;;) break; else " * n + "; }",
        lambda n: macro_chain(n) + "team task f() { pxl_once {" + f"M{n};" * n + "} }",
        lambda n: "team task f(out int y[N]) { int v = 0" + " + *(y + 1)" * n + "; }",
        lambda n: "#undef N\n#define N 1\n#if N\n#endif\n" * n,
        lambda n: "a {} " * 4 * n,
    ],
)
def test_parsing_cost_is_linear(make):
    assert calls_to_parse(make(500)) < 12 * calls_to_parse(make(50))


# checked=True

CHECKED = pxl.Module(
    """
    #define SET(place, value) place = value
    task pick(in int table[n][2], in int row, in int side, out int *y) { *y = table[row][side]; }
    team task spread(in int shift, in int skip, out int y[N], out int *z) {
        pxl_scratch(int, tile, N);
        pxl_each(i, N) tile[i + shift] = i;
        pxl_each(i, N) if (i != skip) y[i] = tile[i];
        pxl_once SET(*z, 7);
    }
    """,
    checked=True,
)


def test_checked_indices(rt):
    m, table = rt.map(CHECKED["pick"]), np.arange(6, dtype=np.int32).reshape(3, 2)
    with pytest.raises(pxl.TaskError, match="outside the extents of 'table'") as caught:
        m(table, [2, 3, -1, 0, 1, 2**31 - 1], [1, 0, 0, 2, 0, 0])
    assert caught.value.kernel_errors.tasks.tolist() == [1, 2, 3, 5]
    assert caught.value.outputs[[0, 4]].tolist() == [5, 2]


@pytest.mark.parametrize("team", [1, 8])
def test_checked_teams(rt, team):
    m = rt.map(CHECKED["spread"], extents={"N": 21}, team_size=team)
    y, z = m([0, 0], -1)
    assert (y.tolist(), z.tolist()) == ([list(range(21))] * 2, [7, 7])
    with pytest.raises(pxl.TaskError, match=r"task 1.*outside the extents of 'tile'"):
        m([0, 1], -1)
    with pytest.raises(pxl.TaskError, match=r"task 0.*'y' was never written") as caught:
        m([0, 0], [20, -1])
    assert len(caught.value.kernel_errors) == 1
