/* A transform is a series of steps, each from one array to another.

   In a team, each member takes one slot of a step. On a CPU, one member loops over them all with
   explicit vectors. Intel's driver would vectorise a step again, across rows, if it were inlined;
   PoCL 3.1 crashes on some that are not. */
#if PXL_TEAM == 1 && !PXL_NVIDIA
#define FFT_ALONE 1
#else
#define FFT_ALONE 0
#endif
#if FFT_ALONE && PXL_INTEL
#define FFT_STEP static __attribute__((overloadable, noinline)) void
#else
#define FFT_STEP PXL_OVERLOAD void
#endif

/* A last vector that would stick out moves back, and works out some values a second time. */
#define FFT_ALONG(k, own, count, lanes)                                                  \
    for (int next = FFT_ALONE ? 0 : (own), k = next;                                     \
         next < (FFT_ALONE ? (count) : (own) + 1);                                       \
         next += (lanes), k = (count) % (lanes) ? PXL_MIN(next, (count) - (lanes)) : next)
#define FFT_UNROLL(r, count) _Pragma("unroll") for (int r = 0; r < (count); r++)

/* Complex numbers come and go in pairs, as numpy has them. Between steps, where vectors of like
   parts save shuffles, all real parts come first and the imaginary ones start at FFT_IM. */
#define FFT_SECOND(type, in_pairs) (in_pairs ? (int)vec_step(type) : FFT_IM)
#define FFT_LOAD(type, space, in_pairs, at, re, im) do {                                 \
    space const fft_real *from = source + (at) * (1 + in_pairs);                         \
    const type first = *(space const type *)from;                                        \
    const type second = *(space const type *)(from + FFT_SECOND(type, in_pairs));        \
    re = in_pairs ? type##_evens(first, second) : first;                                 \
    im = in_pairs ? type##_odds(first, second) : second;                                 \
} while (0)
#define FFT_STORE(type, space, in_pairs, at, re, im) do {                                \
    space fft_real *to = target + (at) * (1 + in_pairs);                                 \
    const type first = (re) * scale, second = (im) * scale;                              \
    *(space type *)to = in_pairs ? type##_zip_low(first, second) : first;                \
    *(space type *)(to + FFT_SECOND(type, in_pairs)) =                                   \
        in_pairs ? type##_zip_high(first, second) : second;                              \
} while (0)

#if FFT_ALONE
typedef float8 fft_row8 __attribute__((aligned(4)));

/* The usual case in 24 instructions, where a compiler left to itself takes about 100. */
PXL_INLINE void fft_transpose8(fft_row8 *to, const fft_row8 *from) {
    float8 twos[8], fours[8];
    FFT_UNROLL(r, 4) {
        twos[2 * r] = __builtin_shufflevector(from[2 * r], from[2 * r + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        twos[2 * r + 1] = __builtin_shufflevector(from[2 * r], from[2 * r + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    FFT_UNROLL(r, 4) {
        const float8 a = twos[r / 2 * 4 + r % 2], b = twos[r / 2 * 4 + r % 2 + 2];
        fours[2 * r] = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
        fours[2 * r + 1] = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    FFT_UNROLL(r, 4) {
        to[r] = (float8)(fours[r].lo, fours[r + 4].lo);
        to[r + 4] = (float8)(fours[r].hi, fours[r + 4].hi);
    }
}
#else
#define fft_transpose8(to, from) ((void)0) /* not reached: a member of a team has one lane */
#endif

/* Reads vectors as the rows of a matrix, and writes its columns one after another. */
#define FFT_TRANSPOSE(to, from, rows, lanes) do {                                        \
    if ((rows) == 8 && (lanes) == 8) fft_transpose8((fft_row8 *)to, (fft_row8 *)from);   \
    else FFT_UNROLL(at, (rows) * (lanes))                                                \
        ((fft_real *)to)[at] = ((fft_real *)from)[at % (rows) * (lanes) + at / (rows)];  \
} while (0)
