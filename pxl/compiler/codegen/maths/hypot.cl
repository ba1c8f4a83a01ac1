// Scales by a power of two near the larger side, so that the squares stay in range.
PXL_OVERLOAD $reals pxl_hypot($reals x, $reals y) {
    x = fabs(x);
    y = fabs(y);
    const $reals larger = pxl_within(x > y ? x : y, $smallest, 1 / $smallest);
    const $uints power = PXL_AS(larger, $uints) & PXL_AS(($reals)INFINITY, $uints);
    const $reals inverse = PXL_AS(PXL_AS(($reals)1, $uints) * 2 - power, $reals);
    const $reals u = x * inverse, v = y * inverse;
    const $reals length = sqrt(u * u + v * v) * PXL_AS(power, $reals);
    return (x > $largest) | (y > $largest) ? ($reals)INFINITY : length;
}
