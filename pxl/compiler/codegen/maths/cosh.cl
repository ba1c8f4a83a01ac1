PXL_OVERLOAD $reals pxl_cosh($reals x) {
    const $reals h = pxl_half_exp(fabs(x));
    return h + 0.25f / h;
}
