// Goes before interfere.cl, whose kernels get a BEGIN and an END. For each work-group, t has its
// SM and the nanoseconds of its start and end, which only NVIDIA's GPUs report.
#ifdef NVIDIA
uint now(void) { uint v; asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(v) :: "memory"); return v; }
uint unit(void) { uint v; asm volatile("mov.u32 %0, %%smid;" : "=r"(v)); return v; }
#define NAP { uint from = now(); while (now() - from < (uint)steps); }
#else
#define now() 0u
#define unit() 0u
#define NAP
#endif
#define OWN (t + 3 * get_group_id(0))
#define BEGIN if (get_local_id(0) == 0) { OWN[0] = unit(); OWN[1] = now(); }
#define END if (get_local_id(0) % 32 == 0) atomic_max(OWN + 2, now());

// These only occupy an SM, for `steps` nanoseconds, with K KiB of local memory.
#define ARGS (global const float4 *x, global float *y, int steps, int mask, global uint *t)
#define NAPPER(K) kernel void nap##K ARGS { \
    local float a[K * 256]; \
    BEGIN a[get_local_id(0) % (K * 256)] = steps; \
    barrier(CLK_LOCAL_MEM_FENCE); \
    NAP y[get_global_id(0)] = a[mask % (K * 256)]; END }
kernel void nap0 ARGS { BEGIN NAP END }
NAPPER(1) NAPPER(2) NAPPER(4) NAPPER(8) NAPPER(16) NAPPER(32)
