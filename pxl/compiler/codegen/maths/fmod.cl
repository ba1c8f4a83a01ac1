// A step is exact while its quotient fits the significand. Rounding can only make that one too
// large. A larger quotient first loses multiples of y times powers of two.
PXL_OVERLOAD $reals pxl_fmod($reals x, $reals y) {
#if PXL_FMA
    const $reals b = fabs(y);
    $reals a = fabs(x);
    for (bool is_last = false; !is_last;) {
        $reals c = b, n;
        for (is_last = true;; is_last = false) {
            n = pxl_trunc(a / c);
            const $ints huge = (n > $rounder) & (b > 0) & (a <= $largest);
            if (!pxl_any(PXL_CONVERT(huge, pxl_ints))) break;
            c = huge ? c * $pick(0x1p22f, 0x1p51) : c;
        }
        const $reals r = fma(-n, c, a);
        a = a < c ? a : r < 0 ? r + c : r;
    }
    return pxl_flip(a, x);
#else
    return fmod(x, y);
#endif
}
