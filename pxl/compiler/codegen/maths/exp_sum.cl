// factor * exp(high + low), where the sum is in range and has more digits than one number holds.
PXL_OVERLOAD $reals pxl_exp_sum($reals high, $reals low, $reals factor) {
    const $reals t = (high + low) * $log2e + ($rounder + 2 * $bias);
    const $reals n = t - ($rounder + 2 * $bias);
    const $reals r = (n * -$ln2_high + high) + (n * -$ln2_low + low);
    return pxl_times_power($poly(exp, r) * factor, t);
}
