"""Which outputs are proved to be written whole. No device is needed."""

import itertools
import random

import numpy as np
import pytest

import pxl

pytestmark = pytest.mark.short

RECORD = np.dtype([("a", np.float32), ("b", np.int32)])


def is_proved(output, body, before="", kind="task"):
    source = f"{before}\n{kind} f(in float x[H][W], int k, out {output}) {{\n{body}\n}}"
    return not pxl.Module(source, types={"Pair": RECORD})["f"].recipe.partly_written


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float *y", "*y = 1;"),
        ("float *y", "if (k) *y = 1; else y[0] = 2;"),
        ("float *y", "if (k) pxl_fail(1); else *y = 1;"),
        ("float *y", "*y = 0; for (int i = 0; i < W; i++) *y += x[0][i];"),
        ("float *y", "for (int i = 0; i < W; i++) if (x[0][i]) { *y = i; return; } *y = -1;"),
        ("float *y", "switch (k) { case 0: case 1: *y = 1; break; default: *y = 2; }"),
        ("float *y", "for (;;) if (k--) { *y = 1; break; }"),
        ("float *y", "do { *y = 1; } while (k--);"),
        ("float y[3]", "y[2] = 1; y[0] = y[2]; y[1] = 0;"),
        ("float y[W]", "for (int i = W - 1; i >= 0; --i) y[i] = 1;"),
        ("float y[W]", "int i; for (i = 1; i <= W; i += 1) y[W - i] = 1;"),
        ("float y[W]", "y[0] = 1; for (int i = 1; i < W; i++) y[i] = y[i - 1] + y[i / W * 0];"),
        ("float y[W]", "for (int i = 0; i < W; i++) { if (k) { y[i] = 0; continue; } y[i] = 1; }"),
        ("float y[W]", "for (int i = 0; i < W; i += 4) { y[i] = y[i+1] = y[i+2] = y[i+3] = 0; }"),
        ("float y[4*W]", "for (int i = 0; i < W; i++) vstore4((float4)(1, 2, 3, 4), i, y);"),
        ("float y[2*W]", "for (int i = 0; i < W; i++) { y[2 * i] = 0; y[2 * i + 1] = 1; }"),
        ("float y[W/2+1]", "const int n = W / 2; for (int i = 0; i <= n; i++) y[i] = 0;"),
        ("float y[W][H]", "for (int i = 0; i < H; i++) for (int j = 0; j < W; j++) y[j][i] = 0;"),
        ("float y[H][W]", "for (int i = 0; i < H * W; i++) { int r = i / W; y[r][i % W] = 0; }"),
        ("float2 *y", "y->x = 1; (*y).s1 = y->x;"),
        ("Pair y[W]", "for (int i = 0; i < W; i++) { y[i].b = 1; y[i].a = 2; }"),
    ],
)
def test_proved(output, body):
    assert is_proved(output, body)


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float *y", ""),
        ("float *y", "if (k) *y = 1;"),
        ("float *y", "if (k) return; *y = 1;"),
        ("float *y", "k && (*y = 1);"),
        ("float *y", "*y += 1;"),
        ("float *y", "pxl_add(y, 1); *y = *y;"),
        ("float *y", "*y = *y * 0;"),
        ("float *y", "for (int i = 0; i < k; i++) *y = 1;"),
        ("float *y", "switch (k) { case 0: *y = 1; }"),
        ("float *y", "switch (k) { case 0: break; default: *y = 1; }"),
        ("float *y", "do { if (k) break; *y = 1; } while (0);"),
        ("float *y", "{ float z, *y = &z; *y = 1; }"),
        ("float *y", "if (k) goto end; *y = 1; end:;"),
        ("float *y", "float z; y = (global float *)0; *y = 1;"),
        ("float y[W]", "for (int i = 1; i < W; i++) y[i] = 1;"),
        ("float y[W]", "for (int i = 0; i < W - 1; i++) y[i] = 1;"),
        ("float y[W]", "for (int i = 0; i < H; i++) y[i] = 1;"),
        ("float y[W]", "for (int i = 0; i < W; i += 2) y[i] = 1;"),
        ("float y[W]", "for (int i = 0; i < W; i++) { y[i] = 1; i += k; }"),
        ("float y[W]", "for (int i = 0; i < W; i++) { y[i] = 1; if (k) break; }"),
        ("float y[W]", "for (int i = 0; i < W; i++) { if (k) continue; y[i] = 1; }"),
        ("float y[W]", "for (int i = 0; i < W; i++) y[i] = y[W - 1];"),
        ("float y[W]", "int n = W; for (int i = 0; i < n; i++) { y[i] = 1; n--; }"),
        ("float y[W]", "for (uchar i = 0; i < W; i++) y[(uchar)i] = 1;"),
        ("float y[W]", "for (int i = 0; i < W; i++) y[i / 2 * 2] = 1;"),
        ("float y[W]", "global float *p = y; for (int i = 0; i < W; i++) y[i] = p[i];"),
        ("float y[W][W]", "for (int i = 0; i < W; i++) y[i][i] = 1;"),
        ("float4 *y", "y->x = y->y = y->z = 1;"),
        ("Pair *y", "y->a = 1;"),
    ],
)
def test_not_proved(output, body):
    assert not is_proved(output, body)


def test_a_team_has_no_earlier_iterations():
    assert is_proved("float y[W]", "pxl_each(i, W) y[i] = 1;", kind="team task")
    body = "pxl_once y[0] = 1; pxl_each(i, W - 1) y[i + 1] = y[i];"
    assert not is_proved("float y[W]", body, kind="team task")


