#version 460
// Replaces each address in a list with the eight bytes that lie there, so that the tuner downloads only a sample.
#extension GL_EXT_buffer_reference_uvec2 : require
#include "common.glsl"

layout(buffer_reference, std430, buffer_reference_align = 8) buffer Pairs { uvec2 at[]; };
layout(push_constant, std430) uniform Arguments {
  Pairs list;
  uint count;
};

void main() {
  const uint index = group_index() * THREADS + gl_LocalInvocationID.x;
  if (index < count) list.at[index] = Pairs(list.at[index]).at[0];
}
