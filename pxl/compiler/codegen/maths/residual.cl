// a * b - c, for c close to a * b, without rounding the product.
PXL_OVERLOAD $reals pxl_residual($reals a, $reals b, $reals c) {
#if PXL_FMA
    return fma(a, b, -c);
#else
    const $reals a_high = pxl_upper_half(a), b_high = pxl_upper_half(b);
    return (a_high * b_high - c) + a_high * (b - b_high) + (a - a_high) * b;
#endif
}
