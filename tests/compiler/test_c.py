"""The C dialect, read into the tree and printed again."""

import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl
from pxl.compiler.codegen.printer import show

pytestmark = pytest.mark.short


def only(source):
    return pxl.Module(source)["f"]


def tree(source):
    return only(source).recipe.stages[0].definition.task.body


def test_the_printed_form():
    source = """#define TWICE(a) (2 * (a))
    team task f(in float x[N], out float2 *y) {
        pxl_scratch(float, tile, N);
        __attribute__((unused)) private const uint k = 0x10u;
        pxl_each(i, N) tile[i] = TWICE(x[i]) > 1 ? (float)k : -1.5f;
        pxl_once for (int i = 0; i < N; i++) if (i) y->x += tile[i]; else continue;
    }"""
    assert show(tree(source)) == textwrap.dedent("""\
        {
            __attribute__ ( ( unused ) ) private const uint k = 0x10u;
            pxl_each(i, N) {
                tile[i] = 2 * x[i] > 1 ? (float)k : -1.5f;
            }
            pxl_once {
                {
                    int i = 0;
                    for (; i < N; i++) {
                        if (i) {
                            y[0].x += tile[i];
                        } else {
                            continue;
                        }
                    }
                }
            }
        }""")


@pytest.mark.parametrize(
    ("expression", "kind"),
    [
        ("c + c", "int"),
        ("u + 1", "uint"),
        ("u + 1L", "long"),
        ("0x80000000", "uint"),
        ("2147483648", "long"),
        ("c << 1L", "int"),
        ("x * 2", "float"),
        ("x * 2.0", "double"),
        ("x > 1 && c", "bool"),
        ("c ? x : u", "float"),
        ("abs(c)", "uchar"),
        ("fmax(x, 1)", "float"),
        ("z.y * M_PI", "double"),
        ("table[c] + halved(u)", "double"),
        ("unheard_of(x)", ""),
    ],
)
def test_types_follow_c(expression, kind):
    source = f"""typedef double real; constant real table[] = {{1, 2}};
    float halved(int k) {{ return k / 2.0f; }}
    task f(in char c, in uint u, in float x, in float2 z) {{ {expression}; }}"""
    assert tree(source).statements[0].type.name == kind


EXTRAS = """
#define CAT(a, b) a##b
#define XCAT(a, b) CAT(a, b)
#define SUM(first, ...) (first + total(__VA_ARGS__))
#define LARGER(a, b) ({ __typeof__(a) one = (a), two = (b); one > two ? one : two; })
#define NAMED(x) #x
#define FAIL_IF(test) if (test) pxl_fail(1)
#define abs(v) abs((v) - 1)
typedef struct { int a, b[2]; } Pair;
typedef int Row[4], Word;
typedef int Two __attribute__((ext_vector_type(2)));
#define MAKE(name) typedef int name##_t;
MAKE(made)
enum { SIX = 6 };
int total(int a, int b) { return a + b; }
"""


