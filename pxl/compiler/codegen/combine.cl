/* pxl_sum and its kin. Each member gives a value, and all get the same result. */

#define PXL_ADD(a, b) ((a) + (b))

/* A team of one gives back its member's NaN, so a NaN must win in a team of any size. */
#define PXL_REAL_MIN(a, b) ((a) != (a) || (b) != (b) ? NAN : fmin(a, b))
#define PXL_REAL_MAX(a, b) ((a) != (a) || (b) != (b) ? NAN : fmax(a, b))

#if PXL_TEAM == 1

#define PXL_COMBINE(type, name, op) \
PXL_OVERLOAD type pxl_team_##name(type value, local ulong *board) { return value; }

#elif PXL_IN_SUBGROUP && PXL_INTEL

#define PXL_COMBINE(type, name, op) \
PXL_OVERLOAD type pxl_team_##name(type value, local ulong *board) {               \
    const type result = sub_group_reduce_##name(value);                           \
    if (!PXL_SKIPS_NAN_##name || (type)0.5f == 0) return result;                  \
    return sub_group_any(value != value) ? (type)NAN : result;                    \
}
#define PXL_SKIPS_NAN_add 0
#define PXL_SKIPS_NAN_min 1
#define PXL_SKIPS_NAN_max 1

#elif PXL_NVIDIA

PXL_INLINE uint pxl_swap_word(uint word, int distance) {
    uint theirs;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, %3;"
                     : "=r"(theirs) : "r"(word), "r"(distance), "r"(PXL_LANES));
    return theirs;
}

#define PXL_BUTTERFLY(type, op, width)                                            \
    _Pragma("unroll") for (int distance = (width) / 2; distance; distance /= 2) { \
        union { type value; uint words[2]; } other = {value};                     \
        other.words[0] = pxl_swap_word(other.words[0], distance);                 \
        if (sizeof(type) == 8) other.words[1] = pxl_swap_word(other.words[1], distance); \
        value = op(value, other.value);                                           \
    }

/* Within each warp first. A larger team then does the same with its warps' results. */
#define PXL_COMBINE(type, name, op)                                               \
PXL_OVERLOAD type pxl_team_##name(type value, local ulong *board) {               \
    PXL_BUTTERFLY(type, op, PXL_MIN(PXL_TEAM, 32))                                \
    if (PXL_TEAM > 32) {                                                          \
        local type *slots = (local type *)board;                                  \
        const int member = get_local_id(0);                                       \
        if (member % 32 == 0) slots[member / 32] = value;                         \
        barrier(CLK_LOCAL_MEM_FENCE);                                             \
        value = slots[member % PXL_MAX(PXL_TEAM / 32, 1)];                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                             \
        PXL_BUTTERFLY(type, op, PXL_TEAM / 32)                                    \
    }                                                                             \
    return value;                                                                 \
}

#else

/* Two short loops, not a tree: a barrier inside a loop is slow on CPUs. */
#define PXL_FIRST PXL_MIN(PXL_TEAM, 16)
#define PXL_COMBINE(type, name, op)                                               \
PXL_OVERLOAD type pxl_team_##name(type value, local ulong *board) {               \
    local type *slots = (local type *)board;                                      \
    const int member = get_local_id(0);                                           \
    slots[member] = value;                                                        \
    barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    if (PXL_TEAM > PXL_FIRST) {                                                   \
        if (member < PXL_FIRST) {                                                 \
            for (int i = member + PXL_FIRST; i < PXL_TEAM; i += PXL_FIRST)        \
                value = op(value, slots[i]);                                      \
            slots[member] = value;                                                \
        }                                                                         \
        barrier(CLK_LOCAL_MEM_FENCE);                                             \
    }                                                                             \
    value = slots[0];                                                             \
    for (int i = 1; i < PXL_FIRST; i++) value = op(value, slots[i]);              \
    barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    return value;                                                                 \
}

#endif

/* The least index among the members that hold the best value. As unsigned, -1 for "none" loses. */
#define PXL_ARG(type, name, index_type)                                                         \
PXL_OVERLOAD index_type pxl_team_arg##name(type value, u##index_type index, local ulong *board) { \
    const type best = pxl_team_##name(value, board);                                            \
    return pxl_team_min(value == best || value != value ? index : ~(u##index_type)0, board);      \
}
#define PXL_SCALAR(type, least, most) \
    PXL_COMBINE(type, add, PXL_ADD) PXL_COMBINE(type, min, least) PXL_COMBINE(type, max, most)
#define PXL_ARGS(type) \
    PXL_ARG(type, min, int) PXL_ARG(type, max, int) PXL_ARG(type, min, long) PXL_ARG(type, max, long)
#define PXL_HALVES(type, name) PXL_OVERLOAD type pxl_team_##name(type value, local ulong *board) { \
    value.lo = pxl_team_##name(value.lo, board);                                                \
    value.hi = pxl_team_##name(value.hi, board);                                                \
    return value;                                                                               \
}
#define PXL_VECTOR(type) PXL_HALVES(type, add) PXL_HALVES(type, min) PXL_HALVES(type, max)

PXL_SCALAR(int, min, max) PXL_SCALAR(uint, min, max)
PXL_SCALAR(long, min, max) PXL_SCALAR(ulong, min, max)
PXL_SCALAR(float, PXL_REAL_MIN, PXL_REAL_MAX) PXL_VECTOR(float2) PXL_VECTOR(float4)
PXL_ARGS(int) PXL_ARGS(uint) PXL_ARGS(long) PXL_ARGS(ulong) PXL_ARGS(float)
#ifdef cl_khr_fp64
PXL_SCALAR(double, PXL_REAL_MIN, PXL_REAL_MAX)
PXL_VECTOR(double2) PXL_VECTOR(double4) PXL_ARGS(double)
#endif

#define pxl_sum(value) pxl_team_add(value, pxl_board)
#define pxl_min(value) pxl_team_min(value, pxl_board)
#define pxl_max(value) pxl_team_max(value, pxl_board)
#define PXL_INDEX(index) __builtin_choose_expr(sizeof(index) > 4, (ulong)(index), (uint)(index))
#define pxl_argmin(value, index) pxl_team_argmin((value) + 0, PXL_INDEX(index), pxl_board)
#define pxl_argmax(value, index) pxl_team_argmax((value) + 0, PXL_INDEX(index), pxl_board)
