PXL_OVERLOAD $reals pxl_log10($reals x) {
    $reals e;
    const $reals f = pxl_log_reduce(x, &e);
    // log10(2) is in two parts, so that powers of ten give whole numbers.
    const $reals low = e * $pick(4.605039e-6f, 3.694239077158931e-13);
    const $reals rest = (f - pxl_log_shortfall(f)) * $pick(M_LOG10E_F, M_LOG10E) + low;
    return e * $pick(0x1.344p-2f, 0x1.34413509f6p-2) + rest;
}
