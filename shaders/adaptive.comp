#version 460
// As many workgroups as the device holds at once, each striding through the tensor by the size of the grid.
#include "elementwise.glsl"
#include "chunk.glsl"

void main() {
  const uint groups = gl_NumWorkGroups.x * gl_NumWorkGroups.y;
  for (uint chunk = group_index(); chunk * CHUNK < total_steps; chunk += groups) process_chunk(chunk);
}
