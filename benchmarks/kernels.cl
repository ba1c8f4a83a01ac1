task gelu(in float x, out float *y) {
    *y = 0.5f * x * (1 + tanh(0.7978846f * (x + 0.044715f * x * x * x)));
}

task scale(in float x, out float *y) { *y = 2 * x + 1; }

// The price of a call option, from the spot, the strike and the years to expiry.
task option(in float spot, in float strike, in float years, out float *price) {
    const float spread = 0.3f * sqrt(years);
    const float d1 = (log(spot / strike) + 0.065f * years) / spread, d2 = d1 - spread;
    *price = 0.5f * (spot * erfc(-d1 * M_SQRT1_2_F)
                     - strike * exp(-0.02f * years) * erfc(-d2 * M_SQRT1_2_F));
}

team task softmax(in float x[N], out float y[N]) {
    float top = -INFINITY, total = 0;
    pxl_each(i, N) top = fmax(top, x[i]);
    top = pxl_max(top);
    pxl_each(i, N) total += y[i] = exp(x[i] - top);
    const float share = 1 / pxl_sum(total);
    pxl_each(i, N) y[i] *= share;
}

team task layer_norm(in float x[N], out float y[N]) {
    float total = 0, squares = 0;
    pxl_each(i, N) total += x[i];
    const float mean = pxl_sum(total) / N;
    pxl_each(i, N) squares += (x[i] - mean) * (x[i] - mean);
    const float factor = rsqrt(pxl_sum(squares) / N + 1e-5f);
    pxl_each(i, N) y[i] = (x[i] - mean) * factor;
}

task nearest(in float point[D], whole float centres[K][D], out float *distance) {
    float least = INFINITY;
    for (int k = 0; k < K; k++) {
        float squares = 0;
        for (int i = 0; i < D; i++) squares += (point[i] - centres[k][i]) * (point[i] - centres[k][i]);
        least = fmin(least, squares);
    }
    *distance = least;
}

team task deviation(in float x[N], out float *y) {
    float total = 0, squares = 0;
    pxl_each(i, N) total += x[i];
    const float mean = pxl_sum(total) / N;
    pxl_each(i, N) squares += (x[i] - mean) * (x[i] - mean);
    const float variance = pxl_sum(squares) / N;
    pxl_once *y = sqrt(variance);
}

// An exponential moving average, in which each element needs the one before.
task smooth(in float x[N], out float y[N]) {
    float level = 0;
    for (int i = 0; i < N; i++) {
        level = 0.9f * level + 0.1f * x[i];
        y[i] = level;
    }
}

// The table's entries are evenly spaced from 0.5 to 1.5.
task interpolate(in float x, whole float table[T], out float *y) {
    const float place = (x - 0.5f) * (T - 1);
    const int i = clamp((int)place, 0, (int)T - 2);
    *y = table[i] + (place - i) * (table[i + 1] - table[i]);
}

task stencil(in float patch[H][W], whole float weights[H][W], out float *y) {
    float total = 0;
    for (int r = 0; r < H; r++)
        for (int c = 0; c < W; c++) total += patch[r][c] * weights[r][c];
    *y = total;
}

// The kilometres between two places on the Earth, which are given in radians.
task haversine(in double lat1, in double lon1, in double lat2, in double lon2, out double *km) {
    const double north = sin((lat2 - lat1) / 2), east = sin((lon2 - lon1) / 2);
    *km = 12742 * asin(sqrt(north * north + cos(lat1) * cos(lat2) * east * east));
}

// Heavy and uneven: the Collatz steps from a number down to 1.
task collatz(in int start, out int *steps) {
    int count = 0;
    for (uint n = start; n != 1; count++) n = n & 1 ? 3 * n + 1 : n / 2;
    *steps = count;
}

// A few microseconds of arithmetic for each thousand steps, with almost no data.
task spin(int steps, out float *y) {
    float value = pxl_task % 1000;
    for (int i = 0; i < steps; i++) value = value * 0.999f + 1;
    *y = value;
}

task chatter(message int number) { pxl_emit(number, pxl_task); }

task increment(inout float *x) { *x += 1; }

task total(in float x, sum float *s) { pxl_add(s, x); }

team task scale_row(in float x[N], out float y[N]) { pxl_each(i, N) y[i] = 2 * x[i] + 1; }

task twice(in float y, out float *z) { *z = 2 * y; }

task histogram(in float x, sum long counts[256]) { pxl_add(&counts[(int)((x - 0.5f) * 256) & 255], 1); }

task moving_mean(in float x[W], out float *y) {
    float total = 0;
    for (int k = 0; k < W; k++) total += x[k];
    *y = total / W;
}

task row_sums(in float x[n], out float *y) {
    float total = 0;
    for (int i = 0; i < n; i++) total += x[i];
    *y = total;
}

task hits(in float x, message float hit) { if (x > 1.499f) pxl_emit(hit, x); }

kernel void plain_scale(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = 2 * x[i] + 1;
}
