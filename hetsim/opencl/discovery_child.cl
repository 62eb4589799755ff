kernel void square(global int *values) {
    int i = get_global_id(0);
    values[i] = i * i;
}
