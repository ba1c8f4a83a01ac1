"""Pinning must not show, apart from its speed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

pytestmark = pytest.mark.short

NEGATE = pxl.Module("task negate(in int x, out int *y) { *y = -x; }")["negate"]
COUNT = 1 << 22


@pytest.fixture
def staged(driver):
    with pxl.sync.open_runtime(device=driver, staged=True) as rt:
        if not rt.clusters[0].device.pins_in_place:
            pytest.skip("this driver cannot pin memory where it lies")
        yield rt


@pytest.mark.parametrize("count", [1 << 18, COUNT])
def test_an_array_that_is_not_pinned_can_be_resized(staged, count):
    m, x = staged.map(NEGATE), np.ones(count, np.int32)
    assert_array_equal(m(x), -1)
    x.resize(2 * count, refcheck=False)
    for _ in range(4):
        assert_array_equal(m(x), -x)


@pytest.mark.parametrize("writeable", [True, False])
def test_a_pin_lasts_while_the_user_has_the_array(staged, writeable):
    pins, m, x = staged.clusters[0].pins, staged.map(NEGATE), np.ones(COUNT, np.int32)
    x.flags.writeable = writeable
    for _ in range(3):
        m(x)
    pins.trim()
    assert pins.holds(x)
    with pytest.raises(ValueError, match="resize"):
        x.resize(3, refcheck=False)
    view = x[5:]
    del x
    pins.trim()
    assert pins.holds(view.base)


def test_fresh_arrays_at_one_address_are_seldom_pinned(staged):
    pins, pinned = staged.clusters[0].pins, 0
    for _ in range(100):
        x = np.empty(COUNT, np.int32)
        if pins.is_due(x):
            pins.pin(x)
        pins.note_use(x)
        pinned += pins.holds(x)
        del x
    assert pinned <= 6
