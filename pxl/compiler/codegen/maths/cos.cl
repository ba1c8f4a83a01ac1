// cos(a) = sin(a + pi / 2).
PXL_OVERLOAD $reals pxl_cos($reals x) {
    const $reals a = fabs(x), t = (a * $pick(M_1_PI_F, M_1_PI) + 0.5f) + $rounder;
    $reals y = pxl_sin_reduced(pxl_less_pi(a, t - $rounder - 0.5f), t);
    y = a < $pick(0x1p-12f, 0x1p-27) ? ($reals)1 : y;
    const pxl_ints huge = pxl_huge_angle(a);
    if (pxl_any(huge)) {
#pragma nounroll
        for (int i = 0; i < PXL_WIDTH; i++)
            if (huge[i]) y[i] = cos(x[i]);
    }
    return y;
}
