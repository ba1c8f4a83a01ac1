"""`pxl.define`: what comprehensions compute, what they infer, and how they are refused."""

import itertools
import pickle
import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import pxl

pytestmark = pytest.mark.short

LAYER = """
def layer(float(B,M) x, float(N,M) w, float(N) bias) -> (y) {
    y(b,n) +=! x(b,m) * w(n,m)  # a comment
    y(b,n) = fmax(y(b,n) + bias(n), 0)
}"""
EMBED = "def embed(float(E,D) table, int64(B,L) ids) -> (y) { y(b,d) +=! table(ids(b,l),d) }"
DIFFERENCE = "def difference(float(N) x) -> (y) { y(i) = x(i+1) - x(i-1) }"


def repeatable(examples, **options):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, **options
    )


def define(text):
    return pxl.define(text).functions[0]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def assert_close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def layer(x, w, bias):
    x, w, bias = wide(x, w, bias)
    return np.maximum(x @ w.T + bias, 0)


def roles(function):
    return " ".join(parameter.role for parameter in function.signature.parameters)


@pytest.mark.parametrize(("inputs", "outputs"), [(70, 19), (3, 37)])
def test_layer(rt, inputs, outputs):
    m, w, bias = rt.map(define(LAYER)), normal(outputs, inputs), normal(outputs)
    for batch in (33, 1, 0):
        x = normal(batch, inputs)
        assert_close(m(x, bias=bias, w=w), layer(x, w, bias))


def test_a_team_of_any_size_gives_the_same_answer(rt):
    x, w, bias = normal(5, 70), normal(19, 70), normal(19)
    assert_close(rt.map(define(LAYER), team_size=4)(x, w, bias), layer(x, w, bias))


def test_a_new_batch_size_needs_no_new_code():
    function, w, bias = define(LAYER), normal(4, 3), normal(4)
    assert roles(function) == "in whole whole out"
    assert function.source(normal(5, 3), w, bias) == function.source(normal(900, 3), w, bias)


def test_grouped_convolution_with_a_stride(rt):
    function = define("""
    def grouped(float(B,G,C,H,W) x, float(G,F,C,KH,KW) k) -> (y) {
        y(b,g,f,h,w) +=! x(b,g,c,2*h+i,w+j) * k(g,f,c,i,j)
    }""")
    x, k = normal(3, 2, 3, 16, 21), normal(2, 5, 3, 3, 2)
    windows = sliding_window_view(wide(x)[0], (3, 2), axis=(3, 4))[:, :, :, ::2]
    assert_close(rt.map(function)(x, k), np.einsum("bgchwij,gfcij->bgfhw", windows, k))


def test_tiles_that_overlap_add_only_once(rt):
    function = define("""
    def twice(float(B,N,M) x, float(B,M,K) y) -> (z) {
        z(b,n,k) +=! x(b,n,m) * y(b,m,k)
        z(b,n,k) += x(b,n,m) * y(b,m,k) where n in 1:N, k in 2:K
    }""")
    x, y = normal(3, 14, 5), normal(3, 37, 5).transpose(0, 2, 1)
    expected = np.matmul(*wide(x, y))
    expected[:, 1:, 2:] *= 2
    assert_close(rt.map(function)(x, y), expected)


def test_softmax_has_temporaries_and_several_outputs(rt):
    function = define("""
    def softmax(double(B,N) x, double heat) -> (y, mean) {
        top(b) max=! x(b,n)
        e(b,n) = exp((x(b,n) - top(b)) * 0.1 / heat)
        total(b) +=! e(b,n)
        y(r,c) = e(r,c) / total(r)
        mean(b) = total(b) * (1.0 / N)
    }""")
    (x,) = wide(normal(6, 50))
    e = np.exp((x - x.max(1, keepdims=True)) * 0.1 / 3)
    y, mean = rt.map(function)(x, 3)
    np.testing.assert_allclose(y, e / e.sum(1, keepdims=True), rtol=1e-13)
    np.testing.assert_allclose(mean, e.mean(1), rtol=1e-13)


