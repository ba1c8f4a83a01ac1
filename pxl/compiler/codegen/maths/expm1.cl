PXL_OVERLOAD $reals pxl_expm1($reals x) {
    $reals t;
    const $reals r = pxl_exp_reduce(pxl_within(x, -40, $pick(89, 710)), &t);
    // Half of the result comes first, because 2^n itself may overflow.
    const $reals power = PXL_AS((PXL_AS(t, $uints) - ($bias + 1)) << $digits, $reals);
    const $reals y = power * (r * r * $poly(expm1, r) + r) + (power - 0.5f);
    return fabs(x) < 0x1p-60f ? x : y + y;
}
