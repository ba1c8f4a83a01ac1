PXL_OVERLOAD $reals pxl_exp($reals x) {
    $reals t;
    const $reals r = pxl_exp_reduce(pxl_within(x, $pick(-176, -1418), $pick(89, 710)), &t);
    return pxl_times_power($poly(exp, r), t);
}
