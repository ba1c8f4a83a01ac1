PXL_OVERLOAD $reals pxl_acos($reals x) {
    const $reals a = fabs(x), y = pxl_flip(pxl_asin_reduced(a), x);
    return a > 0.5f ? y * 2 + (x < 0 ? ($reals)$pi : 0) : $pi / 2 - y;
}
