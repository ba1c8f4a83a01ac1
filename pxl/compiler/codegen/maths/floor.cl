// One instruction, where the CPU has it. Elsewhere the compiler would call a C library.
PXL_OVERLOAD $reals pxl_floor($reals x) {
#if (defined(__SSE4_1__) || defined(__aarch64__)) && __has_builtin(__builtin_elementwise_floor)
    return __builtin_elementwise_floor(x);
#else
    return floor(x);
#endif
}
