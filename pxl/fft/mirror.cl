    /* A real signal's negative frequencies are the conjugates of its positive ones. */
    pxl_each(k, N / 2) {
        $source[N - 1 - k] = $source[k + 1];
        $source[FFT_IM + N - 1 - k] = -$source[FFT_IM + k + 1];
    }
