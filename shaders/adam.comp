#version 460
// One step of Adam over a list of tensors. Each workgroup looks up its segment and updates one block of it. For
// clipping, two passes come first: one sums the squares of each block's gradients, and one makes the norm of those.
#include "common.glsl"
#include "adam_arrays.glsl"

layout(constant_id = 2) const uint PRECISION = 0;  // AdamPrecision
layout(constant_id = 3) const bool AMSGRAD = false;  // For any of the tensors.
layout(constant_id = 4) const uint PASS = 0;
// Without L2 decay the term is left out, not multiplied by zero: an infinite parameter must not reach the moments.
layout(constant_id = 5) const bool L2_DECAY = false;
// For an epsilon so small that the second moment matters even where it is a denormal, which a device may flush to zero.
layout(constant_id = 6) const bool DENORMALS = false;
layout(constant_id = 7) const bool CLIPS = false;
layout(constant_id = 8) const bool FOLLOW_COPY = false;

const uint STEP = 0, SQUARES = 1, NORM = 2;
const bool MIXED = PRECISION == 1 || PRECISION == 2;
const uint STATE_TYPE = PRECISION == 3 ? BF16 : F32;
const uint GRADIENT_TYPE = PRECISION == 0 ? F32 : PRECISION == 2 ? F16 : BF16;
const uint BLOCK = 4 * THREADS * ITEMS;

// A tensor, or a part of a large one.
struct Segment {
  uvec2 p, g, m, v, max_v, copy;
  uvec2 first_block;  // By pass.
  uint size;
  uint aligned;  // All arrays, to a pack.
  uint noise;
  uint unused[3];
};
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Segments { Segment at[]; };

// The floats from l2 on are AdamCoefficients.
layout(push_constant, std430) uniform Arguments {
  Segments segments;
  Floats norm;  // And then the sum of squares of each block.
  uint segment_count, step_blocks, squares_blocks, step_noise;
  float max_norm;
  float l2, gain1, beta2, gain2, shrink, step_size, v_scale, epsilon, g_scale;
};

shared float sums[PASS == STEP ? 1 : THREADS];
float clipped_scale;

// Updates a second moment that comes out below 2^-100, and returns its root. The sum is taken in units of the least
// denormal, 2^-149: its terms are then normal numbers, and a denormal's bits are its value.
float update_tiny_square(float gradient, float v, out float square) {
  const float TWO_TO_74 = 18889465931478580854784.0, TWO_TO_75 = 2 * TWO_TO_74;
  // 2^149 is no float, and compilers merge two factors into it, so it is added to the exponent's bits instead.
  const uint LEAST_NORMAL = 1 << 23, TO_UNITS = 149 << 23;
  // A large v gets here only if beta2 is 0, and must not overflow.
  const uint bits = min(floatBitsToUint(v), floatBitsToUint(1e-10));
  const float before = bits < LEAST_NORMAL ? float(bits) : uintBitsToFloat(bits + TO_UNITS);
  precise float units = roundEven(fma(gradient * TWO_TO_74 * gain2, gradient * TWO_TO_75, before * beta2));
  square = uintBitsToFloat(units < float(LEAST_NORMAL) ? uint(units) : floatBitsToUint(units) - TO_UNITS);
  return sqrt(2 * units) * (1 / TWO_TO_75);
}

// As on the CPU, two neighbours get the halves of one hash.
uint rounding_noise(Segment segment, uint index) {
  uint word = segment.noise + step_noise + index / 2;
  word = (word ^ word >> 16) * 0x7FEB352Du;
  word = (word ^ word >> 15) * 0x846CA68Bu;
  word ^= word >> 16;
  return index % 2 == 0 ? word & 0xFFFFu : word >> 16;
}

bool has_max(Segment segment) { return AMSGRAD && is_present(segment.max_v); }
bool has_copy(Segment segment) { return MIXED && is_present(segment.copy); }

// Returns the bits of p, m, v and max_v. `precise` keeps them the same on both paths and for every config.
uvec4 update(Segment segment, uint index, float p, float g, float m, float v, float max_v, float copy) {
  if (FOLLOW_COPY && has_copy(segment) && widened(GRADIENT_TYPE, narrowed(GRADIENT_TYPE, p)) != copy) p = copy;
  precise float scaled = g * clipped_scale;
  precise float gradient = L2_DECAY ? fma(l2, p, scaled) : scaled;
  precise float mean = fma(gradient - m, gain1, m);
  precise float square = fma(gradient * gain2, gradient, v * beta2);
  float root = sqrt(square);
  if (DENORMALS && square < 7.8e-31) root = update_tiny_square(gradient, v, square);
  // Neither is negative, so their bits have their order, denormals included.
  const uint largest = max(floatBitsToUint(square), has_max(segment) ? floatBitsToUint(max_v) : 0);
  if (largest != floatBitsToUint(square))
    root = DENORMALS && largest < 1 << 23 ? sqrt(2 * float(largest)) / 37778931862957161709568.0 : sqrt(max_v);
  precise float direction = mean / fma(root, v_scale, epsilon);
  precise float parameter = fma(-step_size, direction, p * shrink);
  if (STATE_TYPE == F32) return uvec4(floatBitsToUint(vec3(parameter, mean, square)), largest);
  const uint noise = rounding_noise(segment, index);
  return uvec4(cut_to_bf16(parameter, noise), cut_to_bf16(mean, noise), cut_to_bf16(square, noise),
               cut_to_bf16(uintBitsToFloat(largest), noise));
}

