// Exact while the quotient fits the significand. Rounding can only make that one too large.
PXL_OVERLOAD $reals pxl_fmod($reals x, $reals y) {
#if PXL_FMA
    const $reals a = fabs(x), b = fabs(y), n = pxl_trunc(a / b), r = fma(-n, b, a);
    $reals result = a < b ? x : pxl_flip(r < 0 ? r + b : r, x);
    const $ints huge = (n > $rounder) & (b > 0);
    if (pxl_any(PXL_CONVERT(huge, pxl_ints))) result = huge ? fmod(x, y) : result;
    return result;
#else
    return fmod(x, y);
#endif
}
