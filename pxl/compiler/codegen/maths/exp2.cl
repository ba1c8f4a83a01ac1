PXL_OVERLOAD $reals pxl_exp2($reals x) {
    x = pxl_within(x, -2 * $bias, $bias + 1);
    const $reals t = x + ($rounder + 2 * $bias);
    const $reals r = x - (t - ($rounder + 2 * $bias));
    return pxl_times_power($poly(exp2, r), t);
}
