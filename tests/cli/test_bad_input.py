"""Each mistake gets a message that names it, the right exit code, and no harm to the profile."""

from harness import SMALL_GEMM, CommandTest


class BadInput(CommandTest):
    def test_selectors(self):
        before = '{"format": 1, "devices": []}'
        self.profile.write_text(before)
        for selectors, message in [
            ("--op adamw", "no op 'adamw'; the ops are adam"),
            ("--op adam --shape n=0", "n must be at least 1"),
            ("--op adam --shape n=-4", "n must be at least 1"),
            ("--op adam --shape n=1.5", "whole number"),
            ("--op adam --shape n=99999999999999999999", "overflows"),
            ("--op adam --shape n=99999999999Gi", "overflows"),
            ("--op adam --shape 4096", "NAME=VALUE"),
            ("--op adam --shape n=1,n=2", "twice"),
            ("--op adam --shape m=4", "no dimension 'm'"),
            ("--op gemm --shape m=4,n=4", "lacks k"),
            ("--op gemm --shape m=4Gi,n=4Gi,k=4Gi", "too large"),
            ("--op matmul --attr weights=q1_0 --shape m=1,n=4,k=100", "multiple of 128"),
            ("--op gemm_q1", "--op matmul --attr weights=q1_0"),
            ("--op matmul --attr weights=Q6_K --shape m=1,n=4,k=576", "multiple of 256, the size of a q6_k block"),
            ("--op matmul --attr weights=q7_k --shape m=1,n=4,k=256", "q7_k"),
            ("--op gemm --attr b=sideways", "must be one of plain, transposed, packed"),
            ("--op gemm --attr colour=red", "no attribute 'colour'"),
            ("--op gemm --dtype f16", "dtype must be one of f32"),
            ("--op gemm --device gpu", "gemm runs on: cpu"),
            ("--device tpu", "cpu, gpu or gpu:N"),
            ("--threads 0", "at least 1"),
            ("--cache warm", "hot or cold"),
            ("--batch 8", "--model"),
            ("--context 4096", "--context and --for describe a model; name one with --model"),
            ("--model m --context 0", "--context must be at least 1"),
            ("--model m --context deep", "--context must be a whole number"),
            ("--model m --context 1Gi", "--context is past the limit"),
            ("--model nowhere", "no such file or folder"),
            ("--workload nowhere", "No such file"),
            ("--budget 0s", "above zero"),
            ("--budget nan", "above zero"),
            ("--frobnicate", "--frobnicate"),
        ]:
            with self.subTest(selectors):
                self.assert_refused(("tune", "-o", self.profile, *selectors.split()), message)
        self.assertEqual(self.profile.read_text(), before)

    def test_knobs(self):
        self.assert_refused(("bench", *SMALL_GEMM, "--config", "tile=4"), "no knob 'tile'")
        self.assert_refused(("bench", *SMALL_GEMM, "--config", "kc=0"), "kc must be from 8")
        self.assert_refused(("bench", *SMALL_GEMM, "--config", "microkernel=99x99"), "microkernel must be one of")

    def test_what_the_machine_cannot_do(self):
        self.assert_refused(("bench", "--op", "adam", "--shape", "n=1Ti"), "of memory", code=4)
        self.assert_refused(("bench", "--device", "gpu:7"), "no device 'gpu:7'", code=4)

    def test_an_output_that_cannot_be_written(self):
        self.assert_refused(("tune", *SMALL_GEMM, "-o", "no/profile.json"), "No such file")
        self.assert_refused(("tune", *SMALL_GEMM, "-o", self.folder), "not a regular file")

    def test_a_file_that_is_no_profile_is_never_overwritten(self):
        for content, message in [("{ broken", "not valid JSON"), ('{"name": "mine"}', "not a tftune profile")]:
            self.profile.write_text(content)
            for command in (
                ("tune", *SMALL_GEMM, "-o"),
                ("bench", "--profile"),
                ("profile", "show"),
                ("profile", "check"),
            ):
                with self.subTest(command):
                    self.assert_refused((*command, self.profile), message)
            self.assertEqual(self.profile.read_text(), content)
