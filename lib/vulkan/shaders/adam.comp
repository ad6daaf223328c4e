#version 460
// One step of Adam over a list of tensors. Each workgroup looks up its segment and updates one block of it.
#include "common.glsl"

// Without L2 decay the term is left out, not multiplied by zero: an infinite parameter must not reach the moments.
layout(constant_id = 2) const bool L2_DECAY = false;
// For an epsilon so small that the second moment matters even where it is a denormal, which a device may flush to zero.
layout(constant_id = 3) const bool DENORMALS = false;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Packs { vec4 at[]; };

// A tensor, or a part of a large one.
struct Segment {
  Floats p;
  Floats g;
  Floats m;
  Floats v;
  uint first_block;
  uint size;
  uint aligned;  // All four arrays, to 16 bytes.
  uint unused;
};
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Segments { Segment at[]; };

// The floats are AdamCoefficients.
layout(push_constant, std430) uniform Arguments {
  Segments segments;
  uint segment_count;
  uint blocks;
  float l2, gain1, beta2, gain2, shrink, step_size, v_scale, epsilon, g_scale;
};

const uint BLOCK = 4 * THREADS * ITEMS;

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

// `precise` keeps the bits the same on both paths and for every config.
void update(inout float p, float g, inout float m, inout float v) {
  precise float scaled = g * g_scale;
  precise float gradient = L2_DECAY ? fma(l2, p, scaled) : scaled;
  precise float mean = fma(gradient - m, gain1, m);
  precise float square = fma(gradient * gain2, gradient, v * beta2);
  float root = sqrt(square);
  if (DENORMALS && square < 7.8e-31) root = update_tiny_square(gradient, v, square);
  precise float direction = mean / fma(root, v_scale, epsilon);
  precise float parameter = fma(-step_size, direction, p * shrink);
  p = parameter;
  m = mean;
  v = square;
}

void update_packs(Segment segment, uint first) {
  vec4 p[ITEMS], g[ITEMS], m[ITEMS], v[ITEMS];
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const uint pack = first + item * THREADS;
    p[item] = Packs(segment.p).at[pack];
    g[item] = Packs(segment.g).at[pack];
    m[item] = Packs(segment.m).at[pack];
    v[item] = Packs(segment.v).at[pack];
  }
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    [[unroll]] for (uint lane = 0; lane < 4; ++lane) update(p[item][lane], g[item][lane], m[item][lane], v[item][lane]);
    const uint pack = first + item * THREADS;
    Packs(segment.p).at[pack] = p[item];
    Packs(segment.m).at[pack] = m[item];
    Packs(segment.v).at[pack] = v[item];
  }
}

void update_elements(Segment segment, uint first, uint end) {
  for (uint index = first; index < end; index += THREADS) {
    float p = segment.p.at[index], m = segment.m.at[index], v = segment.v.at[index];
    update(p, segment.g.at[index], m, v);
    segment.p.at[index] = p;
    segment.m.at[index] = m;
    segment.v.at[index] = v;
  }
}

void main() {
  const uint block = group_index();
  if (block >= blocks) return;
  uint low = 0;
  for (uint high = segment_count; high - low > 1;) {
    const uint middle = (low + high) / 2;
    if (segments.at[middle].first_block <= block) {
      low = middle;
    } else {
      high = middle;
    }
  }
  Segment segment = segments.at[low];
  const uint begin = (block - segment.first_block) * BLOCK;
  if (segment.aligned != 0 && begin + BLOCK <= segment.size) {
    update_packs(segment, begin / 4 + gl_LocalInvocationID.x);
  } else {
    update_elements(segment, begin + gl_LocalInvocationID.x, min(begin + BLOCK, segment.size));
  }
}
