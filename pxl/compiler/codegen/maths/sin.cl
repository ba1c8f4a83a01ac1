PXL_OVERLOAD $reals pxl_sin($reals x) {
    const $reals a = fabs(x), t = a * $pick(M_1_PI_F, M_1_PI) + $rounder;
    $reals y = pxl_flip(pxl_sin_reduced(pxl_less_pi(a, t - $rounder), t), x);
    const pxl_ints huge = pxl_huge_angle(a);
    if (pxl_any(huge)) {
#pragma nounroll
        for (int i = 0; i < PXL_WIDTH; i++)
            if (huge[i]) y[i] = sin(x[i]);
    }
    return y;
}
