#define N $n
#define FFT_IM $plane
typedef $real fft_real;

$prelude
$definitions
$helpers

team task $name(
    in $input fft_input[$inputs],
    $parameters
    whole $real fft_twiddles[2][$twiddles],
    out $output fft_output[$outputs])
{
    pxl_scratch($real, fft_a, 2 * FFT_IM);
    pxl_scratch($real, fft_b, 2 * FFT_IM);
    PXL_OWN_VECTORS;
$body
}
