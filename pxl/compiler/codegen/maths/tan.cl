// An odd number of quarter turns inverts the fraction, and negates it.
PXL_OVERLOAD $reals pxl_tan($reals x) {
    const $reals a = fabs(x), t = a * $pick(M_2_PI_F, M_2_PI) + $rounder;
    const $reals r = pxl_less_pi(a, (t - $rounder) * 0.5f), z = r * r;
    const $reals above = r * $poly(tan_above, z), below = $poly(tan_below, z);
    const $ints odd = PXL_AS(PXL_AS(t, $uints) << $pick(31, 63), $ints) < 0;
    $reals y = pxl_flip((odd ? -below : above) / (odd ? above : below), x);
    const pxl_ints huge = pxl_huge_angle(a);
    if (pxl_any(huge)) {
#pragma nounroll
        for (int i = 0; i < PXL_WIDTH; i++)
            if (huge[i]) y[i] = tan(x[i]);
    }
    return y;
}
