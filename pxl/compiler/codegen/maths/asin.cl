PXL_OVERLOAD $reals pxl_asin($reals x) {
    const $reals a = fabs(x), y = pxl_asin_reduced(a);
    return pxl_flip(a > 0.5f ? y * -2 + $pi / 2 : y, x);
}
