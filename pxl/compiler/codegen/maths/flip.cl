// Negates x where the sign bit of `by` is set.
PXL_OVERLOAD $reals pxl_flip($reals x, $reals by) {
    return PXL_AS(PXL_AS(x, $uints) ^ (PXL_AS(by, $uints) & $sign), $reals);
}