def test_rows_that_depend_on_each_other(rt):
    function = define("""
    def covariance(float(B,N) x) -> (c, largest) {
        mean(n) +=! x(b,n) / B
        c(i,j) = 0 where i in 0:N, j in 0:N
        c(i,j) += (x(b,i) - mean(i)) * (x(b,j) - mean(j))
        c(j,i) = c(j,i) / (B - 1)
        largest max=! c(i,j)
    }""")
    m = rt.map(function, batch_size=2)
    for x in (normal(40, 9), normal(7, 9)):
        c, largest = m(x)
        assert_close(c, np.cov(x.T))
        assert_close(largest, np.cov(x.T).max())


def test_a_full_sum_is_split(rt):
    function = define("""
    def loss(float(B,N) x, float(B) wanted) -> (total) {
        got(b) +=! x(b,n)
        total() +=! pow(got(b) - wanted(b), 2)
    }""")
    assert roles(function) == "in in sum"
    x, wanted = normal(1000, 5), normal(1000)
    expected = ((wide(x)[0].sum(1) - wanted) ** 2).sum()
    assert_close(rt.map(function, batch_size=300)(x, wanted), expected)


def test_a_gather_out_of_range_fails_only_its_task(rt):
    m, table = rt.map(define(EMBED)), normal(20, 64)
    ids = np.random.default_rng(0).integers(20, size=(9, 7))
    expected = wide(table)[0][ids].sum(1)
    assert_close(m(table, ids), expected)
    ids[1, 3], ids[4, 6], ids[8, 0] = 20, -1, 2**32
    with pytest.raises(pxl.TaskError) as caught:
        m(table, ids)
    assert caught.value.kernel_errors.tasks.tolist() == [1, 4, 8]
    assert caught.value.kernel_errors.codes.tolist() == [1, 1, 1]
    good = [0, 2, 3, 5, 6, 7]
    assert_close(caught.value.outputs[good], expected[good])


def test_a_guarded_subscript_pads(rt):
    function = define("""
    def blur(uint8(B,N) x) -> (y) {
        y(b,i) +=! i + k >= 0 && i + k < N ? x(b,i+k) : 0 where i in 0:N, k in -1:2
    }""")
    x = np.random.default_rng(0).integers(256, size=(3, 41), dtype=np.uint8)
    y = rt.map(function)(x)
    assert y.dtype == np.int32
    assert (y == sliding_window_view(np.pad(x, ((0, 0), (1, 1))), 3, axis=1).sum(2)).all()


def test_integers_casts_and_comparisons(rt):
    function = define("""
    def mixed(int32(N) a, int32(N) b, float(N) x, uint32 u) -> (q, r, below, byte, other) {
        q(i) = a(i) / b(i)
        r(i) = a(i) % b(i)
        below(i) = a(i) < u || !(x(i) == x(i))
        byte(i) = uint8(x(i))
        other(i) = max(abs(b(i)), 2) - -i + x(i) % 2
    }""")
    a, b = np.int32([7, -7, -(2**31), 5]), np.int32([2, 2, -1, 3])
    x, m = np.float32([3.5, -4, 300, 1]), rt.map(function)
    q, r, below, byte, other = m(a, b, x, 6)
    assert (q.tolist(), r.tolist()) == ([3, -3, -(2**31), 1], [1, -1, 0, 2])
    assert (below.dtype, below.tolist()) == (bool, [False, True, True, True])
    assert (byte.dtype, byte.tolist()) == (np.uint8, [3, 0, 255, 1])
    assert_close(other, np.maximum(abs(b), 2) + np.arange(4) + np.fmod(x, 2))
    b[1] = 0
    with pytest.raises(pxl.TaskError) as caught:
        m(a, b, x, 6)
    errors = caught.value.kernel_errors
    assert (errors.tasks.tolist(), errors.codes.tolist()) == ([1], [2])


def test_empty_reductions_give_the_identity(rt):
    function = define("""
    def empty(int8(B,N) x) -> (s, p, low, high) {
        s(b) +=! x(b,n); p(b) *=! x(b,n); low(b) min=! x(b,n); high(b) max=! float(x(b,n))
    }""")
    results = rt.map(function)(np.zeros((2, 0), np.int8))
    assert [r.tolist() for r in results] == [[0, 0], [1, 1], [127, 127], [-np.inf, -np.inf]]


