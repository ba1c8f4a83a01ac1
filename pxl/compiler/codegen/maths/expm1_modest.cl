// exp(x) - 1 for |x| < 80. Its error grows with |x|, so it suits results that level off.
PXL_OVERLOAD $reals pxl_expm1_modest($reals x) {
    const $reals t = x * $log2e + ($rounder + $bias);
    const $reals r = (t - ($rounder + $bias)) * -$ln2 + x;
    const $reals power = PXL_AS(PXL_AS(t, $uints) << $digits, $reals);
    return power * (r * r * $poly(expm1, r) + r) + (power - 1);
}
