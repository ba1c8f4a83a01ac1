    pxl_each(i, $inputs) {
        const $input x = fft_input[i];
        _Static_assert(vec_step($before) == vec_step($input), "before= must give a $input");
        const $input fft_value = $before;
        $put
    }
