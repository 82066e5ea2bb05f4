package tool

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hostlayer/hostlayer/internal/kargs"
)

type rpmOstree struct {
	run     Runner
	version version
}

func (rpmOstree) Name() string { return "rpm-ostree" }

func (r rpmOstree) CheckVersion() error { return r.version.check(r.Name()) }

func (r rpmOstree) State(ctx context.Context) (*State, error) {
	answer, err := r.run.ask(ctx, "rpm-ostree", "status", "--json")
	if err != nil {
		return nil, err
	}
	s, err := parseRPMOstree(answer)
	if err != nil {
		return nil, fmt.Errorf("read the answer of `rpm-ostree status`: %w", err)
	}
	return s, nil
}

func (r rpmOstree) Stage(ctx context.Context, s *State, ref Reference) error {
	// A new deployment takes its kernel arguments and packages from a pending one.
	if err := Stay(ctx, r, s); err != nil {
		return err
	}
	args := []string{"rebase", "--experimental", ref.spelled()}
	// A rebase to the reference in force is an error, though a local image may have changed.
	if s.Booted.Ref == ref {
		// Unlike a rebase, this would refuse an image with an older time.
		args = []string{"upgrade", "--allow-downgrade"}
	}
	if s.Driver != "" {
		r.run.Log.Warnf("%s also updates this host, and may replace the image: turn it off", s.Driver)
		args = append(args, "--bypass-driver")
	}
	return r.run.do(ctx, "rpm-ostree", args...)
}

// SetArguments is safe to repeat. It reads the result back, since releases differ over quotes and repeats.
func (r rpmOstree) SetArguments(ctx context.Context, booted, staged []string) error {
	ours := slices.Concat(booted, staged)
	if len(ours) == 0 {
		return nil
	}
	present, err := r.arguments(ctx, ours)
	if err != nil || slices.Equal(present, staged) {
		return err
	}
	// All go and come anew, since order and repeats have a meaning.
	args := []string{"kargs"}
	for _, arg := range present {
		args = append(args, "--delete="+arg)
	}
	for _, arg := range staged {
		args = append(args, "--append="+arg)
	}
	if err := r.run.do(ctx, "rpm-ostree", args...); err != nil {
		return err
	}
	if present, err = r.arguments(ctx, ours); err == nil && !slices.Equal(present, staged) {
		err = fmt.Errorf("rpm-ostree made the kernel arguments %q of the image's %q: change them in the config", kargs.Join(present), kargs.Join(staged))
	}
	return err
}

// arguments returns those of the next boot's kernel arguments that are among ours.
func (r rpmOstree) arguments(ctx context.Context, ours []string) ([]string, error) {
	line, err := r.run.ask(ctx, "rpm-ostree", "kargs")
	return among(kargs.Split(string(line)), ours), err
}

func (r rpmOstree) Unstage(ctx context.Context) error {
	// This would also delete a queued rollback, which counts as pending.
	s, err := r.State(ctx)
	if err != nil {
		return err
	}
	if s.RollbackQueued {
		return r.run.do(ctx, "ostree", "admin", "undeploy", "0")
	}
	return r.run.do(ctx, "rpm-ostree", "cleanup", "-p")
}

func (r rpmOstree) Swap(ctx context.Context) error { return r.run.do(ctx, "rpm-ostree", "rollback") }

func (r rpmOstree) Clean(ctx context.Context, drop *Deployment) error {
	if drop != nil {
		return r.run.do(ctx, "rpm-ostree", "cleanup", "-b", "-r")
	}
	return r.run.do(ctx, "rpm-ostree", "cleanup", "-b")
}

func parseRPMOstree(answer []byte) (*State, error) {
	var status struct {
		Deployments []struct {
			OSName, Checksum, Origin string
			Serial                   int
			Booted, Staged, Pinned   bool
			Locked                   bool   `json:"finalization-locked"`
			Reference                string `json:"container-image-reference"`
			Digest                   string `json:"container-image-reference-digest"`
		}
		Driver *struct {
			Name string `json:"driver-name"`
		} `json:"update-driver"`
	}
	if err := json.Unmarshal(answer, &status); err != nil {
		return nil, err
	}
	s := &State{}
	if status.Driver != nil {
		s.Driver = cmp.Or(status.Driver.Name, "another program")
	}
	var others []*Deployment
	for i, entry := range status.Deployments {
		d := &Deployment{
			index: i, Ref: Reference{Name: entry.Origin}, Digest: entry.Digest,
			Stateroot: entry.OSName, Checksum: entry.Checksum, Serial: entry.Serial, Locked: entry.Locked, Pinned: entry.Pinned,
		}
		if entry.Reference != "" {
			var known bool
			if d.Ref, known = parseSpelled(entry.Reference); !known {
				return nil, fmt.Errorf("the reference %q has an unknown form: use a newer hostlayer-applier", entry.Reference)
			}
		}
		switch {
		case entry.Booted:
			s.Booted = d
		case entry.Staged:
			s.Staged = d
		default:
			others = append(others, d)
		}
	}
	for _, d := range others {
		if s.Booted != nil && d.Stateroot == s.Booted.Stateroot && s.Rollback == nil {
			s.Rollback, s.RollbackQueued = d, d.index < s.Booted.index
		} else {
			s.Others = append(s.Others, d)
		}
	}
	return s, nil
}
