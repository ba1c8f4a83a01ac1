    /* Converts between the spectrum of N real samples and that of the same samples taken in pairs
       as N / 2 complex ones. The formula is the same both ways, but for the twiddles. */
    pxl_each(k, $count) {
        const $real a = $source[k], b = $source[FFT_IM + k];
        const $real mirror_a = $source[N / 2 - k], mirror_b = $source[FFT_IM + N / 2 - k];
        const $real c = fft_twiddles[0][$table + k], s = fft_twiddles[1][$table + k];
        $target[k] = (a + mirror_a) + c * (a - mirror_a) - s * (b + mirror_b);
        $target[FFT_IM + k] = (b - mirror_b) + s * (a - mirror_a) + c * (b + mirror_b);
    }
