// The scan, as two matrix products over a 16-bit field, on the tensor cores' 8-bit multiplier.
//
// The right operand is lines of residues, read as bytes just as they lie in memory. For each
// residue q of the left operand there are q and 256q, to meet those two bytes, and each of them is
// split into a low and a high byte. That makes two sums, and neither can pass 2^32: a layout has at
// most 32,760 channels or columns.

// A warp multiplies a band of 32 rows, 8 lines at a step.
constexpr u32 BAND = 32;
constexpr u32 STEP_LINES = 8;
// For each half of the band, a fragment of low bytes and one of high bytes.
constexpr u32 STEP_FRAGMENTS = 4;

#ifdef __CUDA_ARCH__
// sums (16 x 8) += a (16 x 32 bytes) * b (32 bytes x 8), across the warp.
INLINE void multiply_add(u32 (&sums)[4], uint4 a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
#endif

INLINE u32 divide_up(u64 value, u32 divisor) { return (u32(value) + divisor - 1) / divisor; }

// The fragments of one band of rows that are this many lines wide.
INLINE u64 band_size(u64 lines) { return u64(divide_up(lines, STEP_LINES)) * STEP_FRAGMENTS * LANES; }

// A tile arrives in centred residues.
KERNEL uncentre(u64 words, u32* tile, u64 prime) {
    FOR_EACH(i, words) tile[i] += (tile[i] >> 15 & 0x10001) * (u32(prime) - 0x10000);
}

// Adds to `out[tile][lane]` the checksums of `kernels/src/checksum.rs`, which are of centred residues.
// A tile's pieces are dealt out among `stripes` warps.
KERNEL checksums(u64 threads, u32* out, const u32* const* tiles, u64 stripes, u64 places, u64 first_lines,
                 u64 second_lines, u64 prime) {
    const auto centre = [=](u32 value) { return (value - u32(prime) * (value > u32(prime) / 2)) & 0xffff; };
    FOR_EACH(thread, threads) {
        const u32 lane = thread % LANES, warp = u32(thread / LANES), tile = warp / u32(stripes);
        u32 checksum = 0;
        for (u32 piece = warp % u32(stripes); piece < 2 * places; piece += u32(stripes)) {
            const u32 lines = u32(piece < places ? first_lines : second_lines);
            const u64 start = piece < places ? piece * lines : places * first_lines + (piece - places) * lines;
            const u32* words = tiles[tile] + start * LANES + lane;
            u32 sum = (piece + 1) * 0x9e3779b9;
            for (u32 line = 0; line < lines; line++) {
                const u32 word = words[line * LANES];
                sum += centre(word & 0xffff) | centre(word >> 16) << 16;
            }
            sum = (sum ^ sum >> 16) * 0x7feb352d;
            checksum += sum ^ sum >> 15;
        }
        atomicAdd(&out[tile * LANES + lane], checksum);
    }
}

// Lays matrices out as left operands. Entry (row, column) of matrix m is
// `factor * source[starts[m] + row * row_stride + column]`.
KERNEL prepare(u64 words, u32* out, const unsigned short* source, const u32* starts, u64 rows, u64 row_stride,
               u64 columns, u64 factor, u64 prime) {
    const Field field(prime);
    const u32 steps = divide_up(columns, 2 * STEP_LINES), bands = divide_up(rows, BAND);
    FOR_EACH(i, words) {
        const u32 part = i % 4, lane = i / 4 % LANES, fragment = i / 4 / LANES % STEP_FRAGMENTS;
        const u32 step = u32(i / 4 / LANES / STEP_FRAGMENTS), band = step / steps;
        const u32 row = band % bands * BAND + fragment / 2 * 16 + part % 2 * 8 + lane / 4;
        const u32 line = step % steps * STEP_LINES + part / 2 * 4 + lane % 4;
        u32 word = 0;
        for (u32 half = 0; half < 2 && row < rows && 2 * line + half < columns; half++) {
            const u32 entry = field.reduce(u32(factor) * source[starts[band / bands] + row * row_stride + 2 * line + half]);
            const u32 shift = fragment % 2 * 8;
            word |= ((entry >> shift & 0xff) | (field.reduce(entry << 8) >> shift & 0xff) << 8) << 16 * half;
        }
        out[i] = word;
    }
}

// One warp's two products of a band of rows with `count` lines. The first's results go to the low
// halves of `out[row * stride]`, and the second's to the high halves.
INLINE void multiply(Field field, const uint4* const (&rows)[2], const uint4* const (&lines)[2], u32 count, u32 height,
                     uint4* out, u64 stride) {
    // Column `group` of the instruction's product j is lane 4 * group + j, so that loads are wide.
    const u32 lane = threadIdx.x % LANES, group = lane / 4, member = lane % 4;
    u32 results[2][4][4] = {};
    UNROLL for (u32 product = 0; product < 2; product++) {
        u32 sums[STEP_FRAGMENTS][4][4] = {};
        for (u32 first = 0; first < count; first += STEP_LINES) {
            // Lines past the end meet zeros.
            const uint4 near = lines[product][min(first + member, count - 1) * 8 + group];
            const uint4 far = lines[product][min(first + member + 4, count - 1) * 8 + group];
            UNROLL for (u32 fragment = 0; fragment < STEP_FRAGMENTS; fragment++) {
                const uint4 a = rows[product][(first / STEP_LINES * STEP_FRAGMENTS + fragment) * LANES + lane];
                multiply_add(sums[fragment][0], a, near.x, far.x);
                multiply_add(sums[fragment][1], a, near.y, far.y);
                multiply_add(sums[fragment][2], a, near.z, far.z);
                multiply_add(sums[fragment][3], a, near.w, far.w);
            }
        }
        UNROLL for (u32 i = 0; i < 32; i++) {
            const u32 half = i / 16, j = i / 4 % 4, place = i % 4;
            const u32 low = field.shrink(sums[2 * half][j][place]), high = field.shrink(sums[2 * half + 1][j][place]);
            results[half][place][j] |= field.reduce(low + (high << 8)) << 16 * product;
        }
    }
    UNROLL for (u32 i = 0; i < 8; i++) {
        const u32 half = i / 4, place = i % 4, row = half * 16 + place / 2 * 8 + group;
        const u32(&words)[4] = results[half][place];
        if (row < height) out[row * stride * 8 + 2 * member + place % 2] = {words[0], words[1], words[2], words[3]};
    }
}

// For one plane: each place's sum over the channels, for every tile and probe. `out` is
// [tile][probe][plane][pair of places], and both it and the tiles are already moved on to the plane.
// Neighbouring warps take neighbouring tiles, so that they find the same rows in cache.
KERNEL place_sums(u64 threads, uint4* out, const uint4* rows, const uint4* const* tiles, u64 tile_count, u64 first_line,
                  u64 probes, u64 places, u64 lines, u64 prime) {
    const Field field(prime);
    const u32 bands = divide_up(probes, BAND), pairs = divide_up(places, 2);
    FOR_EACH(thread, threads) {
        const u32 job = u32(thread / LANES), band = job % bands;
        const u32 tile = job / bands % u32(tile_count), pair = job / bands / u32(tile_count);
        const u32 even = 2 * pair, odd = min(2 * pair + 1, u32(places) - 1);
        const uint4* plane = tiles[tile] + first_line * 8;
        multiply(field, {rows + (even * bands + band) * band_size(lines), rows + (odd * bands + band) * band_size(lines)},
                 {plane + even * lines * 8, plane + odd * lines * 8}, u32(lines), u32(probes) - band * BAND,
                 out + ((tile * probes + band * BAND) * 2 * pairs + pair) * 8, 2 * pairs);
    }
}

// The inverse transform at the wanted shifts. `counts` is [shift][line], where a tile's probes
// have the lines from `first_lines[tile]` on.
KERNEL invert(u64 threads, uint4* counts, const uint4* rows, const uint4* sums, const u32* first_lines, u64 probes,
              u64 pairs, u64 shifts, u64 stride, u64 prime) {
    const Field field(prime);
    const u32 bands = divide_up(shifts, BAND);
    FOR_EACH(thread, threads) {
        const u32 job = u32(thread / LANES), band = job % bands, signal = job / bands;
        const u64 line = first_lines[signal / u32(probes)] + signal % u32(probes);
        const uint4 *weights = rows + band * band_size(pairs), *planes = sums + signal * 2 * pairs * 8;
        multiply(field, {weights, weights}, {planes, planes + pairs * 8}, u32(pairs), u32(shifts) - band * BAND,
                 counts + (band * BAND * stride + line) * 8, stride);
    }
}
