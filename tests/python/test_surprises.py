"""Python's rules that a compiler can easily get wrong, against the plain function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pxl

ROWS = np.random.default_rng(0).integers(-9, 10, (11, 12))


def _cleared(a):
    a[:] = 0
    return 1


def _pair(a, b):
    return a[1] + b


def _same_if_positive(a):
    if a[0] > 0:
        return a
    return -a


def changed_by_a_later_operand(x):
    a, b = x.copy(), x.copy()
    return (a * 2 + _cleared(a)).sum() + _pair(b + 1, b=_cleared(b))


def changed_while_it_is_gone_through(x):
    a, total = x.copy(), 0
    for i, step in enumerate(a[1:] - a[:-1]):
        a[i + 1] = 0
        total += step * i
    return total


def narrow_total(x):
    total = np.int8(0)
    for value in x:
        total += np.int8(value * 9 + 40)
    return total // 3


def total_that_a_closure_reads(x):
    total, out = 0, np.zeros_like(x)

    def so_far():
        return total

    for i in range(len(x)):
        total += x[i]
        out[i] = so_far()
    return out.max()


def repeated_list(x):
    return sum([1, 2] * len(x[:3])) + ([x[0], 1] == [x[0], 1])


def flag_is_true(x):
    return 1 if bool(x[0] > 0) is True else 2


def set_on_one_side(x):
    found = -1
    return found if x[0] > 0 and (found := x[1]) > 0 else found * 2


def divisor_that_starts_at_zero(x):
    count, share = 0, 0.0
    for value in x:
        count += 1  # noqa: SIM113
        if value > 0 and count * value > value:
            share = 1 / (count - 1)
    return share


def break_of_an_inner_loop(x):
    k = 0
    while True:
        for row in (x, x[:3]):
            for value in row:
                if value > 0:
                    break
                k += 1
        if (k := k + 1) > 9:
            return k


def ends_in_a_false_assertion(x):
    if x[0] < 100:
        return x[1]
    assert not len(x), "too large"


def filled_and_then_passed_on(x):
    last = x
    for _ in range(3):
        new = np.empty_like(x)
        new[:] = last[::-1] + 1
        if new[0] > 0:
            new[1] = 5
        last = new
    return (last * x).sum()


def changed_on_the_other_side(x):
    a = x.copy()
    if x[0] > 0:
        for value in x:
            if value > 5:
                a = a + 1
    else:
        a[0] = 7
    return a.sum()


def rebound_and_then_changed(x):
    a = np.zeros_like(x)
    for i in range(len(x)):
        if x[i] > 0:
            a = a + x
        a[i] += 1
    return a.sum()


def total_that_wraps_around(x):
    total = np.int32(2**31 - 9)
    for value in x:
        total += np.int32(value + 9)
    return total > 0


def indexed_by_itself(x):
    a, b = x.copy(), x.copy()
    a[a % len(a)] = 7
    return (a * x).sum() + (b * 2)[_cleared(b)]


def set_in_the_iteration_before(x):
    total = 0
    for i in range(4):
        if i > 0:
            total += 50 // last  # noqa: F821
        last = x[i] * 2 + 1  # noqa: F841
    return total


def result_that_needs_more_bits(x):
    if x[0] > 0:
        return np.int8(x[1])
    return 300


def comprehensions_with_conditions(x):
    total = sum(v * k for v in x if v > 0 for k in range(v) if k != 2)
    return total + any(x[k] > -99 for k in range(99)) + all(x > -5 for x in x)


def running_extremes(x):
    return (np.maximum.accumulate(x) - np.fmin.accumulate(x / 2)).sum()


def covariances(x):
    return np.cov(x, x[::-1])[0, 1] + np.corrcoef(x.reshape(3, 4)).sum()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "function",
    [
        changed_by_a_later_operand,
        changed_while_it_is_gone_through,
        narrow_total,
        total_that_a_closure_reads,
        repeated_list,
        flag_is_true,
        set_on_one_side,
        divisor_that_starts_at_zero,
        break_of_an_inner_loop,
        ends_in_a_false_assertion,
        filled_and_then_passed_on,
        changed_on_the_other_side,
        rebound_and_then_changed,
        total_that_wraps_around,
        indexed_by_itself,
        set_in_the_iteration_before,
        result_that_needs_more_bits,
        comprehensions_with_conditions,
        running_extremes,
        covariances,
    ],
)
def test_it_means_what_it_does_in_python(rt, function):
    assert_allclose(rt.map(pxl.task("(n)->()")(function))(ROWS), [function(row) for row in ROWS])


def test_iterations_whose_slices_overlap_are_not_shared_out():
    @pxl.task("(n)->(n)")
    def smeared(x, out):
        for i in range(len(x) - 3):
            out[i : i + 3] += x[i]

    assert smeared.for_call((np.ones((2, 40)),), {})[0].signature.kind == "task"


def chosen_by_an_expression(x):
    a, b = x.copy(), x.copy()
    chosen = a if x[0] > 0 else b
    chosen[0] = 1
    return a[0]


def chosen_by_a_helper(x):
    a = x.copy()
    _same_if_positive(a)[1] = 1
    return a[1]


def joined_in_a_loop(x):
    a, b = x.copy(), x.copy()
    for value in x:
        a[0] += value
        if value > 5:
            b = a
    return b[0]


@pytest.mark.parametrize(
    "function", [chosen_by_an_expression, chosen_by_a_helper, joined_in_a_loop]
)
def test_a_copy_is_not_passed_off_as_a_second_name(function):
    with pytest.raises(pxl.BuildError, match="another name for an array that changes"):
        pxl.task("(n)->()")(function).infer(ROWS)


def test_a_message_can_be_formatted_in_the_older_ways(rt):
    @pxl.task
    def f(k):
        assert k != 1, "bad %d here" % k  # noqa: UP031
        assert k != 2, "bad {} there".format(k)  # noqa: UP032
        return k

    with pytest.raises(pxl.TaskError) as caught:
        rt.map(f)(np.arange(3))
    assert "bad 1 here" in caught.value.kernel_errors.reason(0)
    assert "bad 2 there" in caught.value.kernel_errors.reason(1)


def test_a_selection_that_changes_does_so_under_all_its_names(rt):
    def f(x):
        first = second = x[x > 0]
        first += 1
        if x[0] > 0:
            second *= 2
        return first.sum() * 1000 + second.sum() + x.sum()

    assert rt.map(pxl.task("(n)->()")(f))(ROWS).tolist() == [f(row) for row in ROWS]


def test_a_store_into_an_unnamed_copy_is_refused():
    def picked(x):
        x[np.argsort(x)][0] = 7
        return x[0]

    def masked(x):
        x[x > 0][0] = 7
        return x[0]

    for function in (picked, masked):
        with pytest.raises(pxl.BuildError, match="is a copy"):
            pxl.task("(n)->()")(function).infer(ROWS)
