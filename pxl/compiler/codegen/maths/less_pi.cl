// x - n pi, with its relative accuracy even where nearly all cancels. 2n is an integer.
PXL_OVERLOAD $reals pxl_less_pi($reals x, $reals n) {
#if PXL_FMA
    x = fma(n, ($reals)-$pi, x);
    x = fma(n, ($reals)$pick(8.742278e-8f, -1.2246467991473532e-16), x);
    return fma(n, ($reals)$pick(3.430249e-15f, 2.9947698097183397e-33), x);
#else
    // The first three parts of pi are short enough for exact products.
    x = n * $pick(-0x1.922p+1f, -0x1.921fb58p+1) + x;
    x = n * $pick(0x1.2aep-17f, 0x1.dde974p-26) + x;
    x = n * $pick(0x1.deap-30f, -0x1.1a6263p-53) + x;
    return n * $pick(-0x1.184698p-43f, -0x1.8a2e03707344ap-80) + x;
#endif
}
