package update

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hostlayer/hostlayer/applier/internal/backend"
	"github.com/hostlayer/hostlayer/applier/internal/health"
	"github.com/hostlayer/hostlayer/applier/internal/host"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/settings"
)

const (
	// baselineOpen, in /run, exists while the running system is the one that the baseline describes.
	baselineOpen = "hostlayer/baseline-open"
	// secondOpinion is how long the previous deployment waits for the registry.
	secondOpinion = time.Minute
)

// baseline is what worked before an update, and so must work in its trial.
type baseline struct {
	Format int `json:"format"`
	// Update is the deployment that it is for.
	Update backend.Deployment `json:"update"`
	Units  health.Survey      `json:"units"`
	// Source is nil for an image that came from no registry.
	Source *source `json:"source,omitempty"`
	// BadSettings and WatchdogInUse describe the host before the update.
	BadSettings   bool `json:"badSettings,omitempty"`
	WatchdogInUse bool `json:"watchdogInUse,omitempty"`
	// Unreachable is true from a failure that an outage would explain until the previous deployment has asked the registry.
	Unreachable bool `json:"unreachable,omitempty"`
	// Retries holds the failed deployments that the registry's own outage may have failed. They outlast the baseline.
	Retries []backend.Deployment `json:"retries,omitempty"`
}

// source is how the registry was reached at the staging.
type source struct {
	Image    string `json:"image"`
	Insecure bool   `json:"insecure,omitempty"`
	CertDir  string `json:"certDir,omitempty"`
	// Proxy holds variables of the environment, which the health check's unit need not have.
	Proxy map[string]string `json:"proxy,omitempty"`
}

func sourceOf(ctx context.Context, img *backend.Candidate) *source {
	request := img.Request
	if !request.Ref.Remote() {
		return nil
	}
	s := &source{Image: request.Ref.String(), Insecure: request.Registry.Insecure, Proxy: map[string]string{}}
	if request.Registry.CertDir != "" {
		s.CertDir, _ = filepath.Abs(request.Registry.CertDir)
	}
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"} {
		if value := cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))); value != "" {
			s.Proxy[name] = value
		}
	}
	if img.OnHost {
		return s.ifItAnswers(ctx)
	}
	return s
}

// ifItAnswers is for a staging that has not asked the registry.
func (s *source) ifItAnswers(ctx context.Context) *source {
	if s == nil || s.ping(ctx) != nil {
		return nil
	}
	return s
}

func (s *source) ping(ctx context.Context) error {
	ref, err := registry.Parse(s.Image)
	if err != nil {
		return err
	}
	for name, value := range s.Proxy {
		if os.Getenv(name)+os.Getenv(strings.ToLower(name)) == "" {
			_ = os.Setenv(name, value)
		}
	}
	opts := registry.Options{Root: "/", Insecure: s.Insecure, CertDir: s.CertDir}
	if _, err := os.Stat(s.CertDir); s.CertDir != "" && err != nil {
		// It was in /tmp, say. The request carries no login.
		opts.CertDir, opts.Insecure = "", true
	}
	return opts.Ping(ctx, ref)
}

func (e *Engine) readBaseline() (*baseline, error) { return readRecord[baseline](e, host.BaselineFile) }

func (e *Engine) changeBaseline(change func(*baseline) error) {
	changeRecord(e, host.BaselineFile, func(b *baseline) error {
		err := change(b)
		b.Format, b.Retries = host.FormatVersion, newest(b.Retries)
		return err
	})
}

func (b *baseline) isFor(d *backend.Deployment) bool {
	return d != nil && d.Number == b.Update.Number && d.Digest == b.Update.Digest
}

