// The f for which x = 2^e (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
// Where log(x) is not finite, e is log(x), and f is still in its range.
PXL_OVERLOAD $reals pxl_log_reduce($reals x, $reals *e) {
    const $uints root = $pick(0x3f3504f3u, 0x3fe6a09e667f3bcdul);
    const $uints one = PXL_AS(($reals)1, $uints);
    const $ints tiny = x < $smallest;
    const $uints bits = PXL_AS(tiny ? x * 0x1p60f : x, $uints) + (one - root);
    const $reals biased = PXL_AS(bits >> $digits | PXL_AS(($reals)$rounder, $uints), $reals);
    const $reals n = biased - (tiny ? ($reals)($rounder + $bias + 60) : ($reals)($rounder + $bias));
    // This is below n, unless x is infinite or NaN.
    const $reals excess = x - $largest;
    const $ints or_nan = PXL_AS(n > excess ? n : excess, $ints) | (x < 0);
    *e = x == 0 ? ($reals)-INFINITY : PXL_AS(or_nan, $reals);
    return PXL_AS((bits & $pick(0x7fffffu, 0xffffffffffffful)) + root, $reals) - 1;
}
