// The r for which x = n log(2) + r, with t as pxl_times_power takes it.
PXL_OVERLOAD $reals pxl_exp_reduce($reals x, $reals *t) {
    *t = x * $log2e + ($rounder + 2 * $bias);
    const $reals n = *t - ($rounder + 2 * $bias);
    return n * -$ln2_low + (n * -$ln2_high + x);
}
