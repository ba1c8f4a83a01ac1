PXL_OVERLOAD $reals pxl_atan2($reals y, $reals x) {
    const $reals up = fabs(y), along = fabs(x);
    const $reals ratio = (along < up ? along : up) / (up > along ? up : along);
    // Two zeros, or two infinities, have no ratio.
    const $reals t = up == along ? (up == 0 ? ($reals)0 : ($reals)1) : ratio;
    const $reals angle = pxl_atan_reduced(t, up > along);
    return pxl_flip(PXL_AS(x, $ints) < 0 ? $pi - angle : angle, y);
}
