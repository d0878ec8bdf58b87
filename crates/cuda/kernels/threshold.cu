// The threshold circuit's steps. `veilmatch_kernels::device` says what each one does.

constexpr u32 SQUARE = 32 * LANES;

INLINE u32 bit_of(const u32* bits, u64 comparison) {
    return bits[comparison / SQUARE * LANES + comparison % LANES] >> (comparison / LANES % 32) & 1;
}

// Where the first of a word's 32 comparisons is. The others follow a line apart.
INLINE u64 first_comparison(u64 word) { return word / LANES * SQUARE + word % LANES; }

// Applies `f(residue, its number)` to both halves of a word.
template <typename F>
INLINE u32 on_halves(u32 pair, u64 word, F f) {
    return (f(pair & 0xffff, 2 * word) & 0xffff) | f(pair >> 16, 2 * word + 1) << 16;
}

// The XOR of up to six products. A term that is not there has null factors.
KERNEL sum_of_products(u64 words, u32* sum, const u32* x0, const u32* y0, const u32* x1, const u32* y1, const u32* x2,
                       const u32* y2, const u32* x3, const u32* y3, const u32* x4, const u32* y4, const u32* x5,
                       const u32* y5) {
    FOR_EACH(i, words) {
        const auto term = [i](const u32* x, const u32* y) { return x ? x[i] & y[i] : 0; };
        sum[i] = term(x0, y0) ^ term(x1, y1) ^ term(x2, y2) ^ term(x3, y3) ^ term(x4, y4) ^ term(x5, y5);
    }
}

KERNEL add_residues(u64 words, u32* target, const u32* source, u64 modulus, u64 subtract) {
    const u32 prime = u32(modulus);
    FOR_EACH(i, words) {
        const u32 addends = subtract ? prime * 0x10001 - source[i] : source[i];
        target[i] = on_halves(target[i], 0, [&](u32 residue, u64 half) {
            return Field::trim(residue + (addends >> 16 * half & 0xffff), prime);
        });
    }
}

KERNEL narrow(u64 words, u32* bytes, const u32* residues) {
    FOR_EACH(i, words) {
        const u32 low = residues[2 * i], high = residues[2 * i + 1];
        bytes[i] = (low & 0xff) | (low >> 8 & 0xff00) | (high << 16 & 0xff0000) | (high << 8 & 0xff000000);
    }
}

KERNEL widen(u64 words, u32* residues, const u32* bytes) {
    FOR_EACH(i, words) {
        const u32 pair = bytes[i / 2] >> i % 2 * 16;
        residues[i] = (pair & 0xff) | (pair << 8 & 0xff0000);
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

KERNEL complement(u64 words, u32* residues, const u32* bits, u64 modulus) {
    FOR_EACH(i, words) {
        residues[i] = on_halves(residues[i], i, [&](u32 residue, u64 at) {
            return Field::trim(u32(modulus) + bit_of(bits, at) - residue, u32(modulus));
        });
    }
}

KERNEL either(u64 words, u32* dealt, const u32* owns, const u32* pads, const u32* sents, const u32* receiveds,
              u64 modulus, u64 is_second) {
    const auto negate_if = [](u32 value, u32 bit) { return (value ^ (0u - bit)) + bit; };
    FOR_EACH(i, words) {
        dealt[i] = on_halves(dealt[i], i, [&](u32 share, u64 at) {
            const u32 own = bit_of(owns, at), sent = bit_of(sents, at), received = bit_of(receiveds, at);
            const u32 own_term = is_second ? negate_if(received & bit_of(pads, at), sent) : received & own;
            return 2 * u32(modulus) + own - own_term - negate_if(share, sent ^ received);
        });
    }
}

// A weight has 48 bits after the point.
INLINE u32 times(u64 weight, u32 factor) {
    return factor * u32(weight >> 16) + (factor * u32(weight & 0xffff) >> 16);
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

// Each word arrives holding the number of its line, or all ones for none.
KERNEL pick_lines(u64 words, u32* picked, const u32* bits) {
    FOR_EACH(i, words) {
        const u32 line = picked[i];
        u32 word = 0;
        if (line != 0xffffffff) {
            for (u32 lane = 0; lane < LANES; lane++) word |= bit_of(bits, u64(line) * LANES + lane) << lane;
        }
        picked[i] = word;
    }
}
