package tool

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// oldest has the first release of each tool whose flags and answers we know.
var oldest = map[string]version{"bootc": "1.1.0", "rpm-ostree": "2023.3"}

// version is a release's numbers with dots between them. It is "" for a build that tells none, which counts as the newest.
type version string

func (v version) numbers() (numbers []int) {
	for part := range strings.SplitSeq(string(v), ".") {
		number, _ := strconv.Atoi(part)
		numbers = append(numbers, number)
	}
	return numbers
}

func (v version) before(other version) bool {
	return v != "" && slices.Compare(v.numbers(), other.numbers()) < 0
}

// version reads "bootc 1.1.6", and the YAML of rpm-ostree, which has "Version: '2024.3'".
func (r Runner) version(ctx context.Context, program string) version {
	answer, err := r.ask(ctx, program, "--version")
	if err != nil {
		return ""
	}
	return version(regexp.MustCompile(`\d+(\.\d+)+`).Find(answer))
}

// check returns an error for a release that is too old to stage an image.
func (v version) check(program string) error {
	if !v.before(oldest[program]) {
		return nil
	}
	return fmt.Errorf("this host has %s %s, and hostlayer needs %[1]s %[3]s or later: move the host to a newer base with %[1]s itself", program, v, oldest[program])
}
