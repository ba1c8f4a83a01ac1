// One instruction, where the CPU has it. Elsewhere the compiler would call a C library.
PXL_OVERLOAD $reals pxl_ceil($reals x) {
#if (defined(__SSE4_1__) || defined(__aarch64__)) && __has_builtin(__builtin_elementwise_ceil)
    return __builtin_elementwise_ceil(x);
#else
    return ceil(x);
#endif
}
