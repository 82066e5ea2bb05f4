package fragment

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	vpath "github.com/coreos/vcontext/path"
	"golang.org/x/sync/errgroup"

	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/source/document"
	"github.com/hostlayer/hostlayer/builder/internal/spec"
)

const parallelDownloads = 4

// Sources finds a resource's bytes by its Source pointer, which merging keeps.
type Sources map[*string]*source

type source struct {
	// at is the resource.
	at document.Cursor
	// pending is true until a remote source has been tried.
	pending, ready bool
	bytes          []byte
	start          spec.TextStart
}

// Bytes returns a resource's plain contents, or nil after a reported problem.
func (s Sources) Bytes(resource types.Resource) []byte {
	if found := s[resource.Source]; found != nil {
		return found.bytes
	}
	return nil
}

// Start tells where the user wrote a resource's contents.
func (s Sources) Start(resource types.Resource) spec.TextStart {
	if found := s[resource.Source]; found != nil {
		return found.start
	}
	return spec.TextStart{}
}

// Download fetches those of the resources that are remote, and reports what fails.
func (s Sources) Download(ctx context.Context, fetcher *fetch.Fetcher, settings types.Ignition, resources []types.Resource) {
	var client *fetch.Client
	var group errgroup.Group
	group.SetLimit(parallelDownloads)
	for _, resource := range resources {
		found := s[resource.Source]
		if found == nil || !found.pending {
			continue
		}
		if client == nil {
			client = s.newClient(ctx, fetcher, settings)
			defer client.Close()
		}
		group.Go(func() error {
			found.download(ctx, client, resource)
			return nil
		})
	}
	_ = group.Wait() // Failures went to the problem list.
}

func (s Sources) newClient(ctx context.Context, fetcher *fetch.Fetcher, settings types.Ignition) *fetch.Client {
	client := fetcher.NewClient(settings)
	for _, authority := range settings.Security.TLS.CertificateAuthorities {
		found := s[authority.Source]
		if found == nil {
			continue
		}
		if found.pending {
			found.download(ctx, client, authority)
		}
		if !found.ready {
			continue
		}
		if err := client.Trust(found.bytes); err != nil {
			found.at.Errorf("%v", err)
		}
	}
	return client
}

func (s *source) download(ctx context.Context, client *fetch.Client, resource types.Resource) {
	s.pending = false
	s.settle(client.Get(ctx, resource))
	if s.ready && resource.Verification.Hash == nil {
		s.at.At("source").Warnf("%s has no hash, so two builds may differ; add verification.hash: %s", fetch.Redact(*resource.Source), fetch.Hash(s.bytes))
	}
}

func (s *source) settle(data []byte, err error) {
	switch {
	case errors.Is(err, fetch.ErrHash):
		s.at.At("verification", "hash").Errorf("%v", err)
	case err != nil:
		s.at.At("source").Errorf("%v", err)
	default:
		s.bytes, s.ready = data, true
	}
}

// checkResource validates a resource, and decodes it if it is inline.
func (c *checker) checkResource(resource *types.Resource, at document.Cursor) {
	if resource.Source == nil {
		if resource.Compression != nil && *resource.Compression == "gzip" {
			at.At("compression").Warnf("there is no source here to decompress; remove it, or add the source")
		}
		c.validate(*resource, at)
		return
	}
	found := &source{at: at}
	c.sources[resource.Source] = found
	// Ignition would decode a data URL a second time, and more strictly.
	stub := *resource
	stub.Source = new("data:,")
	switch scheme := fetch.Scheme(*resource.Source); scheme {
	case "data":
		parsed, err := fetch.ParseDataURL(*resource.Source)
		if err != nil {
			found.settle(nil, err)
			return
		}
		if parsed.Warning != "" {
			at.At("source").Warnf("%s", parsed.Warning)
		}
		*resource.Source = parsed.Strict
		if origin := at.Get("source").Origin; origin != nil && origin.Embedded && util.NilOrEmpty(resource.Compression) {
			found.start = at.At("source").Start()
		}
		// A malformed hash has its own error, and would match nothing.
		if c.validate(stub, at) && !stub.Verification.Validate(vpath.ContextPath{}).IsFatal() {
			found.settle(c.fetcher.Unpack(parsed.Bytes, *resource))
		}
	case "http", "https":
		*resource.Source = strings.TrimSpace(*resource.Source)
		found.pending = !refusePlaceholder(at.At("source")) && c.validate(*resource, at)
	case "tftp", "s3", "gs", "arn", "ftp", "file", "oem":
		at.At("source").Errorf("the scheme %s is not supported; use a data URL, http or https", scheme)
	default:
		if strings.TrimSpace(*resource.Source) == "" {
			*resource.Source = "data:,"
			if c.validate(stub, at) {
				resource.Compression = nil
				found.settle(c.fetcher.Unpack([]byte{}, *resource))
			}
		} else if !refusePlaceholder(at.At("source")) {
			at.At("source").Errorf("this is not a data, http or https URL; for inline contents write data:,TEXT or data:;base64,BASE64")
		}
	}
}

// packedName matches the names of files that are meant to stay compressed.
var packedName = regexp.MustCompile(`(?i)(gz|\.z|\.img|\.tar|\.bin)$`)

// suspectGzip warns of gzip data that would land unopened in a plain file.
func (c *checker) suspectGzip(file *types.File, at document.Cursor) {
	if bytes.HasPrefix(c.sources.Bytes(file.Contents), []byte("\x1f\x8b\x08")) && !packedName.MatchString(file.Path) {
		at.At("contents").Warnf("the contents are gzip data, and stay compressed in the image; to unpack them, add compression: gzip")
	}
}

// Inline returns a new resource that holds data.
func (s Sources) Inline(data []byte, start spec.TextStart) types.Resource {
	resource := types.Resource{Source: new(fetch.Encode(data))}
	s[resource.Source] = &source{ready: true, bytes: data, start: start}
	return resource
}
