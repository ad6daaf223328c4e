// What the five strategies share: where an element lies in each operand, and how it is read and written.
// lib/ops/elementwise/kernel.cpp fills in the constants, in this order.
#include "common.glsl"
#include "types.glsl"

layout(constant_id = 2) const uint FUNCTION = 0;
layout(constant_id = 3) const uint RANK = 1;
layout(constant_id = 4) const uint WIDTH = 1;  // Elements of axis 0 that a thread takes at once: 1 or PACK_LANES.
layout(constant_id = 5) const bool RAGGED = false;  // The last pack of axis 0 is partial.
layout(constant_id = 6) const uint ACCESS_OUT = 0;
layout(constant_id = 7) const uint ACCESS_A = 0;
layout(constant_id = 8) const uint ACCESS_B = 0;
layout(constant_id = 9) const uint TILE_X = 1;
layout(constant_id = 10) const uint TILE_Y = 1;
layout(constant_id = 11) const uint TILE_PITCH = 1;
layout(constant_id = 12) const uint CROSS_WIDTH = 1;  // As WIDTH, for transposed operands along axis 1.
layout(constant_id = 13) const bool FUSED_FMA = false;

// How an operand's elements follow each other along axis 0.
const uint STRIDED = 0;
const uint PACKED = 1;      // Side by side and aligned.
const uint BROADCAST = 2;   // All the same one.
const uint TRANSPOSED = 3;  // Far apart, and close along axis 1.
const uint ABSENT = 4;

#include "functions.glsl"

// Axis 0 is the output's fastest. `steps` counts elements, or packs or tiles on the axes that have them.
struct Axis {
  uint steps;
  uint reciprocal;
  uint stride_out;
  uint stride_a;
  uint stride_b;
};

// Offsets are in elements and wrap, which lets a stride be negative. The host keeps every sum below 2 GiB.
layout(push_constant, std430) uniform Arguments {
  Elements result;
  Elements a;
  Elements b;
  uvec2 extents;  // Of axes 0 and 1, in elements.
  uint origins[3];
  uint total_steps;
  Axis axes[4];
};

// Push constants hold four axes. The few tensors with more that do not merge get a pipeline for their shape.
#define OUTER_AXIS(name, id)                                 \
  layout(constant_id = id) const uint name##_STEPS = 1;      \
  layout(constant_id = id + 1) const uint name##_OUT = 0;    \
  layout(constant_id = id + 2) const uint name##_A = 0;      \
  layout(constant_id = id + 3) const uint name##_B = 0;
OUTER_AXIS(AXIS4, 14)
OUTER_AXIS(AXIS5, 18)
OUTER_AXIS(AXIS6, 22)
OUTER_AXIS(AXIS7, 26)

// Vectors of three are indexed by operand: the output, a, b.
#define STRIDES(axis) uvec3(axes[axis].stride_out, axes[axis].stride_a, axes[axis].stride_b)

// Granlund and Montgomery's division by a constant, for an index below 2^31.
uint quotient(uint index, uint divisor, uint reciprocal) {
  uint high, low;
  umulExtended(index, reciprocal, high, low);
  return (high + index) >> (findMSB(divisor - 1) + 1);
}

struct Place {
  uvec3 offsets;
  uvec2 room;  // Elements from here to the ends of axes 0 and 1.
};

// Where step number `index` starts, if a step covers `size` elements of axes 0 and 1.
Place locate(uint index, uvec2 size) {
  Place place = Place(uvec3(origins[0], origins[1], origins[2]), extents);
#define INNER(axis, scale)                                                                        \
  if (axis < RANK) {                                                                              \
    const uint rest = axis + 1 < RANK ? quotient(index, axes[axis].steps, axes[axis].reciprocal) : 0; \
    const uint position = (index - rest * axes[axis].steps) * scale;                              \
    place.offsets += position * STRIDES(axis);                                                    \
    place.room -= uvec2(axis == 0 ? position : 0, axis == 1 ? position : 0);                      \
    index = rest;                                                                                 \
  }
#define OUTER(axis, name)                                                          \
  if (axis < RANK) {                                                               \
    place.offsets += index % name##_STEPS * uvec3(name##_OUT, name##_A, name##_B); \
    index /= name##_STEPS;                                                         \
  }
  INNER(0, size.x) INNER(1, size.y) INNER(2, 1) INNER(3, 1)
  OUTER(4, AXIS4) OUTER(5, AXIS5) OUTER(6, AXIS6) OUTER(7, AXIS7)
  return place;
}

// The offsets of a cell of the tile that starts at `corner`.
uvec3 offsets_in(Place corner, uvec2 cell) { return corner.offsets + cell.x * STRIDES(0) + cell.y * STRIDES(1); }

bool inside(Place corner, uvec2 cell) { return all(lessThan(cell, corner.room)); }

T load(Elements operand, uint access, uint offset) { return access == ABSENT ? T(0) : T(operand.at[offset]); }

// Up to WIDTH elements along axis 0, of which `room` exist.
Pack load_pack(Elements operand, uint access, uint offset, uint stride, uint room) {
  if (WIDTH == 1 || access == BROADCAST || access == ABSENT) return Pack(load(operand, access, offset));
  if (access == PACKED && (!RAGGED || room >= WIDTH)) return Pack(Packs(operand).at[offset / PACK_LANES]);
  Pack pack = Pack(1);
  [[unroll]] for (uint lane = 0; lane < PACK_LANES; ++lane) {
    if (!RAGGED || lane < room) pack[lane] = T(operand.at[offset + lane * stride]);
  }
  return pack;
}

void apply_and_store(Pack left, Pack right, uint offset, uint room) {
  Pack pack = left;
  [[unroll]] for (uint lane = 0; lane < WIDTH; ++lane) pack[lane] = apply(left[lane], right[lane]);
  if (WIDTH > 1 && ACCESS_OUT == PACKED && (!RAGGED || room >= WIDTH)) {
    Packs(result).at[offset / PACK_LANES] = STORED_PACK(pack);
    return;
  }
  [[unroll]] for (uint lane = 0; lane < WIDTH; ++lane) {
    if (!RAGGED || lane < room) result.at[offset + lane * axes[0].stride_out] = STORED(pack[lane]);
  }
}
