// Package spelling finds the name that was probably meant.
package spelling

import "strings"

var separators = strings.NewReplacer("_", "", "-", "")

// Nearest returns the known word that word is most likely a misspelling of, or
// "". Case, hyphens and underscores do not count.
func Nearest(word string, known []string) string { return Within(word, known, 3) }

// Within is Nearest, with at most that many edits.
func Within(word string, known []string, edits int) string {
	word = strings.ToLower(separators.Replace(word))
	best, least := "", min(1+len(word)/4, edits)+1
	for _, candidate := range known {
		size := len(candidate) - strings.Count(candidate, "_") - strings.Count(candidate, "-")
		if len(word) >= size+least || size >= len(word)+least {
			continue
		}
		plain := strings.ToLower(separators.Replace(candidate))
		if d := distance(word, plain); d < least && 2*d < len(plain) {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps between two words.
func distance(a, b string) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	cost, cells := make([][]int, len(a)+1), make([]int, (len(a)+1)*(len(b)+1))
	for i := range cost {
		cost[i] = cells[i*(len(b)+1):][:len(b)+1]
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-2][j-2], cost[i-1][j], cost[i][j-1])
			default:
				cost[i][j] = 1 + min(cost[i-1][j-1], cost[i-1][j], cost[i][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}
