// asin(a) for a up to 1/2, and beyond that acos(a) / 2, which is asin(sqrt((1 - a) / 2)).
PXL_OVERLOAD $reals pxl_asin_reduced($reals a) {
    const $reals rest = a * -0.5f + 0.5f;
    const $reals z = a > 0.5f ? rest : a * a, s = a > 0.5f ? sqrt(rest) : a;
    return s * z * $poly(asin, z) + s;
}
