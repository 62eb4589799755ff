// A vertical box blur of three rows. The first and last rows repeat.
kernel void blur(global const float *image, global float *result, int rows, int cols) {
    int col = get_global_id(0), row = get_global_id(1);
    if (row >= rows || col >= cols) return;
    float sum = 0.0f;
    for (int near = row - 1; near <= row + 1; near++)
        sum += image[clamp(near, 0, rows - 1) * cols + col];
    result[row * cols + col] = sum / 3.0f;
}
