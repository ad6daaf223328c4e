#version 460
// Wide accesses, in the output's order, with one workgroup for each chunk.
#include "elementwise.glsl"
#include "chunk.glsl"

void main() { process_chunk(group_index()); }