void update_packs(Segment segment, uint first) {
  vec4 p[ITEMS], g[ITEMS], m[ITEMS], v[ITEMS], max_v[ITEMS], copy[ITEMS];
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const uint pack = first + item * THREADS;
    p[item] = load_pack(STATE_TYPE, segment.p, pack);
    g[item] = load_pack(GRADIENT_TYPE, segment.g, pack);
    m[item] = load_pack(STATE_TYPE, segment.m, pack);
    v[item] = load_pack(STATE_TYPE, segment.v, pack);
    max_v[item] = has_max(segment) ? load_pack(STATE_TYPE, segment.max_v, pack) : vec4(0);
    copy[item] = FOLLOW_COPY && has_copy(segment) ? load_pack(GRADIENT_TYPE, segment.copy, pack) : vec4(0);
  }
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const uint pack = first + item * THREADS;
    uvec4 new_p, new_m, new_v, new_max, new_copy;
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) {
      const uvec4 bits = update(segment, 4 * pack + lane, p[item][lane], g[item][lane], m[item][lane], v[item][lane],
                                max_v[item][lane], copy[item][lane]);
      new_p[lane] = bits.x;
      new_m[lane] = bits.y;
      new_v[lane] = bits.z;
      new_max[lane] = bits.w;
      new_copy[lane] = narrowed(GRADIENT_TYPE, uintBitsToFloat(bits.x));
    }
    store_pack(STATE_TYPE, segment.p, pack, new_p);
    store_pack(STATE_TYPE, segment.m, pack, new_m);
    store_pack(STATE_TYPE, segment.v, pack, new_v);
    if (has_max(segment)) store_pack(STATE_TYPE, segment.max_v, pack, new_max);
    if (has_copy(segment)) store_pack(GRADIENT_TYPE, segment.copy, pack, new_copy);
  }
}

void update_elements(Segment segment, uint first, uint end) {
  for (uint index = first; index < end; index += THREADS) {
    const uvec4 bits = update(
        segment, index, load_element(STATE_TYPE, segment.p, index), load_element(GRADIENT_TYPE, segment.g, index),
        load_element(STATE_TYPE, segment.m, index), load_element(STATE_TYPE, segment.v, index),
        has_max(segment) ? load_element(STATE_TYPE, segment.max_v, index) : 0,
        FOLLOW_COPY && has_copy(segment) ? load_element(GRADIENT_TYPE, segment.copy, index) : 0);
    store_element(STATE_TYPE, segment.p, index, bits.x);
    store_element(STATE_TYPE, segment.m, index, bits.y);
    store_element(STATE_TYPE, segment.v, index, bits.z);
    if (has_max(segment)) store_element(STATE_TYPE, segment.max_v, index, bits.w);
    if (has_copy(segment))
      store_element(GRADIENT_TYPE, segment.copy, index, narrowed(GRADIENT_TYPE, uintBitsToFloat(bits.x)));
  }
}

// Of all threads' values, in a fixed order.
float workgroup_sum(float value) {
  const uint thread = gl_LocalInvocationID.x;
  sums[thread] = value;
  for (uint apart = THREADS / 2; apart > 0; apart /= 2) {
    barrier();
    if (thread < apart) sums[thread] += sums[thread + apart];
  }
  barrier();
  return sums[0];
}

float sum_of_squares(Segment segment, uint first, bool whole) {
  precise vec4 sum = vec4(0);
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const uint pack = first + item * THREADS;
    vec4 g = whole ? load_pack(GRADIENT_TYPE, segment.g, pack) : vec4(0);
    for (uint lane = 0; !whole && lane < 4 && 4 * pack + lane < segment.size; ++lane)
      g[lane] = load_element(GRADIENT_TYPE, segment.g, 4 * pack + lane);
    sum = fma(g, g, sum);
  }
  return workgroup_sum(sum.x + sum.y + sum.z + sum.w);
}

void main() {
  const uint thread = gl_LocalInvocationID.x;
  if (PASS == NORM) {
    precise float sum = 0;
    for (uint block = thread; block < squares_blocks; block += THREADS) sum += norm.at[1 + block];
    sum = workgroup_sum(sum);
    if (thread == 0) norm.at[0] = is_finite(sum) ? abs(g_scale) * sqrt(sum) : sum;
    return;
  }
  const uint block = group_index();
  if (block >= (PASS == STEP ? step_blocks : squares_blocks)) return;
  uint low = 0;
  for (uint high = segment_count; high - low > 1;) {
    const uint middle = (low + high) / 2;
    if (segments.at[middle].first_block[PASS] <= block) {
      low = middle;
    } else {
      high = middle;
    }
  }
  Segment segment = segments.at[low];
  const uint begin = (block - segment.first_block[PASS]) * BLOCK;
  const bool whole = segment.aligned != 0 && begin + BLOCK <= segment.size;
  if (PASS == SQUARES) {
    const float sum = sum_of_squares(segment, begin / 4 + thread, whole);
    if (thread == 0) norm.at[1 + block] = sum;
    return;
  }
  clipped_scale = g_scale;
  if (CLIPS) {
    const float measured = norm.at[0];
    if (!is_finite(measured)) return;
    if (measured + 1e-6 > max_norm) clipped_scale *= max_norm / (measured + 1e-6);
  }
  if (whole) {
    update_packs(segment, begin / 4 + thread);
  } else {
    update_elements(segment, begin + thread, min(begin + BLOCK, segment.size));
  }
}
