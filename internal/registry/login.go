package registry

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/containers/image/v5/pkg/docker/config"
	"github.com/containers/image/v5/types"
	"github.com/docker/docker-credential-helpers/client"
	"github.com/docker/docker-credential-helpers/credentials"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// useCredsStore adds the one login that the library overlooks: with credsStore
// set, `docker login` leaves an empty entry in its file and the secret with that helper.
func useCredsStore(sys *types.SystemContext, ref Ref) error {
	file := cmp.Or(sys.AuthFilePath, dockerConfig())
	var settings struct {
		Store string              `json:"credsStore"`
		Auths map[string]struct{} `json:"auths"`
	}
	// The library reports a file that is damaged.
	data, _ := os.ReadFile(file)
	_ = json.Unmarshal(data, &settings)
	server, _, _ := strings.Cut(ref.Name, "/")
	if server == "docker.io" {
		server = "https://index.docker.io/v1/"
	}
	if _, known := settings.Auths[server]; !known || settings.Store == "" {
		return nil
	}
	if found, err := config.GetCredentials(sys, ref.Name); err != nil || found != (types.DockerAuthConfig{}) {
		return err
	}
	helper := "docker-credential-" + settings.Store
	login, err := client.Get(client.NewShellProgramFunc(helper), server)
	switch {
	case credentials.IsErrCredentialsNotFound(err):
	case err != nil:
		return errdefs.Mark(ErrCredentialHelper, fmt.Errorf("%s, the credsStore of %s: %w", helper, file, err))
	case login.Username == "<token>":
		sys.DockerAuthConfig = &types.DockerAuthConfig{IdentityToken: login.Secret}
	default:
		sys.DockerAuthConfig = &types.DockerAuthConfig{Username: login.Username, Password: login.Secret}
	}
	return nil
}

func dockerConfig() string {
	home, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json")
}

// loginFile returns the file from which requests for ref get their login, or "".
// The library does not tell, so this asks it of each of its places in turn.
func (o Options) loginFile(ref Ref) string {
	sys, err := o.System(ref)
	if err != nil {
		return ""
	}
	if sys.DockerAuthConfig != nil {
		return cmp.Or(sys.AuthFilePath, dockerConfig())
	}
	files := []string{sys.AuthFilePath}
	if sys.AuthFilePath == "" {
		home, _ := os.UserHomeDir()
		session := filepath.Join(sys.RootForImplicitAbsolutePaths, fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid()))
		if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
			session = filepath.Join(dir, "containers/auth.json")
		}
		files = []string{session, filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "containers/auth.json"), dockerConfig()}
	}
	for _, file := range files {
		sys.AuthFilePath = file
		if _, err := os.Stat(file); err != nil {
			continue
		}
		if login, err := config.GetCredentials(sys, ref.Name); err == nil && login != (types.DockerAuthConfig{}) {
			return file
		}
	}
	return ""
}
