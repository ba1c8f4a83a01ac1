/* pxl_add: atomic addition for 32-bit and 64-bit scalars, and integer totals that never wrap. */

#if PXL_ATOMICS64 && defined(cl_khr_int64_base_atomics)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

/* Nobody reads a total while it grows, so its halves can be added apart, with the carry. Adding to
   a long returns how many times 2**64 it lost by wrapping, which is -1, 0 or 1. */
#define PXL_ATOMIC_INTEGERS(space)                                                            \
PXL_OVERLOAD void pxl_atomic(space int *to, int value) { atomic_add(to, value); }             \
PXL_OVERLOAD void pxl_atomic(space uint *to, uint value) { atomic_add(to, value); }           \
PXL_OVERLOAD long pxl_atomic(space long *to, long value) {                                    \
    const uint low = value, before = atomic_add((space uint *)to, low);                       \
    const long high = (value >> 32) + (before + low < before);                                \
    if (!high) return 0;                                                                      \
    const long after = high + (int)atomic_add((space uint *)to + 1, (uint)high);              \
    return (after - (int)after) >> 32;                                                        \
}                                                                                             \
PXL_OVERLOAD void pxl_atomic(space ulong *to, ulong value) {                                  \
    pxl_atomic((space long *)to, (long)value);                                                \
}

#define PXL_ATOMIC_REAL(space, type, bits, exchange)                                          \
PXL_OVERLOAD void pxl_atomic(space type *to, type value) {                                    \
    bits seen = 0, expected;                                                                  \
    do {                                                                                      \
        expected = seen;                                                                      \
        seen = exchange((space bits *)to, expected, as_##bits(as_##type(expected) + value));  \
    } while (seen != expected);                                                               \
}

#define PXL_ATOMIC_PTX(space, type, instruction, operand)                                     \
PXL_OVERLOAD void pxl_atomic(space type *to, type value) {                                    \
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
#if PXL_ATOMICS64 && defined(cl_khr_fp64) && defined(cl_khr_int64_base_atomics)
PXL_ATOMIC_REAL(global, double, ulong, atom_cmpxchg)
PXL_ATOMIC_REAL(local, double, ulong, atom_cmpxchg)
#endif
#endif

/* What a partial total of 64 bits cannot hold goes to the sum's `carries`, in units of 2**48. That
   is rare, so all work-items share them. The first word has flags for the host: 1 if anything was
   carried, and 2 if a value was no number that could be. */
PXL_INLINE void pxl_carry(long units, global long *carries, long index) {
    atomic_or((global uint *)carries, 1u);
    pxl_atomic(carries + 1 + index, units);
}

/* pxl_kept returns a part of the value that is within 2**61 of zero, and carries the rest. */
#define PXL_KEPT(type, is_small)                                                              \
PXL_OVERLOAD long pxl_kept(type value, global long *carries, long index) {                    \
    if (is_small) return value;                                                               \
    pxl_carry(value >> 48, carries, index);                                                   \
    return value & ((1L << 48) - 1);                                                          \
}
#define PXL_KEPT_REAL(type)                                                                   \
PXL_OVERLOAD long pxl_kept(type value, global long *carries, long index) {                    \
    if (fabs(value) < 0x1p61f) return (long)value;                                            \
    if (fabs(value) < 0x1p72f) {                                                              \
        const long units = (long)(value * 0x1p-48f);                                          \
        pxl_carry(units, carries, index);                                                     \
        return (long)(value - units * (type)0x1p48f);                                         \
    }                                                                                         \
    atomic_or((global uint *)carries, 2u);                                                    \
    return 0;                                                                                 \
}
PXL_OVERLOAD long pxl_kept(int value, global long *carries, long index) { return value; }
PXL_OVERLOAD long pxl_kept(uint value, global long *carries, long index) { return value; }
PXL_KEPT(long, (ulong)value + (1UL << 61) < 1UL << 62)
PXL_KEPT(ulong, value < 1UL << 61)
PXL_KEPT_REAL(float)
#ifdef cl_khr_fp64
PXL_KEPT_REAL(double)
#endif

#define PXL_IS(value, type) __builtin_types_compatible_p(__typeof__((value) + 0), type)
#define PXL_IS_NARROW(value) (PXL_IS(value, int) || PXL_IS(value, uint))
#define PXL_IS_INTEGER(value) (PXL_IS_NARROW(value) || PXL_IS(value, long) || PXL_IS(value, ulong))

/* Evaluates the place and the value once, and runs the statement if the place is `inside`. */
#define PXL_ADDING(place, value, inside, statement) ({                                        \
    __typeof__(&*(place)) pxl_place = (place);                                                \
    const __typeof__((value) + 0) pxl_addend = (value);                                       \
    if (inside) { statement; }                                                                \
})

