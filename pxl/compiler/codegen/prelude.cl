#define PXL_INLINE static inline __attribute__((always_inline))
#define PXL_OVERLOAD PXL_INLINE __attribute__((overloadable))
#define PXL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PXL_MAX(a, b) ((a) > (b) ? (a) : (b))

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

/* The nearest float to the double with these bits, for a device that has none. */
PXL_INLINE float pxl_from_double(ulong bits) {
    const int exponent = bits >> 52 & 0x7ff;
    const ulong fraction = bits & (1UL << 52) - 1;
    const float size = exponent == 0x7ff ? (fraction ? NAN : INFINITY)
                                         : ldexp((float)(fraction | 1UL << 52), exponent - 1075);
    return bits >> 63 ? -size : size;
}

/* A statement for a body that is written with vector types, and so wants a team of one on a CPU. */
#define PXL_OWN_VECTORS ((void)0)

#if PXL_NVIDIA
#define PXL_UNROLL _Pragma("unroll")
#else
#define PXL_UNROLL
#endif

#if PXL_CPU
#define PXL_PREFETCH(address, for_writing) __builtin_prefetch(address, for_writing)
#else
#define PXL_PREFETCH(address, for_writing)
#endif

/* A task's status is zero until it fails. Then it has the code of a pxl_fail, or else the number of
   a reason and a detail for that, as statuses.py reads them. */
#define PXL_FAILED(code) ((1UL << 32) | (uint)(int)(code))
#define PXL_REFUSED(reason, detail) \
    (1UL << 63 | (ulong)(reason) << 45 | (clamp((long)(detail), -(1L << 44), (1L << 44) - 1) & (1UL << 45) - 1))
/* A chain numbers the reasons of all its stages together. */
#define PXL_AMONG_STAGES(status, first_reason) ((status) + ((status) >> 63) * (first_reason << 45))

/* A mailbox's head counts every message, then flags any that did not fit: the count can wrap. */
#define PXL_POST(type, box, task, value) do {                         \
    const type pxl_value = (value);                                   \
    const uint pxl_place = atomic_inc(box##_head);                    \
    if (pxl_place < (uint)box##_capacity) {                           \
        box##_tasks[pxl_place] = (task);                              \
        box##_values[pxl_place] = pxl_value;                          \
    } else {                                                          \
        atomic_or(box##_head + 1, 1u);                                \
    }                                                                 \
} while (0)

/* What a team's members wrote before this, all of them see after it. */
#if PXL_TEAM == 1
#define PXL_SYNC() ((void)0)
#elif PXL_IN_SUBGROUP && PXL_INTEL
#define PXL_SYNC() sub_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#elif PXL_IN_SUBGROUP
#define PXL_SYNC() __asm__ volatile("bar.warp.sync %0;" :: "r"(PXL_LANES) : "memory")
#else
#define PXL_SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

/* The lanes of this warp that belong to this team. */
#if PXL_TEAM >= 32
#define PXL_LANES 0xffffffffu
#else
#define PXL_LANES (((1u << PXL_TEAM) - 1) << ((uint)get_local_id(1) * PXL_TEAM & 31))
#endif