def test_an_inner_axis_may_be_empty(rt):
    function = define("def f(float(B,N,M) x) -> (y) { y(b,n) +=! x(b,n,m) }")
    assert_close(rt.map(function)(normal(2, 3, 0)), np.zeros((2, 3)))


def test_an_index_counts_from_zero_in_every_call(rt):
    x, m = normal(50), rt.map(define(DIFFERENCE), batch_size=16)
    expected = np.r_[0, x[2:] - x[:-2]]
    assert_close(m(x), expected)
    assert_close(m(x, first_task=1), expected)


def test_any_names_are_safe(rt):
    function = define("""
    def kernel(float(INFINITY,t) global, float(t,PXL_TEAM) exp, float int) -> (out) {
        total(at,line) max=! global(at,for) * exp(for,line) + int
        out(pxl_task,count) = total(pxl_task,count) + PXL_TEAM * INFINITY + t
    }""")
    x, w = normal(4, 5), normal(5, 3)
    got = rt.map(function)(**{"global": x, "exp": w, "int": 2})
    assert_close(got, (x[:, :, None] * w).max(1) + 2 + 3 * 4 + 5)


def test_pickle_save_and_chain(rt, tmp_path):
    module = pxl.define(LAYER + "def norm(float(B,N) v) -> (n) { n(b) +=! v(b,i) * v(b,i) }")
    assert list(module) == ["layer", "norm"]
    x, w, bias = normal(33, 70), normal(19, 70), normal(19)
    module.save(tmp_path / "saved")
    for copy in (pickle.loads(pickle.dumps(module)), pxl.Module.load(tmp_path / "saved")):
        assert_close(rt.map(copy["layer"])(x, w=w, bias=bias), layer(x, w, bias))
    both = pxl.chain(module["layer"].bind(w=w, bias=bias), module["norm"])
    assert_close(rt.map(both)(x), (layer(x, w, bias) ** 2).sum(1))


def test_every_path_moves_the_data(any_rt):
    x, w, bias = normal(33, 70), normal(19, 70), normal(19)
    assert_close(any_rt.map(define(LAYER), batch_size=8)(x, w, bias), layer(x, w, bias))


REDUCTIONS = {"+": np.add, "*": np.multiply, "min": np.minimum, "max": np.maximum}
COMBINATIONS = {
    "({} + {})": np.add,
    "({} * {})": np.multiply,
    "tanh({} - {})": lambda a, b: np.tanh(a - b),
    "min({}, {})": np.minimum,
    "(1 / (2 + sin({})) - {})": lambda a, b: 1 / (2 + np.sin(a)) - b,
}


