// Adding a whole half would round the number just below it up to one.
PXL_OVERLOAD $reals pxl_round($reals x) {
    return pxl_trunc(x + pxl_flip(($reals)$pick(0x1.fffffep-2f, 0x1.fffffffffffffp-2), x));
}
