// The scan, as two matrix products over a 16-bit field, on the tensor cores' 8-bit multiplier.
//
// The right operand is lines of residues, read as bytes just as they lie in memory. For each
// residue q of the left operand there are q and 256q, to meet those two bytes, and each of them is
// split into a low and a high byte. That makes two sums. A layout has at most 32,760 channels or
// columns, so each is below 2^32 - 2^25, which leaves room to add 256 times a shrunk one.

// A warp multiplies a band of 32 rows, 8 lines at a step.
constexpr u32 BAND = 32;
constexpr u32 STEP_LINES = 8;
// For each half of the band, a fragment of low bytes and one of high bytes.
constexpr u32 STEP_FRAGMENTS = 4;
constexpr u32 LINE_QUADS = LANES / 4;

#ifdef __CUDA_ARCH__
// sums (16 x 8) += a (16 x 32 bytes) * b (32 bytes x 8), across the warp.
INLINE void multiply_add(u32 (&sums)[4], uint4 a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

INLINE void prefetch(const uint4* quad) { asm volatile("prefetch.global.L2 [%0];" ::"l"(quad)); }
#endif

INLINE u32 divide_up(u64 value, u32 divisor) { return (u32(value) + divisor - 1) / divisor; }

// The fragments of one band of rows that are this many lines wide.
INLINE u64 band_size(u64 lines) { return u64(divide_up(lines, STEP_LINES)) * STEP_FRAGMENTS * LANES; }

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

// A thread's place in its warp's product. Column `group` of the instruction's product j is word j of
// this `quad` of a line, so that loads are wide and each store fills whole sectors.
struct Seat {
    u32 lane = threadIdx.x % LANES;
    u32 group = lane / 4;
    u32 member = lane % 4;
    u32 quad = group / 2 + group % 2 * 4;
};

// A thread's 32 residues of a product: two to a word, for each of eight quads.
struct Product {
    uint2 quads[8];
};

// One warp's product of a band of rows with `count` lines, of which `read` gives this thread's quads.
template <typename Read>
INLINE Product multiply(Field field, const uint4* rows, u32 count, Read read) {
    const Seat seat;
    u32 sums[STEP_FRAGMENTS][4][4] = {};
    for (u32 first = 0; first < count; first += STEP_LINES) {
        const u32 line = first + seat.member;
        const uint4 near = line < count ? read(line) : uint4{};
        const uint4 far = line + 4 < count ? read(line + 4) : uint4{};
        UNROLL for (u32 fragment = 0; fragment < STEP_FRAGMENTS; fragment++) {
            const uint4 a = rows[(first / STEP_LINES * STEP_FRAGMENTS + fragment) * LANES + seat.lane];
            multiply_add(sums[fragment][0], a, near.x, far.x);
            multiply_add(sums[fragment][1], a, near.y, far.y);
            multiply_add(sums[fragment][2], a, near.z, far.z);
            multiply_add(sums[fragment][3], a, near.w, far.w);
        }
    }
    Product product;
    UNROLL for (u32 i = 0; i < 8; i++) {
        const auto residue = [&](u32 j) {
            const u32 low = sums[i / 4 * 2][j][i % 4], high = sums[i / 4 * 2 + 1][j][i % 4];
            return field.reduce(low + (field.shrink(high) << 8));
        };
        product.quads[i] = {residue(0) | residue(1) << 16, residue(2) | residue(3) << 16};
    }
    return product;
}

// Writes the first `height` rows of two products, as the low and high halves of lines `stride` apart.
INLINE void store(const Product& lows, const Product& highs, u32 height, uint4* out, u64 stride) {
    const Seat seat;
    const auto of_lows = [](u32 low, u32 high) { return (low & 0xffff) | high << 16; };
    const auto of_highs = [](u32 low, u32 high) { return low >> 16 | (high & 0xffff0000); };
    UNROLL for (u32 i = 0; i < 8; i++) {
        const u32 row = i / 2 * 8 + seat.group;
        const uint2 low = lows.quads[i], high = highs.quads[i];
        const uint4 quad = {of_lows(low.x, high.x), of_highs(low.x, high.x), of_lows(low.y, high.y), of_highs(low.y, high.y)};
        if (row < height) out[row * stride * LINE_QUADS + i % 2 * 4 + seat.member] = quad;
    }
}

// What a piece adds to the checksum of `kernels/src/checksum.rs`, for lane 4 * quad + member. A quad's
// four members each have the `sums` of a quarter of the piece's lines.
INLINE u32 checksum_term(u32 piece, uint4 sums) {
    const auto over_members = [](u32 sum) {
        sum += __shfl_xor_sync(0xffffffff, sum, 1);
        return sum + __shfl_xor_sync(0xffffffff, sum, 2);
    };
    const uint4 totals = map_quads(over_members, sums);
    const u32 member = Seat().member;
    const u32 total = member == 0 ? totals.x : member == 1 ? totals.y : member == 2 ? totals.z : totals.w;
    const u32 salted = total + (piece + 1) * 0x9e3779b9;
    const u32 spread = (salted ^ salted >> 16) * 0x7feb352d;
    return spread ^ spread >> 15;
}

// Where one plane lies in every tile.
struct Plane {
    u64 first_piece, first_line, lines;
};

// For one plane: each place's sum over the channels, for every tile and probe. `out` is
// [pair of places][tile][probe]. Each band of probes adds up the checksums of the very words that it
// multiplies, in `checksums[tile][band][lane]`.
// Neighbouring warps take neighbouring tiles, so that they find the same rows in cache.
KERNEL place_sums(u64 threads, uint4* out, u32* checksums, const uint4* rows, const uint4* const* tiles, Plane plane,
                  u64 tile_count, u64 probes, u64 places, u64 prime) {
    const Field field(prime);
    const Seat seat;
    const u32 bands = divide_up(probes, BAND), lines = u32(plane.lines);
    // A tile is in centred residues, as the host has it.
    const auto uncentre = [=](u32 pair) { return pair + (pair >> 15 & 0x10001) * (u32(prime) - 0x10000); };
    FOR_EACH(thread, threads) {
        const u32 job = u32(thread / LANES), band = job % bands;
        const u32 tile = job / bands % u32(tile_count), pair = job / bands / u32(tile_count);
        const uint4* first = tiles[tile] + (plane.first_line + 2 * pair * lines) * LINE_QUADS;
        const bool has_odd = 2 * pair + 1 < places;
        for (u32 line = seat.lane; line < (1 + has_odd) * lines; line += LANES) prefetch(first + line * LINE_QUADS);

        u32 checksum = 0;
        const auto place_sum = [&](u32 odd) {
            const u32 place = 2 * pair + odd;
            uint4 sums = {};
            const Product product = multiply(field, rows + (place * bands + band) * band_size(lines), lines, [&](u32 line) {
                const uint4 quad = first[(odd * lines + line) * LINE_QUADS + seat.quad];
                sums = map_quads([](u32 sum, u32 word) { return sum + word; }, sums, quad);
                return map_quads(uncentre, quad);
            });
            checksum += checksum_term(u32(plane.first_piece) + place, sums);
            return product;
        };
        const Product even = place_sum(0);
        const Product odd = has_odd ? place_sum(1) : Product{};
        const u64 line = (pair * tile_count + tile) * probes + band * BAND;
        store(even, odd, u32(probes) - band * BAND, out + line * LINE_QUADS, 1);
        atomicAdd(&checksums[(tile * bands + band) * LANES + 4 * seat.quad + seat.member], checksum);
    }
}

// The inverse transform at the wanted shifts. `sums` is [plane][pair of places][signal], where a signal
// is a tile and a probe. `counts` is [shift][line], where a tile's probes have the lines from
// `first_lines[tile]` on.
KERNEL invert(u64 threads, uint4* counts, const uint4* rows, const uint4* sums, const u32* first_lines, u64 signals,
              u64 probes, u64 pairs, u64 shifts, u64 stride, u64 prime) {
    // How many lines ahead of the product the cache is filled.
    constexpr u32 LEAD = 32;
    const Field field(prime);
    const Seat seat;
    const u32 bands = divide_up(shifts, BAND);
    FOR_EACH(thread, threads) {
        const u32 job = u32(thread / LANES), band = job % bands, signal = job / bands;
        const auto quad_of = [&](u32 line) { return sums + (line * signals + signal) * LINE_QUADS + seat.quad; };
        if (seat.lane < 2 * pairs) prefetch(quad_of(seat.lane));
        const auto inverse = [&](u32 plane) {
            return multiply(field, rows + band * band_size(pairs), u32(pairs), [&](u32 pair) {
                const u32 line = plane * u32(pairs) + pair;
                if (line + LEAD < 2 * pairs) prefetch(quad_of(line + LEAD));
                return *quad_of(line);
            });
        };
        const Product lows = inverse(0);
        const Product highs = inverse(1);
        const u64 line = first_lines[signal / u32(probes)] + signal % u32(probes);
        store(lows, highs, u32(shifts) - band * BAND, counts + (band * BAND * stride + line) * LINE_QUADS, stride);
    }
}
