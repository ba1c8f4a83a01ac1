// Up to 8, a fraction times the two roots; then Stirling's series. Below 1, it steps up by one.
PXL_OVERLOAD $reals pxl_lgamma($reals x) {
    const $reals logarithm = pxl_log(x), t = x < 1 ? x : x - 1, inverse = 1 / x;
    const $reals z = inverse * inverse;
    const $reals near = t * (t - 1) * ($poly(lgamma_above, t) / $poly(lgamma_below, t));
    const $reals tail = inverse * $poly(stirling, z) + $pick(0.41893853f, 0.4189385332046727);
    $reals y = x < 8 ? near + (x < 1 ? -logarithm : 0) : (x - 0.5f) * (logarithm - 1) + tail;
    if (pxl_any(PXL_CONVERT(x < 0, pxl_ints))) y = x < 0 ? lgamma(x) : y;
    return y;
}
