PXL_OVERLOAD $reals pxl_erf($reals x) {
#if FLOAT
    const $reals a = fabs(x), z = a * a;
    const $reals y = a * ($poly(erf_above, z) / $poly(erf_below, z));
    return pxl_flip(a > 3.92f ? ($reals)1 : pxl_at_most(y, 1), x);
#else
    // 1 - exp(-a R(a)) needs no second formula near zero.
    const $reals a = pxl_at_most(fabs(x), 6);
    return copysign(pxl_expm1_modest(-a * ($poly(erf_above, a) / $poly(erf_below, a))), x);
#endif
}