@pytest.mark.parametrize(
    ("before", "body", "proved"),
    [
        ("#define EACH(v, n) for (int v = 0; v < (n); v++)", "EACH(i, W) y[i] = 0;", True),
        (
            "#define ID(a) a\n#define ALL(v) for (int v = 0; v < W; v++)",
            "ALL(i) y[ID(ID(i))] = 0;",
            True,
        ),
        ("#define FAST", "#ifdef FAST\nfor (int i = 0; i < W; i++) y[i] = 0;\n#endif", True),
        ("", "#if __OPENCL_VERSION__ < 200\nfor (int i = 0; i < W; i++) y[i] = 0;\n#endif", False),
        (
            "#ifndef cl_khr_fp16\n#define L W\n#endif",
            "for (int i = 0; i < L; i++) y[i] = 0;",
            False,
        ),
        (
            "#define QUIT(a, b) a##b",
            "if (k) QUIT(re, turn); for (int i = 0; i < W; i++) y[i] = 0;",
            False,
        ),
    ],
)
def test_macros_count_only_where_the_driver_must_agree(before, body, proved):
    assert is_proved("float y[W]", body, before) == proved


def test_huge_and_deep_code_is_given_up_quickly():
    doubling = "".join(f"#define M{n + 1} (M{n} + M{n})\n" for n in range(60))
    with pytest.raises(pxl.BuildError, match="too long once its macros are expanded"):
        is_proved("float *y", "*y = M60;", f"#define M0 1\n{doubling}")
    assert not is_proved("float *y", "*y = " + "1 + " * 20_000 + "1;")
    squares = "".join(f"const int v{n + 1} = v{n} * v{n} + k;" for n in range(200))
    assert not is_proved("float y[W]", f"const int v0 = W; {squares} y[v200] = 0;")


class Program:
    """Random statements, in C and in Python side by side."""

    def __init__(self, seed):
        self.random, self.c, self.python = random.Random(seed), [], []
        for _ in range(self.random.randint(1, 3)):
            self.statement([], 1)

    def add(self, c, python, depth):
        self.c.append(c)
        self.python.append("    " * depth + python)

    def element(self, indices):
        edges = ["0", "N - 1"] * (len(indices) < 2)
        forms = ["{}"] * 8 + ["{} + 1", "{} - 1", "N - 1 - {}", "2 * {}", "2 * {} + 1"]
        picks = [self.random.choice(forms).format(index) for index in indices[-2:] * 3] + edges
        return self.random.choice(picks)

    def statement(self, indices, depth):
        choice, roll = self.random.choice, self.random.random()
        if roll < (0.1 if indices else 0.75) and depth < 4:
            i, low, high = f"i{depth}", choice("0001"), choice(["N"] * 4 + ["N - 1", "M"])
            step = choice([1] * 6 + [2, -1, -1])
            if step > 0:
                head, values = f"{i} = {low}; {i} < {high}; {i} += {step}", f"{low}, {high}, {step}"
            else:
                head, values = (
                    f"{i} = {high} - 1; {i} >= {low}; {i}--",
                    f"{high} - 1, {low} - 1, -1",
                )
            self.add(f"for (int {head})", f"for {i} in range({values}):", depth)
            self.block([*indices, i], depth + 1)
        elif self.random.random() < 0.2 and depth < 5:
            self.add("if (x > pxl_task)", "if coin():", depth)
            self.block(indices, depth + 1)
            if self.random.random() < 0.7:
                self.add("else", "else:", depth)
                self.block(indices, depth + 1)
        elif self.random.random() < 0.08:
            jump = choice(["break", "continue", "return"] if indices else ["return"])
            self.add(f"{jump};", jump, depth)
        elif self.random.random() < 0.25:
            target, source = self.element(indices), self.element(indices)
            self.add(f"y[{target}] = y[{source}];", f"y[{target}] = y[{source}]", depth)
        else:
            target = self.element(indices)
            self.add(f"y[{target}] = 1;", f"y[{target}] = 1", depth)

    def block(self, indices, depth):
        self.c.append("{")
        for _ in range(self.random.choice([1, 1, 2])):
            self.statement(indices, depth)
        self.c.append("}")


class Row(dict):
    """Notes an index outside the row, and a read of what has not been written."""

    def __init__(self, length):
        self.length, self.strays, self.is_read_early = length, False, False

    def __setitem__(self, index, value):
        self.strays |= not 0 <= index < self.length
        super().__setitem__(index, value)

    def __missing__(self, index):
        self.strays |= not 0 <= index < self.length
        self.is_read_early = True


def test_what_is_proved_holds_in_random_programs():
    proved = 0
    for seed in range(1200):
        program = Program(seed)
        source = "task f(in float x, in int w[M], out int y[N]) {\n" + "\n".join(program.c) + "\n}"
        if pxl.Module(source)["f"].recipe.partly_written:
            continue
        proved, names = proved + 1, {}
        exec("def run(y, N, M, coin):\n" + "\n".join(program.python), names)
        for n, m, odds in itertools.product(range(7), (0, 2, 9), (0, 0.5, 0.5, 1)):
            names["run"](row := Row(n), n, m, lambda p=odds, r=program.random: r.random() < p)
            assert row.strays or (len(row) == n and not row.is_read_early), source
    assert proved > 100
