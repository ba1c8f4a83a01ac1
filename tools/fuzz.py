"""Fuzzes one of pxl's parsers: any input must give a result or a `BuildError`.

    pip install atheris
    python tools/fuzz.py headers|comprehensions|saved -max_total_time=30 -timeout=10

The options after the target are libFuzzer's. Keep what it finds as a small test.
"""

import contextlib
import sys
import tempfile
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


def main():
    targets = {target.__name__: target for target in (headers, comprehensions, saved)}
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
