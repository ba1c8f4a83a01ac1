// atan(t) for t from 0 to 1, or its complement where `steep`.
PXL_OVERLOAD $reals pxl_atan_reduced($reals t, $ints steep) {
    const $reals z = t * t, y = t * z * $poly(atan, z) + t;
    return steep ? $pi / 2 - y : y;
}
