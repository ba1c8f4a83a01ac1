// The leading half of the digits of x, so that a product of two such is exact.
PXL_OVERLOAD $reals pxl_upper_half($reals x) {
    return PXL_AS(PXL_AS(x, $ints) & -$pick(0x1000, 0x8000000l), $reals);
}
