// The threshold circuit's steps. `veilmatch_kernels::device` says what each one does.

constexpr u32 SQUARE = 32 * LANES;

// Where the first of a word's 32 comparisons is. The others follow a line apart.
INLINE u64 first_comparison(u64 word) { return word / LANES * SQUARE + word % LANES; }

// The XOR of up to six products. A term that is not there has null factors.
struct Sum {
    u64 words;
    const u32* factors[6][2];

    INLINE u32 at(u64 word) const {
        u32 sum = 0;
        UNROLL for (const auto& [x, y] : factors) sum ^= x ? x[word] & y[word] : 0;
        return sum;
    }
};

// One result after the other. The two often have an operand in common, which is then read once.
KERNEL sums(u64 longest, u32* out, Sum first, Sum second) {
    FOR_EACH(i, longest) {
        const u32 of_first = i < first.words ? first.at(i) : 0;
        const u32 of_second = i < second.words ? second.at(i) : 0;
        if (i < first.words) out[i] = of_first;
        if (i < second.words) out[first.words + i] = of_second;
    }
}

KERNEL add_residues(u64 quads, uint4* target, const uint4* source, u64 modulus, u64 subtract) {
    const u32 prime = u32(modulus);
    const auto add = [=](u32 residues, u32 others) {
        const u32 addends = subtract ? prime * 0x10001 - others : others;
        const u32 low = Field::trim((residues & 0xffff) + (addends & 0xffff), prime);
        const u32 high = Field::trim((residues >> 16) + (addends >> 16), prime);
        return low | high << 16;
    };
    FOR_EACH(i, quads) target[i] = map_quads(add, target[i], source[i]);
}

KERNEL narrow(u64 quads, uint2* bytes, const uint4* residues) {
    const auto pack = [](u32 low, u32 high) {
        return (low & 0xff) | (low >> 8 & 0xff00) | (high << 16 & 0xff0000) | (high << 8 & 0xff000000);
    };
    FOR_EACH(i, quads) {
        const uint4 quad = residues[i];
        bytes[i] = {pack(quad.x, quad.y), pack(quad.z, quad.w)};
    }
}

KERNEL widen(u64 quads, uint4* residues, const uint2* bytes) {
    const auto spread = [](u32 two_bytes) { return (two_bytes & 0xff) | (two_bytes << 8 & 0xff0000); };
    FOR_EACH(i, quads) {
        const uint2 octet = bytes[i];
        residues[i] = {spread(octet.x), spread(octet.x >> 16), spread(octet.y), spread(octet.y >> 16)};
    }
}

KERNEL above(u64 words, u32* bits, const u32* counts, u64 limit) {
    FOR_EACH(i, words) {
        u32 word = 0;
        UNROLL for (u32 line = 0; line < 32; line++) {
            word |= (u32(limit) - (counts[first_comparison(i) + line * LANES] >> 16)) >> 31 << line;
        }
        bits[i] = word;
    }
}

// Sets each residue in two neighbouring lanes of a square to `f` of itself and its bit in each of
// `bits`, which are some vectors' words for those lanes. `column` counts such pairs of lanes.
template <typename F, typename... Bits>
INLINE void with_bits(u64 column, u32* residues, F f, Bits... bits) {
    constexpr u32 COLUMNS = LANES / 2;
    u32* first = residues + column / COLUMNS * (SQUARE / 2) + column % COLUMNS;
    UNROLL for (u32 line = 0; line < 32; line++) {
        const u32 pair = first[line * COLUMNS];
        const u32 low = f(pair & 0xffff, (bits.x >> line & 1)...);
        const u32 high = f(pair >> 16, (bits.y >> line & 1)...);
        first[line * COLUMNS] = (low & 0xffff) | high << 16;
    }
}

KERNEL complement(u64 columns, u32* residues, const uint2* bits, u64 modulus) {
    const auto from_bit = [=](u32 residue, u32 bit) { return Field::trim(u32(modulus) + bit - residue, u32(modulus)); };
    FOR_EACH(i, columns) with_bits(i, residues, from_bit, bits[i]);
}

KERNEL either(u64 columns, u32* dealt, const uint2* owns, const uint2* pads, const uint2* sents, const uint2* receiveds,
              u64 modulus, u64 is_second) {
    const auto negate_if = [](u32 value, u32 bit) { return (value ^ (0u - bit)) + bit; };
    const auto share_of_or = [=](u32 share, u32 own, u32 pad, u32 sent, u32 received) {
        const u32 own_term = is_second ? negate_if(received & pad, sent) : received & own;
        return 2 * u32(modulus) + own - own_term - negate_if(share, sent ^ received);
    };
    FOR_EACH(i, columns) with_bits(i, dealt, share_of_or, owns[i], pads[i], sents[i], receiveds[i]);
}

// A weight has 48 bits after the point.
INLINE u32 times(u64 weight, u32 factor) {
    return factor * u32(weight >> 16) + (factor * u32(weight & 0xffff) >> 16);
}

KERNEL fractions(u64 quads, uint4* addends, const uint4* firsts, const uint4* seconds, u64 first_weight,
                 u64 second_weight, u64 subtracts) {
    const auto fraction = [=](u32 addend, u32 first, u32 second) {
        const u32 own = times(first_weight, (first & 0xffff) + (first >> 16)) +
                        times(second_weight, (second & 0xffff) + (second >> 16));
        return subtracts ? own - addend : own + addend;
    };
    FOR_EACH(i, quads) addends[i] = map_quads(fraction, addends[i], firsts[i], seconds[i]);
}

template <u32 SIZE>
INLINE void swap_blocks(u32 (&rows)[32], u32 mask) {
    UNROLL for (u32 pair = 0; pair < 16; pair++) {
        const u32 upper = pair / SIZE * 2 * SIZE + pair % SIZE;
        const u32 difference = (rows[upper] >> SIZE ^ rows[upper + SIZE]) & mask;
        rows[upper] ^= difference << SIZE;
        rows[upper + SIZE] ^= difference;
    }
}

KERNEL planes(u64 words, u32* out, const u32* counts, const unsigned short* wraps, u64 dot, u64 overlap, u64 wrap,
              u64 offset, u64 width) {
    FOR_EACH(i, words) {
        u32 rows[32];
        UNROLL for (u32 line = 0; line < 32; line++) {
            const u64 at = first_comparison(i) + line * LANES;
            const u32 pair = counts[at];
            rows[line] = times(dot, pair & 0xffff) + times(overlap, pair >> 16) + times(wrap, wraps[at]) + u32(offset);
        }
        swap_blocks<16>(rows, 0x0000ffff);
        swap_blocks<8>(rows, 0x00ff00ff);
        swap_blocks<4>(rows, 0x0f0f0f0f);
        swap_blocks<2>(rows, 0x33333333);
        swap_blocks<1>(rows, 0x55555555);
        UNROLL for (u32 bit = 0; bit < 32; bit++) {
            if (bit + width >= 32) out[(bit + width - 32) * words + i] = rows[bit];
        }
    }
}

// `lines` has the number of each word's line, or all ones for none.
KERNEL pick_lines(u64 words, u32* picked, const u32* lines, const u32* bits) {
    FOR_EACH(i, words) {
        const u32 line = lines[i];
        u32 word = 0;
        if (line != 0xffffffff) {
            UNROLL for (u32 lane = 0; lane < LANES; lane++) word |= (bits[line / 32 * LANES + lane] >> line % 32 & 1) << lane;
        }
        picked[i] = word;
    }
}