// openBaseline starts the record for a staged update. An offline host runs nothing, and so has none.
func (s *session) openBaseline(ctx context.Context, update *backend.Deployment, img *backend.Candidate) {
	if s.Systemd == nil {
		return
	}
	s.changeBaseline(func(b *baseline) error {
		var from *source
		if img != nil {
			from = sourceOf(ctx, img)
		} else if b.Update.Digest == update.Digest {
			// Other kernel arguments can cost the network too.
			from = b.Source.ifItAnswers(ctx)
		}
		// What a deployment on trial has broken is no measure, so the record from before it stands.
		if s.state.Checking && b.isFor(s.state.Booted.Describe()) {
			b.Update, b.Source = *update, from
			return nil
		}
		*b = baseline{Update: *update, Source: from, Retries: b.Retries}
		// Without systemd's answer, the registry's still counts.
		if err := s.survey(ctx, b); err != nil {
			s.Log.Warnf("the health check will not know which units ran before: %v", err)
		}
		return s.Backend.Paths().WriteRun(baselineOpen, "")
	})
}

func (e *Engine) survey(ctx context.Context, b *baseline) (err error) {
	b.BadSettings, b.WatchdogInUse = e.checkSettings(b.Update.Image) != nil, health.WatchdogInUse(e.Backend.Paths().Top)
	b.Units, err = b.Units.Update(ctx, e.Systemd)
	return err
}

// CloseBaseline brings the record up to date just before the host moves.
func (e *Engine) CloseBaseline(ctx context.Context) error {
	if open, err := host.Exists(e.Backend.Paths().RunPath(baselineOpen)); !open {
		return err
	}
	return e.Locked(ctx, func() error {
		e.closeBaseline(ctx)
		return nil
	})
}

func (e *Engine) closeBaseline(ctx context.Context) {
	if os.Remove(e.Backend.Paths().RunPath(baselineOpen)) == nil {
		e.changeBaseline(func(b *baseline) error { return e.survey(ctx, b) })
	}
}

// checkSettings says why the host could not pull the next version of image. What cannot be read counts for nothing here.
func (e *Engine) checkSettings(image string) error {
	files, err := e.Backend.Files()
	if err != nil {
		return nil //nolint:nilerr // The command that needs the files reports it.
	}
	problems, _ := settings.Check(files, image)
	return settings.Join(problems)
}

// judgeBy adds to the check of a trial what worked before it.
func (e *Engine) judgeBy(b *baseline, check *health.Check, exceptions settings.Health) {
	check.Before = b.Units
	if b.Source != nil && !exceptions.IgnoreRegistry {
		check.Reach = b.Source.ping
	}
	if !b.BadSettings {
		check.Settings = func() error { return e.checkSettings(b.Update.Image) }
	}
}

// noteUnreachable records a failure that the registry's own outage would explain.
func (e *Engine) noteUnreachable(failed *backend.Deployment, cause error) {
	if errors.Is(cause, health.ErrUnreachable) {
		e.changeBaseline(func(b *baseline) error {
			b.Unreachable = b.isFor(failed)
			return nil
		})
	}
}

// askAgain is for the deployment that the host fell back to. It reports whether
// the registry fails to answer here too, where that decides anything.
func (e *Engine) askAgain(ctx context.Context) (outage bool) {
	b, err := e.readBaseline()
	if err != nil || !b.Unreachable || b.Source == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(e.Check.Deadline, secondOpinion))
	defer cancel()
	for b.Source.ping(ctx) != nil {
		if sleep(ctx, cmp.Or(e.Check.Interval, health.DefaultInterval)) != nil {
			return true
		}
	}
	return false
}

// settleUnreachable needs the lock.
func (e *Engine) settleUnreachable(outage bool) {
	if b, err := e.readBaseline(); err != nil || !b.Unreachable {
		return
	}
	e.changeBaseline(func(b *baseline) error {
		if b.Unreachable = false; earnsRetry(b.Retries, &b.Update, outage) {
			e.Log.Infof("the registry does not answer this deployment either, so %s gets one more try", b.Update.Digest)
			b.Retries = append(b.Retries, b.Update)
		}
		return nil
	})
}
