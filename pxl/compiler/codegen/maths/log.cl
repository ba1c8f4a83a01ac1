PXL_OVERLOAD $reals pxl_log($reals x) {
    $reals e;
    const $reals f = pxl_log_reduce(x, &e);
    return e * $ln2 + (f - pxl_log_shortfall(f));
}
