// ChaCha20-Poly1305 of RFC 8439, with no associated data. `secrets` is the key's eight words and
// then the nonce's three.

INLINE void quarter_round(u32& a, u32& b, u32& c, u32& d) {
    a += b, d = rotate_left(d ^ a, 16);
    c += d, b = rotate_left(b ^ c, 12);
    a += b, d = rotate_left(d ^ a, 8);
    c += d, b = rotate_left(b ^ c, 7);
}

INLINE void chacha_block(const u32* secrets, u32 counter, u32 (&x)[16]) {
    u32 start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574};
    UNROLL for (u32 i = 4; i < 16; i++) start[i] = i == 12 ? counter : secrets[i < 12 ? i - 4 : i - 5];
    UNROLL for (u32 i = 0; i < 16; i++) x[i] = start[i];
    UNROLL for (u32 round = 0; round < 20; round++) {
        const u32 slant = round % 2;
        UNROLL for (u32 i = 0; i < 4; i++) {
            quarter_round(x[i], x[4 + (i + slant) % 4], x[8 + (i + 2 * slant) % 4], x[12 + (i + 3 * slant) % 4]);
        }
    }
    UNROLL for (u32 i = 0; i < 16; i++) x[i] += start[i];
}

KERNEL chacha(u64 blocks, u32* out, const u32* text, u64 words, const u32* secrets) {
    FOR_EACH(block, blocks) {
        u32 pad[16];
        chacha_block(secrets, u32(block) + 1, pad);
        UNROLL for (u32 i = 0; i < 16; i++) {
            if (16 * block + i < words) out[16 * block + i] = text[16 * block + i] ^ pad[i];
        }
    }
}

// A number modulo 2^130 - 5, in limbs of 26 bits and a little more.
struct Poly {
    static constexpr u32 MASK = (1 << 26) - 1;
    u32 limbs[5];

    static INLINE Poly of(u32 a, u32 b, u32 c, u32 d, u32 top) {
        return {{a & MASK, (a >> 26 | b << 6) & MASK, (b >> 20 | c << 12) & MASK, (c >> 14 | d << 18) & MASK,
                 d >> 8 | top << 24}};
    }

    static INLINE Poly carried(u64 (&sums)[5]) {
        UNROLL for (u32 i = 0; i < 4; i++) sums[i + 1] += sums[i] >> 26;
        const u64 first = (sums[0] & MASK) + 5 * (sums[4] >> 26);
        return {{u32(first & MASK), u32((sums[1] & MASK) + (first >> 26)), u32(sums[2] & MASK), u32(sums[3] & MASK),
                 u32(sums[4] & MASK)}};
    }

    INLINE Poly operator*(const Poly& other) const {
        u64 sums[5] = {};
        UNROLL for (u32 n = 0; n < 25; n++) {
            const u32 i = n / 5, j = n % 5;
            sums[(i + j) % 5] += u64(limbs[i]) * (other.limbs[j] * (i + j < 5 ? 1 : 5));
        }
        return carried(sums);
    }

    // The exponent is public.
    INLINE Poly power(u64 exponent) const {
        Poly result = {{1}}, square = *this;
        for (; exponent != 0; exponent /= 2, square = square * square) {
            if (exponent % 2) result = result * square;
        }
        return result;
    }
};

// Adds each thread's part of the hash to the five `sums`. Counting from the end, thread t has the
// blocks t, t + threads and so on, and block n is multiplied by r^(n + 1).
KERNEL poly_parts(u64 threads, u64* sums, const u32* text, u64 words, const u32* secrets) {
    u32 key[16];
    chacha_block(secrets, 0, key);
    const Poly r = Poly::of(key[0] & 0x0fffffff, key[1] & 0x0ffffffc, key[2] & 0x0ffffffc, key[3] & 0x0ffffffc, 0);
    const Poly leap = r.power(threads);
    const u64 last = (words + 3) / 4;
    const auto word = [&](u64 at) { return at < words ? text[at] : 0; };
    FOR_EACH(thread, threads) {
        Poly hash = {};
        for (u64 at = (last - thread) % threads; at + thread <= last && thread <= last; at += threads) {
            const Poly block = at == last ? Poly::of(0, 0, u32(4 * words), u32(4 * words >> 32), 1)
                                          : Poly::of(word(4 * at), word(4 * at + 1), word(4 * at + 2), word(4 * at + 3), 1);
            hash = hash * leap;
            UNROLL for (u32 i = 0; i < 5; i++) hash.limbs[i] += block.limbs[i];
        }
        hash = hash * r.power(thread + 1);
        UNROLL for (u32 i = 0; i < 5; i++) {
            const u32 total = __reduce_add_sync(0xffffffff, hash.limbs[i]);
            if (thread % LANES == 0) atomicAdd(&sums[i], u64(total));
        }
    }
}

// XORs the tag into four words.
KERNEL poly_tag(u64 one, u32* tag, const u64* sums, const u32* secrets) {
    FOR_EACH(only, one) {
        u32 key[16];
        chacha_block(secrets, 0, key);
        u64 limbs[5] = {sums[0], sums[1], sums[2], sums[3], sums[4]};
        const Poly hash = Poly::carried(limbs);
        // The hash is below twice the prime, and at least the prime where adding five reaches 2^130.
        u32 excess = 5;
        UNROLL for (u32 i = 0; i < 5; i++) excess = (hash.limbs[i] + excess) >> 26;
        u64 sum = hash.limbs[0] + 5 * excess;
        UNROLL for (u32 i = 0; i < 4; i++) {
            sum += (u64(hash.limbs[i + 1]) << (26 - 6 * i)) + key[4 + i];
            tag[i] ^= u32(sum);
            sum >>= 32;
        }
    }
}
