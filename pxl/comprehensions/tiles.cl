/* Where a team is one vector unit, it takes a line of results in whole vectors. All members are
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

/* How many results a member keeps in registers: half of them, or the compiler spills. */
#define REGISTERS (LANES == 16 ? 16 : 8)

/* How many of them may be on one line. On a GPU, neighbouring results belong to other members. */
#define ALONG_LINE(most) (PXL_INTEL || PXL_TEAM == 1 ? (most) : 1)

#define PARTS(length, most) (((length) + (most) - 1) / (most))

/* The size of the fewest equal tiles, of at most `most`, that cover `length`. */
#define TILE(length, most) PARTS(PXL_MAX(length, 1), PARTS(PXL_MAX(length, 1), most))

#define UNROLLED _Pragma("unroll")