/* C would add a real to an integer as two reals, and so round the integer. Both branches of a
   choice must compile, which is why a vector is kept from the casts. */
#define PXL_WHOLE(value) ((value) >= 0x1p63f ? (ulong)(value) : (ulong)(long)(value))
#define PXL_ADDEND __builtin_choose_expr(PXL_IS_INTEGER(*pxl_place),                          \
    PXL_WHOLE(__builtin_choose_expr(PXL_IS_INTEGER(*pxl_place), pxl_addend, 0)), pxl_addend)
#define pxl_plain_add(place, value, inside) \
    PXL_ADDING(place, value, inside, *pxl_place += PXL_ADDEND)
#define pxl_atomic_add(place, value, inside) \
    PXL_ADDING(place, value, inside, pxl_atomic(pxl_place, PXL_ADDEND))

/* The same for a sum that has carries. A half and a long long have no pxl_kept of their own. */
#define PXL_KEPT_ADDEND(carries, index) pxl_kept(                                             \
    __builtin_choose_expr(sizeof(pxl_addend) == 2, (float)pxl_addend,                         \
    __builtin_choose_expr(sizeof(pxl_addend) > 8, (long)pxl_addend, pxl_addend)), carries, index)
/* A wide value leaves the total within 2**61, so values of 32 bits have room without a test. */
#define pxl_plain_add_carrying(place, value, inside, carries, index) PXL_ADDING(place, value, inside, \
    *pxl_place += PXL_KEPT_ADDEND(carries, index);                                            \
    if (!PXL_IS_NARROW(pxl_addend)) *pxl_place = pxl_kept(*pxl_place, carries, index))
#define pxl_atomic_add_carrying(place, value, inside, carries, index) PXL_ADDING(place, value, inside, \
    const long pxl_wraps = pxl_atomic(pxl_place, PXL_KEPT_ADDEND(carries, index));            \
    if (pxl_wraps) pxl_carry(pxl_wraps * 65536, carries, index))

/* A min or max total keeps the greatest key. Most values lose, and then need no atomic. */
#define PXL_ATOMIC_KEEP(space)                                                                \
PXL_OVERLOAD void pxl_keep(volatile space ulong *to, ulong key) {                             \
    for (ulong seen = *to, expected = ~seen; key > seen && seen != expected;)                 \
        seen = atom_cmpxchg(to, expected = seen, key);                                        \
}
#if PXL_ATOMICS64 && defined(cl_khr_int64_base_atomics)
PXL_ATOMIC_KEEP(global)
PXL_ATOMIC_KEEP(local)
#endif
#define pxl_plain_keep(place, key, inside) \
    PXL_ADDING(place, key, inside, *pxl_place = max(*pxl_place, pxl_addend))
#define pxl_atomic_keep(place, key, inside) PXL_ADDING(place, key, inside, pxl_keep(pxl_place, pxl_addend))

/* Which element of a sum is being added to. */
#define PXL_ELEMENT(sum) (pxl_place - (__typeof__(pxl_place))(sum))
