"""Only data that is `const` is read-only: a `const` pointer can still be written through."""

import numpy as np
import pytest

import pxl

TYPES = """
typedef global float *P;
typedef const P Fixed;
typedef global float *restrict const Alone;
typedef global const float *Input;
typedef const float Constant;
typedef local float Shared;
"""


@pytest.mark.parametrize(
    "declared", ["const P", "P const", "Fixed", "const Alone", "global float *const"]
)
def test_a_kernel_writes_through_a_const_pointer(any_rt, declared):
    module = pxl.Module(f"{TYPES} kernel void f({declared} y) {{ y[get_global_id(0)] = 7; }}")
    assert module["f"].signature.parameters[0].role.name == "MUTABLE"
    any_rt.map(module["f"])(y := np.zeros(2, "f4"), tasks=2)
    assert y.tolist() == [7, 7]


def test_a_typedef_can_make_data_const_or_local(rt):
    module = pxl.Module(f"""{TYPES} kernel void f(Input a, global Constant *b, Shared *t, P y) {{
        *t = *a + *b;
        *y = *t;
    }}""")
    x, y = np.ones(1, "f4"), np.zeros(1, "f4")
    x.flags.writeable = False
    rt.map(module["f"])(x, x, pxl.local(4), y, tasks=1)
    assert y == 2


@pytest.mark.parametrize("declared", ["const P", "global float *const"])
def test_a_helper_may_write_through_one_too(declared):
    source = (
        f"{TYPES} void fill({declared} y) {{ *y = 1; }} team task f(out float y[N]) {{ fill(y); }}"
    )
    with pytest.raises(pxl.BuildError, match="every member would write 'y'"):
        pxl.Module(source)
