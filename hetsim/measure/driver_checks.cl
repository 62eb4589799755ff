kernel void touch(global uint *values) { values[0] += 1; }

kernel void spin(global uint *values, int steps) {
    uint x = get_global_id(0);
    for (int i = 0; i < steps; i++) x = x * x + 1;
    values[get_global_id(0)] = x;
}

// Reads all of `values`, which are never zero, and so writes nothing.
kernel void scan(global const uint4 *values, global uint *found) {
    uint4 v = values[get_global_id(0)];
    if ((v.x | v.y | v.z | v.w) == 0) found[0] = 1;
}

// counts[0] is the number of work-groups that are running, and counts[1] the most there have been.
// The loop starts from the count, so that a compiler cannot move it out from between the atomics.
kernel void attend(global int *counts, global uint *values, int steps) {
    local int running;
    if (get_local_id(0) == 0) {
        running = atomic_inc(counts) + 1;
        atomic_max(counts + 1, running);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    uint x = running + get_local_id(0);
    for (int i = 0; i < steps; i++) x = x * x + 1;
    values[get_global_id(0)] = x;
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) atomic_dec(counts);
}
