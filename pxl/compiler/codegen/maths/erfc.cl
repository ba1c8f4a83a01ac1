// exp(-a^2) R(a), where the square must not be rounded.
PXL_OVERLOAD $reals pxl_erfc($reals x) {
    const $reals a = pxl_at_most(fabs(x), $pick(13.25f, 37.65)), high = pxl_upper_half(a);
    const $reals ratio = $poly(erfc_above, a) / $poly(erfc_below, a);
    const $reals y = pxl_exp_sum(-high * high, (high - a) * (high + a), ratio);
    return x < 0 ? 2 - y : y;
}
