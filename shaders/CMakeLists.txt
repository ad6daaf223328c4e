# Compiles the GLSL sources of this folder and embeds them in tftune_runtime.
