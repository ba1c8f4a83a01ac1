// |x| = 2^(3n) w. A rough root of w is refined by Halley's method, which triples its digits.
PXL_OVERLOAD $reals pxl_cbrt($reals x) {
    $reals e;
    const $reals m = pxl_log_reduce(fabs(x), &e) + 1;
    const $reals t = e * (($real)1 / 3) + ($rounder + $bias);
    const $reals rest = (t - ($rounder + $bias)) * -3 + e + ($rounder + $bias);
    const $reals w = m * PXL_AS(PXL_AS(rest, $uints) << $digits, $reals);
    $reals y = $poly(cbrt, w);
#if DOUBLE
    const $reals cube = y * y * y;
    y -= y * (cube - w) / (2 * cube + w);
#endif
    // The excess is not rounded, so that a perfect cube gives its exact root.
    const $reals z = y * y, excess = pxl_residual(y, y, z) * y + pxl_residual(z, y, w);
    y -= y * excess / (3 * w + 2 * excess);
    return fabs(e) <= $largest ? pxl_flip(y * PXL_AS(PXL_AS(t, $uints) << $digits, $reals), x) : x;
}
