// sin(r + n pi) for |r| up to about pi / 2, given t = n + rounder.
PXL_OVERLOAD $reals pxl_sin_reduced($reals r, $reals t) {
    const $reals z = r * r, y = pxl_within(r * z * $poly(sin, z) + r, -1, 1);
    return PXL_AS(PXL_AS(y, $uints) ^ PXL_AS(t, $uints) << $pick(31, 63), $reals);
}