def generate(rng):
    """A program's text, its inputs, and its outputs in float64."""
    lengths = dict(zip("bijk", map(int, rng.permutation([3, 17, 32, 5])), strict=True))
    grid = dict(zip(lengths, np.ix_(*map(np.arange, lengths.values())), strict=True))
    inputs, computed, lines = {}, {}, []

    def some(indices, least):
        chosen = [str(i) for i in rng.permutation(indices)[: rng.integers(least, len(indices) + 1)]]
        return sorted(chosen, key=lambda index: index != "b") if rng.random() < 0.9 else chosen

    def read(indices, exactly=False):
        known = [name for name, (axes, _) in computed.items() if set(axes) <= set(indices)]
        if known and not exactly and rng.random() < 0.6:
            name = known[rng.integers(len(known))]
            axes, array = computed[name]
            return f"{name}({','.join(axes)})", array[tuple(grid[axis] for axis in axes)]
        axes, name = some(indices, len(indices) if exactly else 0), f"x{len(inputs)}"
        steps = [1 if axis == "b" else int(rng.choice([1, 1, 1, 2, -1])) for axis in axes]
        starts = [lengths[a] - 1 if step < 0 else 0 for a, step in zip(axes, steps, strict=True)]
        parts = list(zip(axes, steps, starts, strict=True))
        shape = [lengths[axis] * abs(step) for axis, step, _ in parts]
        inputs[name] = rng.uniform(-1, 1, shape).astype(np.float32)
        texts = [axis if step == 1 else f"{start} + {step}*{axis}" for axis, step, start in parts]
        places = tuple(start + step * grid[axis] for axis, step, start in parts)
        return f"{name}({','.join(texts)})", wide(inputs[name])[0][places]

    for number in range(rng.integers(1, 5)):
        if computed and rng.random() < 0.4:
            target = list(computed)[-1]
            left, old = computed[target]
        else:
            target, old = f"y{number}", None
            left = ["b"] * (rng.random() < 0.85) + some(list("ijk"), 0)
        reduced = some([index for index in lengths if index not in (*left, "b")], 0)
        text, value = read([*left, *reduced], exactly=True)
        for _ in range(rng.integers(3)):
            form = list(COMBINATIONS)[rng.integers(len(COMBINATIONS))]
            other, operand = read([*left, *reduced])
            text, value = form.format(text, other), COMBINATIONS[form](value, operand)
        order = [*left, *(index for index in lengths if index not in left)]
        value = np.broadcast_to(value, np.broadcast_shapes(np.shape(value), (1,) * 4))
        value = value.transpose([list(lengths).index(index) for index in order])
        mark = str(rng.choice(["+", "+", "*", "min", "max"]))
        if mark == "*":
            text, value = f"1 + sin({text}) / 64", 1 + np.sin(value) / 64
        value = REDUCTIONS[mark].reduce(value.reshape(*value.shape[: len(left)], -1), axis=-1)
        computed[target] = left, value if old is None else REDUCTIONS[mark](old, value)
        lines.append(f"{target}({','.join(left)}) {mark}={'!' * (old is None)} {text}")
    declared = [f"float({','.join(f'N{n}' for n in a.shape)}) {x}" for x, a in inputs.items()]
    outputs = [name for name in computed if name == target or rng.random() < 0.5]
    header = f"def f({', '.join(declared)}) -> ({', '.join(outputs)})"
    body = "\n".join(lines)
    return f"{header} {{\n{body}\n}}", inputs, [computed[name][1] for name in outputs]


@repeatable(10, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_generated_programs(rt, seed):
    text, inputs, expected = generate(np.random.default_rng(seed))
    got = rt.map(define(text))(**inputs)
    for result, wanted in zip(got if len(expected) > 1 else [got], expected, strict=True):
        assert result.shape == np.shape(wanted), text
        np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=1e-3, err_msg=text)


FACTORS = st.sampled_from([1, -1, 2, -2, 3])


@repeatable(200)
@given(
    st.lists(
        st.tuples(FACTORS, FACTORS, st.integers(-4, 12)),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 30),
    st.integers(1, 4),
)
def test_inferred_ranges_are_the_widest_in_bounds(subscripts, n, k):
    terms = " + ".join(f"x({a}*i + {b}*k + {c})" for a, b, c in subscripts)
    text = f"def f(float(N) x, float(K) w) -> (y) {{ y(i) +=! w(k) * ({terms}) }}"
    fitting = [
        i
        for i in range(60)
        if all(0 <= a * i + b * j + c < n for a, b, c in subscripts for j in range(k))
    ]
    try:
        (length,) = define(text).infer(normal(n), normal(k))["y"].shape
    except (ValueError, pxl.BuildError):
        assert not fitting
    else:
        assert not fitting or length == fitting[-1] + 1


def test_infer_needs_only_shapes():
    function = define("""
    def f(uint8(B,H,W) x, int64(K) k, double s) -> (pooled, flat, real, precise, wide) {
        pooled(b,h,w) max=! x(b,2*h+i,2*w+j) where i in 0:2, j in 0:2
        flat(b,p) = x(b,p/W,p%W) where p in 0:H*W
        real(b,w) +=! x(b,0,w*K+i) * 0.5 where i in 0:K
        precise(b) = x(b,0,0) * s
        wide(b) +=! x(b,0,0) * k(i)
    }""")
    assert function.infer(pxl.ArraySpec((10**6, 7, 10), np.uint8), np.zeros(3)) == {
        "pooled": ((10**6, 3, 5), np.uint8),
        "flat": ((10**6, 70), np.uint8),
        "real": ((10**6, 3), np.float32),
        "precise": ((10**6,), np.float64),
        "wide": ((10**6,), np.int64),
    }


