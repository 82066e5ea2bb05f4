package registry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/distribution/registry/api/errcode"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/testkit"
)

func TestEachRegistrysWayToSayAbsent(t *testing.T) {
	for body, absent := range map[string]bool{
		`{"errors":[{"code":"NOT_FOUND","message":"artifact library/os:1 not found"}]}`: true,
		`{"errors":[{"code":"404","message":"Not Found"}]}`:                             true,
		`{"errors":[{"code":"BAD_REQUEST","message":"invalid repository name"}]}`:       false,
	} {
		var left atomic.Int32
		left.Store(1000)
		host := testkit.Registry(t, spoil("/manifests/", &left, func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(map[bool]int{true: http.StatusNotFound, false: http.StatusBadRequest}[absent])
			_, _ = io.WriteString(w, body)
		}))
		if _, err := open(t, host+"/os:1", options(t)); err == nil || registry.IsAbsent(err) != absent {
			t.Errorf("%s gives %v", body, err)
		}
	}
}

func TestAWaitThatTheRegistryAsksForIsNoStall(t *testing.T) {
	layer, _ := sample(t)
	for _, part := range []string{"/manifests/", layer.Digest.String()} {
		var left atomic.Int32
		host := testkit.Registry(t, spoil(part, &left, func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}))
		repo{t, host}.image("1", "amd64", ociGzip, layer.Blob, layer.DiffID)
		var log strings.Builder
		opts := options(t)
		opts.Stall, opts.Attempts, opts.Log = time.Second, 1, notice.New(&log)
		left.Store(1)
		if _, err := pull(t, host+"/os:1", opts); err != nil || !strings.Contains(log.String(), host+" limits the rate of requests (429); waiting 2s") {
			t.Fatalf("%s: %v\n%s", part, err, &log)
		}
		if part == "/manifests/" {
			left.Store(1)
			opts.Impatient = true
			if _, err := pull(t, host+"/os:1", opts); !errors.As(err, new(*registry.TryLaterError)) || !strings.Contains(err.Error(), "too many requests") {
				t.Errorf("with no patience: %v", err)
			}
		}
	}
}

func TestAThrottledUploadPausesLonger(t *testing.T) {
	ref, err := registry.Parse("registry.example.com/os:1")
	testkit.Must(t, err)
	var log strings.Builder
	opts := options(t)
	opts.Attempts, opts.Backoff, opts.Log = 2, 10*time.Millisecond, notice.New(&log)
	_ = opts.Retry(t.Context(), ref, func(context.Context, *registry.Watch) error { return errcode.ErrorCodeTooManyRequests })
	_, text, _ := strings.Cut(log.String(), "trying again in ")
	if pause, err := time.ParseDuration(strings.TrimSpace(text)); err != nil || pause < 4*opts.Backoff {
		t.Error(&log)
	}
}

func TestAnEmptyAuthFileIsNamed(t *testing.T) {
	opts := options(t)
	opts.AuthFile = writeFile(t, t.TempDir()+"/auth.json", "")
	if _, err := open(t, testkit.Registry(t)+"/os:1", opts); errdefs.KindOf(err) != errdefs.BadInput || !strings.Contains(err.Error(), "auth.json is empty") {
		t.Errorf("got %v", err)
	}
}
