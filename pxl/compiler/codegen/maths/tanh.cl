PXL_OVERLOAD $reals pxl_tanh($reals x) {
    const $reals a = pxl_at_most(fabs(x), $pick(10, 20));
    const $reals e = pxl_expm1_modest(a + a);
    return pxl_flip(e / (e + 2), x);
}
