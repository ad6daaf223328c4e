// One benchmark whose time is spread over a dozen functions. changes.toml plants regressions in it.
package work

import (
	"math"
	"sort"
	"strconv"
	"testing"
)

func mix(value uint32) uint32 {
	value = (value ^ value>>16) * 0x45d9f3b
	return value ^ value>>13
}

func least(one, other int) int {
	if one < other {
		return one
	}
	return other
}

func splitWords(text string) []string {
	words := make([]string, 0, 4000)
	start := 0
	for at := 0; at < len(text); at++ {
		if text[at] == ' ' {
			words = append(words, text[start:at])
			start = at + 1
		}
	}
	return words
}

func parseNumbers(words []string) []int {
	values := make([]int, len(words))
	for at, word := range words {
		for _, digit := range word {
			values[at] = 10*values[at] + int(digit-'0')
		}
	}
	return values
}

func checksum(text string) int {
	sum := uint32(1)
	for at := 0; at < len(text); at++ {
		sum = (sum ^ uint32(text[at])) * 16777619
	}
	return int(sum)
}

func countDistinct(values []int) int {
	counts := make(map[int]int, 509)
	for _, value := range values[:2000] {
		counts[value%509]++
	}
	return len(counts)
}

func sortSample(values []int) []int {
	sample := append([]int(nil), values[:512]...)
	sort.Ints(sample)
	return sample
}

func rankValues(sorted, values []int) int {
	sum := 0
	for _, value := range values[:1000] {
		sum += sort.SearchInts(sorted, value)
	}
	return sum
}

func windowPeak(values []int) int {
	peak := 0
	for at := range values[32:] {
		sum := 0
		for _, value := range values[at : at+8] {
			sum += value % 1000
		}
		if sum > peak {
			peak = sum
		}
	}
	return peak
}

func joinWords(words []string) int {
	var joined []byte
	for _, word := range words {
		joined = append(joined, word...)
		if len(joined) > 400 {
			joined = joined[:0]
		}
	}
	return len(joined)
}

func editDistances(words []string) int {
	sum := 0
	row := make([]int, 16)
	for at, other := range words[1:600] {
		for column := range row {
			row[column] = column
		}
		for _, letter := range words[at] {
			corner := row[0]
			row[0]++
			for column, otherLetter := range other {
				if letter != otherLetter {
					corner++
				}
				corner, row[column+1] = row[column+1], least(least(row[column], row[column+1])+1, corner)
			}
		}
		sum += row[len(other)]
	}
	return sum
}

func fillBuckets(values []int) int {
	var buckets [256]int
	for _, value := range values {
		key := uint32(value)
		for round := 0; round < 2; round++ {
			key = mix(key)
		}
		buckets[key%256]++
	}
	return buckets[values[0]%256]
}

func fingerprint(values []int) int {
	state := uint32(0)
	for _, value := range values {
		state = mix(mix(state + uint32(value)))
	}
	return int(state)
}

func spread(values []int) int {
	sum := 0.0
	for _, value := range values {
		sum += math.Sqrt(float64(value) + sum)
	}
	return int(sum)
}

var result int

func BenchmarkPipeline(b *testing.B) {
	var digits []byte
	for index := uint32(0); index < 4000; index++ {
		digits = append(strconv.AppendInt(digits, int64(mix(index)%1000000), 10), ' ')
	}
	text := string(digits)
	b.ResetTimer()
	for round := 0; round < b.N; round++ {
		words := splitWords(text)
		values := parseNumbers(words)
		result = checksum(text) + countDistinct(values) + rankValues(sortSample(values), values) + windowPeak(values) +
			joinWords(words) + editDistances(words) + fillBuckets(values) + fingerprint(values) + spread(values)
	}
}
