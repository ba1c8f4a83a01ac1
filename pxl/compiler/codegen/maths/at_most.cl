// The smaller, or NaN if x is. Unlike fmin, this is one instruction.
PXL_OVERLOAD $reals pxl_at_most($reals x, $real high) { return x > high ? ($reals)high : x; }
