PXL_OVERLOAD $reals pxl_log2($reals x) {
    $reals e;
    const $reals f = pxl_log_reduce(x, &e);
    return (f - pxl_log_shortfall(f)) * $log2e + e;
}
