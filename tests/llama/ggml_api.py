"""Enough of ggml's public interface to place weights as llama.cpp does, and to run graphs on them."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np

F32, I32 = 0, 26
WEIGHTS_USAGE = 1

# The result and the arguments of each function. p: pointer, i: int, l: int64_t, z: size_t, b: bool, s: text,
# f: float.
SIGNATURES = """
    backend_alloc_ctx_tensors_from_buft ppp  backend_buffer_free pp  backend_buffer_set_usage ppi
    backend_buft_alloc_buffer ppz  backend_buft_name sp  backend_cpu_buffer_type p  backend_cpu_init p
    backend_cpu_set_n_threads ppi  backend_dev_supports_op bpp  backend_free pp  backend_graph_compute ipp
    backend_load_all_from_path ps  backend_reg_by_name ps  backend_reg_dev_get ppz  backend_reg_get_proc_address pps
    backend_tensor_get pppzz  backend_tensor_set pppzz  build_forward_expand ppp  free pp  get_rows pppp  mul_mat pppp
    mul_mat_id ppppp  nbytes zp  new_graph pp  new_tensor_4d ppillll  permute pppiiii  quantize_chunk zipplllp
    row_size zil  type_name si  version s  view_2d pppllzz
    backend_cpu_set_abort_callback pppp  map_custom1 ppppip  mul pppp  rms_norm pppf  silu ppp  swiglu_split pppp
    flash_attn_ext ppppppfff  flash_attn_ext_add_sinks ppp  flash_attn_ext_rows pppppppfff  view_4d pppllllzzzz
    gated_delta_net ppppppppl
"""
TYPES = {"p": c_void_p, "i": c_int, "l": c_int64, "z": c_size_t, "b": c_bool, "s": c_char_p, "f": c_float}


class InitParameters(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("no_data", c_bool))


class Ggml:
    def __init__(self, folder, load_backends=False):
        ctypes.CDLL(f"{folder}/libggml.so", ctypes.RTLD_GLOBAL)
        # Through the process's own scope, as a linked program finds them, so that LD_PRELOAD comes first.
        scopes = [ctypes.CDLL(None), ctypes.CDLL(f"{folder}/libggml-cpu.so")]
        words = SIGNATURES.split()
        for name, signature in zip(words[::2], words[1::2], strict=True):
            scope = next((scope for scope in scopes if hasattr(scope, f"ggml_{name}")), None)
            if scope is None:  # Only later versions have it.
                continue
            function = getattr(scope, f"ggml_{name}")
            function.restype = TYPES[signature[0]]
            function.argtypes = [TYPES[letter] for letter in signature[1:]]
            setattr(self, name, function)
        self.init = ctypes.CFUNCTYPE(c_void_p, InitParameters)(("ggml_init", scopes[0]))
        if load_backends or not self.backend_reg_by_name(b"CPU"):
            self.backend_load_all_from_path(folder.encode())
        self.cpu = self.backend_reg_by_name(b"CPU")
        self.device = self.backend_reg_dev_get(self.cpu, 0)
        self.plain = self.backend_cpu_buffer_type()

    def extra_buffer_types(self):
        address = self.backend_reg_get_proc_address(self.cpu, b"ggml_backend_dev_get_extra_bufts")
        listed = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(self.device)
        types = {}
        while listed[len(types)]:
            types[self.backend_buft_name(listed[len(types)]).decode()] = listed[len(types)]
        return types

    def arena(self):
        return self.init(InitParameters(1 << 20, None, True))

    def tensor(self, arena, kind, shape):
        """`shape` is in NumPy's order."""
        return self.new_tensor_4d(arena, kind, *shape[::-1], *[1] * (4 - len(shape)))

    def quantised(self, kind, values):
        k = values.shape[-1]
        blocks = np.empty(self.row_size(kind, k) * (values.size // k), np.uint8)
        self.quantize_chunk(kind, values.ctypes.data, blocks.ctypes.data, 0, values.size // k, k, None)
        return blocks

    def write(self, tensor, array, offset=0):
        self.backend_tensor_set(tensor, array.ctypes.data, offset, array.nbytes)

    def read(self, tensor, dtype):
        data = np.empty(self.nbytes(tensor), np.uint8)
        self.backend_tensor_get(tensor, data.ctypes.data, 0, data.size)
        return data.view(dtype)


class Weight:
    """One tensor in a buffer of its own."""

    def __init__(self, ggml, kind, shape):
        self.ggml, self.shape, self.arena, self.buffer = ggml, shape, ggml.arena(), None
        self.tensor = ggml.tensor(self.arena, kind, shape)

    def is_accepted(self, buffer_type, make_op):
        """llama.cpp's trial: the tensor's second field, its buffer, is set to an empty one."""
        field = c_void_p.from_address(self.tensor + 8)
        field.value = self.ggml.backend_buft_alloc_buffer(buffer_type, 0)
        graph = Graph(self.ggml)
        accepted = self.ggml.backend_dev_supports_op(self.ggml.device, make_op(graph, self.tensor))
        self.ggml.backend_buffer_free(field.value)
        field.value = None
        self.ggml.free(graph.arena)
        return accepted

    def load(self, buffer_type, blocks, usage=WEIGHTS_USAGE):
        self.buffer = self.ggml.backend_alloc_ctx_tensors_from_buft(self.arena, buffer_type)
        self.ggml.backend_buffer_set_usage(self.buffer, usage)
        self.ggml.write(self.tensor, blocks)
        return self

    def free(self):
        self.ggml.backend_buffer_free(self.buffer)
        self.ggml.free(self.arena)


class Graph:
    def __init__(self, ggml):
        self.ggml, self.arena, self.inputs = ggml, ggml.arena(), []

    def input(self, array, kind=None, shape=None):
        if kind is None:
            kind = I32 if array.dtype == np.int32 else F32
        self.inputs.append((self.ggml.tensor(self.arena, kind, shape or array.shape), array))
        return self.inputs[-1][0]

    def compute(self, output, threads):
        """The output's values. It starts as NaN, and the graph is gone afterwards."""
        ggml = self.ggml
        graph = ggml.new_graph(self.arena)
        ggml.build_forward_expand(graph, output)
        buffer = ggml.backend_alloc_ctx_tensors_from_buft(self.arena, ggml.plain)
        for tensor, array in [*self.inputs, (output, np.full(ggml.nbytes(output) // 4, np.nan, np.float32))]:
            ggml.write(tensor, array)
        stream = ggml.backend_cpu_init()
        ggml.backend_cpu_set_n_threads(stream, threads)
        assert ggml.backend_graph_compute(stream, graph) == 0
        values = ggml.read(output, np.float32)
        ggml.backend_free(stream)
        ggml.backend_buffer_free(buffer)
        ggml.free(self.arena)
        return values
