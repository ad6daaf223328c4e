// What every shader starts with.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ITEMS = 1;
const uint THREADS = gl_WorkGroupSize.x;

// A launch too long for one dimension is folded into two, and may then have a few groups too many.
uint group_index() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }
