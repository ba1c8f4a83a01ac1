    pxl_each(i, $outputs) {
        const $result x = $get;
        _Static_assert(vec_step($after) == vec_step($output), "after= must give a $output, unless out_dtype= names its type");
        fft_output[i] = $after;
    }
