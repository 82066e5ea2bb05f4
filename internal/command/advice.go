package command

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/kargs"
	"github.com/hostlayer/hostlayer/internal/notice"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/internal/textdiff"
)

// cosignBundle is needed since containers/image does not see such a signature at all.
const cosignBundle = "; cosign 3's default bundle format is not read, so give `cosign sign` --new-bundle-format=false --use-signing-config=false"

// shared is the advice for the errors that both programs meet.
var shared = Advice{
	OnType(func(err *fs.PathError, text string) string {
		return strings.Replace(text, err.Path, textdiff.Line(err.Path), 1)
	}),
	On(registry.ErrOffline, "%s, and --offline forbids the network: use an oci: layout, or leave out --offline"),
	On(registry.ErrAuthFile, "--authfile: %s"),
	On(registry.ErrCertDir, "--cert-dir: %s"),
	On(registry.ErrCredentialHelper, "%s: fix it, or give --authfile"),
	On(registry.ErrUnauthorized, "%s: log in to the registry, or give --authfile"),
	On(registry.ErrLoginRefused, "%s: log in again, remove that entry if the registry needs none, or give another --authfile"),
	On(registry.ErrPlainHTTP, "%s: for a registry on plain http, give --tls-verify=false"),
	On(registry.ErrCertificate, "%s: give the registry's CA with --cert-dir"),
	On(registry.ErrPlatformNotListed, "%s: choose the platforms with --platform, or use an image that does"),
	On(registry.ErrUnsigned, "%s: sign it with `hostlayer build --sign-key`, keep it in a registry or in dir:, "+
		"and move it with `hostlayer promote`, since a plain copy leaves the signature behind"+cosignBundle),
	On(registry.ErrOtherName, "%s, or sign it for this name with `hostlayer promote --sign-key`"),
	On(registry.ErrWrongKey, "%s: sign it with a key that the policy names"+cosignBundle),
	On(kargs.ErrHostOnly, "%s, and give it to `hostlayer-applier install --karg`"),
}

// Advice is a program's table of what to tell the user about the errors of
// packages that know no flag names. The shared table always applies too.
type Advice []Rule

// Rule rewrites the text of one error in a chain, or returns it as it is.
type Rule func(err error, text string) string

// On is the rule for a sentinel, or for an error that errdefs.Mark gave it to.
// In format, %s stands for that error's own text, which is otherwise replaced.
func On(sentinel error, format string) Rule {
	return func(err error, text string) string {
		if err != sentinel && errdefs.MarkOf(err) != sentinel { //nolint:errorlint // one link of the chain at a time
			return text
		}
		if !strings.Contains(format, "%") {
			return format
		}
		return fmt.Sprintf(format, text)
	}
}

// OnType is the rule for errors of type E. What reword returns takes the place of text.
func OnType[E error](reword func(err E, text string) string) Rule {
	return func(err error, text string) string {
		if typed, ok := err.(E); ok { //nolint:errorlint // one link of the chain at a time
			return reword(typed, text)
		}
		return text
	}
}

// Advise adds the shared advice to err. Run does so for a command's error.
func Advise(err error) error { return Advice(nil).Apply(err) }

// Apply returns err with each piece of advice beside the error that it is about,
// however deep that is wrapped. Kinds and sentinels stay, and nothing is added twice.
func (a Advice) Apply(err error) error {
	if err == nil {
		return nil
	}
	return &advised{err, reword(err, slices.Concat(shared, a))}
}

// Install applies a to the errors of cmd and of the commands below it.
func (a Advice) Install(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.Apply(run(cmd, args)) }
	}
	for _, sub := range cmd.Commands() {
		a.Install(sub)
	}
}

// Log returns a log that applies a to each error among a line's arguments.
func (a Advice) Log(out io.Writer) *notice.Log {
	log := notice.New(out)
	log.Advise = a.Apply
	return log
}

type advised struct {
	err  error
	text string
}

func (e *advised) Error() string { return e.text }
func (e *advised) Unwrap() error { return e.err }

func reword(err error, rules Advice) string {
	var causes []error
	switch wrapper := err.(type) { //nolint:errorlint // one link of the chain at a time
	case *advised:
		return wrapper.text
	case interface{ Unwrap() error }:
		causes = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = wrapper.Unwrap()
	}
	text, rest := "", err.Error()
	for _, cause := range causes {
		if cause == nil {
			continue
		}
		if before, after, found := strings.Cut(rest, cause.Error()); found {
			text, rest = text+before+reword(cause, rules), after
		}
	}
	text += rest
	for _, rule := range rules {
		text = rule(err, text)
	}
	return text
}
