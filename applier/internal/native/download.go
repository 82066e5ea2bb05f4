package native

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/tree"
)

const downloadFile = "download.json"

// download is an image whose layers the host keeps, with all that staging it needs of the registry.
type download struct {
	Format      int           `json:"format"`
	Image       string        `json:"image"`
	Digest      digest.Digest `json:"digest"`
	IndexDigest digest.Digest `json:"indexDigest,omitempty"`
	Manifest    v1.Manifest   `json:"manifest"`
	Config      v1.Image      `json:"config"`
	// Policy sums up the signature policy that accepted it, with its keys.
	Policy digest.Digest `json:"policy"`
}

// readDownload returns nil where there is none, or no whole one: an older applier collects its layers.
func (h *Host) readDownload() (*download, error) {
	var d download
	if err := host.ReadDocument(h.Root.Path(downloadFile), &d); errors.Is(err, fs.ErrNotExist) || host.IsDamaged(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	diffIDs := d.Config.RootFS.DiffIDs
	if len(diffIDs) != len(d.Manifest.Layers) || slices.ContainsFunc(diffIDs, func(id digest.Digest) bool { return id.Validate() != nil || !h.store().Has(id) }) {
		return nil, nil
	}
	return &d, nil
}

// Download implements backend.Downloader.
func (h *Host) Download(ctx context.Context, src *backend.Candidate) (*backend.Result, error) {
	s, err := h.load()
	if err != nil {
		return nil, err
	}
	policy, err := h.policySum(src.Request)
	if err != nil {
		return nil, err
	}
	result, err := h.stage(ctx, s, &staging{src: src, download: &download{
		Format: host.FormatVersion, Image: src.Ref.String(), Digest: src.Digest, IndexDigest: src.IndexDigest,
		Manifest: src.Manifest, Config: src.Config, Policy: policy,
	}})
	if err == nil {
		result.Outcome, result.Number = backend.Downloaded, 0
	}
	return result, err
}

func (st *staging) keepDownload(context.Context) error {
	return host.WriteDocument(st.Root.Path(downloadFile), st.download)
}

// OpenDownloaded implements backend.Downloader.
func (h *Host) OpenDownloaded(_ context.Context, request backend.Request) (*backend.Candidate, error) {
	d, err := h.readDownload()
	if d == nil {
		return nil, err
	}
	if policy, err := h.policySum(request); err != nil || policy != d.Policy {
		return nil, err
	}
	return backend.Reopen(request, &registry.Image{Ref: request.Ref, Digest: d.Digest, IndexDigest: d.IndexDigest, Manifest: d.Manifest, Config: d.Config})
}

func (h *Host) policySum(request backend.Request) (digest.Digest, error) {
	files, err := h.Files()
	if err != nil {
		return "", err
	}
	data, err := tree.Read(files, registry.PolicyFile)
	if request.Registry.Policy != "" {
		data, err = os.ReadFile(request.Registry.Policy)
	}
	// A policy that cannot be parsed has another sum than one that accepted an image.
	keys, _ := registry.PolicyKeys(data, &request.Ref)
	for _, name := range keys {
		key, _ := tree.Read(files, name)
		data = append(data, key...)
	}
	return digest.FromBytes(data), tree.IgnoreMissing(err)
}
