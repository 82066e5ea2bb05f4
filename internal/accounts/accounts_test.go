package accounts_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hostlayer/hostlayer/internal/accounts"
)

func TestEditsKeepOtherLines(t *testing.T) {
	table := accounts.Parse([]byte("# a: note\nwheel:x:10:ann\n\nold:x:5:\n+:::\nwheel:x:11:\nold:x:6:\nrubbish"))
	wheel, _ := table.Get("wheel")
	wheel = wheel.WithMember(accounts.Members, "bob", true).WithMember(accounts.Members, "ann", false)
	for _, row := range []accounts.Row{wheel, accounts.Row{"new", "x"}.With(accounts.Members, "ann")} {
		if err := table.Set(row); err != nil {
			t.Fatal(err)
		}
	}
	table.Delete("old")
	if got, want := string(table.Bytes()), "# a: note\nwheel:x:10:bob\n\n+:::\nwheel:x:11:\nrubbish\nnew:x::ann\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if rows := table.Rows(); len(rows) != 2 {
		t.Errorf("rows are %v, want wheel and new", rows)
	}
}

func TestEtcOutranksUsrLib(t *testing.T) {
	db := accounts.DB{
		Passwd:    accounts.Parse([]byte("ann:x:1000:1000\nbad:x:-1:0\n")),
		LibPasswd: accounts.Parse([]byte("ann:x:5:5\nchrony:x:994:992\n")),
	}
	for name, want := range map[string]int{"ann": 1000, "chrony": 994, "bad": 0, "none": 0} {
		if uid, ok := db.UID(name); uid != want || ok != (want != 0) {
			t.Errorf("%s has the ID %d (%v), want %d", name, uid, ok, want)
		}
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"core", "_apt", "Ann.B-2", "host$", "0day"} {
		if err := accounts.CheckName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", "$", "-a", "+a", "a b", "a,b", "a:b", "a\n", "a/b", "..", "1000", strings.Repeat("a", 33)} {
		if accounts.CheckName(name) == nil {
			t.Errorf("%q passes", name)
		}
	}
}

func FuzzTable(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\n# note\n+::\nroot:y\nlast:", "root", "a")
	f.Add("", "a", "b:c\nd")
	f.Add("a:b\r\n", "#a", "")
	f.Fuzz(func(t *testing.T, data, name, field string) {
		table := accounts.Parse([]byte(data))
		before := string(table.Bytes())
		if before != data && before != data+"\n" {
			t.Fatalf("%q is written back as %q", data, before)
		}
		row := accounts.Row{name, field}
		if table.Set(row) != nil {
			if after := string(table.Bytes()); after != before {
				t.Fatalf("a refused row turns %q into %q", before, after)
			}
			return
		}
		reread := accounts.Parse(table.Bytes())
		if got, _ := reread.Get(name); !slices.Equal(got, row) || !reflect.DeepEqual(reread.Rows(), table.Rows()) {
			t.Fatalf("%q reads back as %q", row, got)
		}
		original := accounts.Parse([]byte(data))
		original.Delete(name)
		if reread.Delete(name); string(reread.Bytes()) != string(original.Bytes()) {
			t.Fatalf("setting %q changes other lines of %q", row, data)
		}
	})
}
