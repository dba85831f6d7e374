// Solves one medium-length row (a user or an item) of implicit ALS in a thread block. A pair is one of the row's
// nonzeros (a user-item pair). Its fixed vector y is the factor vector of the pair's other member, and is read only
// once. The row's vector x solves (G + Σ w·yyᵀ + λI)x = Σ t·y, where G is the Gram matrix, and w and t are a pair's
// weight and target (see src/engine/recommenders/als.rs).
//
// The block forms the row's matrix G + Σ w·yyᵀ on tensor cores, from the vectors √|w|·y rounded to half precision, and
// then takes its conjugate gradient (CG) steps with that matrix in registers. As in iterative refinement, the initial
// residual and the loss are computed in single precision. So the rounding error is proportional to the change in x, and
// not to x itself.
#pragma once
#include "conjugate_gradient.cuh"
#include "symmetric_matrix.cuh"

// The block reads a chunk of pairs at a time. Each of its lane groups (adjacent lanes that hold one vector; see
// row_fragment.cuh) loads four of the pairs' vectors. `Fragment` is one lane's portion of a vector.
constexpr u32 CHUNK_PAIRS = 32, PAIRS_PER_GROUP = 4, LANE_GROUPS = CHUNK_PAIRS / PAIRS_PER_GROUP;

// A pair is heavy if its weight exceeds this. A heavy pair's term of the residual uses y rounded to fp16, as the row's
// matrix does. With the fp32 y, the term would also have a large component along y's rounding error. The matrix has
// none of the pair's weight in that direction, so CG would take too long a step along it.
constexpr float HEAVY_WEIGHT = 64.0f;

// Correct to about a unit in the last place, and much faster than `sqrtf`.
INLINE float approximate_sqrt(float value) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(value));
    return root;
}

// The sum of every thread's value. Two consecutive calls must use different `warp_sums`, which are in shared memory.
template <u32 WARPS> INLINE float sum_over_block(float value, float (&warp_sums)[WARPS]) {
    value = warp_sum(value);
    if (lane() == 0) warp_sums[warp()] = value;
    __syncthreads();
    float total = 0.0f;
#pragma unroll
    for (float sum : warp_sums) total += sum;
    return total;
}

// Reads a row's pairs in a pipeline: while one chunk is used, the next chunk's vectors are in flight, and so are the
// indices and values of the chunk after that. Lane l reads the index and the value of pair l % 4 of its lane group,
// which is called the lane's pair.
template <class Fragment> struct ChunkReader {
    const HalfStep& half_step;
    u64 begin;
    u32 length;
    // The lane group's fixed vectors, and the value of this lane's pair. Past the row's end, its last pair repeats.
    Fragment vectors[PAIRS_PER_GROUP];
    float value;
    u32 next_fixed_row;
    float next_value;

    // The positions in a chunk of the lane group's first pair, and of this lane's pair.
    INLINE static u32 group_first_pair() { return threadIdx.x / Fragment::LANES * PAIRS_PER_GROUP; }
    INLINE static u32 lane_pair() { return group_first_pair() + lane() % PAIRS_PER_GROUP; }

    INLINE void start_row(const MediumRow& row) {
        begin = row.begin;
        length = row.length;
        prefetch_pairs(0);
    }

    INLINE void prefetch_pairs(u32 first_pair) {
        u64 position = begin + min(first_pair + lane_pair(), length - 1);
        next_fixed_row = __ldg(half_step.indices + position);
        next_value = __ldg(half_step.values + position);
    }

    // Starts loading the vectors of the chunk whose pairs were prefetched, and prefetches the following chunk's pairs.
    INLINE void load_chunk(u32 first_pair) {
        u32 fixed_row = next_fixed_row;
        value = next_value;
        prefetch_pairs(first_pair + CHUNK_PAIRS);
#pragma unroll
        for (u32 quad = 0; quad < Fragment::QUADS; quad++) {
            // Past the end of the vector, its last four values repeat. The pointer is to these columns of the fixed
            // side's first vector. It counts bytes, of which a vector has `4 * half_step.width`.
            const char* column_address = (const char*)(half_step.fixed + min(Fragment::column(quad), half_step.width - 4));
#pragma unroll
            for (u32 pair = 0; pair < PAIRS_PER_GROUP; pair++) {
                vectors[pair].quads[quad] = load_bypassing_l1((const float4*)(column_address + (u64)__shfl_sync(FULL_WARP_MASK, fixed_row, pair, PAIRS_PER_GROUP) * (4 * half_step.width)));
            }
        }
    }

    // The dot product of this lane's pair's fixed vector with `solution`.
    INLINE float pair_score(const Fragment& solution) const {
        float lane_dots[PAIRS_PER_GROUP];
#pragma unroll
        for (u32 pair = 0; pair < PAIRS_PER_GROUP; pair++) lane_dots[pair] = vectors[pair].lane_dot(solution);
        // Sums over four adjacent lanes, each of which gets its own pair's sum. The loop adds the rest of the lane
        // group.
        float dot = reduce_scatter<PAIRS_PER_GROUP, 1>(lane_dots);
#pragma unroll
        for (u32 distance = PAIRS_PER_GROUP; distance < Fragment::LANES; distance *= 2) dot += __shfl_xor_sync(FULL_WARP_MASK, dot, distance);
        return dot;
    }
};

