package fetch_test

import (
	"bytes"
	"testing"

	"github.com/vincent-petithory/dataurl"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
)

// FuzzParseDataURL compares with the parser that Ignition uses.
func FuzzParseDataURL(f *testing.F) {
	for _, seed := range []string{"data:,", "data:,a+b%20c", "data:text/plain;charset=utf;base64,aGk=", "data:;base64,aG\n k", "data:,a b\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		got, err := fetch.ParseDataURL(source)
		if err != nil {
			return
		}
		if again, err := fetch.ParseDataURL(got.Strict); err != nil || !bytes.Equal(again.Bytes, got.Bytes) {
			t.Errorf("%q and %q differ: %v", source, got.Strict, err)
		}
		// A quoted parameter may hold a comma, which only that parser allows.
		if want, err := dataurl.DecodeString(got.Strict); err == nil && !bytes.Contains([]byte(source), []byte(`"`)) && !bytes.Equal(want.Data, got.Bytes) {
			t.Errorf("%q: got %q, want %q", source, got.Bytes, want.Data)
		}
	})
}
