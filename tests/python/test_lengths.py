"""Rows whose lengths are only known at run time, empty rows, and teams of several sizes."""

import numpy as np
import pytest
from rows import check, run, sample

import pxl

OF_ANY_ROW = """
    x.sum()
    x.mean()
    np.nanstd(x)
    x.any() + 2 * x.all()
    x[::-2][:2].sum()
    np.diff(x).sum()
    x.cumsum()[-3:].sum()
    np.roll(x, 2)[:3].sum()
    np.append(x, x[1:])[::3].sum()
    x[x > 0].size
    np.median(x)
    np.nanmedian(x)
    np.sort(x)[:3].sum()
    np.argsort(x, kind="stable")[-2:].sum()
    np.searchsorted(np.sort(x), 0.5)
    x @ x
"""
IN_A_TEAM = """
    (x - x.mean()) / x.std()
    np.nanmax(x) - x[x > 0].sum()
    x.argmin()
    y = x.copy(); y[1:] = y[:-1]; y
    y = x.copy(); y[y < 0] = 0; y[::-1] + y
    np.concatenate((x[5:], x[:5])) * x.all()
    np.convolve(x, x[:3], "same")
    x[:, None].repeat(2, axis=1).sum(axis=0)
"""


@pytest.mark.parametrize("longest", [9, 70])
def test_ragged_rows(one_rt, longest):
    lengths = [*range(9), longest, 0, longest - 1, 1, 5, 8, 3, 2, 7, 4]
    rows = sample("f4", len(lengths), longest, is_odd=True)
    check(one_rt, OF_ANY_ROW, x=[row[:n] for row, n in zip(rows, lengths, strict=True)])


def test_empty_rows(one_rt):
    check(one_rt, OF_ANY_ROW, x=np.zeros((3, 0), "f4"))


@pytest.mark.parametrize("how", ["x.min()", "x.argmax()", "max(x)", "x[x > 0].max()", "x[-1]"])
def test_an_empty_row_fails_what_needs_an_element(one_rt, how):
    with pytest.raises(pxl.TaskError) as caught:
        run(one_rt, "(n)->()", f"return {how}", pxl.ragged(np.ones(5, "f4"), [0, 2, 2, 5]))
    assert caught.value.kernel_errors.tasks.tolist() == [1]


@pytest.mark.parametrize(("team_size", "at_run_time"), [(1, True), (4, False), (32, True)])
def test_a_team_of_any_size_gives_the_same(rt, team_size, at_run_time):
    x = sample("f4", 19, 77, is_odd=True)
    check(rt, IN_A_TEAM, at_run_time=at_run_time, options={"team_size": team_size}, x=x)
