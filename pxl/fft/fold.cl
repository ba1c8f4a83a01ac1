/* Converts between the spectrum of N real samples and that of the same samples taken in pairs as
   N / 2 complex ones. The formula is the same both ways, but for the twiddles. Bin k and its
   mirror image, bin N / 2 - k, need the same products. */
FFT_STEP $name($arguments) {
    const int lanes = vec_step($vector);
    const fft_real scale = $scale;
    if (slot == 0) {
        /* The first and last bins are real: as in numpy, any imaginary part is ignored. */
#if $reads_pairs
        FFT_STORE(fft_lanes1, $target, 0, 0, source[0] + source[N], source[0] - source[N]);
#else
        FFT_STORE(fft_lanes1, $target, 1, 0, 2 * (source[0] + source[FFT_IM]), 0);
        FFT_STORE(fft_lanes1, $target, 1, N / 2, 2 * (source[0] - source[FFT_IM]), 0);
#endif
    }
    if (N > 2) FFT_ALONG(k, slot, $width, lanes) {
        const int mirror = N / 2 - k - lanes;
        const $vector c = *(global const $vector *)(cosines + k), s = *(global const $vector *)(sines + k);
        $vector a, b, mirror_a, mirror_b;
        FFT_LOAD($vector, $source, $reads_pairs, k + 1, a, b);
        FFT_LOAD($vector, $source, $reads_pairs, mirror, mirror_a, mirror_b);
        mirror_a = ${vector}_reverse(mirror_a), mirror_b = ${vector}_reverse(mirror_b);
        const $vector even_re = a + mirror_a, odd_re = c * (a - mirror_a) - s * (b + mirror_b);
        const $vector even_im = b - mirror_b, odd_im = s * (a - mirror_a) + c * (b + mirror_b);
        FFT_STORE($vector, $target, $writes_pairs, k + 1, even_re + odd_re, odd_im + even_im);
        mirror_a = even_re - odd_re, mirror_b = odd_im - even_im;
        mirror_a = ${vector}_reverse(mirror_a), mirror_b = ${vector}_reverse(mirror_b);
        FFT_STORE($vector, $target, $writes_pairs, mirror, mirror_a, mirror_b);
    }
}

