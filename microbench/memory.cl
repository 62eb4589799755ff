// A work-item reads 16 vectors, a work-group's width apart. Indices wrap at `mask`, which sets the
// footprint. Only one work-group in 64 writes its sums, so nearly all traffic is reads; `zero`
// keeps the compiler from knowing that.
kernel void read_words(global const uint4 *x, global uint *y, uint mask, uint zero) {
    uint first = get_group_id(0) * 16 * get_local_size(0) + get_local_id(0);
    uint4 sum = 0;
#pragma unroll
    for (uint k = 0; k < 16; k++) sum += x[(first + k * get_local_size(0)) & mask];
    uint total = sum.x + sum.y + sum.z + sum.w;
    if ((get_group_id(0) % 64 == 0) | ((total & zero) != 0))
        y[get_group_id(0) / 64 * get_local_size(0) + get_local_id(0)] = total;
}

kernel void write_words(global uint4 *y) {
    uint i = get_global_id(0);
    y[i] = 4 * i + (uint4)(0, 1, 2, 3);
}

kernel void copy_words(global const uint4 *x, global uint4 *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}

kernel void copy_word(global const uint *x, global uint *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}

// A work-group copies a tile of 32 x 8 words. Unless a row is whole lines, tiles straddle them.
kernel void copy_tiles(global const uint *x, global uint *y, uint cols) {
    uint group = get_group_id(0), lane = get_local_id(0), across = (cols + 31) / 32;
    uint row = group / across * 8 + lane / 32, col = group % across * 32 + lane % 32;
    if (col < cols) y[row * cols + col] = x[row * cols + col];
}

// As little as a work-group can do and still be checked. `variant` only tells launches apart.
kernel void mark(global uint *y, int variant) {
    if (get_local_id(0) == 0) y[get_group_id(0)] = get_group_id(0);
}

// The same with as many arguments as an ordinary kernel has. It is never asked to read them.
kernel void mark_among(global uint *y, global const uint *a, global const uint *b,
                       global const uint *c, int variant, int rows, int cols) {
    if (get_local_id(0) == 0) y[get_group_id(0)] = rows ? a[cols] + b[0] + c[0] : get_group_id(0);
}
