PXL_OVERLOAD $reals pxl_atan($reals x) {
    const $reals a = fabs(x), inverse = 1 / a;
    return pxl_flip(pxl_atan_reduced(inverse < a ? inverse : a, a > 1), x);
}
