"""Fuzzes one of pxl's parsers: any input must give a result or a `BuildError`.

    pip install atheris
    python tools/fuzz.py headers|comprehensions|saved|python -max_total_time=30 -timeout=10

The options after the target are libFuzzer's. Keep what it finds as a small test.
"""

import ast
import contextlib
import copy
import linecache
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["pxl"]):
    import pxl
    import pxl.functions.comprehension
    from pxl.compiler.signature import SPLIT, Role
    from pxl.compiler.targets import Target

SAVED = Path(__file__).parent.parent / "tests" / "data" / "version-1.pxl"
HEADERS = """
#define W (N / 2 + 1)
#define SET(a, b) a = b
#if defined(W) && 1
typedef float real; typedef global int *ints; enum { E };
#endif
kernel void k(ints a, local real *b, const int n) { a[0] = n; }
team task f(in real x[n][N], out float y[W], inout int *z, sum long s[4], message int m, int a) {
    pxl_scratch(int, tile, N);
    pxl_each(i, n) { if (x[i][0]) pxl_fail(1); else pxl_add(&s[i], *z); SET(y[i], 1); }
    for (;;) { pxl_once do pxl_emit(m, tile[0]); while (0); a = pxl_sum(*(y + 1)); break; }
}
"""
BODIES = """
#define CAT(a, b) a##b
#define TWICE(...) (2 * (__VA_ARGS__))
constant int table[] = {1, 2};
int step_(int *p, const uchar k) { if (k > 3) return -1; *p += k; return table[k & 1]; }
task f(in float x[N], in float2 z, out short y[N], whole int w[K], sum double *s, bool b) {
    int a[4] = {1}, *p = &a[1], CAT(v, 1) = sizeof(x[0]), big[9000];
    for (int i = 0; i < N; i++) {
        switch (w[i % K]) { case 1: continue; default: v1 >>= step_(p, i); break; }
        y[i] = x[i] > z.y && b ? TWICE(v1++) : (long)fmax(x[i], 1.5f) / pxl_task;
        while (big[i]--) if (!a[i & 3]) return;
    }
    pxl_add(s, v1);
}
"""
TEAMS = """
team task f(in float x[N], out float y[N], out int *at) {
    float top = -INFINITY; int best = -1;
    pxl_each(i, N) if (x[i] > top) { top = x[i]; best = i; }
    best = pxl_argmax(top, best);
    pxl_once *at = best;
    pxl_each(i, N - 1) y[i] = exp(x[i + 1] - x[best]);
}
task g(in float x, out uint *y) { if (x < 0) pxl_fail(2); *y = convert_uint_sat(x) << 1; }
"""
TARGETS = (Target(), Target(cpu=True, simd=8))
COMPREHENSIONS = """
def f(float(B,N) x, float(K) w, int(B) at) -> (y, z) {
    y(b, i) +=! x(b, 2 * i + k) * w(k) where k in 0:K
    z(b) = at(b) > 0 ? exp(y(b, 0)) : -1.5
}
"""
PYTHON = """
def helper(a, k=2, *, scale=1.5):
    for j, v in enumerate(a[::k]):
        if v > scale:
            return j, v
    return -1, np.nan

def rows(x, m, k, total, top, hits):
    y, s, z = np.zeros_like(x), 0.0, x[1:] - x[:-1]
    for i in range(1, len(x)):
        if 0 <= i - k < 3 and not x[i] % 2:
            continue
        y[i] += y[i - 1] * WEIGHTS[k] + m[i % 3, -1]
        s += abs(x[i]) ** 2
    while (k := k // 2) > 0:
        y = np.where(y > s, y, z.max())
    else:
        assert s != 3, f"bad {k}"
    at, value = helper(m.sum(axis=0), scale=s)
    total[at] += 1
    top[0] = max(top[0], value)
    hits.emit(x[x > 0].mean())
    return y

def numbers(x, m, k, total, top, hits):
    a, *rest = [math.sqrt(v) for v in (k, 2, x[0]) if True]
    twice = lambda v, by=2: v * by
    b = twice(a) if k in (1, 2) or x is None else sum(rest) << 0 .real if False else 1j.imag
    with np.errstate(all="ignore"):
        c: int = int(b) ^ ~k
    if c == TABLE["one"]:
        raise ValueError("bad %d" % c)
    for p, q in zip(reversed(x), m[0]):
        print(p, end="")
        break
    x[:2], m[1] = m.T[0, :2].astype(x.dtype), np.sort(m @ m.T)[0, 0]
    return np.arange(x.size) * min(a, b) + x[np.argsort(x)]
"""


def mutate(data, seed):
    """libFuzzer starts from nothing, so its bytes are taken as edits to something valid."""
    edits = atheris.FuzzedDataProvider(data)
    text = bytearray(seed)
    while edits.remaining_bytes():
        at, source = (edits.ConsumeIntInRange(0, len(text)) for _ in range(2))
        removed, added = (edits.ConsumeIntInRange(0, 12) for _ in range(2))
        new = edits.ConsumeBytes(added) if edits.ConsumeBool() else text[source : source + added]
        text[at : at + removed] = new
    return bytes(text)


