// f - log(1 + f), for the f that pxl_log_reduce gives.
PXL_OVERLOAD $reals pxl_log_shortfall($reals f) {
#if FLOAT
    return f * f * $poly(log, f);
#else
    // The series in s = 2f / (2 + f) is far shorter. The rounding of s hardly reaches the log.
    const $reals h = 0.5f * f, s = f / (h + 1), z = s * s;
    return s * (h - z * $poly(log, z));
#endif
}
