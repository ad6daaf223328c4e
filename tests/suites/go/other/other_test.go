package other

import (
	"os"
	"testing"
	"time"
)

// It has the name of one in the first package, and needs its own folder and the command's environment.
func BenchmarkSlower(b *testing.B) {
	if _, err := os.Stat("other_test.go"); err != nil || os.Getenv("TEXT") != "it's $HOME" {
		b.Fatal("started in the wrong way")
	}
	time.Sleep(time.Duration(b.N) * time.Millisecond)
	b.ReportMetric(500, "ns/op")
}
