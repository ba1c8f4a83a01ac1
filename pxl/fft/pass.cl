/* A Stockham pass: joins transforms of length $done, $radix at a time, in natural order. */
FFT_STEP $name($arguments) {
    const int lanes = vec_step($vector);
    const fft_real scale = $scale;
    FFT_ALONG(block, slot / $width, $blocks, 1) FFT_ALONG(k, slot % $width, $width, lanes) {
        $vector re[$radix], im[$radix];
#if FFT_ALONE && $reads_input && $width >= 8 && N <= 16384
        /* A CPU does not foresee these strided reads, so ask for the next row. This cannot fault. */
        FFT_UNROLL(r, $radix) __builtin_prefetch(source + 2 * (($width + k) * $radix + r * lanes));
#endif
        FFT_UNROLL(r, $radix) {
            FFT_LOAD($vector, $source, $reads_pairs, (r * $blocks + block) * $width + k, re[r], im[r]);
            if ($done > 1 && r > 0) {
                const $vector c = *(global const $vector *)(cosines + (r - 1) * $done + k);
                const $vector s = *(global const $vector *)(sines + (r - 1) * $done + k);
                const $vector a = re[r], b = im[r];
                re[r] = a * c - b * s, im[r] = a * s + b * c;
            }
        }
#if $done > 1
        $butterfly(re, im);
        FFT_UNROLL(r, $radix)
            FFT_STORE($vector, $target, $writes_pairs, (block * $radix + r) * $done + k, re[r], im[r]);
#else
        /* In the first pass, it is one butterfly's results that are neighbours. */
        $vector turned_re[$radix], turned_im[$radix];
        $butterfly(re, im);
        FFT_TRANSPOSE(turned_re, re, $radix, lanes);
        FFT_TRANSPOSE(turned_im, im, $radix, lanes);
        FFT_UNROLL(r, $radix)
            FFT_STORE($vector, $target, $writes_pairs, k * $radix + r * lanes, turned_re[r], turned_im[r]);
#endif
    }
}

