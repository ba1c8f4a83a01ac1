"""Team tasks whose answers would depend on the team. No device is needed."""

import pytest

import pxl

pytestmark = pytest.mark.short

HEAD = "team task f(in float x[N], out float *y, out float z[N], sum float *s, message float m)"
TOTAL = "float t = 0; pxl_each(i, N) t += x[i];"


def build(body):
    return pxl.Module(f"void step(float *v) {{}}\n{HEAD} {{\n{body}\n}}", name="f.cl")


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (f"{TOTAL} pxl_once *y = t;", r"stored in 'y' depends on 't'.*t = pxl_sum\(t\)"),
        (f"{TOTAL} pxl_sum(t); pxl_once *y = t;", "depends on 't'"),
        (
            f"{TOTAL} const float mean = t / N; pxl_each(i, N) z[i] = x[i] - mean;",
            "'z' depends on 't'",
        ),
        (f"{TOTAL} pxl_once pxl_add(s, t);", "this pxl_add depends"),
        (f"{TOTAL} pxl_once if (t > 1) pxl_emit(m, 1);", "this pxl_emit depends"),
        (f"{TOTAL} if (t > 1) t = pxl_sum(t);", "comes to this pxl_sum"),
        (f"{TOTAL} if (t > 1) return; pxl_once *y = 1;", "comes to this pxl_once"),
        (f"{TOTAL} if (t > 1) pxl_fail(1);", "whether the task fails"),
        (f"{TOTAL} pxl_each(i, (int)t) z[i] = 0;", "count of this pxl_each"),
        ("float t = 1; while (t > 0) pxl_each(i, N) t -= x[i];", "comes to this pxl_each"),
        ("float t = 0; if (N > 1) pxl_each(i, N) t += x[i]; pxl_once *y = t;", "depends on 't'"),
        ("float t = 0; pxl_each(i, N) z[i] = t += x[i];", "plain loop"),
        ("float last = 0; pxl_each(i, N) { z[i] = x[i] - last; last = x[i]; }", "'last'"),
        ("int n = 0; pxl_each(i, N) if (x[i] > 0) z[n++] = x[i];", "depends on 'n'"),
        ("float h[2] = {0}; pxl_each(i, N) h[x[i] > 0]++; pxl_once *y = h[1];", "depends on 'h'"),
        ("float k; pxl_once k = x[0]; pxl_each(i, N) z[i] = k;", "compute it outside"),
        (
            "float t = 1e-5f; pxl_each(i, N) t += x[i]; t = pxl_sum(t);",
            "start from 0, and add 1e-5f",
        ),
        ("pxl_once *y = 0; pxl_each(i, N) *y += x[i];", "same element of 'y'.*pxl_add"),
        ("pxl_each(i, N) if (x[i] > 0) ++*y;", "same element"),
        ("pxl_each(i, N) *y = fmax(*y, x[i]);", "same element"),
        ("pxl_each(i, N) for (int k = 0; k < N; k++) z[k] += x[i];", "same element of 'z'"),
        ("pxl_each(i, N) *y = x[i];", "same element"),
    ],
)
def test_refused_with_the_line_and_what_to_write(body, advice):
    with pytest.raises(pxl.BuildError, match=rf"^f\.cl:3: .*{advice}"):
        build(body)


@pytest.mark.parametrize(
    "body",
    [
        f"{TOTAL} t = pxl_sum(t); if (t > 1) pxl_once *y = t;",
        f"{TOTAL} t = 2; pxl_once *y = t;",
        f"{TOTAL} if (N > 1) t = pxl_sum(t); if (N > 1) pxl_once *y = t;",
        f"{TOTAL} float u = 0; if (t > u) u = t; u = pxl_max(u); pxl_once *y = u;",
        f"{TOTAL} for (int k = 0; k < 9; k++) if (t < k) break; pxl_once *y = 0;",
        "float v; pxl_each(i, N) { v = x[i]; z[i] = v * v; }",
        "float v; pxl_each(i, N) { if (x[i] > 0) v = 1; if (x[i] > 0) z[i] = v; }",
        "int k; pxl_each(i, N) for (k = 0; k < 3; k++) z[i] = k;",
        "float c; pxl_each(i, N) { sincos(x[i], &c); z[i] = c; }",
        "float v[1]; pxl_each(i, N) { step(v); z[i] = v[0]; }",
        "float2 v; pxl_each(i, N) { v.x = x[i]; v.y = 1; z[i] = length(v); }",
        "float v[N]; pxl_each(i, N) v[i] = x[i]; pxl_each(i, N) z[i] = v[i];",
        "float k; pxl_once k = x[0]; pxl_once *y = k;",
        "float k = 0; pxl_once k = x[0]; k = pxl_sum(k); pxl_each(i, N) z[i] = k;",
        "float t = 1; pxl_each(i, N) t = fmax(t, x[i]); t = pxl_max(t);",
        "float t = 1; while (t < 9) { t = 0; pxl_each(i, N) t += x[i]; t = pxl_sum(t); }",
        "pxl_each(i, N) if (x[i] < 0) *y = 1;",
        "pxl_each(i, N) if (x[i] == 7) *y = i;",
        "pxl_each(i, N) if (i < 1) *y += 1;",
        "pxl_each(i, N) { const int k = N - 1 - i; z[k] += 1; }",
        "pxl_each(i, N) { int k = 0; while (k < i) k++; z[k] += 1; }",
    ],
)
def test_accepted(body):
    assert build(body)["f"].recipe.stages[0].definition.effects
