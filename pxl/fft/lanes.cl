/* The neighbouring numbers that a step takes at once. They can start at any element. */
#if FFT_ALONE && $lanes > 1
typedef $real$lanes $vector __attribute__((aligned(sizeof(fft_real))));
#define ${vector}_evens(a, b) __builtin_shufflevector(a, b, $evens)
#define ${vector}_odds(a, b) __builtin_shufflevector(a, b, $odds)
#define ${vector}_zip_low(a, b) __builtin_shufflevector(a, b, $zip_low)
#define ${vector}_zip_high(a, b) __builtin_shufflevector(a, b, $zip_high)
#define ${vector}_reverse(a) __builtin_shufflevector(a, a, $reverse)
#else
typedef fft_real $vector;
#define ${vector}_evens(a, b) (a)
#define ${vector}_odds(a, b) (b)
#define ${vector}_zip_low(a, b) (a)
#define ${vector}_zip_high(a, b) (b)
#define ${vector}_reverse(a) (a)
#endif

