// Shapes of code that a CPU driver may or may not turn into vectors across work-items.
#define WORD(i) as_float(x[i])

// The mean of a work-group's 1,024 words: guarded reads, then a tree between barriers.
kernel void tree(global const uint *x, global uint *y, int n, float one) {
    local float slots[256];
    int lane = get_local_id(0), first = get_group_id(0) * 1024 + lane;
    float v = 0;
    for (int k = 0; k < 4; k++)
        if (first + 256 * k < 4 * n) v += one * WORD((first + 256 * k) & 1023);
    slots[lane] = v;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = 128; reach > 0; reach /= 2) {
        if (lane < reach) slots[lane] += slots[lane + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[get_global_id(0)] = as_uint(slots[0] / 1024);
}

// No loop: eight neighbouring words, with the index clamped as at the edge of an array.
kernel void clamped(global const uint *x, global uint *y, int n, float one) {
    int i = get_global_id(0), first = i & 4095;
    if (i >= n) return;
    float v = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) v += one * WORD(min(first + k, 4095));
    y[i] = as_uint(v);
}

// Products of a tile in local memory, summed in vectors, in a loop between barriers.
kernel void tiled(global const uint *x, global uint *y, int steps, float one) {
    local float tile[512];
    int lane = get_local_id(0), row = lane / 16, col = lane % 16;
    float4 a = 0, b = 0;
    for (int step = 0; step < steps; step++) {
        for (int i = lane; i < 512; i += 256) tile[i] = one;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 8; k++) {
            float4 across = vload4(16 * k + col, tile);
            a += tile[17 * row + k] * across;
            b += tile[17 * row + k + 8] * across;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    a += b;
    y[get_global_id(0)] = as_uint((a.x + a.y + a.z + a.w) / 4);
}

// Little but barriers: each step passes a value to a neighbour.
kernel void passing(global const uint *x, global uint *y, int steps, float one) {
    local float slots[256];
    int lane = get_local_id(0);
    float v = 0;
    for (int step = 0; step < steps; step++) {
        slots[lane] = v;
        barrier(CLK_LOCAL_MEM_FENCE);
        v = slots[lane ^ 1] + one;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[get_global_id(0)] = as_uint(v);
}

// A short-lived work-group: one read per work-item, a barrier, and a single write.
kernel void brief(global const uint *x, global uint *y, int steps, float one) {
    local float slots[256];
    int lane = get_local_id(0);
    slots[lane] = WORD(get_global_id(0));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0) y[get_group_id(0)] = as_uint(slots[steps] * one);
}

// Reads of four vectors, which wrap at `mask`, then `steps` of arithmetic on them and a barrier.
kernel void blended(global const uint4 *x, global uint *y, uint mask, int steps, float one) {
    local float slots[256];
    uint lane = get_local_id(0), first = get_group_id(0) * 1024 + lane;
    float4 a = as_float4(x[first & mask]), b = as_float4(x[(first + 256) & mask]);
    float4 c = as_float4(x[(first + 512) & mask]), d = as_float4(x[(first + 768) & mask]);
    // The trip count seems to vary by work-item, so a CPU driver cannot interchange the loops.
    for (int step = lane > mask; step < steps; step++) a *= one, b *= one, c *= one, d *= one;
    a += b + c + d;
    slots[lane] = a.x + a.y + a.z + a.w;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0) y[get_group_id(0)] = as_uint(slots[steps]);
}