def test_wrong_shapes_are_refused_before_running():
    with pytest.raises(ValueError, match=r"'w' has length 4 .*\[M\].* according to 'x'"):
        define(LAYER).infer(normal(2, 3), normal(5, 4), normal(5))
    rows = define("def f(float(B) a, float(B) b) -> (y) { y(i) = a(i) + b(i) }")
    with pytest.raises(ValueError, match="'b' has leading axes"):
        rows.infer(normal(3), normal(1))
    bounded = define("def f(float(B,N) x) -> (y) { y(b) +=! x(b,k) where k in 0:5 }")
    with pytest.raises(ValueError, match=r"column 43: this subscript goes outside 'x' \(N = 4\)"):
        bounded.infer(normal(2, 4))


@pytest.mark.parametrize(
    ("body", "culprit", "message"),
    [
        ("y(i) +=! x(i+k)", "i", "add 'where i in low:high'"),
        ("y(i) = x(i) * x(k)", "k", "To reduce over it"),
        ("y(i) += x(i)", "+=", "write '+=!'"),
        ("y(i) = x(i,i)", "x", "takes 1 subscripts"),
        ("y(i) = z(i)", "z", "no function"),
        ("y(i) = y(i) + x(i)", "y(i) +", "no tensor with a value yet"),
        ("y(i) = x(i); y(i) = y(i-1)", "y(i-1)", "the element of 'y' that it writes"),
        ("y(i,i) = x(i)", "i)", "twice"),
        ("y(N) = 1", "N", "cannot be an index"),
        ("x(i) = 1", "x", "cannot be changed"),
        ("y(i) = x(x(i))", "x(i)", "must be an integer"),
        ("y(i) = pow(x(i))", "pow", "takes 2 arguments"),
        ("y(i) = x(i) where i in 0:N+1", "i) w", "goes outside 'x'"),
        ("y(i) = 1 where i in 0:N/0", "/", "divides by zero"),
        ("y(i) +=! x(k) where k in 0:i", "i }", "only depend on sizes"),
        ("y(i) = 1 where i in -1:2", "i", "cannot be negative"),
        ("y(i) = x(i) @ 2", "@", "unexpected '@'"),
        ("y(i) = x(i) + ;", ";", "expected an expression"),
        ("y(i) = x(i) * 1e999", "1e", "too large"),
    ],
)
def test_mistakes_show_their_place(body, culprit, message):
    line = body + " }"
    place = f"line 2, column {line.index(culprit) + 1}: "
    with pytest.raises(pxl.BuildError, match=f"^{place}.*{re.escape(message)}") as caught:
        pxl.define("def f(float(N) x) -> (y) {\n" + line)
    assert line in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends early"),
        (DIFFERENCE * 2, "already defined"),
        (DIFFERENCE.replace("float", "half"), "is not one of"),
        (DIFFERENCE.replace("x", "tasks"), "reserved"),
        (DIFFERENCE.replace("(y)", "(y, z)"), "no statement gives"),
        (DIFFERENCE + " " * 70_000, "65536 characters"),
        (DIFFERENCE.replace("= ", "= " + "-" * 20_000), "64 deep"),
        (DIFFERENCE.replace("= ", "= " + "9" * 9000 + "*"), "64 characters"),
        (DIFFERENCE.replace("}", "y(i) = 1 " * 64 + "}"), "64 statements"),
        (DIFFERENCE.replace("}", "where i in 0:" + "(N+1)*" * 40 + "N }"), "too complicated"),
    ],
    ids=itertools.count(),
)
def test_limits_and_headers(text, message):
    with pytest.raises(pxl.BuildError, match=rf"^line 1, column \d+: .*{message}"):
        pxl.define(text)


WORDS = "x w y b n m N M 0 2 1.5 2147483647 min float where in ( ) , : ? + - * / % = +=! < && }"


@repeatable(300)
@given(
    st.sampled_from([LAYER, EMBED, DIFFERENCE]),
    st.lists(st.tuples(st.integers(0, 99), st.sampled_from(WORDS.split()) | st.text()), max_size=2),
)
def test_any_text_gives_a_module_or_a_place(text, edits):
    words = re.findall(r"\w+|->|\+=!|\S|\n", text)
    for position, word in edits:
        words[position % len(words)] = word
    try:
        assert len(pxl.define(" ".join(words))) == 1
    except pxl.BuildError as error:
        assert re.match(r"line \d+, column \d+: ", str(error))
        assert "too complicated: divide it (" not in str(error)
