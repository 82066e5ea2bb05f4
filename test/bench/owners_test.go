//go:build bench

package bench_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/go-digest"

	"github.com/hostlayer/hostlayer/internal/accounts"
	"github.com/hostlayer/hostlayer/internal/smallbase"
	"github.com/hostlayer/hostlayer/internal/tarball"
	"github.com/hostlayer/hostlayer/internal/testkit"
	"github.com/hostlayer/hostlayer/test/internal/rig"
)

// rebuilt returns the Debian base as a later run would make it: one new layer of all
// its files. With shift, each ID that is given out at installation is one lower or higher.
func (l *lab) rebuilt(shift bool) string {
	move := func(id int) int {
		switch {
		case shift && id > 100 && id < 500:
			return id + 1
		case shift && id >= 500 && id < 1000:
			return id - 1
		}
		return id
	}
	idColumns := map[string][]int{accounts.PasswdPath: {accounts.PasswdUID, accounts.PasswdGID}, accounts.GroupPath: {accounts.GroupGID}}
	from, err := os.Open(testkit.DebianTar(l))
	testkit.Must(l, err)
	var blob bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&blob, gzip.NoCompression)
	sum := digest.SHA256.Digester()
	in, out := tar.NewReader(from), tar.NewWriter(io.MultiWriter(zipped, sum.Hash()))
	testkit.Must(l, out.WriteHeader(&tar.Header{Name: "./build-" + strconv.Itoa(l.next()), Mode: 0o644}))
	for {
		head, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		data, errRead := io.ReadAll(in)
		testkit.Must(l, errors.Join(err, errRead))
		if columns := idColumns[path.Join("/", head.Name)]; columns != nil {
			table := accounts.Parse(data)
			for _, row := range table.Rows() {
				for _, column := range columns {
					id, _ := row.ID(column)
					row = row.With(column, strconv.Itoa(move(id)))
				}
				testkit.Must(l, table.Set(row))
			}
			data = table.Bytes()
		}
		head.Uid, head.Gid, head.Size = move(head.Uid), move(head.Gid), int64(len(data))
		testkit.Must(l, out.WriteHeader(head))
		_, err = out.Write(data)
		testkit.Must(l, err)
	}
	testkit.Must(l, errors.Join(out.Close(), zipped.Close(), from.Close()))
	base, err := smallbase.Image{Layers: []tarball.Layer{{Blob: blob.Bytes(), DiffID: sum.Digest()}}}.Write(l.TempDir())
	testkit.Must(l, err)
	return base
}

// owners moves two hosts to a new base. For each further run they roll back, and stage it anew.
func (l *lab) owners() {
	const title = "First activation of a new base with shifted IDs"
	first := l.newPipeline(l.debian, usualConfigs).image()
	var contenders []contender
	for i, name := range []string{"hostlayer-applier", "hostlayer-applier, same IDs"} {
		host, p := rig.Installed(l.T, first), l.newPipeline(l.rebuilt(i == 0), usualConfigs)
		contenders = append(contenders, contender{name, func() sample {
			p.edit()
			host.Pull("apply", p.image()).Want(l, 0)
			host.Shutdown()
			got := l.applier(host, "mount", host.Root.Dir)
			host.Root.WantOwner("/usr/bin/ssh-agent", "root:_ssh")
			if copies, _ := filepath.Glob(host.Sysroot + "/hostlayer/deployments/*/owners"); (len(copies) > 0) != (i == 0) {
				l.Fatalf("%s has the re-owned layers %q", name, copies)
			}
			host.Run("rollback").Want(l, 0)
			host.Boot()
			return got
		}})
	}
	got := l.compare(title, quickRuns, contenders...)
	l.report.within(title, got[0], got[1], "one with the same IDs", 2)
}
