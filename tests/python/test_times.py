"""`datetime64` and `timedelta64` in Python tasks."""

import operator

import numpy as np
import pytest
from reference import check, crossed, on_one_cpu

import pxl

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
DATES = np.array(
    [
        "NaT",
        "1900-03-01",
        "1969-12-31T23:59:59",
        "1970-01-01",
        "2000-02-29T12:00",
        "2024-12-31T00:00:01",
        "2100-03-01",
    ],
    "M8[s]",
)
SPANS = np.array(["NaT", -100_000, -7, -1, 0, 1, 3, 86_400], "m8[s]")


@pytest.mark.parametrize("units", ["s ns", "M D", "W Y"])
@on_one_cpu()
def test_two_dates(rt, units):
    one, other = (DATES.astype(f"M8[{unit}]") for unit in units.split())
    functions = [
        *COMPARISONS,
        operator.sub,
        np.maximum,
        np.minimum,
        np.fmax,
        np.fmin,
        lambda a, b: np.isnat(a),
        lambda a, b: np.isfinite(b),
        lambda a, b: a if a > b else a + np.timedelta64(0),
        lambda a, b: a >= np.datetime64("2000-01-01"),
        lambda a, b: (b - np.datetime64("2000-01-01")) / np.timedelta64(1, "h"),
        lambda a, b: a + np.timedelta64(90, "m"),
        lambda a, b: a - 1,
        lambda a, b: a.astype(np.int64),
    ]
    check(rt, functions, *crossed(one, other))


@on_one_cpu()
def test_two_spans(rt):
    functions = [
        *COMPARISONS,
        operator.add,
        operator.sub,
        operator.truediv,
        operator.floordiv,
        operator.mod,
        lambda a, b: -a,
        lambda a, b: abs(b),
        lambda a, b: a * 3,
        lambda a, b: 0.5 * a,
        lambda a, b: a / -2,
        lambda a, b: a // 2,
        lambda a, b: a / 0,
        lambda a, b: a / 2.5,
        lambda a, b: a > 0,
        lambda a, b: np.timedelta64(int(a > b), "D") + np.datetime64(int(a < b), "h"),
        lambda a, b: np.timedelta64(a, "m"),
        lambda a, b: bool(a),
        lambda a, b: np.datetime64("2020-02-28") + b,
    ]
    check(rt, functions, *crossed(SPANS, SPANS.view("m8[250ms]")))


@on_one_cpu()
def test_the_calendar(rt):
    functions = [
        lambda day: day.astype("M8[M]"),
        lambda day: day.astype("M8[Y]"),
        lambda day: day.astype("M8[W]"),
        lambda day: day - day.astype("M8[M]"),
    ]
    days = np.arange("1590-01-01", "2410-01-01", dtype="M8[D]")
    results = rt.map(pxl.task("()->(),(),(),()")(lambda d: tuple([f(d) for f in functions])))(days)
    for function, got in zip(functions, results, strict=True):
        np.testing.assert_array_equal(got, function(days), strict=True)


@pytest.mark.parametrize("count", [3, 20_000])
def test_times_take_every_path(any_rt, count):
    @pxl.task("(n),(),(k)->(n),()")
    def elapsed(times, start, offsets):
        return times - start, times[-1] + offsets[1]

    times = np.resize(DATES, (count, 5))
    start, offsets = np.datetime64("2001-01-01"), SPANS[1:]
    fixed = times.copy()
    fixed.flags.writeable = False
    for given in (times, fixed, np.asfortranarray(times), times[::-1], times.astype(">M8[s]")):
        spans, last = any_rt.map(elapsed)(given, start, offsets)
        np.testing.assert_array_equal(spans, given - start, strict=True)
        np.testing.assert_array_equal(last, given[:, -1] + offsets[1], strict=True)
    out = np.zeros(times.shape, "m8[s]"), np.zeros(count, "M8[s]")
    any_rt.map(elapsed)(any_rt.to_device(times), times[:, 0], offsets, out=out)
    np.testing.assert_array_equal(out[0], times - times[:, :1], strict=True)


@on_one_cpu()
def test_times_in_records(rt):
    @pxl.task
    def length(trip):
        return trip["end"] - trip["start"]

    trips = np.zeros(len(DATES), [("start", "M8[D]"), ("end", "M8[s]")])
    trips["start"] = trips["end"] = DATES
    wanted = trips["end"] - trips["start"]
    np.testing.assert_array_equal(rt.map(length)(trips), wanted, strict=True)


@on_one_cpu()
def test_a_failed_tasks_time_is_nat(rt):
    @pxl.task
    def checked(span):
        assert span != np.timedelta64(3, "s")
        return span

    out = np.zeros_like(SPANS)
    with pytest.raises(pxl.Error):
        rt.map(checked)(SPANS, out=out)
    assert np.isnat(out[6])


def test_dates_cannot_be_added(rt):
    with pytest.raises(pxl.BuildError, match="numpy has no add"):
        rt.map(pxl.task(lambda a: a + a))(DATES)
