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

with atheris.instrument_imports(include=["pxl"]):
    import pxl
    import pxl.comprehensions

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
    module = pxl.Module(mutate(data, HEADERS.encode()).decode(errors="replace"))
    return [function.recipe.partly_written for function in module.functions]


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
    target(b"")  # the seed must be valid

    def attempt(data):
        with contextlib.suppress(pxl.BuildError):
            target(data)

    atheris.Setup(sys.argv, attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
