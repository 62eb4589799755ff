// Kernels that each stress one resource for `steps` iterations, at any size of grid.
// `mask` + 1 is the length of x, a power of two.
#define KERNEL(name) kernel void name(global const float4 *x, global float *y, int steps, int mask)
#define ID ((uint)get_global_id(0))
#define LOOP for (int s = 0; s < steps; s++)
#define FOUR(line) line line line line
#define SUM(v) (v.x + v.y + v.z + v.w)

KERNEL(parallel) {
    float4 v = x[ID & mask];
    LOOP { FOUR(FOUR(v = fma(v, (float4)0.999f, (float4)0.001f);)) }
    y[ID] = SUM(v);
}

KERNEL(chain) {
    float v = x[ID & mask].x;
    LOOP { FOUR(FOUR(v = fma(v, 0.999f, 0.001f);)) }
    y[ID] = v;
}

KERNEL(integer) {
    uint a = as_uint(x[ID & mask].x), b = ID;
    LOOP { FOUR(a = (a ^ (a >> 7)) + b; b = (b ^ (b << 5)) + a;) }
    y[ID] = a ^ b;
}

KERNEL(special) {
    float4 v = x[ID & mask];
    LOOP { FOUR(v = native_rsqrt(v + 1.0f);) }
    y[ID] = SUM(v);
}

KERNEL(registers) {
    float4 v[20];
#pragma unroll
    for (int k = 0; k < 20; k++) v[k] = x[(ID + k) & mask];
    LOOP {
#pragma unroll
        for (int k = 0; k < 20; k++) v[k] = fma(v[k], (float4)0.5f, v[(k + 7) % 20] * 0.5f);
    }
    float4 all = 0;
#pragma unroll
    for (int k = 0; k < 20; k++) all += v[k];
    y[ID] = SUM(all);
}

KERNEL(tiles) {
    local float tile[8192];
    int i = get_local_id(0);
    for (int k = i; k < 8192; k += get_local_size(0)) tile[k] = x[k & mask].x;
    barrier(CLK_LOCAL_MEM_FENCE);
    float v = 0;
    LOOP { FOUR(v += tile[i & 8191]; i += 1057;) }
    y[ID] = v;
}

KERNEL(stream) {
    float4 v = 0;
    uint i = ID, stride = get_global_size(0);
    LOOP { FOUR(v += x[i & mask]; i += stride;) }
    y[ID] = SUM(v);
}

KERNEL(gather) {
    float v = 0;
    uint i = ID * 2654435761u;
    LOOP { i = i * 1664525u + 1013904223u; v += x[(i >> 7) & mask].x; }
    y[ID] = v;
}
