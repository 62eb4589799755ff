// Loops that a CPU driver may vectorise across work-items. Each is a kernel of its own, because a
// driver decides kernel by kernel. Both run a chain of `steps` dependent multiply-adds.

// Every work-item has the same trip count.
kernel void uniform_loop(global uint *y, int steps, float one, int zero) {
    float sum = get_global_id(0) % 32;
    for (int step = 0; step < steps; step++) sum = sum * one + one;
    y[get_global_id(0)] = as_uint(sum);
}

// As far as the compiler knows, the trip count differs between work-items.
kernel void divergent_loop(global uint *y, int steps, float one, int zero) {
    float sum = get_global_id(0) % 32;
    for (int step = get_global_id(0) & zero; step < steps; step++) sum = sum * one + one;
    y[get_global_id(0)] = as_uint(sum);
}