def headers(data):
    """The first byte chooses the seed, and whether the module is checked."""
    is_checked, number = divmod(sum(data[:1]) % 6, 3)
    text = mutate(data[1:], (HEADERS, BODIES, TEAMS)[number].encode()).decode(errors="replace")
    functions = pxl.Module(text, checked=bool(is_checked)).functions
    for function in functions:
        lower(function)
    if len(functions) == 2:
        with contextlib.suppress(TypeError, ValueError):  # they may not fit
            functions = [pxl.chain(*functions)]
        lower(functions[0])


def lower(function):
    """For a CPU and a GPU, if it can be called with 40 for every extent."""
    repr(function.recipe.partly_written)
    parameters = function.signature.having(Role.IN, Role.INOUT, Role.WHOLE)
    arrays = {}
    for p in parameters:
        shape = [*[3] * (p.role in SPLIT), *[40] * min(len(p.extents), 8)]
        arrays[p.name] = np.broadcast_to(np.zeros((), p.element.dtype), shape)
    try:
        function.infer(**arrays)
    except (TypeError, ValueError):
        return
    for target in TARGETS:
        try:
            function.source(**arrays, target=target)
        except ValueError as error:
            if "negative extent" not in str(error):
                raise


def comprehensions(data):
    pxl.define(mutate(data, COMPREHENSIONS.encode()).decode(errors="replace"))


def saved(data):
    """Edits the file, or one member: checksums would stop most edits of the file."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(SAVED) as original:
        path, names = Path(folder) / "module", original.namelist()
        chosen = sum(data[:1]) % (len(names) + 1)
        if chosen == len(names):
            path.write_bytes(mutate(data[1:], SAVED.read_bytes()))
        else:
            with zipfile.ZipFile(path, "w") as changed:
                for number, name in enumerate(names):
                    edits = data[1:] if number == chosen else b""
                    changed.writestr(name, mutate(edits, original.read(name)))
        for function in pxl.Module.load(path).functions:
            repr(function), function.recipe.digest, function.recipe.parameters


def graft(data, text, name):
    """Most edits of its bytes are not Python, so these move whole expressions and statements."""
    edits, tree = atheris.FuzzedDataProvider(data), ast.parse(text)
    for _ in range(4):
        if not edits.remaining_bytes():
            break
        kind = ast.stmt if edits.ConsumeIntInRange(0, 3) == 0 else ast.expr
        used = [top for top in tree.body if top.name in (name, "helper" if name == "rows" else "")]
        choices = (
            [n for top in tops for n in ast.walk(top) if isinstance(n, kind) and n is not top]
            for tops in (used, tree.body)
        )
        old, new = (nodes[edits.ConsumeIntInRange(0, len(nodes) - 1)] for nodes in choices)
        old.__class__, old.__dict__ = type(new), copy.deepcopy(new.__dict__)
    return ast.unparse(tree)


def python(data):
    """The first byte chooses the task, and the kind of edit."""
    warnings.simplefilter("ignore", SyntaxWarning)
    how, number = divmod(sum(data[:1]) % 6, 2)
    name, names = ("rows", "numbers")[number], {"__name__": "fuzzed"}
    try:
        text = graft(data[1:], PYTHON, name) if how else mutate(data[1:], PYTHON.encode()).decode()
        tree = ast.parse(text := f"import math, numpy as np\n{text}")
        if not all(isinstance(node, ast.FunctionDef) for node in tree.body[1:]):
            return  # it would run here
        exec(compile(text, "<fuzzed>", "exec"), names)
        function = names[name]
    except Exception:
        return  # Python itself does not take it
    linecache.cache["<fuzzed>"] = (len(text), None, text.splitlines(keepends=True), "<fuzzed>")
    names.update(WEIGHTS=np.ones(4), TABLE={"one": 1})
    extras = {"total": pxl.Sum("i8", 4), "top": pxl.Max("f8", 2), "hits": pxl.Channel("f4")}
    try:
        task = pxl.task("(n),(r,c),()->(n)", **extras)(function)
    except (TypeError, ValueError):
        return  # the signature does not fit
    arguments = (np.ones((2, 12), "f4"), np.ones((2, 3, 9)), np.ones(2, "i4"))
    task.infer(*arguments)
    if (choice := sum(data) % 8) < len(TARGETS):  # which takes much longer
        task.source(*arguments, target=TARGETS[choice])


def main():
    targets = {target.__name__: target for target in (headers, comprehensions, saved, python)}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(__doc__)
    target = targets[sys.argv.pop(1)]
    for first in range(6):  # the seeds must be valid
        target(bytes([first]) if target is not comprehensions else b"")

    def attempt(data):
        with contextlib.suppress(pxl.BuildError):
            target(data)

    atheris.Setup(sys.argv, attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