// A chunk in shared memory, as tensor cores read it.
template <u32 WIDTH> struct __align__(16) RoundedChunk {
    // Each pair's √|w|·y in half precision, and the sign bit of its w. The vectors are multiplied by the row's
    // `fp16_scale`, which keeps them within fp16's range.
    u16 vectors[CHUNK_PAIRS][SymmetricMatrix<WIDTH>::VECTOR_STRIDE];
    u16 signs[CHUNK_PAIRS];

    INLINE void add_to(SymmetricMatrix<WIDTH>& matrix, u32 remaining_pairs) const {
        matrix.add_outer_products(vectors[0], signs);
        // Each call adds 16 pairs, so a second is needed only if the row has more left.
        if (remaining_pairs > 16) matrix.add_outer_products(vectors[16], signs + 16);
    }
};

// The sums over a row's pairs that are kept in single precision. They are evaluated at `solution`, which is the row's
// vector x from before this half-step.
template <class Fragment> struct PairSums {
    Fragment solution;
    // The lane group's part of Σ (t − w·y·x)·y, and the loss of this lane's pairs. Lanes that have the same pairs have
    // the same loss.
    Fragment residual;
    float loss;

    // Adds the chunk that `reader` has loaded to the sums, and rounds it into `chunk`.
    INLINE void add_chunk(const ChunkReader<Fragment>& reader, u32 first_pair, float fp16_scale, bool has_heavy_pairs, RoundedChunk<Fragment::MAX_WIDTH>& chunk) {
        bool is_in_row = first_pair + reader.lane_pair() < reader.length;
        // `alpha` scales a pair's value to a confidence, of which the Gram matrix already supplies 1.
        float weight = is_in_row ? reader.half_step.alpha * fabsf(reader.value) - 1.0f : 0.0f;
        float target = is_in_row ? reader.half_step.alpha * fmaxf(reader.value, 0.0f) : 0.0f;
        float scaled_sqrt_weight = fp16_scale * approximate_sqrt(fabsf(weight));
        // Moves the weight's sign bit to the position of an fp16 sign bit.
        chunk.signs[reader.lane_pair()] = __float_as_uint(weight) >> 16 & 0x8000;
        float score = reader.pair_score(solution), error = fmaf(-weight, score, target);
        // With s as the score, the loss is w·s² − 2t·s + t.
        loss += fmaf(-score, error + target, target);
#pragma unroll
        for (u32 pair = 0; pair < PAIRS_PER_GROUP; pair++) {
            Fragment scaled = reader.vectors[pair].times(__shfl_sync(FULL_WARP_MASK, scaled_sqrt_weight, pair, PAIRS_PER_GROUP));
            u16* destination = chunk.vectors[reader.group_first_pair() + pair];
#pragma unroll
            for (u32 quad = 0; quad < Fragment::QUADS; quad++) *(uint2*)(destination + Fragment::column(quad)) = round_to_fp16(scaled.quads[quad]);
        }
        // A heavy pair is left out here, and added by `add_rounded_to_residual`.
        float error_unless_heavy = weight > HEAVY_WEIGHT ? 0.0f : error;
#pragma unroll
        for (u32 pair = 0; pair < PAIRS_PER_GROUP; pair++) residual.add_scaled(__shfl_sync(FULL_WARP_MASK, error_unless_heavy, pair, PAIRS_PER_GROUP), reader.vectors[pair]);
        if (has_heavy_pairs) add_rounded_to_residual(weight > HEAVY_WEIGHT ? __fdividef(error, scaled_sqrt_weight) : 0.0f, chunk);
    }

    // Adds the lane group's rounded vectors to the residual, each times the `multiplier` of its pair's lane.
    INLINE void add_rounded_to_residual(float multiplier, const RoundedChunk<Fragment::MAX_WIDTH>& chunk) {
#pragma unroll 1
        for (u32 pair = 0; pair < PAIRS_PER_GROUP; pair++) {
            float pair_multiplier = __shfl_sync(FULL_WARP_MASK, multiplier, pair, PAIRS_PER_GROUP);
            const u16* rounded_vector = chunk.vectors[ChunkReader<Fragment>::group_first_pair() + pair];
#pragma unroll
            for (u32 quad = 0; quad < Fragment::QUADS; quad++) add_scaled_quad(residual.quads[quad], pair_multiplier, widen_fp16(*(const uint2*)(rounded_vector + Fragment::column(quad))));
        }
    }

    // Returns one element of the sum of all the lane groups' residuals. Every thread of the block must call it.
    INLINE float total_residual(u32 element_index) const {
        __shared__ __align__(16) float group_residuals[LANE_GROUPS][Fragment::MAX_WIDTH];
        residual.store(group_residuals[threadIdx.x / Fragment::LANES], 0, Fragment::MAX_WIDTH);
        __syncthreads();
        float total = 0.0f;
#pragma unroll
        for (u32 group = 0; group < LANE_GROUPS; group++) total += group_residuals[group][element_index];
        return total;
    }
};

