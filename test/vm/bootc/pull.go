//go:build vm

package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/test/internal/bootc"
)

type imported struct {
	commit, digest  string
	kernelArguments []string
}

// pull commits each layer that the repository lacks, and then the stack of them all.
func (root sysroot) pull(image reference) (result imported, err error) {
	ref, err := registry.Parse(strings.TrimPrefix(image.String(), "registry:"))
	if err != nil {
		return result, err
	}
	ctx := context.Background()
	img, err := registry.Open(ctx, ref, registry.Options{})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, img.Close()) }()
	repo, stack := string(root)+"/ostree/repo", string(root)+"/ostree/stack"
	if err := os.RemoveAll(stack); err != nil {
		return result, err
	}
	var checkouts bytes.Buffer
	for i, layer := range img.Manifest.Layers {
		branch := "ostree/container/blob/sha256_3A_" + layer.Digest.Encoded()
		if _, err = os.Stat(repo + "/refs/heads/" + branch); err != nil {
			err = img.ReadLayer(ctx, i, func(layer io.Reader) error { return commitLayer(layer, repo, branch) })
		}
		if err != nil {
			return result, err
		}
		checkouts.WriteString(branch + "\x00/\x00")
	}
	if _, err := ostree(&checkouts, "checkout", "--repo="+repo, "--union", "--whiteouts", "--fsync=no", "--from-stdin", stack); err != nil {
		return result, err
	}
	result.digest = img.Digest.String()
	if result.kernelArguments, err = bootc.KernelArguments(stack); err == nil {
		result.commit, err = ostree(nil, "commit", "--repo="+repo, "--orphan", "--link-checkout-speedup", "--consume", "--tree=dir="+stack)
	}
	return result, err
}

func commitLayer(layer io.Reader, repo, branch string) error {
	filtered, sink := io.Pipe()
	done := make(chan error)
	go func() {
		err := filter(tar.NewReader(layer), sink)
		sink.CloseWithError(err)
		done <- err
	}()
	_, err := ostree(filtered, "commit", "--repo="+repo, "--branch="+branch, "--tar-autocreate-parents", "--tree=tar=/proc/self/fd/0")
	filtered.CloseWithError(err)
	return errors.Join(err, <-done)
}

// filter moves /etc to /usr/etc, and drops what is below the kernel's and the temporary folders.
func filter(from *tar.Reader, sink io.Writer) error {
	buffered := bufio.NewWriterSize(sink, 1<<16)
	to := tar.NewWriter(buffered)
	move := func(name string) string {
		if name = path.Clean(name); name == "etc" || strings.HasPrefix(name, "etc/") {
			return "usr/" + name
		}
		return name
	}
	for {
		head, err := from.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(to.Close(), buffered.Flush())
		} else if err != nil {
			return err
		}
		head.Name, head.Format = move(head.Name), tar.FormatPAX
		if top, _, below := strings.Cut(head.Name, "/"); below && slices.Contains([]string{"run", "tmp", "proc", "sys", "dev"}, top) {
			continue
		}
		if head.Typeflag == tar.TypeLink {
			head.Linkname = move(head.Linkname)
		}
		if err = to.WriteHeader(head); err == nil {
			_, err = io.Copy(to, from)
		}
		if err != nil {
			return err
		}
	}
}
