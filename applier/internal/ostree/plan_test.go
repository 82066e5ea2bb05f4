package ostree

import "testing"

func TestTheRepositorysReserve(t *testing.T) {
	for config, want := range map[string]int64{
		"":                              300,
		"min-free-space-percent=0":      0,
		"#min-free-space-percent=50":    300,
		"min-free-space-percent = 10\n": 1000,
		"min-free-space-percent=10\nmin-free-space-size=2GB": 2 << 30,
		"min-free-space-percent=10\nmin-free-space-size=0MB": 1000,
	} {
		if got := reserveOf("[core]\n"+config, 10_000); got != want {
			t.Errorf("%q reserves %d, want %d", config, got, want)
		}
	}
}