@pytest.mark.parametrize(
    "body",
    [
        "int v1 = x; *y = XCAT(v, CAT(, 1)) + 2 + 2;",
        "*y = SUM(x, 1, 3);",
        "*y = LARGER(x, 0) + 4;",
        "*y = x + sizeof(NAMED(a+b));",
        "FAIL_IF(x < 0); *y = abs(x) + 5;",
        "int k = 0; again: k++; if (k < 4) goto again; *y = x + k;",
        "enum { A = 3, B }; *y = x + B;",
        "typedef long wide; wide w = x, *p = &w; *y = *p + 4;",
        "Pair p = {.b = {1, 4}, .a = x}; *y = p.a + p.b[1];",
        "int Pair = x; *y = Pair * 1 + 4;",
        "struct { int x, y; } r; r.x = x; r.y = 4; *y = r.x + r.y;",
        "*y = (int2)(x, 4).x + (int4)(4).w;",
        "*y = x + (int[]){SIX, 4}[1];",
        "*y = x; switch (x) { case 1: ; int t; default: t = 4; *y += t; }",
        "*y = x;\n#pragma unroll 2\nfor (int i = 0, j = 4; i < j; i++) ++*y;",
        "*y = x ?: 9; *y += 4;",
        "Row a = {x}; *y = (Word)a[0] + ((Two)(4)).y;",
        "made_t k = 4; const made_t *p = (made_t *)&k; *y = x + *p;",
        "*y = x; switch (x & 1) { case 0: if (x) { case 1: *y += 4; } } switch (x) {}",
        "*y = x + 4 * ((x < 0) < 1 == (0 <= x));",
        "int a[2] = {1, 2}; *(uint *)&a[1] = x; *y = a[1] + 4;",
        "int a[2] = {0}; if (x & 1) { int *p = a; p++; *p = 1; } *y = (x & ~1) + a[1] + 4;",
        "int a = 4, b = 5, *ps[2] = {&a, &b}, *p = ps[0]; ps[0] = ps[1]; *y = x + *p;",
        "*y = x - -4 + 'a' - 97 + 0 * 010;",
        "volatile int v = x; int a[2] __attribute__((aligned(16))) = {4}; *y = v + a[0] + a[1];",
        "\n#if __OPENCL_VERSION__ > 100 && __has_attribute(aligned)\n*y = x + 4;\n#endif\n",
    ],
)
def test_what_drivers_accept_keeps_its_meaning(rt, body):
    x = np.arange(1, 40, dtype=np.int32)
    # With a form in it, a body cannot be left to the driver unread.
    source = f"{EXTRAS}task f(in int x, out int *y) {{ if (!x) pxl_fail(1); {body} }}"
    assert_array_equal(rt.map(only(source))(x), x + 4)


def test_a_message_that_wraps_around_between_neighbouring_tasks(rt):
    seen = []
    f = only("task f(message long m) { pxl_emit(m, (long)(int)pxl_task); }")
    rt.map(f, on_message=seen.append)(tasks=4096, first_task=2**31 - 5)
    for messages in seen:
        assert_array_equal(messages.values, messages.tasks.astype(np.int32))


def test_scratch_is_sized_as_the_driver_reads_it(rt):
    f = only("""
        #ifdef CL_VERSION_1_0
        #define TILE 64
        #else
        #define TILE 16
        #endif
        team task f(in float x[N], out float y[N]) {
            pxl_scratch(float, a, TILE); pxl_scratch(float, b, TILE);
            pxl_each(i, TILE) a[i] = x[i];
            pxl_each(i, TILE) b[i] = -x[i];
            pxl_each(i, TILE) y[i] = a[TILE - 1 - i] - b[i];
        }""")
    x = np.random.default_rng(0).random((50, 64), "f4")
    assert_array_equal(rt.map(f)(x), x[:, ::-1] + x)


def test_a_syntax_error_has_its_line(rt):
    with pytest.raises(pxl.BuildError, match=r"^<source>:2: there is a syntax error"):
        only("team task f(out int *y) {\n pxl_once *y = = 1; }")
    with pytest.raises(pxl.BuildError, match=r"<source>\W*:2"):
        rt.map(only("task f(in int x, out int *y) {\n *y = = 1; }"))([1])


def test_a_long_sum_and_a_long_chain_of_branches(rt):
    chain = "".join(f"if (x == {k}) *y = {2 * k}; else " for k in range(300))
    f = only(f"task f(in int x, out int *y) {{ {chain} *y = x{' + 1' * 600}; }}")
    assert rt.map(f)([7, 299, 300]).tolist() == [14, 598, 900]


def test_a_header_whose_macros_make_its_types_and_functions(rt):
    function = pxl.Module("""
        #include <pyopencl-random123/philox.cl>
        task f(in uint seed, out uint bits[4], sum long *count) {
            const philox4x32_ctr_t counter = {{0, 0, 0, 0}};
            const philox4x32_ctr_t made = philox4x32(counter, ((philox4x32_key_t){{seed, 0}}));
            for (int i = 0; i < 4; i++) bits[i] = (uint32_t)made.v[i];
            pxl_add(count, 1);
        }""")["f"]
    bits, count = rt.map(function)(np.zeros(3, np.uint32))
    # Random123's known answer for a counter and a key of zeros.
    assert bits.tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]] * 3
    assert count == 3
