/* What code with explicit vectors is written in. PXL_WIDTH is 8 or 16. */

#define PXL_JOIN(a, b) a##b
#define PXL_WIDE(type, width) PXL_JOIN(type, width)
#define PXL_VECTORS_OF(type)                                                                  \
    typedef PXL_WIDE(type, PXL_WIDTH) pxl_##type##s;                                          \
    typedef pxl_##type##s pxl_##type##s_anywhere __attribute__((aligned(sizeof(type)), may_alias)); \
    typedef type##8 pxl_##type##8_anywhere __attribute__((aligned(sizeof(type)), may_alias));
PXL_VECTORS_OF(char) PXL_VECTORS_OF(uchar) PXL_VECTORS_OF(short) PXL_VECTORS_OF(ushort)
PXL_VECTORS_OF(int) PXL_VECTORS_OF(uint) PXL_VECTORS_OF(long) PXL_VECTORS_OF(ulong)
PXL_VECTORS_OF(float)
#ifdef cl_khr_fp64
PXL_VECTORS_OF(double)
#endif

#define PXL_CONVERT(value, type) __builtin_convertvector(value, type)
#define PXL_AS(value, type) __builtin_astype(value, type)
#define PXL_LIKELY(test) __builtin_expect(test, 1)
#define PXL_PLUS(a, b) ((a) + (b))

#if PXL_WIDTH == 16
#define PXL_LANE_NUMBERS ((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#define PXL_TO_EIGHT(op, value) op((value).lo, (value).hi)
#else
#define PXL_LANE_NUMBERS ((int8)(0, 1, 2, 3, 4, 5, 6, 7))
#define PXL_TO_EIGHT(op, value) (value)
#endif

/* All the lanes, combined into one scalar. */
#define PXL_FOLD(op, value) ({                                                                \
    const __typeof__(value) pxl_whole = (value);                                              \
    const __typeof__(PXL_TO_EIGHT(op, pxl_whole)) pxl_8 = PXL_TO_EIGHT(op, pxl_whole);        \
    const __typeof__(pxl_8.lo) pxl_4 = op(pxl_8.lo, pxl_8.hi);                                \
    const __typeof__(pxl_4.lo) pxl_2 = op(pxl_4.lo, pxl_4.hi);                                \
    op(pxl_2.lo, pxl_2.hi);                                                                   \
})

#define PXL_OR(a, b) ((a) | (b))
#define PXL_AND(a, b) ((a) & (b))
#if defined(__AVX__) && !PXL_INTEL
PXL_INLINE int pxl_signs(int8 mask) { return __builtin_ia32_movmskps256(PXL_AS(mask, float8)); }
PXL_INLINE bool pxl_any(pxl_ints mask) { return pxl_signs(PXL_TO_EIGHT(PXL_OR, mask)); }
PXL_INLINE bool pxl_all(pxl_ints mask) { return pxl_signs(PXL_TO_EIGHT(PXL_AND, mask)) == 255; }
#else
PXL_INLINE bool pxl_any(pxl_ints mask) { return any(PXL_TO_EIGHT(PXL_OR, mask)); }
PXL_INLINE bool pxl_all(pxl_ints mask) { return all(PXL_TO_EIGHT(PXL_AND, mask)); }
#endif

/* Before AVX-512, a real and a long convert lane by lane. Most fit an int, which converts at once. */
#define PXL_THROUGH_INTS(from, to, are_large)                                                 \
PXL_OVERLOAD to pxl_as_##to(from value) {                                                     \
    if (PXL_LIKELY(!pxl_any(PXL_CONVERT(are_large, pxl_ints))))                               \
        return PXL_CONVERT(PXL_CONVERT(value, pxl_ints), to);                                 \
    return PXL_CONVERT(value, to);                                                            \
}
#define PXL_LARGE_LONGS (PXL_AS(value, pxl_ulongs) + 0x80000000UL) >> 32 != 0
PXL_THROUGH_INTS(pxl_floats, pxl_longs, fabs(value) >= 0x1p31f)
PXL_THROUGH_INTS(pxl_longs, pxl_floats, PXL_LARGE_LONGS)
#ifdef cl_khr_fp64
PXL_THROUGH_INTS(pxl_doubles, pxl_longs, fabs(value) >= 0x1p31)
PXL_THROUGH_INTS(pxl_longs, pxl_doubles, PXL_LARGE_LONGS)
#endif

