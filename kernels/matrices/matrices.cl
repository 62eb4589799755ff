// c = passes a b, for many pairs of 32 x 32 matrices. A work-group holds one pair in local memory
// and adds its product once a pass; a work-item has four neighbouring elements of a row.
#define SIDE 32

kernel void matrices(global const float4 *a, global const float4 *b, global float4 *c, int passes) {
    local float left[SIDE][SIDE + 1];
    local float4 right[SIDE][SIDE / 4];
    int i = get_global_id(0), row = get_local_id(0) / (SIDE / 4), quad = get_local_id(0) % (SIDE / 4);
    vstore4(a[i], quad, left[row]);
    right[row][quad] = b[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 sum = 0.0f;
    for (int pass = 0; pass < passes; pass++)
        // Each pass starts elsewhere, so that no compiler can keep one pass's loads for the next.
#ifndef __INTEL_LLVM_COMPILER // Intel's CPU driver 2026.3 compiles the unrolled loop into a crash.
#pragma unroll 8
#endif
        for (int k = 0; k < SIDE; k++) {
            int j = (k + pass) % SIDE;
            sum += left[row][j] * right[j][quad];
        }
    c[i] = sum;
}
