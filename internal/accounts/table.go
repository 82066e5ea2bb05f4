package accounts

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Row is one account's line, cut at its colons. The column constants index it.
type Row []string

// Field returns a column, or "" where the line is too short to have it.
func (r Row) Field(column int) string {
	if column < len(r) {
		return r[column]
	}
	return ""
}

// With returns a copy in which one column has another value.
func (r Row) With(column int, value string) Row {
	changed := make(Row, max(len(r), column+1))
	copy(changed, r)
	changed[column] = value
	return changed
}

// ID reads a column as a user or group ID.
func (r Row) ID(column int) (int, bool) {
	id, err := strconv.ParseUint(r.Field(column), 10, 32)
	return int(id), err == nil
}

// List reads a column of names that commas separate.
func (r Row) List(column int) []string {
	return strings.FieldsFunc(r.Field(column), func(c rune) bool { return c == ',' })
}

// WithMember returns a copy whose list in column has, or does not have, name.
func (r Row) WithMember(column int, name string, member bool) Row {
	names := r.List(column)
	switch {
	case slices.Contains(names, name) == member:
		return slices.Clone(r)
	case member:
		names = append(names, name)
	default:
		names = slices.DeleteFunc(names, func(n string) bool { return n == name })
	}
	return r.With(column, strings.Join(names, ","))
}

// Table is one account file. Comments, NIS lines and whatever else it does not
// understand stay where they are. The zero value is an empty file.
type Table struct {
	// lines holds nil where a line was deleted.
	lines []Row
	// byName lists each account's lines. As in libc, the first one counts.
	byName map[string][]int
}

// Parse reads any of the account files. It cannot fail.
func Parse(data []byte) *Table {
	var t Table
	for line := range strings.Lines(string(data)) {
		t.add(strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return &t
}

func isAccount(row Row) bool {
	return len(row) > 1 && row[Name] != "" && !strings.ContainsAny(row[Name][:1], "#+-")
}

func (t *Table) add(row Row) {
	if isAccount(row) {
		if t.byName == nil {
			t.byName = map[string][]int{}
		}
		t.byName[row[Name]] = append(t.byName[row[Name]], len(t.lines))
	}
	t.lines = append(t.lines, row)
}

// Get returns a copy of the named account's row.
func (t *Table) Get(name string) (Row, bool) {
	at, ok := t.byName[name]
	if !ok {
		return nil, false
	}
	return slices.Clone(t.lines[at[0]]), true
}

// Rows returns a copy of each account's row, in the file's order.
func (t *Table) Rows() []Row {
	var rows []Row
	for i, row := range t.lines {
		if isAccount(row) && t.byName[row[Name]][0] == i {
			rows = append(rows, slices.Clone(row))
		}
	}
	return rows
}

// Set replaces an account's row, or appends it. It refuses a row that would
// read back as anything else.
func (t *Table) Set(row Row) error {
	if !isAccount(row) {
		return fmt.Errorf("%q cannot be the name of an account", row.Field(Name))
	}
	for column, field := range row {
		if strings.ContainsAny(field, ":\n") {
			return fmt.Errorf("field %d of account %q holds a colon or a line break", column+1, row[Name])
		}
	}
	if at, ok := t.byName[row[Name]]; ok {
		t.lines[at[0]] = slices.Clone(row)
	} else {
		t.add(slices.Clone(row))
	}
	return nil
}

// Delete removes every line of the named account.
func (t *Table) Delete(name string) {
	for _, i := range t.byName[name] {
		t.lines[i] = nil
	}
	delete(t.byName, name)
}

// Bytes returns the file, with a newline after each line.
func (t *Table) Bytes() []byte {
	var data []byte
	for _, row := range t.lines {
		if row != nil {
			data = append(append(data, strings.Join(row, ":")...), '\n')
		}
	}
	return data
}

// CheckField refuses text that would not stay one field of one line. The error
// leaves the text out, since it may be a password hash.
func CheckField(text string) error {
	if strings.ContainsFunc(text, func(c rune) bool { return c == ':' || unicode.IsControl(c) }) {
		return errors.New("it holds a colon, a line break or another control character, which an account file cannot: remove it")
	}
	return nil
}
