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
