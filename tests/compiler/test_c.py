"""The C dialect, read into the tree and printed again."""

import textwrap

import pytest

import pxl

pytestmark = pytest.mark.short


def tree(source):
    return pxl.Module(source)["f"].recipe.stages[0].definition.analysis().tree


def test_the_printed_form():
    source = """#define TWICE(a) (2 * (a))
    team task f(in float x[N], out float2 *y) {
        pxl_scratch(float, tile, N);
        __attribute__((unused)) private const uint k = 0x10u;
        pxl_each(i, N) tile[i] = TWICE(x[i]) > 1 ? (float)k : -1.5f;
        pxl_once for (int i = 0; i < N; i++) if (i) y->x += tile[i]; else continue;
    }"""
    assert str(tree(source)) == textwrap.dedent("""\
        {
            uint k = 0x10u;
            pxl_each(i, N) {
                (tile[i] = (((2 * x[i]) > 1) ? ((float)k) : (-1.5f)));
            }
            pxl_once {
                for (int i = 0; (i < N); (i++)) {
                    if (i) {
                        (y[0].x += tile[i]);
                    } else {
                        continue;
                    }
                }
            }
        }""")


@pytest.mark.parametrize("body", ["end: goto end;", "__typeof__(x) z;", "*y = = 1;", "enum { A };"])
def test_what_the_tree_cannot_hold_is_left_to_the_driver(body):
    assert tree(f"task f(in int x, out int *y) {{ {body} }}") is None
