/* One row's transform: a load, steps from one scratch array to the other, and a store.
   A scratch array holds real parts, then imaginary parts from FFT_IM on, so that neighbouring
   members touch neighbouring numbers, which a CPU moves as one vector. */

#define N $n
#define FFT_IM $plane

/* A pass has blocks of butterflies. A member that is alone loops over each block, which the
   compiler vectorises. A team takes one butterfly each, from blocks padded to a multiple of 16. */
#if PXL_TEAM == 1
#define FFT_ALONE 1
#define FFT_BLOCK(slot, padded) (slot)
#define FFT_WITHIN(k, slot, block, padded, width) for (int k = 0; k < (width); k++)
#else
#define FFT_ALONE 0
/* The first member's slot gives the same block, and shows that the whole vector shares it. */
#define FFT_BLOCK(slot, padded) (((slot) - (16 % PXL_TEAM ? 0 : pxl_member)) / (padded))
#define FFT_WITHIN(k, slot, block, padded, width) \
    const int k = (slot) - (block) * (padded); if ((width) == (padded) || k < (width))
#endif

$butterflies
$helpers

team task $name(
    in $input fft_input[$inputs],
    $parameters
    whole $real fft_twiddles[2][$twiddles],
    out $output fft_output[$outputs])
{
    pxl_scratch($real, fft_a, 2 * FFT_IM);
    pxl_scratch($real, fft_b, 2 * FFT_IM);
    pxl_each(i, $inputs) {
        const $input x = fft_input[i];
        _Static_assert(vec_step($before) == vec_step($input), "before= must give a $input");
        const $input fft_value = $before;
        $put
    }
$steps
    pxl_each(i, $outputs) {
        const $result x = $get * $scale;
        _Static_assert(vec_step($after) == vec_step($output), "after= must give a $output, or out_dtype= must say what it gives");
        fft_output[i] = $after;
    }
}
