PXL_OVERLOAD $reals pxl_log1p($reals x) {
    $reals e;
    const $reals sum = x + 1, f = pxl_log_reduce(sum, &e);
    // What the sum rounded away, times the slope of the log.
    const $reals lost = (x - (sum - 1)) / sum;
    const $reals low = e * $ln2_low + (lost == lost ? lost : 0);
    return x == 0 ? x : e * $ln2_high + (f + (low - pxl_log_shortfall(f)));
}
