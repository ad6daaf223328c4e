// Every op, once. It is included with TFTUNE_OP defined: by the runtime for NAME_op(), and by the tuner for
// NAME_tunable().
TFTUNE_OP(adam)
TFTUNE_OP(gemm)
TFTUNE_OP(gemm_q1)
TFTUNE_OP(binary)
TFTUNE_OP(permute)
TFTUNE_OP(gather)
TFTUNE_OP(scatter)
TFTUNE_OP(dynamic_slice)
TFTUNE_OP(dynamic_update_slice)
TFTUNE_OP(layout)
