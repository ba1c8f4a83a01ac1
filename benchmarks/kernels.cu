// The sweep's kernels for CuPy, with the arithmetic of those in kernels.cl. The host defines INPUT,
// the type of an input; WINDOW; N, the length of a row; and TEAM, the threads that share a task.
// A team is one thread, one warp, or a whole block of 1024.

#define KERNEL extern "C" __global__ void
#define TASK ((blockIdx.x * (long long)blockDim.x + threadIdx.x) / TEAM)
#define EACH(i, n) for (int i = threadIdx.x % TEAM; i < (n); i += TEAM)
#define LEADER (threadIdx.x % TEAM == 0)

__device__ float across_warp(float value, bool largest) {
    for (int step = 16; step; step /= 2) {
        const float other = __shfl_xor_sync(0xffffffffu, value, step);
        value = largest ? fmaxf(value, other) : value + other;
    }
    return value;
}

__device__ float across_team(float value, bool largest) {
#if TEAM > 1
    value = across_warp(value, largest);
#endif
#if TEAM > 32
    __shared__ float warps[32];
    __syncthreads();  // the last combination may still be being read
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = across_warp(warps[threadIdx.x % 32], largest);
#endif
    return value;
}

KERNEL gelu(const INPUT *xs, float *y, long long tasks) {
    if (TASK >= tasks) return;
    const float x = xs[TASK];
    y[TASK] = 0.5f * x * (1 + tanhf(0.7978846f * (x + 0.044715f * x * x * x)));
}

KERNEL scale(const INPUT *x, float *y, long long tasks) {
    if (TASK < tasks) y[TASK] = 2 * (float)x[TASK] + 1;
}

KERNEL collatz(const int *start, int *steps, long long tasks) {
    if (TASK >= tasks) return;
    int count = 0;
    for (unsigned n = start[TASK]; n != 1; count++) n = n & 1 ? 3 * n + 1 : n / 2;
    steps[TASK] = count;
}

// y = gain * softmax(slope * x + shift)
__device__ void softmax_row(const float *x, float *y, float slope, float shift, float gain) {
    float top = slope * x[0] + shift, total = 0;
    EACH(i, N) top = fmaxf(top, slope * x[i] + shift);
    top = across_team(top, true);
    EACH(i, N) total += y[i] = expf(slope * x[i] + shift - top);
    const float share = gain / across_team(total, false);
    EACH(i, N) y[i] *= share;
}

KERNEL softmax(const float *x, float *y, long long tasks) {
    if (TASK < tasks) softmax_row(x + TASK * N, y + TASK * N, 1, 0, 1);
}

KERNEL chain(const float *x, float *y, long long tasks) {
    if (TASK < tasks) softmax_row(x + TASK * N, y + TASK * N, 2, 1, 2);
}

KERNEL layer_norm(const float *x, float *y, long long tasks) {
    if (TASK >= tasks) return;
    x += TASK * N;
    y += TASK * N;
    float total = 0, squares = 0;
    EACH(i, N) total += x[i];
    const float mean = across_team(total, false) / N;
    EACH(i, N) squares += (x[i] - mean) * (x[i] - mean);
    const float factor = rsqrtf(across_team(squares, false) / N + 1e-5f);
    EACH(i, N) y[i] = (x[i] - mean) * factor;
}

KERNEL dot(const float *x, const float *weights, float *y, long long tasks) {
    if (TASK >= tasks) return;
    float total = 0;
    EACH(i, N) total += x[TASK * N + i] * weights[i];
    total = across_team(total, false);
    if (LEADER) y[TASK] = total;
}

KERNEL moving_mean(const float *x, float *y, long long tasks) {
    if (TASK >= tasks) return;
    float total = 0;
    for (int k = 0; k < WINDOW; k++) total += x[TASK + k];
    y[TASK] = total / WINDOW;
}

KERNEL row_sums(const float *values, const long long *offsets, float *y, long long tasks) {
    if (TASK >= tasks) return;
    const long long start = offsets[TASK], length = offsets[TASK + 1] - start;
    float total = 0;
    EACH(i, length) total += values[start + i];
    total = across_team(total, false);
    if (LEADER) y[TASK] = total;
}

// Each block has 256 threads, one for each bin, and strides over the input.
KERNEL histogram(const float *x, unsigned long long *counts, long long tasks) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (long long i = TASK; i < tasks; i += gridDim.x * 256)
        atomicAdd(&bins[(int)((x[i] - 0.5f) * 256) & 255], 1u);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], (unsigned long long)bins[threadIdx.x]);
}

// The places come in any order, and there is room for all of them.
KERNEL hits(const float *x, unsigned *found, long long *places, long long tasks) {
    if (TASK < tasks && x[TASK] > 1.499f) places[atomicAdd(found, 1u)] = TASK;
}
