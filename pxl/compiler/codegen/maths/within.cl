// Clamps x, but keeps NaN.
PXL_OVERLOAD $reals pxl_within($reals x, $real low, $real high) {
    return pxl_at_most(x < low ? ($reals)low : x, high);
}
