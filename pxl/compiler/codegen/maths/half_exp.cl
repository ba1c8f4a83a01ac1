// exp(x) / 2 for x >= 0, which is finite for a little longer than exp(x).
PXL_OVERLOAD $reals pxl_half_exp($reals x) {
    $reals t;
    const $reals r = pxl_exp_reduce(pxl_at_most(x, $pick(90, 711)), &t);
    return pxl_times_power((r * r * $poly(expm1, r) + r) * 0.5f + 0.5f, t);
}
