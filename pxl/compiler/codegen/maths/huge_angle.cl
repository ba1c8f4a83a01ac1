// Whether pxl_less_pi has too few digits of pi for a. Such lanes go to the driver one at a time,
// because PoCL's sin, cos and tan of a vector get small lanes wrong beside a huge one.
PXL_OVERLOAD pxl_ints pxl_huge_angle($reals a) {
#if PXL_FMA
    return PXL_CONVERT(a > $pick(0x1p17f, 0x1p40), pxl_ints);
#else
    return PXL_CONVERT(a > $pick(0x1p12f, 0x1p26), pxl_ints);
#endif
}
