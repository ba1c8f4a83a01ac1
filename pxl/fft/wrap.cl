    /* The spectrum is periodic, and the fold reads one bin past its end. */
    pxl_once {
        $source[N / 2] = $source[0];
        $source[FFT_IM + N / 2] = $source[FFT_IM];
    }
