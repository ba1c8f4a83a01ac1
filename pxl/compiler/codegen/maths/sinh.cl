PXL_OVERLOAD $reals pxl_sinh($reals x) {
    const $reals a = fabs(x), z = a * a, h = pxl_half_exp(a);
    return pxl_flip(a < 1 ? a * z * $poly(sinh, z) + a : h - 0.25f / h, x);
}
