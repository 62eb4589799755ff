#define FOUR(x) x x x x
#define LOOP(body) _Pragma("unroll 1") for (int s = 0; s < steps; s += 4) { FOUR(body) }
#define SCRAMBLE 2654435761u
#define WORDS 1024

// Teams of 2^team neighbours read adjacent words, from places scattered over 2^bits words. If
// `chained`, each address waits for the read before it: `zero` hides that it need not.
kernel void gather(global const uint *x, global uint *y, int team, int bits, int steps, int chained,
                   uint zero) {
    uint item = get_global_id(0), member = item & ((1 << team) - 1), sum = 0;
    uint place = (item >> team) * SCRAMBLE, hop = (get_global_size(0) >> team | 1) * SCRAMBLE;
    uint shift = 32 - bits, start = ~0u << team;
    if (chained) {
        LOOP(sum += x[(place >> shift & start) | member | (sum & zero)]; place += hop;)
    } else {
        LOOP(sum += x[(place >> shift & start) | member]; place += hop;)
    }
    y[item] = sum;
}

// Every word is written once, by teams in a scattered order.
kernel void scatter(global uint *y, int team) {
    uint item = get_global_id(0), member = item & ((1 << team) - 1);
    uint index = ((item >> team) * SCRAMBLE << team | member) & (get_global_size(0) - 1);
    y[index] = index;
}

// Reads of local memory that are `stride` words apart: single, chained, or of four words.
kernel void share(global uint *y, int kind, int stride, int steps, uint zero) {
    local uint4 vectors[WORDS / 2];
    local uint *words = (local uint *)vectors;
    uint lane = get_local_id(0), at = lane % 32 * stride, sum = 0;
    for (uint i = lane; i < 2 * WORDS; i += get_local_size(0)) words[i] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    // The trip count seems to vary by work-item, so a CPU driver cannot interchange the loops.
    steps += lane & zero;
    if (kind == 0) {
        LOOP(sum += words[at]; at += zero;)
    } else if (kind == 1) {
        LOOP(sum += words[at + (sum & zero)];)
    } else {
        uint4 sums = 0;
        LOOP(sums += vectors[at / 4]; at += zero;)
        sum = (sums.x + sums.y + sums.z + sums.w) / 4;
    }
    y[get_global_id(0)] = sum;
}

// Each work-item adds to one of `mask` + 1 counters, `steps` times: in local memory, or in global
// memory, where neighbours' counters are an odd `stride` apart.
kernel void count(global uint *y, int is_local, uint mask, uint stride, int steps, uint one) {
    local uint counters[256];
    uint lane = get_local_id(0), at = get_global_id(0) * stride & mask;
    uint amount = one + (lane & (one - 1));
    counters[lane] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    steps += amount - 1;
    if (is_local) {
        LOOP(atomic_add(counters + (lane & mask), amount);)
    } else {
        LOOP(atomic_add(y + at, amount);)
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_local) y[get_global_id(0)] = counters[lane & mask];
}
