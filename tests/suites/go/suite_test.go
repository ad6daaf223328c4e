// A Go suite for testing the gate. With CHANGED in its environment it is the candidate. Its times are made up.
package gated

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"
)

var changed = os.Getenv("CHANGED") != ""

func takes(before, after float64) func(*testing.B) {
	return func(b *testing.B) {
		time.Sleep(time.Duration(b.N) * time.Millisecond)
		b.ReportMetric(map[bool]float64{false: before, true: after}[changed], "ns/op")
	}
}

func TestIsNoBenchmark(t *testing.T) {}

func BenchmarkSame(b *testing.B) {
	for _, name := range []string{"a (b+[c]|d", "size", "size-2", "size/large", "size"} {
		fmt.Print("preparing ")
		b.Run(name, takes(float64(100*len(name)), float64(100*len(name))))
	}
	b.Run("logs", func(b *testing.B) {
		b.Log(b.Name())
		fmt.Print("Benchmarking\t7\titems\nno newline")
		takes(200, 200)(b)
	})
}

func BenchmarkSlower(b *testing.B) { takes(200, 370)(b) }

func BenchmarkCPUs(b *testing.B) { takes(200, float64(200*runtime.GOMAXPROCS(0)))(b) }

func BenchmarkOdd(b *testing.B) {
	b.Run("fails", func(b *testing.B) {
		if changed {
			b.Fatal("bad sum")
		}
		takes(200, 200)(b)
	})
	b.Run("panics", func(b *testing.B) {
		if changed && b.N > 1 {
			panic("bad index")
		}
		takes(200, 200)(b)
	})
	b.Run("skipped", func(b *testing.B) { b.Skip("no GPU") })
	b.Run("dropped", func(b *testing.B) {
		if changed {
			b.Skip("too slow")
		}
		takes(200, 200)(b)
	})
	b.Run("untimed", takes(0, 0))
	b.Run("last", takes(200, 200))
}

func BenchmarkChecksAfterwards(b *testing.B) {
	b.Run("part", takes(200, 200))
	if changed {
		b.Error("bad total")
	}
}

func BenchmarkPanicsAtOnce(b *testing.B) {
	if changed {
		panic("no input")
	}
	takes(200, 200)(b)
}
