// Package nearmiss finds the known name that a misspelled one was meant to be.
package nearmiss

import (
	"strings"
	"unicode"
)

// maxLength is more than any known name has. It bounds the quadratic comparison.
const maxLength = 100

// Find returns the known name that is closest to name, if one is close enough to be a typo. Letter
// case and punctuation never count. Beyond those, names of 4 or more letters may differ by one edit,
// and names of 10 or more by two.
func Find(name string, known ...string) (closest string, found bool) {
	if len(name) > maxLength {
		return "", false
	}
	folded := Fold(name)
	best := maxLength
	for _, candidate := range known {
		target := Fold(candidate)
		allowed := 0
		switch {
		case len(target) > maxLength:
			continue
		case len(target) >= 10:
			allowed = 2
		case len(target) >= 4:
			allowed = 1
		}
		if edits := distance(folded, target); edits <= allowed && edits < best {
			closest = candidate
			best = edits
			found = true
		}
	}
	return closest, found
}

// Fold returns a name's letters and digits, in lower case.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// distance is the optimal string alignment distance: insertions, deletions, substitutions and swaps
// of neighbours.
func distance(a, b string) int {
	older := make([]int, len(b)+1)
	previous := make([]int, len(b)+1)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, previous, row = previous, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitution := previous[j-1]
			if a[i-1] != b[j-1] {
				substitution++
			}
			row[j] = min(substitution, previous[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
