// x * 2^n, given t = n + rounder + 2 * bias. Two factors reach the subnormals and infinity.
// Callers clamp n at -2 * bias, where a factor is zero, as underflow is slow on many CPUs.
PXL_OVERLOAD $reals pxl_times_power($reals x, $reals t) {
    const $uints both = PXL_AS(t, $uints), first = both >> 1;
    return x * PXL_AS(first << $digits, $reals) * PXL_AS((both - first) << $digits, $reals);
}
