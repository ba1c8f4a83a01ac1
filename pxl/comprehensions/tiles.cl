/* Where a team is one vector unit, a line of results is padded to whole vectors. All members are
   then on the same line, so the compiler sees that their loads are equal or side by side. */
#if PXL_INTEL
#define LANES PXL_TEAM
#define LANE pxl_member
#define COUNTER long
#else
#define LANES 1
#define LANE 0
#define COUNTER Index
#endif

/* How many results a member keeps in registers. */
#if PXL_NVIDIA
#define REGISTERS 8
#else
#define REGISTERS 16
#endif

#define PARTS(length, most) (((length) + (most) - 1) / (most))

/* The size of the fewest equal tiles, of at most `most`, that cover `length`. */
#define TILE(length, most) PARTS(PXL_MAX(length, 1), PARTS(PXL_MAX(length, 1), most))

/* How many whole vectors of a line to take at once. */
#define STRIP(length) (LANES == 1 ? 1 : (length) % (8 * LANES) == 0 ? 8 \
    : (length) % (4 * LANES) == 0 ? 4 : (length) % (2 * LANES) == 0 ? 2 : 1)

#define UNROLLED _Pragma("unroll")
