    /* A Stockham pass: joins $radix transforms of length $done into one, in natural order. */
    pxl_each(fft_slot, $blocks * (FFT_ALONE ? 1 : $padded)) {
        const int fft_block = FFT_BLOCK(fft_slot, $padded);
        FFT_WITHIN(k, fft_slot, fft_block, $padded, $width) {
            $real re[$radix], im[$radix];
            #pragma unroll
            for (int r = 0; r < $radix; r++) {
                const int at = (fft_block * $width + k + r * $apart) * $source_step;
                re[r] = $source[at];
                im[r] = $source[at + $source_im];
            }
            #pragma unroll
            for (int r = 1; r < ($done > 1 ? $radix : 1); r++) {
                const int at = $table + (r - 1) * $done + k;
                const $real c = fft_twiddles[0][at], s = fft_twiddles[1][at], a = re[r], b = im[r];
                re[r] = a * c - b * s;
                im[r] = a * s + b * c;
            }
            fft_butterfly$radix(re, im);
            #pragma unroll
            for (int r = 0; r < $radix; r++) {
                const int at = ($done > 1 ? (fft_block * $radix + r) * $done + k : k * $radix + r) * $target_step;
                $target[at] = re[r];
                $target[at + $target_im] = im[r];
            }
        }
    }
