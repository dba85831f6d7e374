// Counter-based random numbers: a draw is a hash of a stream's key and a counter. Mirrors src/support/random.rs.
#pragma once
#include "common.cuh"

// The output function of SplitMix64 (Steele, Lea and Flood, 2014, "Fast Splittable Pseudorandom Number Generators").
INLINE u64 mix(u64 value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ull;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebull;
    return value ^ (value >> 31);
}

INLINE u64 draw(u64 random_key, u64 counter) { return mix(random_key + counter * 0x9e3779b97f4a7c15ull); }
INLINE u64 fork_random_stream(u64 random_key, u64 index) { return mix(draw(random_key, index)); }