// Adds `fp16_scale`²·Σ w·yyᵀ over the row's pairs to `matrix`, and their other terms to `sums`.
template <u32 WIDTH, class Fragment> INLINE void add_row_pairs(ChunkReader<Fragment>& reader, float fp16_scale, bool has_heavy_pairs, SymmetricMatrix<WIDTH>& matrix, PairSums<Fragment>& sums) {
    // Chunks alternate between two buffers, so that each needs only one barrier.
    __shared__ RoundedChunk<WIDTH> chunks[2];
#pragma unroll 1
    for (u32 first_pair = 0, buffer = 0; first_pair < reader.length; first_pair += CHUNK_PAIRS, buffer ^= 1) {
        sums.add_chunk(reader, first_pair, fp16_scale, has_heavy_pairs, chunks[buffer]);
        if (first_pair + CHUNK_PAIRS < reader.length) reader.load_chunk(first_pair + CHUNK_PAIRS);
        __syncthreads();
        chunks[buffer].add_to(matrix, reader.length - first_pair);
    }
}

// Solves the block's row. Each thread has one element of every CG vector, so `solution`, `residual` and `direction` are
// single floats, and `matrix.times` takes and returns one element. `WIDTH` is the padded number of factors. The matrix
// has arbitrary values past the true number, `half_step.width`, which are masked out.
template <u32 WIDTH> INLINE void solve_medium(const HalfStep& half_step, const ArrangedGram& gram, const MediumRow* medium_rows) {
    // Each lane holds two float4s of a vector.
    typedef VectorFragment<WIDTH / LANE_GROUPS, 2> Fragment;
    // Scratch space for `sum_over_block`.
    __shared__ __align__(16) float residual_sums[WIDTH / 32], curvature_sums[WIDTH / 32], loss_sums[WIDTH / 32];
    const MediumRow& medium_row = medium_rows[blockIdx.x];
    ChunkReader<Fragment> reader = {half_step};
    reader.start_row(medium_row);
    SymmetricMatrix<WIDTH> matrix;
    u32 element_index = matrix.thread_element_index();
    bool is_padding = element_index >= half_step.width;
    float* row_factors = half_step.solved + (u64)medium_row.row * half_step.width;
    float solution = is_padding ? 0.0f : row_factors[element_index], l2_coefficient = half_step.penalties[medium_row.row];
    PairSums<Fragment> sums = {Fragment::load(row_factors, 0, half_step.width)};
    // The row's matrix starts as the Gram matrix, which `gram.tiles` holds in `SymmetricMatrix`'s layout.
    matrix.load(gram.tiles);
    // `fp16_scale` keeps every √|w|·y within fp16's range, since no element of y exceeds the square root of the Gram
    // matrix's largest entry. `medium_row.max_weight` is the largest |w| of the row's pairs, and at least 1.
    float fp16_scale = FP16_MAX_SCALED * rsqrtf(*gram.max_entry) * rsqrtf(medium_row.max_weight);
    reader.load_chunk(0);

    // The loop over the pairs needs every register. So the residual's other part, −(G + λI)x, waits in shared memory,
    // and the solution is read again afterwards.
    __shared__ volatile float gram_residuals[WIDTH];
    gram_residuals[threadIdx.x] = -fmaf(l2_coefficient, solution, matrix.times(solution));
    matrix.scale(fp16_scale * fp16_scale);
    add_row_pairs(reader, fp16_scale, medium_row.max_weight > HEAVY_WEIGHT, matrix, sums);
    solution = is_padding ? 0.0f : __ldcg(row_factors + element_index);
    // Several lanes hold a copy of each pair's loss, so `sums.loss` is divided by the number of copies.
    float residual = gram_residuals[threadIdx.x], loss = fmaf(-residual, solution, sums.loss / (Fragment::LANES / PAIRS_PER_GROUP));
    residual += sums.total_residual(element_index);
    if (is_padding) residual = 0.0f;

    float direction = 0.0f, previous_residual_squared = 1.0f, loss_decrease = 0.0f;
    // Multiplying by `descale` undoes the scaling of the matrix, and zeroes the padding.
    float descale = is_padding ? 0.0f : __fdividef(1.0f, fp16_scale * fp16_scale);
#pragma unroll 1
    for (u32 cg_step = 0; cg_step < half_step.cg_steps; cg_step++) {
        float residual_squared = sum_over_block(residual * residual, residual_sums);
        if (residual_squared < CONVERGENCE_TOLERANCE) break;
        direction = fmaf(__fdividef(residual_squared, previous_residual_squared), direction, residual);
        float product = fmaf(l2_coefficient, direction, descale * matrix.times(direction));
        float curvature = sum_over_block(direction * product, curvature_sums);
        if (curvature <= 0.0f) break;
        float step_length = __fdividef(residual_squared, curvature);
        solution = fmaf(step_length, direction, solution);
        residual = fmaf(-step_length, product, residual);
        loss_decrease += step_length * residual_squared;
        previous_residual_squared = residual_squared;
    }

    if (!is_padding) row_factors[element_index] = solution;
    // The training objective is the sum of each user's L2 penalty and each item's loss.
    bool is_user = half_step.phase == USERS;
    float total = sum_over_block(is_user ? l2_coefficient * solution * solution : loss, loss_sums);
    if (threadIdx.x == 0) half_step.losses[blockIdx.x] = is_user ? total : total - loss_decrease;
}
