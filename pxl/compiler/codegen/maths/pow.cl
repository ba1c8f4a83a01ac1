// exp(y log |x|), where the log and the product each carry a low part.
PXL_OVERLOAD $reals pxl_pow($reals x, $reals y) {
    $reals e;
    const $reals f = pxl_log_reduce(fabs(x), &e), h = 0.5f * f;

    // log(1 + f) = s + s^3 / 12 + ..., where s = f / (1 + h), less what rounding added to s.
    const $reals inverse = 1 / (h + 1), s = f * inverse, z = s * s, cube = s * z;
    const $reals added = pxl_residual(s, h, f - s) * inverse;
    const $reals series = z * $poly(pow, z) + ($real)1 / 12;
    const $reals part = cube * series + s;
    $reals low = pxl_residual(cube, series, part - s) - added * (z * 0.25f + 1);
#if DOUBLE
    // The product can be eight times as large as a float's, so the cube's roundings matter too.
    low += (pxl_residual(s, s, z) * s + pxl_residual(s, z, cube)) * series;
#endif
    const $reals whole = e * $ln2_high, high = whole + part;
    low = (whole - high + part) + (e * $ln2_low + low);

    const $reals product = y * high;
    const $reals clamped = pxl_within(product, $pick(-176, -1418), $pick(89, 710));
    low = y * low + pxl_residual(y, high, product);
    $reals result = pxl_exp_sum(clamped, clamped == product ? low : 0, ($reals)1);

    if (pxl_any(PXL_CONVERT((PXL_AS(x, $ints) < 0) | (product != product), pxl_ints))) {
        const $ints integer = pxl_trunc(y) == y, even = pxl_trunc(0.5f * y) * 2 == y;
        result = integer & ~even ? pxl_flip(result, x) : result;
        result = (x < 0) & (x >= -$largest) & ~integer ? ($reals)NAN : result;
        result = (y == 0) | (x == 1) | ((x == -1) & even) ? ($reals)1 : result;
    }
    return result;
}
