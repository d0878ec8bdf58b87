// AES-128 in counter mode, giving the streams of the CPU's generator.
//
// Shared memory has 32 banks, and the table is copied into each. A lane reads only its own bank,
// so the time of a look-up does not depend on its index.

struct AesTable {
    u32 words[256];
};

__device__ constexpr u32 twice(u32 byte) { return (byte << 1 ^ (byte >> 7) * 0x1b) & 0xff; }

// SubBytes and then MixColumns, for a column's first byte.
__device__ constexpr AesTable aes_table() {
    u32 powers[255] = {1};
    for (u32 i = 1; i < 255; i++) powers[i] = powers[i - 1] ^ twice(powers[i - 1]);
    u32 inverses[256] = {};
    for (u32 i = 0; i < 255; i++) inverses[powers[i]] = powers[(255 - i) % 255];
    AesTable table = {};
    for (u32 i = 0; i < 256; i++) {
        u32 x = inverses[i], spread = x ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4;
        u32 s = (spread ^ spread >> 8 ^ 0x63) & 0xff;
        table.words[i] = twice(s) | s << 8 | s << 16 | (twice(s) ^ s) << 24;
    }
    return table;
}

__device__ const AesTable AES_TABLE = aes_table();

// A generator's key, and the counter of its next block.
struct Generator {
    u64 key_low, key_high, first;
};

struct Aes {
    const char* bytes;
    u32 bank;
    u32 keys[44];

    // Every thread of the block must get here.
    INLINE explicit Aes(Generator generator) {
        __shared__ u32 table[256 * LANES];
        for (u32 i = threadIdx.x; i < 256 * LANES; i += THREADS) table[i] = AES_TABLE.words[i / LANES];
        __syncthreads();
        bytes = reinterpret_cast<const char*>(table), bank = threadIdx.x % LANES * 4;

        keys[0] = u32(generator.key_low), keys[1] = u32(generator.key_low >> 32);
        keys[2] = u32(generator.key_high), keys[3] = u32(generator.key_high >> 32);
        u32 round_constant = 1;
        UNROLL for (u32 i = 4; i < 44; i++) {
            u32 word = keys[i - 1];
            if (i % 4 == 0) {
                word = rotate_left(substitute(word, word, word, word), 24) ^ round_constant;
                round_constant = twice(round_constant);
            }
            keys[i] = keys[i - 4] ^ word;
        }
    }

    // One dot product of bytes picks the index out of the word, scales it and adds the bank.
    INLINE u32 look_up(u32 word, u32 byte) const {
        return *reinterpret_cast<const u32*>(bytes + __dp4a(word, 4 * LANES << 8 * byte, bank));
    }

    // The S-box of a's first byte, b's second, c's third and d's fourth.
    INLINE u32 substitute(u32 a, u32 b, u32 c, u32 d) const {
        return (look_up(a, 0) >> 8 & 0xff) | (look_up(b, 1) & 0xff00) | (look_up(c, 2) & 0xff0000) |
               (look_up(d, 3) << 8 & 0xff000000);
    }

    INLINE void encrypt(u64 counter, u32 attempt, u32 (&out)[4]) const {
        u32 state[4] = {u32(counter) ^ keys[0], u32(counter >> 32) ^ keys[1], attempt ^ keys[2], keys[3]};
        UNROLL for (u32 round = 1; round < 10; round++) {
            UNROLL for (u32 i = 0; i < 4; i++) {
                out[i] = keys[4 * round + i] ^ look_up(state[i], 0) ^ rotate_left(look_up(state[(i + 1) % 4], 1), 8) ^
                         rotate_left(look_up(state[(i + 2) % 4], 2), 16) ^
                         rotate_left(look_up(state[(i + 3) % 4], 3), 24);
            }
            UNROLL for (u32 i = 0; i < 4; i++) state[i] = out[i];
        }
        UNROLL for (u32 i = 0; i < 4; i++) {
            out[i] = keys[40 + i] ^ substitute(state[i], state[(i + 1) % 4], state[(i + 2) % 4], state[(i + 3) % 4]);
        }
    }
};

// Fills the `head_blocks` of one buffer, and then another. Buffers are allocated in whole blocks of
// four words, so the last block has room.
KERNEL uniform(u64 blocks, uint4* head, u64 head_blocks, uint4* tail, Generator generator) {
    const Aes aes(generator);
    FOR_EACH(block, blocks) {
        u32 words[4];
        aes.encrypt(generator.first + block, 0, words);
        uint4* out = block < head_blocks ? head + block : tail + (block - head_blocks);
        *out = {words[0], words[1], words[2], words[3]};
    }
}

// Lemire's method, eight values at a time. A run of 1,024 takes its draws' high halves from 128
// blocks and their low halves from the next 128. Only rejected draws affect the time.
KERNEL below(u64 octets, uint4* out, u64 modulus, Generator generator) {
    const Aes aes(generator);
    const u32 bound = u32(modulus), surplus = (0u - bound) % bound;
    FOR_EACH(octet, octets) {
        const u64 counter = generator.first + octet + octet / 128 * 128;
        u32 values[4] = {}, wanted = 0xff;
        for (u32 attempt = 0; wanted != 0; attempt++) {
            u32 highs[4], lows[4];
            aes.encrypt(counter, attempt, highs);
            aes.encrypt(counter + 128, attempt, lows);
            UNROLL for (u32 i = 0; i < 8; i++) {
                const u32 shift = i % 2 * 16;
                const u32 draw = highs[i / 2] >> shift << 16 | (lows[i / 2] >> shift & 0xffff);
                const u32 taken = wanted >> i & u32(draw * bound >= surplus);
                values[i / 2] |= __umulhi(draw, bound) * taken << shift;
                wanted ^= taken << i;
            }
        }
        out[octet] = {values[0], values[1], values[2], values[3]};
    }
}