#define PXL_UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define PXL_EACH_LANE PXL_UNROLLED(pxl_lane, PXL_WIDTH)
#define PXL_EACH_LANE_IN(mask) \
    _Pragma("nounroll") for (int pxl_lane = 0; pxl_lane < PXL_WIDTH; pxl_lane++) if (!(mask)[pxl_lane]) {} else

/* For the last few tasks, or elements. It is rarely run, so it is kept short. */
#define PXL_GATHER(type, to, lane) ({                                                         \
    type pxl_found[PXL_WIDTH];                                                                \
    _Pragma("nounroll") for (int pxl_lane = 0; pxl_lane < PXL_WIDTH; pxl_lane++) pxl_found[pxl_lane] = lane; \
    to = *(pxl_##type##s_anywhere *)pxl_found;                                                \
})

/* Across tasks, `pxl_live` lanes have one. The others read the last one's rows. */
#define PXL_LIVE_LANE PXL_MIN(pxl_lane, pxl_live - 1)

/* Transposes eight vectors of eight, in 24 shuffles. */
#define PXL_TRANSPOSE(type, square) do {                                                      \
    type##8 pxl_twos[8], pxl_fours[8];                                                        \
    PXL_UNROLLED(r, 4) {                                                                      \
        const type##8 a = square[2 * r], b = square[2 * r + 1];                               \
        pxl_twos[2 * r] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);            \
        pxl_twos[2 * r + 1] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);      \
    }                                                                                         \
    PXL_UNROLLED(r, 4) {                                                                      \
        const type##8 a = pxl_twos[r / 2 * 4 + r % 2], b = pxl_twos[r / 2 * 4 + r % 2 + 2];   \
        pxl_fours[2 * r] = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);           \
        pxl_fours[2 * r + 1] = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);     \
    }                                                                                         \
    PXL_UNROLLED(r, 4) {                                                                      \
        square[r] = (type##8)(pxl_fours[r].lo, pxl_fours[r + 4].lo);                          \
        square[r + 4] = (type##8)(pxl_fours[r].hi, pxl_fours[r + 4].hi);                      \
    }                                                                                         \
} while (0)

/* Goes over the squares of the live tasks' rows. The last one moves back, to end with them. */
#define PXL_EACH_SQUARE(size)                                                                 \
    for (int pxl_half = 0; pxl_half < PXL_WIDTH / 8; pxl_half++)                              \
        for (int pxl_next = 0, pxl_at = 0; pxl_next < (size); pxl_next += 8, pxl_at = PXL_MIN(pxl_next, (size) - 8))
#define PXL_IN_ROW(space, stored, rows, step, lane) \
    (*(space pxl_##stored##8_anywhere *)((space stored *)rows + (lane) * (long)(step) + pxl_at))
#define PXL_IN_LANES(type, vectors, k) ((type##8 *)vectors)[(pxl_at + k) * (PXL_WIDTH / 8) + pxl_half]

#define PXL_TO_LANES(type, vectors, space, stored, rows, step, size) PXL_EACH_SQUARE(size) {  \
    type##8 pxl_square[8];                                                                    \
    PXL_UNROLLED(pxl_k, 8) {                                                                  \
        const int pxl_lane = pxl_half * 8 + pxl_k;                                            \
        pxl_square[pxl_k] = PXL_CONVERT(PXL_IN_ROW(space, stored, rows, step, PXL_LIVE_LANE), type##8); \
    }                                                                                         \
    PXL_TRANSPOSE(type, pxl_square);                                                          \
    PXL_UNROLLED(pxl_k, 8) PXL_IN_LANES(type, vectors, pxl_k) = pxl_square[pxl_k];            \
}
/* Lanes with no task write to the last one's rows too, but before it does. */
#define PXL_TO_ROWS(type, vectors, space, stored, rows, step, size) PXL_EACH_SQUARE(size) {   \
    if (pxl_half * 8 >= pxl_live) break;                                                      \
    type##8 pxl_square[8];                                                                    \
    PXL_UNROLLED(pxl_k, 8) pxl_square[pxl_k] = PXL_IN_LANES(type, vectors, pxl_k);            \
    PXL_TRANSPOSE(type, pxl_square);                                                          \
    PXL_UNROLLED(pxl_k, 8) {                                                                  \
        const int pxl_lane = pxl_half * 8 + 7 - pxl_k;                                        \
        PXL_IN_ROW(space, stored, rows, step, PXL_LIVE_LANE) = pxl_square[7 - pxl_k];         \
    }                                                                                         \
}
