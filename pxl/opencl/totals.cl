/* Adds up the partial totals of a real sum, for one that stays on the device. */

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

kernel void add_up(global const WIDE *parts, long copies, global NARROW *out, long offset) {
    const size_t i = get_global_id(0), size = get_global_size(0);
    WIDE total = 0;
    for (long copy = 0; copy < copies; copy++) total += parts[copy * size + i];
    out[offset + i] = total;
}
