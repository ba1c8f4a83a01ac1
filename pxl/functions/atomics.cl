/* Atomic addition for every 32-bit and 64-bit scalar, in global and in local memory. */

#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

/* Nobody reads a total while it grows, so its halves can be added apart, with the carry. */
#define PXL_ATOMIC_INTEGERS(space)                                                            \
PXL_OVERLOAD void pxl_atomic_add(space int *to, int value) { atomic_add(to, value); }         \
PXL_OVERLOAD void pxl_atomic_add(space uint *to, uint value) { atomic_add(to, value); }       \
PXL_OVERLOAD void pxl_atomic_add(space ulong *to, ulong value) {                              \
    const uint low = value, before = atomic_add((space uint *)to, low);                       \
    const uint high = (uint)(value >> 32) + (before + low < before);                          \
    if (high) atomic_add((space uint *)to + 1, high);                                         \
}                                                                                             \
PXL_OVERLOAD void pxl_atomic_add(space long *to, long value) {                                \
    pxl_atomic_add((space ulong *)to, (ulong)value);                                          \
}

#define PXL_ATOMIC_REAL(space, type, bits, exchange)                                          \
PXL_OVERLOAD void pxl_atomic_add(space type *to, type value) {                                \
    bits seen = 0, expected;                                                                  \
    do {                                                                                      \
        expected = seen;                                                                      \
        seen = exchange((space bits *)to, expected, as_##bits(as_##type(expected) + value));  \
    } while (seen != expected);                                                               \
}

#define PXL_ATOMIC_PTX(space, type, instruction, operand)                                     \
PXL_OVERLOAD void pxl_atomic_add(space type *to, type value) {                                \
    __asm__ volatile(instruction " [%0], %1;" :: "l"((ulong)to), operand(value) : "memory");  \
}

PXL_ATOMIC_INTEGERS(global)
PXL_ATOMIC_INTEGERS(local)

#if PXL_NVIDIA
PXL_ATOMIC_PTX(global, float, "red.global.add.f32", "f")
PXL_ATOMIC_PTX(global, double, "red.global.add.f64", "d")
PXL_ATOMIC_PTX(local, float, "red.shared.add.f32", "f")
PXL_ATOMIC_PTX(local, double, "red.shared.add.f64", "d")
#else
PXL_ATOMIC_REAL(global, float, uint, atomic_cmpxchg)
PXL_ATOMIC_REAL(local, float, uint, atomic_cmpxchg)
#if defined(cl_khr_fp64) && defined(cl_khr_int64_base_atomics)
PXL_ATOMIC_REAL(global, double, ulong, atom_cmpxchg)
PXL_ATOMIC_REAL(local, double, ulong, atom_cmpxchg)
#endif
#endif
