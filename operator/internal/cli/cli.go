// Package cli is the command line of hostlayer-operator.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/hostlayer/hostlayer/internal/command"
	"github.com/hostlayer/hostlayer/internal/errdefs"
	"github.com/hostlayer/hostlayer/internal/registry"
	"github.com/hostlayer/hostlayer/operator/internal/agent"
	"github.com/hostlayer/hostlayer/operator/internal/api"
	"github.com/hostlayer/hostlayer/operator/internal/controller"
)

// New returns the root command.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:   "hostlayer-operator",
		Short: "Roll an OS image out to the nodes of a Kubernetes cluster",
		Long: `hostlayer-operator rolls a HostPool's osImageURL out to its nodes. The whole pool
is checked, and has downloaded, before the first node is touched.`,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	root.PersistentFlags().StringVar(&rules.ExplicitPath, "kubeconfig", "", "reach the cluster as `FILE` says (default $KUBECONFIG, ~/.kube/config, or the pod's account)")
	root.AddCommand(controllerCommand(rules), agentCommand(rules))
	return root
}

func controllerCommand(rules clientcmd.ClientConfigLoader) *cobra.Command {
	var registries registry.Options
	opts := manager.Options{LeaderElectionID: "hostlayer-operator", LeaderElectionReleaseOnCancel: true}
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Decide which node moves when, and drain it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(cmd, rules, func() manager.Options {
				opts.Cache = controller.Cache()
				return opts
			}, func(mgr manager.Manager) error { return controller.Add(mgr, registries) })
		},
	}
	flags := cmd.Flags()
	command.AddRegistryFlags(flags, &registries)
	// Each host's own policy decides.
	_ = flags.MarkHidden("policy")
	flags.BoolVar(&opts.LeaderElection, "leader-elect", true, "act only while holding the lease; turn it off only where no second controller can run")
	flags.StringVar(&opts.LeaderElectionNamespace, "namespace", "hostlayer-system", "keep the lease in this `NAMESPACE`")
	flags.StringVar(&opts.Metrics.BindAddress, "metrics-address", "0", "serve Prometheus metrics at `[HOST]:PORT`; 0 serves none")
	return cmd
}

func agentCommand(rules clientcmd.ClientConfigLoader) *cobra.Command {
	var node, sysroot string
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run one node's applier as the controller asks, and report",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if problems := validation.IsDNS1123Subdomain(node); len(problems) > 0 {
				return errdefs.Errorf(errdefs.BadInput, "--node %q is not the name of a node: %s", node, strings.Join(problems, "; "))
			}
			if interval <= 0 {
				return errdefs.Errorf(errdefs.BadInput, "--interval must be a length of time, such as 30s")
			}
			var host agent.Host = agent.Running{}
			// An unset variable in a script must not turn the agent on the running host.
			if cmd.Flags().Changed("sysroot") {
				dir, err := filepath.Abs(sysroot)
				if _, errStat := os.Stat(sysroot); err != nil || errStat != nil {
					return errdefs.Errorf(errdefs.BadInput, "--sysroot %q: %w: name the directory of an offline host", sysroot, errors.Join(err, errStat))
				}
				host = agent.Offline(dir)
			}
			return serve(cmd, rules, func() manager.Options {
				opts := manager.Options{Cache: agent.Cache(node)}
				opts.Metrics.BindAddress = "0"
				return opts
			}, func(mgr manager.Manager) error { return agent.Add(mgr, host, interval) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&node, "node", "", "the `NAME` of this host's Node")
	flags.StringVar(&sysroot, "sysroot", "", "work on the offline host in `DIR`, with the hostlayer-applier on the PATH")
	flags.DurationVar(&interval, "interval", 15*time.Second, "read the status of a host at rest this often")
	_ = cmd.MarkFlagRequired("node")
	return cmd
}

// serve runs a manager until the command is told to stop. One that ends, as it
// does when the API server is away for longer than the lease, is replaced.
func serve(cmd *cobra.Command, rules clientcmd.ClientConfigLoader, options func() manager.Options, add func(manager.Manager) error) error {
	logger := logr.FromSlogHandler(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return errdefs.Errorf(errdefs.BadInput, "find the cluster: %w\nname a kubeconfig with --kubeconfig or KUBECONFIG", err)
	}
	// The API server's own priority and fairness limits the rate.
	config.QPS = -1
	scheme := runtime.NewScheme()
	api.AddToScheme(scheme)
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}
	run := func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		opts := options()
		opts.Scheme, opts.Controller.SkipNameValidation = scheme, new(true)
		mgr, err := manager.New(config, opts)
		if err == nil {
			err = add(mgr)
		}
		if err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
	for ctx, first := cmd.Context(), true; ; first = false {
		err := run(ctx)
		if listen := (*net.OpError)(nil); first && errors.As(err, &listen) && listen.Op == "listen" {
			return fmt.Errorf("--metrics-address: %w", err)
		}
		if ctx.Err() == nil {
			logger.Error(err, "starting again")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
	}
}
