// An ordinary kernel: it loads a vector, takes `steps` dependent multiply-adds, and stores it.
// It does not call fma(), which a device without that instruction must emulate in software.
kernel void churn(global const uint4 *x, global uint4 *y, int steps, float one) {
    float4 v = as_float4(x[get_global_id(0)]);
#pragma unroll 8
    for (int step = 0; step < steps; step++) v = v * one + one;
    y[get_global_id(0)] = as_uint4(v);
}
